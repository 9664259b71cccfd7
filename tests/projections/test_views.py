"""Jobs, ads, machines, events and replay."""

import subprocess
import sys
from dataclasses import fields
from datetime import UTC, datetime

import pytest

from roost.events import models as ev
from roost.events.errors import RoostError
from roost.formats.classad import ClassAdError, parse
from roost.protocol.rows import Job, LoggedEvent, Machine, Run, Step
from tests.projections.logs import EPOCH, SHARED, Log, random_log


def ids(jobs):
    return [job.id for job in jobs]


def time(seconds):
    return datetime.fromtimestamp(EPOCH + seconds, UTC)


@pytest.fixture(scope="module")
def log():
    log = Log()
    log.join()
    shared = SHARED | {"JobBatchName": "fit", "Arguments": "a"}
    columns = {"JobSuccessExitCode": [None, 3, None, None, None, None], "Size": [1, 2, 3, None, None, None]}
    log.describe(6, shared=shared, columns=columns)
    log.add(ev.AttributeExtended, cluster=1, part=1, first_proc=0, name="Arguments", text="é'\"\n")
    log.bulk(ev.JobsSubmitted, 1, 0, 4)
    log.submit(2, owner="o'brien", shared={"cmd": "/bin/other", "JOBPRIO": 4})
    log.add(ev.SubmissionAbandoned, cluster=log.describe(9), reason="interrupted")
    log.wait(10)
    log.match(1, 2).start().complete(exit_signal=9)
    log.match(1, 1).start().complete(exit_code=3)
    log.match(1, 0).start().complete(exit_code=3)
    log.wait(10)
    log.match(1, 3).start().complete(stays=True)
    log.bulk(ev.JobsHeld, 1, 4, 4, reason="later", code=1)
    log.bulk(ev.JobsEdited, 2, 0, 1, attributes={"JOBPRIO": 5, "Note": {"expr": "ProcId + 1"}})
    log.bulk(ev.JobsEdited, 2, 1, 1, attributes={"JOBPRIO": {"expr": "1 + 1"}, "Note": "plain"})
    log.match(2, 0).start()
    log.add(ev.MachineAbsent, machine="m1", reason="silent")
    log.raw("worker.m1", b"\xff not JSON")
    return log


@pytest.fixture(scope="module")
def views(log):
    return log.views()


def test_a_job_is_in_the_queue_or_in_the_history(views):
    assert [(job.id, job.status) for job in views.queue()] == [
        ("1.3", "completed"),
        ("1.4", "held"),
        ("2.0", "running"),
        ("2.1", "idle"),
    ]
    assert [(job.id, job.succeeded) for job in views.history()] == [
        ("1.0", False),
        ("1.1", True),
        ("1.2", False),
    ]
    assert ids(views.history(order="oldest", limit=2)) == ["1.2", "1.1"]
    assert ids(views.jobs(["1.1-3", "2.1", 7])) == ["1.1", "1.2", "1.3", "2.1"]
    assert ids(views.jobs(owner="o'brien")) == ["2.0", "2.1"]
    assert views.jobs([]) == []


def test_attributes_are_shared_then_own_then_edited_in_any_case(views):
    first, edited, expression = views.jobs(["1.0", "2"])
    assert (first.arguments, first.request_cpus, first.request_memory_mb) == ("aé'\"\n", 1, None)
    assert (edited.command, edited.priority, expression.priority) == ("/bin/other", 5, 0)
    assert [ad.evaluate("Note") for ad in views.ads(2)] == [1, "plain"]
    assert [ad.evaluate("RequestMemory") for ad in views.ads(1, scope="all")] == [2, 4, 6, 128, 128]
    assert views.sql("SELECT ad FROM jobs WHERE cluster = 2 AND proc = 1").rows == [
        ({"cmd": "/bin/other", "JOBPRIO": {"expr": "1 + 1"}, "Note": "plain"},)
    ]


def test_ads_keep_what_is_asked_for_and_what_that_refers_to(views):
    [done, held] = views.ads(
        ["1.0", "1.4"], scope="all", attributes=["requestmemory", "ServerTime", "HoldReason"]
    )
    assert dict(done) == {"RequestMemory": parse("Size * 2"), "Size": 1}
    assert (held["HoldReason"], held["ServerTime"]) == ("later", EPOCH + 20)


def test_a_summary_counts_jobs_and_knows_the_size_of_their_cluster(views):
    first, second = views.summary(scope="all")
    assert (first.batch_name, first.jobs, first.held, first.succeeded, first.failed) == ("fit", 5, 1, 2, 2)
    assert (first.cluster_size, first.cluster_submitted, second.running, second.idle) == (6, 5, 1, 1)
    assert [(row.jobs, row.first_proc, row.last_proc) for row in views.summary(1)] == [(2, 3, 4)]


def test_an_absent_machine_still_holds_its_live_runs(views):
    [machine] = views.machines()
    assert (machine.present, machine.absent_reason, machine.since) == (False, "silent", time(20))
    assert (machine.cpus, machine.held_cpus, machine.free_cpus, machine.free_memory_mb) == (8, 2, 6, 7872)
    assert [(run.cluster, run.proc) for run in views.runs(machine="m1", live=True)] == [(2, 0)]


