"""What the keeper makes of a job's metrics, and how the worker reports them."""

import pytest

from roost.services.worker.process.metrics import MAX_NAMES, UNTHINNED_REPORTS, Metrics
from tests.worker.harness import Bench


def reported(*lines):
    metrics = Metrics()
    for line in lines:
        metrics.take(line)
    return metrics.report(0.0)


def test_a_line_has_any_numbers():
    report = reported(b" metric  val/loss=1e-3\ttop@5=7 nan=nan big=-1e999\r")
    assert report["metrics"] == {"val/loss": 0.001, "top@5": 7.0, "nan": None, "big": None}
    assert not report["malformed"]


@pytest.mark.parametrize(
    ("line", "kept", "fault"),
    [
        (b"metric a=high b=2", {"b": 2.0}, "the value of a is not a number"),
        (b"metric a=0,5", {}, "the value of a is not a number"),
        (b"metric val loss=2", {}, "write metric NAME=NUMBER"),
        (b"metrics a=2", {}, "write metric NAME=NUMBER"),
        (b"metric", {}, "write metric NAME=NUMBER"),
        (b"metric \xff\x1b=2 =3", {}, "a name has up to 64"),
        (b"metric a=" + b"1" * 20_000, {}, "a line may have"),
    ],
    ids=range(7),
)
def test_a_malformed_line_is_counted_and_the_first_is_named(line, kept, fault):
    report = reported(line, b"metric other")
    assert (report["metrics"], report["malformed"]) == (kept, 2)
    assert fault in report["first_malformed"]
    assert report["first_malformed"].isprintable()


def test_names_are_bounded():
    report = reported(*(b"metric m%d=1" % number for number in range(MAX_NAMES + 5)), b"metric m0=2")
    assert (len(report["metrics"]), report["metrics"]["m0"], report["malformed"]) == (MAX_NAMES, 2, 5)


def test_a_month_of_lines_makes_few_reports_and_the_last_value_is_among_them():
    metrics, reports, now = Metrics(), [], 1000.0
    for step in range(30_000):
        now += 0.01 * 1.00037**step
        metrics.take(b"metric step=%d" % step)
        metrics.take(b"metric bad")
        reports += filter(None, [metrics.report(now)])
    assert now > 20 * 86400
    reports.append(metrics.report(now, regardless=True))
    steps = [report["metrics"]["step"] for report in reports]
    assert steps[:UNTHINNED_REPORTS] == list(range(UNTHINNED_REPORTS))
    assert (steps[-1], len(steps) < 1250) == (29_999, True)
    assert sum(report["malformed"] for report in reports) == 30_000
    assert sum(bool(report["first_malformed"]) for report in reports) == 1


def test_a_restarted_worker_reports_each_once():
    bench = Bench().start()
    assert bench.notice("work") == ["work_begun"]
    assert bench.notice("metrics", number=1, report={"metrics": {"a": 1.0}}) == ["metrics_reported"]
    bench.notices.append(bench.notices[-1] | {"number": 2})
    assert [said for said in bench.restarted().at_start if not said.startswith("do ")] == ["metrics_reported"]
