"""Usage by day: what runs held and used, however they were sealed."""

import csv
import json
from datetime import UTC, date, datetime

import pytest

from roost.cli.pool import usage as command
from roost.events import models as ev
from roost.events.errors import RoostError
from roost.projections import answers, segments
from roost.projections.projection import Projection
from roost.protocol.usage import SumUsage
from tests.projections.logs import Log, random_log

HOUR = 3600
JANUARY, FEBRUARY = date(2030, 1, 31), date(2030, 2, 1)


def match(log, cluster, run=1, machine="m1", **more):
    """Returns what ends the run, after so many hours."""
    about, writer = {"cluster": cluster, "proc": 0, "run": run}, f"worker.{machine}"
    log.add(ev.JobMatched, **about, machine=machine, slot=1, cpus=2, memory_mb=2048, disk_kb=1, **more)
    for kind in (ev.RunAccepted, ev.RunStaged, ev.RunStarted):
        log.add(kind, writer, **about, elapsed_s=0)

    def end(hours, outcome="completed"):
        log.wait(hours * HOUR)
        used = ev.Usage(user_cpu_s=hours * HOUR, peak_memory_kb=2**19)
        log.add(ev.RunExited, writer, **about, elapsed_s=hours * HOUR, exit_code=0, usage=used)
        log.add(ev.RunClosed, **about, outcome=outcome, started=True, usage=used)
        if outcome == "completed":
            log.add(ev.JobCompleted, cluster=cluster, proc=0, stays=False, exit_code=0)
        else:
            log.add(ev.JobRequeued, cluster=cluster, proc=0, reason=outcome)

    return end


@pytest.fixture(scope="module")
def log():
    """Ann runs from 21:00 to 01:00. Then a job runs twice for an hour on a VM, which is up for four."""
    log = Log()
    log.now = datetime(2030, 1, 31, 20, tzinfo=UTC).timestamp()
    first = log.submit(owner="ann.lee")
    log.wait(HOUR)
    match(log, first, account="physics.optics.ann.lee", gpus=["GPU-1"])(4)
    second = log.submit(owner="=cmd()")
    log.bulk(ev.JobsHeld, second, 0, 0, reason="not yet", code=1)
    log.wait(5 * HOUR)
    log.bulk(ev.JobsReleased, second, 0, 0, reason="now")
    vm = {"cloud": "sky", "vm": "vm1"}
    size = {"vm_type": "small", "image": None, "cpus": 2, "memory_mb": 2048, "disk_kb": 1, "gpus": 0}
    log.add(ev.VmRequested, "cloud", **vm, **size, spot=False, price=0.5, reason="")
    log.add(ev.VmStarted, "cloud", **vm, provider_id="i-1")
    for run, outcome in enumerate(("retried", "completed"), 1):
        log.wait(HOUR)
        match(log, second, run, "vm1")(1, outcome)
    log.add(ev.VmEnded, "cloud", **vm, cause="retired", reason="")
    return log


@pytest.fixture(scope="module")
def views(log):
    return log.views()


def test_hours_waits_and_cost_by_owner(views):
    other, ann = views.usage()
    assert vars(ann) == {
        "name": "ann.lee",
        "runs": 1,
        "waiting_hours": 1,
        "cpu_hours": 8,
        "used_cpu_hours": 4,
        "goodput_cpu_hours": 8,
        "badput_cpu_hours": 0,
        "gpu_hours": 4,
        "used_gpu_hours": 0,
        "memory_gb_hours": 8,
        "used_memory_gb_hours": 2,
        "cloud_cost": 0,
    }
    # Being held is no waiting.
    assert (other.runs, other.waiting_hours, other.cloud_cost) == (2, 2, 2)
    assert (other.cpu_hours, other.goodput_cpu_hours, other.badput_cpu_hours) == (4, 2, 2)
    assert [(row.name, row.cpu_hours) for row in views.usage(by="group")] == [
        ("physics.optics", 8),
        (None, 4),
    ]


def test_a_run_over_midnight_is_shared_among_its_days(views):
    months = [(row.name, row.runs, row.cpu_hours, row.used_cpu_hours) for row in views.usage(by="month")]
    assert months == [("2030-01", 1, 6, 3), ("2030-02", 2, 6, 3)]
    machines = [
        (row.name, row.cpu_hours, row.cloud_cost) for row in views.usage(since=FEBRUARY, by="machine")
    ]
    assert machines == [("m1", 2, 0), ("vm1", 4, 2)]
    assert [row.cpu_hours for row in views.usage(until=FEBRUARY, by="pool")] == [6]
    with pytest.raises(RoostError, match="there is no day"):
        views.usage(since=FEBRUARY, until=JANUARY)


def test_goodput_since_a_time_leaves_out_runs_that_had_ended(views):
    assert views.goodput(since=datetime(2030, 2, 1, 0, 30, tzinfo=UTC))[0].runs == 3
    assert views.goodput(since=datetime(2030, 2, 1, 2, tzinfo=UTC))[0].runs == 2
    assert [run.run for run in views.runs(since=datetime(2030, 2, 1, 8, 30, tzinfo=UTC))] == [2]


def test_csv_has_no_formula_and_the_other_forms_have_the_figures(log, views, monkeypatch, capsys):
    monkeypatch.setattr("roost.open_log", lambda path: views)
    command.usage(since="2030-01", format="csv", file=["log"])
    rows = csv.DictReader(capsys.readouterr().out.splitlines())
    assert [(row["owner"], row["cpu_hours"]) for row in rows] == [("'=cmd()", "4.0"), ("ann.lee", "8.0")]
    command.usage(file=["log"])
    assert capsys.readouterr().out.splitlines()[-1].split()[:4] == ["total", "3", "12.0", "50%"]
    command.usage(format="chart", file=["log"])
    assert f"8.000  {'█' * 20}{'░' * 20}\n" in capsys.readouterr().out
    with pytest.raises(RoostError, match="names no day"):
        command.usage(since="2030-13")


def test_sealing_and_merging_change_no_sum(tmp_path, monkeypatch):
    def report(projection):
        lines = b"".join(answers.answer(projection.snapshot(0, viewer="bob"), SumUsage("owner", None, None)))
        return [json.loads(line) for line in lines.splitlines()]

    monkeypatch.setattr(segments, "MERGED_AT_ONCE", 2)
    messages = random_log(2, 240).messages
    whole, sealed = Projection(tmp_path / "whole"), Projection(tmp_path / "sealed", seal_events=1)
    whole.ingest(messages)
    for start in range(0, len(messages), 80):
        sealed.ingest(messages[start : start + 80])
    merges = sealed.next_merges()
    assert "usage" in [merge.table for merge in merges]
    sealed.use_merged(sealed.write_merged(merges))
    assert report(sealed) == report(whole)
    held_s = whole.snapshot(0).value("SELECT sum(wall_s * cpus) FROM runs")
    assert sum(row["cpu_hours"] for row in report(whole)) == pytest.approx(held_s / HOUR)
