"""The pool's charts are true to time."""

import pytest

from roost.events import models as ev
from roost.web.series import MAX_STEPS, Axis
from tests.projections.logs import EPOCH, Log
from tests.web import dashboards
from tests.web.dashboards import charts


def test_a_quiet_period_takes_its_time_and_is_zero():
    log = Log()
    log.join()
    for owner, idle_s, quiet_s in (("ann", 1, 95), ("bob", 0.5, 10)):
        cluster = log.submit(owner=owner)
        log.wait(idle_s)
        run = log.match(cluster).start(0, 0)
        log.wait(4)
        run.complete(4)
        log.wait(quiet_s)
    log.add(ev.MachineAbsent, machine="m1", reason="silent")
    log.wait(5.5)
    log.join("m2")
    with dashboards.of_log(log.messages) as site:
        found = charts(site.get("/"))
        by_owner = charts(site.get("/", by="owner", resource="memory"))
        later = charts(site.get("/", range="15m", owner="bob"))["held"]
    states, held = found["states"], found["held"]["series"]
    assert (states["start"], states["end"], states["step_s"]) == (EPOCH, EPOCH + 120, 1)
    assert states["series"]["running"] == [0, 1, 1, 1, 1, *[0] * 95, 0.5, 1, 1, 1, 0.5, *[0] * 15]
    assert states["series"]["idle"] == [1, *[0] * 99, 0.5, *[0] * 19]
    assert found["uses"]["series"]["goodput"] == states["series"]["running"]
    assert held["ann"] == [0, 2, 2, 2, 2, *[0] * 115]
    assert held["offered"] == [*[8] * 114, 4, *[0] * 5]
    assert [step for step, jobs in enumerate(found["ends"]["series"]["succeeded"]) if jobs] == [5, 104]
    assert max(by_owner["held"]["series"]["bob"]) == 128 / 1024
    assert sum(by_owner["states"]["series"]["bob"]) == 4.5
    assert later["end"] - later["start"] >= 900 and list(later["series"]) == ["bob", "offered"]


def test_work_turns_from_at_risk_to_goodput_or_badput_where_it_was_done(site):
    def uses(**query):
        found = charts(site.get("/", owner="bob", **query))["uses"]
        return {name: [n for n, mean in enumerate(means) if mean] for name, means in found["series"].items()}

    lost, kept = (uses(at=site.at["evicted"])[name] for name in ("badput", "goodput"))
    assert kept[-1] <= lost[0] < lost[-1]
    assert uses(at=site.at["evicted"] - 2)["at risk"] == lost


def test_the_areas_are_the_totals_of_goodput():
    log = Log()
    log.join()
    log.submit(20)
    for proc in range(20):
        run = log.match(proc=proc).start()
        log.wait(length_s := 30 + proc * 7 % 11)
        if proc % 2:
            run.checkpoint(8, 9)
            run.report(ev.RunRestarted, 10)
        if proc % 3:
            run.complete(length_s)
        else:
            run.report(ev.RunEvicted, length_s, reason="asked")
            run.close("evicted")
    [total] = log.views().goodput()
    with dashboards.of_log(log.messages) as site:
        found = charts(site.get("/"))["uses"]
    axis = Axis(found["start"], found["end"], found["step_s"])
    areas = {name: axis.area(means) for name, means in found["series"].items()}
    expected = (total.goodput_s, total.badput_s, total.wall_s)
    assert (areas["goodput"], areas["badput"], sum(areas.values())) == pytest.approx(expected, abs=0.01)


def test_an_early_match_is_idle_and_holds_nothing_until_its_turn():
    log = Log()
    log.join()
    log.submit()
    share = {"machine": "m1", "slot": 1, "cpus": 2, "memory_mb": 1, "disk_kb": 1}
    log.add(ev.JobMatched, cluster=1, proc=0, run=1, early=True, **share)
    log.wait(20)
    log.join("m2")
    with dashboards.of_log(log.messages) as site:
        found = charts(site.get("/"))
        assert "Nothing runs here" in site.get("/machines/m1")
    assert set(found["states"]["series"]["idle"]) == {1} and list(found["held"]["series"]) == ["offered"]


@pytest.mark.parametrize("length_s", [10, 41.3, 86400, 3e9])
def test_an_axis_covers_its_range_in_few_steps(length_s):
    axis = Axis.over(EPOCH + 0.1, EPOCH + 0.1 + length_s)
    assert axis.start <= EPOCH + 0.1 and MAX_STEPS / 4 <= axis.steps <= MAX_STEPS + 1
    assert sum(axis.lengths_s()) == pytest.approx(axis.end - axis.start) and min(axis.lengths_s()) > 0