CONSTRAINTS = [
    "true",
    "RequestMemory > 20",
    "requestmemory == 14 && ProcId < 2",
    'Owner == "ANN" || JobPrio > 4',
    "ClusterId == 2 || ClusterId == 3.0",
    "ClusterId == 2.5 || ProcId == true",
    "JobStatus == 4 && ExitCode =!= 0",
    'Arguments == "n=1"',
    "RemoteUserCpu > 5",
    'eval("Size") == 7',
    "HoldReasonCode =?= undefined && NumJobStarts > 1",
    "ServerTime > 0",
    "'no such' is undefined",
    "ClusterId / ProcId > 0 || ProcId == 0 && ClusterId > 3",
    "ProcId == 1 || !(ClusterId % 0 == 1)",
    "0 / ProcId == 0",
    "ProcId / ProcId == 1",
    '!(Owner == "ANN") && ExitCode == 1',
    "ClusterId % 3 == 0 && !(MY.ProcId > 1)",
    "(0 - ClusterId) / 2 == 0 - 1 || (0 - ClusterId) % 4 == 0 - 3",
    "!(ExitCode == 1 && Size == 7) && ExitCode =!= 2",
    "ClusterId / ProcId >= 2 || JobStatus < 4",
    "ClusterId * 9223372036854775807 < 0 || 9223372036854775807 + 1 > 0",
    'Owner != "Bob" && (Size > 7 || TARGET.ProcId == 5) && ProcId =!= 1.0',
]


@pytest.mark.parametrize("few_jobs", [0, 10**6], ids=["in groups", "one by one"])
def test_a_constraint_picks_the_jobs_whose_ads_meet_it(monkeypatch, few_jobs):
    monkeypatch.setattr("roost.projections.choosing.FEW_JOBS", few_jobs)
    views = random_log(5, 400).views()
    ads = views.ads(scope="all", order="newest")
    for constraint in CONSTRAINTS:
        expected = [ad["GlobalJobId"] for ad in ads if parse(constraint).holds(ad)]
        assert expected, constraint
        for limit in (None, 2):
            found = views.ads(scope="all", order="newest", constraint=constraint, limit=limit)
            assert [ad["GlobalJobId"] for ad in found] == expected[:limit], constraint
    with_runs = {(run.cluster, run.proc) for run in views.runs(constraint="NumJobStarts > 1")}
    assert with_runs == {(ad["ClusterId"], ad["ProcId"]) for ad in ads if ad["NumJobStarts"] > 1} != set()


@pytest.mark.parametrize("few_jobs", [0, 10**6], ids=["in groups", "one by one"])
def test_a_constraint_reaches_the_pools_attributes_through_an_edit(views, monkeypatch, few_jobs):
    monkeypatch.setattr("roost.projections.choosing.FEW_JOBS", few_jobs)
    assert ids(views.queue(constraint="Note =?= 1")) == ["2.0"]
    assert [run.proc for run in views.runs(constraint="ExitCode == 3")] == [0, 1]


def test_mistakes_are_named(views, log):
    with pytest.raises(ClassAdError):
        views.queue(constraint="1 +")
    for position in (-1, len(log.messages) + 1):
        with pytest.raises(RoostError, match=f"no position {position}: the log runs from 0 to"):
            views.queue(at=position)
    with pytest.raises(RoostError, match="did you mean job_matched"):
        list(views.events(types=["job_match"]))
    with pytest.raises(RoostError, match="negative"):
        views.queue(limit=-1)


def test_a_time_names_the_last_event_at_or_before_it(views):
    assert views.jobs(at=0) == views.jobs(at=time(-1)) == views.machines(at=0) == []
    assert len(views.queue(at=time(9.999999))) == 7
    assert len(views.queue(at=time(10))) == 4
    assert views.position(time(99)) == views.position()


def test_events_are_filtered(views, log):
    assert [event.position for event in views.events()] == list(range(1, len(log.messages) + 1))
    assert [(event.type, event.proc) for event in views.events("1.4")] == [
        ("jobs_submitted", None),
        ("jobs_held", 4),
    ]
    assert [event.type for event in views.events(3)] == [
        "cluster_reserved",
        "jobs_described",
        "submission_abandoned",
    ]
    assert [event.proc for event in views.events(types="run_closed", machine="m1", last=2)] == [0, 3]
    assert [event.position for event in views.events(after=3, until=9, limit=2)] == [4, 5]
    [junk] = views.events(last=1)
    assert (junk.type, junk.valid, junk.machine) == ("unreadable", False, "m1")


def test_a_replay_of_one_job_moves_among_its_events(views):
    replay = views.replay("1.1")
    assert (replay.current().count, replay.current().total, replay.state().queue) == (0, 9, [])
    matched = replay.forward(2)
    assert (matched.event.type, replay.state().queue[0].status) == ("job_matched", "running")
    assert (replay.forward(99).count, ids(replay.state().history)) == (9, ["1.1"])
    assert replay.back(7) == matched
    assert replay.goto(matched.position - 1).event.type == "jobs_submitted"
    assert replay.back(5) == Step(0, 9, None)


def test_a_replay_of_the_pool_counts_positions(views):
    replay = views.replay()
    assert replay.goto(views.position()).count == views.position()
    assert replay.back(3).event.position == views.position() - 3
    assert replay.state().machines[0].present
    assert [run.cluster for run in replay.state().runs] == [2]


def test_rows_have_the_columns_of_their_tables(views):
    tables = {table.name: [column.name for column in table.columns] for table in views.tables()}
    tables["jobs"].remove("ad")
    rows = {
        "jobs": Job,
        "runs": Run,
        "machines": Machine,
        "events": LoggedEvent,
    }
    for name, row in rows.items():
        assert tables[name] == [field.name for field in fields(row)]


def test_the_client_loads_no_heavy_library():
    script = "import sys, roost.client.views; print({'pydantic', 'duckdb', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
