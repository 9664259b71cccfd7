"""The table of results, from logs that are made by hand."""

from pathlib import Path

import pytest

import roost
from roost.events import models as ev
from roost.projections.projection import Projection
from tests.projections.logs import SAVED, SHARED, Log


def cells(result, *names):
    return [tuple(row[name] for name in names) for row in result.records()]


def test_a_parameter_is_a_number_only_if_that_loses_nothing():
    log = Log()
    params = {
        "whole": ["10", "-9", ""],
        "rate": ["1e-3", ".5", "2"],
        "code": ["007", "8", "9"],
        "version": ["1.1", "1.10", "2"],
        "long": ["12345678901234567890", "1", "2"],
        "outcome": ["=1+1", None, "x'\"y"],
    }
    log.submit(3, params=params)
    log.submit(params={"WHOLE": ["3"]})
    views = log.views()
    result = views.results("1-2", sort=["-whole"])
    assert cells(result, "job", "WHOLE", "rate", "code", "version", "long", "param_outcome", "outcome") == [
        ("1.0", 10, 0.001, "007", "1.1", "12345678901234567890", "=1+1", "idle"),
        ("2.0", 3, None, None, None, None, None, "idle"),
        ("1.1", -9, 0.5, "8", "1.10", "1", None, "idle"),
        ("1.2", None, 2.0, "9", "2", "2", "x'\"y", "idle"),
    ]
    assert b",'=1+1," in b"".join(views.stream_results(1, "csv", where="rate < 0.1 -- small"))
    assert views.jobs("1.1")[0].params == {name: texts[1] for name, texts in params.items() if texts[1]}


def test_thousands_of_parameters_keep_their_order_and_are_too_many_for_a_table():
    log, names = Log(), [f"p{number}" for number in range(10_000)]
    log.submit(2, params={name: [name, None] for name in names})
    views = log.views()
    assert [job.params and list(job.params.values()) for job in views.jobs()] == [names, None]
    with pytest.raises(roost.RoostError, match="over 1,000 parameters"):
        views.results(1)


def test_metrics_outlast_a_checkpoint_but_not_a_fresh_start():
    log = Log()
    log.submit(2, params={"loss": ["l1", "l2"]})
    for proc, checkpoint in enumerate((None, SAVED)):
        run = log.match(1, proc).start()
        run.report(ev.MetricsReported, 4, metrics={"loss": 0.5, "size": 3.0})
        first = run.report(ev.MetricsReported, 5, metrics={"loss": 0.25}, malformed=2, first_malformed="x")
        run.close("evicted")
        run.report(ev.MetricsReported, 6, metrics={"late": 1.0})
        log.add(ev.JobRequeued, **run.job, reason="evicted")
        run.id |= {"run": 2}
        run.decide(ev.JobMatched, machine="m1", slot=1, cpus=1, memory_mb=1, disk_kb=1, checkpoint=checkpoint)
        run.start().report(ev.MetricsReported, 4, metrics={"loss": None if proc else 0.125})
    views, names = log.views(), ("loss", "metric_loss", "size", "malformed_metrics")
    assert cells(views.results(1), *names) == [
        ("l1", 0.125, None, None),
        ("l2", None, 3, "2 line(s), first x"),
    ]
    assert cells(views.results("1.1", at=first), *names) == [("l2", 0.25, 3, "2 line(s), first x")]
    assert views.sql("SELECT run, name, value FROM metrics WHERE proc = 0 ORDER BY position, name").rows == [
        (1, "loss", 0.5),
        (1, "size", 3),
        (1, "loss", 0.25),
        (2, "loss", 0.125),
    ]


def test_only_its_owner_makes_a_jobs_latest_attempt():
    log = Log()
    log.submit(12)
    log.submit(2, columns={"RerunOf": ["1.2", "1.10"]})
    third = log.submit(shared=SHARED | {"RerunOf": "1.2"})
    log.submit(owner="bob", shared=SHARED | {"RerunOf": "1.0"})
    views = log.views()
    assert cells(views.results(["1.0", "1.2-3", "1.10"]), "job") == [("1.0",), ("3.0",), ("1.3",), ("2.1",)]
    assert cells(views.results(2), "job", "rerun_of") == [("3.0", "1.2"), ("2.1", "1.10")]
    assert len(views.results(f"1-{third}").rows) == 12


def test_a_released_log_has_results_without_parameters():
    views = roost.open_log(Path(__file__).parents[1] / "fixtures/log-v1.jsonl")
    jobs = views.jobs()
    assert {job.params for job in jobs} == {None}
    assert {job for (job,) in cells(views.results("1-1000"), "job")} <= {job.id for job in jobs} != set()


def test_jobs_that_are_added_after_a_seal_join_their_cluster(tmp_path):
    log, projection = Log(), Projection(tmp_path, seal_events=1)
    log.submit(2, params={"n": ["0", "1"]})
    log.match(1, 0).complete()
    projection.ingest(earlier := list(log.messages))
    assert list(projection.folder.glob("folded_jobs-*"))
    log.add(
        ev.JobsDescribed, cluster=1, part=1, first_proc=2, count=1, shared={}, columns={}, params={"n": ["2"]}
    )
    log.bulk(ev.JobsSubmitted, 1, 2, 2)
    projection.ingest(log.messages[len(earlier) :])
    rows = projection.snapshot(0).rows("SELECT owner, status, params ->> 'n' FROM jobs ORDER BY proc")
    assert rows == [("ann", "completed", "0"), ("ann", "idle", "1"), ("ann", "idle", "2")]
