"""Finding out why jobs failed, what they use, and what to ask for."""

import asyncio
import os
import shlex
import sys
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import pytest

from roost import RefusedError
from roost.cli.jobs.assignments import assignments
from roost.client import advising, hold_advice, memory_guess, python_values
from roost.formats import holds
from roost.formats.classad import ClassAd
from roost.protocol.addresses import read_address
from roost.protocol.diagnosis import UsageSample
from roost.protocol.loop_transport import connect_once
from roost.protocol.rows import Job
from roost.services.runtime import run_store
from tests.pools import PATIENCE_S, read, script, until, write

STREAMS = "output = out$(Process)\nerror = err$(Process)\n"


def test_a_failure_is_explained_after_its_files_are_overwritten(pool, roost):
    script("job.sh", "seq 5000; printf 'try \\033]0;title\\007\\xff\\n\\033[31mbroke\\033[0m\\n' >&2; exit 3")
    [job] = pool.finish(pool.submit(f"executable = job.sh\n{STREAMS}queue"))
    whole = read("out0")
    assert roost("tail", job.id, "--bytes", 100_000).stdout == whole
    for name in ("out0", "err0"):
        write(name, "another job's")
    list(pool.client.rebuild())
    said = roost("why", job.id).stdout
    assert "It exited with code 3." in said and "try \\x1b]0;title\\x07\ufffd\n    broke\n" in said
    cut = roost("tail", job.id, "--bytes", 100_000)
    assert cut.stdout == whole[-4096:] and f"the last 4,096 of {len(whole):,} bytes" in cut.stderr
    assert roost("tail", job.id, "--bytes", 5).stdout == "5000\n"
    assert pool.client.last_output(job.id, file="stderr").data.startswith(b"try \x1b]0;title\x07\xff")
    assert "broke" not in str(list(pool.client.events(job.id)))


def test_each_run_has_its_own_tail_and_a_job_can_be_erased(pool, roost):
    script("job.sh", "echo >>tries; wc -l <tries; test $(wc -l <tries) = 3")
    [job] = pool.finish(pool.submit(f"executable = job.sh\n{STREAMS}max_retries = 2\nqueue"))
    assert [roost("tail", job.id, "--run", run).stdout for run in (1, 2, 3)] == ["1\n", "2\n", "3\n"]
    assert pool.client.why(job.id).stderr is None

    async def erase():
        _, connection = await connect_once(read_address(pool.home.service_address_file))
        await connection.jetstream().purge_stream(run_store.TAILS.stream, subject=f"tails.{job.id}.*")
        await connection.close()

    asyncio.run(erase())
    assert "the pool has no stdout of run 1" in roost.error("tail", job.id, "--run", 1)


def test_output_that_is_not_there_is_an_error_that_says_why(pool, roost):
    [job] = pool.finish(pool.submit("executable = /bin/true\nerror = err\nqueue"))
    assert "submit it with `output = FILE`" in roost.error("tail", job.id)
    Path("err").unlink()
    os.mkfifo("err")
    assert "not a plain file" in roost.error("tail", job.id, "--file", "stderr")
    with pytest.raises(RefusedError, match="there is no job 99999"):
        pool.client.last_output("99999")


def test_the_failures_of_a_cluster_are_grouped_listed_and_timed(pool, roost):
    script(
        "job.sh",
        """
        case $1 in
            [0-2]) echo "no file /data/$1 in 'set $1'" >&2; exit 1;;
            3) echo "out of range" >&2; exit 1;;
            4) kill -SEGV $$;;
            5) exit 7;;
        esac
        """,
    )
    before = pool.client.position()
    cluster = pool.submit(
        f"executable = job.sh\narguments = $(Process)\n{STREAMS}periodic_remove = ExitCode =?= 7\nqueue 7\n"
        "input = /nowhere/$(Process)\nskip_filechecks = true\nqueue 2\nhold = true\nqueue 2"
    )
    pool.finish(cluster)
    roost("rm", f"{cluster}.10")
    why = pool.client.why(cluster)
    assert [(each.jobs, each.cause.split(" /")[0][:35], each.last_line) for each in why.failures] == [
        (3, "exited with code 1", "no file /data/0 in 'set 0'"),
        (2, "Cannot open the job's input file", None),
        (1, "exited with code 1", "out of range"),
        (1, "was killed by signal 11 (SIGSEGV)", None),
        (1, "The job attribute PeriodicRemove ex", None),
    ]
    assert "8 job(s) failed" in roost("why", cluster).stdout
    failed = roost.json("history", "--failed", "--since", before)
    assert sorted(job["proc"] for job in failed) == [0, 1, 2, 3, 4, 5]
    assert roost.json("history", cluster, "--failed", "--since", "1h", "-n", 2) == failed[:2]
    assert roost.json("history", "--since", pool.client.position()) == []
    assert "neither a position nor a time" in roost.error("history", "--since", "lunch")
    runs, [total] = pool.client.runs(cluster), pool.client.goodput(cluster)
    assert [run.proc for run in runs if not run.failed] == [6]
    assert total.failed_s == pytest.approx(total.wall_s - runs[6].wall_s, abs=1e-4)
    assert total.failed_goodput_s == pytest.approx(total.goodput_s - runs[6].goodput_s, abs=1e-4)
    assert "8 run(s) ended in failure" in roost("goodput", cluster).stdout
    # The advice names both jobs that are held alike, and not the one that its user held.
    assert roost(*shlex.split(why.suggestion.splitlines()[-1])[1:]).stdout == "2 job(s) released.\n"
    roost("rm", cluster)
    assert pool.client.why(cluster).job == f"{cluster}.0"
    assert roost("why", f"{cluster}.10").stdout.startswith(f"{cluster}.10 removed (by user ")


def test_a_failed_node_shows_its_stderr_while_the_workflow_runs_and_after(pool, roost):
    write("bad.sub", "shell = echo no model >&2; exit 2\nerror = err\nqueue")
    write("slow.sub", "executable = /bin/true\nhold = true\nqueue")
    write("flow.dag", "JOB bad bad.sub\nJOB slow slow.sub\n")
    workflow = pool.client.dag.submit("flow.dag").workflow
    until(
        lambda: (
            pool.client.nodes(workflow, statuses=["failed"])
            and pool.client.queue(constraint="JobStatus == 5")
        )
    )
    Path("err").unlink()
    assert pool.client.why(f"{workflow}:bad").stderr == "no model\n"
    pool.client.release(None)
    pool.finish(workflow)
    said = roost("why", workflow, "bad").stdout
    assert said.startswith(f"{workflow}:bad failed: job ") and said.count("exited with code 2") == 1
    assert "    no model\n" in said
    assert [(each.jobs, each.last_line) for each in pool.client.why(workflow).failures] == [(1, "no model")]


@pytest.fixture
def patient_views(monkeypatch):
    """`q` and `top` leave out what the scheduler is slow to say."""
    monkeypatch.setattr("roost.cli.jobs.queue_notes.PATIENCE_S", PATIENCE_S)
    monkeypatch.setattr("roost.cli.pool.top.SCHEDULER_PATIENCE_S", PATIENCE_S)


def test_a_stall_is_shown_and_acted_on_and_the_advice_works(pool, roost, patient_views):
    script(
        "job.sh",
        "echo begun; echo waiting >&2; while [ $1 = 1 ]; do echo tick; sleep 0.2; done; exec sleep 300",
    )
    cluster = pool.submit(
        f"executable = job.sh\narguments = $(Process)\n{STREAMS}max_stall_time = 600\nqueue 2"
    )
    until(lambda: all(job.started_at for job in pool.client.jobs(cluster)))
    until(lambda: len(pool.client.current_use(cluster)) == 2)
    assert roost("q").stdout.count("<- uses 0.") == 2 and "CPUS USED" in roost("top", "--once").stdout
    assert "Use over" in roost("why", f"{cluster}.0").stdout
    roost("edit", cluster, "MaxStallTime=2")
    roost("vacate", cluster, "--fast")
    until(lambda: pool.client.jobs(cluster)[0].status == "held")
    why = pool.client.why(f"{cluster}.0")
    assert "neither computed nor wrote" in why.reason and why.stderr == "waiting\n"
    assert why.samples == pool.client.samples(f"{cluster}.0", run=2) and why.samples[-1].running_s > 2
    assert roost("tail", f"{cluster}.0").stdout == "begun\n"
    assert roost("why", f"{cluster}.0").stdout.startswith(f"{cluster}.0 held (code 34): The job neither")
    for line in why.suggestion.splitlines()[-2:]:
        roost(*line.split()[1:])
    assert pool.client.ads(f"{cluster}.0")[0]["MaxStallTime"] == 4
    assert pool.client.jobs(cluster)[1].holds == 0


def test_a_stalled_run_is_marked_in_q_top_and_why(make_pool, roost, patient_views):
    # With its limit in force, it would be held a moment after it is marked.
    pool = make_pool(limits="off")
    cluster = pool.submit("executable = /bin/sleep\narguments = 300\nmax_stall_time = 1\nqueue")
    until(lambda: pool.client.jobs(cluster)[0].started_at)
    until(lambda: [each for each in pool.client.current_use(cluster) if each.stalled_s])
    assert "<- STALLED for " in roost("q").stdout and f"1: {cluster}.0 for " in roost("top", "--once").stdout
    # Frozen, it stays marked.
    roost("suspend", cluster)
    assert "It may be stuck" in roost("why", cluster).stdout


def test_every_kind_of_hold_has_advice_of_its_own():
    codes = {value for name, value in vars(holds).items() if name.isupper() and not name.startswith("OUT_OF")}
    limits = {"MaxWallTime": 5, "AllowedJobDuration": 5, "AllowedExecuteDuration": 5, "OnExitHold": True}
    reasons = {34: "Raise max_wall_time", 46: "allowed job duration", 47: "allowed execute duration"}
    for code in codes:
        known = {"cluster": 1, "proc": 0, "hold_code": code, "hold_reason": reasons.get(code, "")}
        text = hold_advice.advice(Job(**{each.name: None for each in fields(Job)} | known), ClassAd(limits))
        assert text.endswith("roost release 1.0") and "what the reason names" not in text, code


@pytest.mark.parametrize(
    ("hold", "limits", "change", "stored"),
    [
        ((34, 102, ""), {}, "request_memory=1GB", {"RequestMemory": 1024}),
        ((34, 104, ""), {}, "request_disk=6MB", {"RequestDisk": 6144}),
        ((34, 0, "max_wall_time"), {"MaxWallTime": 2}, "max_wall_time=4s", {"MaxWallTime": 4}),
        ((34, 0, "max_cpu_time"), {"MaxCpuTime": 2700}, "max_cpu_time=90m", {"MaxCpuTime": 5400}),
        (
            (46, 0, "allowed job duration"),
            {"AllowedJobDuration": 1800},
            "allowed_job_duration=1h",
            {"AllowedJobDuration": 3600},
        ),
        (
            (47, 0, "allowed execute duration"),
            {"AllowedExecuteDuration": 43200},
            "allowed_execute_duration=1d",
            {"AllowedExecuteDuration": 86400},
        ),
    ],
)
def test_a_higher_limit_is_advised_as_a_submit_file_has_it(hold, limits, change, stored):
    known = dict(zip(("hold_code", "hold_subcode", "hold_reason"), hold, strict=True))
    known |= {"cluster": 1, "proc": 0, "peak_memory_kb": 190 * 1024, "peak_disk_kb": 3000}
    text = hold_advice.advice(Job(**{each.name: None for each in fields(Job)} | known), ClassAd(limits))
    assert f"  roost edit 1.0 {change}" in text.splitlines()
    assert python_values.edits(assignments([change])) == stored


@pytest.mark.parametrize(
    ("use_mb", "largest_mb", "guess_mb"),
    [
        ([190], 65536, 1024),
        ([500, 1000, 1500, 2050], 65536, 9216),
        ([1900, 1950, 2000, 2050], 65536, 5120),
        ([500, 1000, 1500, 2050], 4096, 4096),
        ([4100], 4096, 17408),
    ],
)
def test_a_job_that_was_still_growing_is_advised_more_memory(use_mb, largest_mb, guess_mb):
    samples = [UsageSample(second, 1, 1, each) for second, each in enumerate(use_mb, 1)]
    machines = [SimpleNamespace(present=True, memory_mb=largest_mb)]
    assert memory_guess.after_kill(use_mb[-1], samples, machines) == guess_mb


def test_requests_are_set_beside_use(pool, roost):
    write("use.py", "table = b'x' * 150 * 2**20")
    cluster = pool.submit(
        f"executable = {sys.executable}\ntransfer_executable = false\narguments = use.py\n"
        "request_cpus = 2\nrequest_memory = 4GB\nhold = true\nqueue 2"
    )
    assert "has run on a machine yet" in roost.error("advise", cluster)
    roost("release", cluster)
    pool.finish(cluster)
    [advice] = pool.client.advise(cluster)
    assert advice.lines == ["request_cpus = 1", "request_memory = 256MB"]
    assert (advice.jobs, advice.at_once, advice.proposed_at_once) == (2, 2, 4)
    assert "That saves 94% of the memory held" in roost("advise", cluster).stdout
    assert "there is no such job" in roost.error("advise", 99999)


FACTS = {
    "command": "fit",
    "jobs": 5,
    "runs": 5,
    "unended": 0,
    "any_succeeded": True,
    "in_engine": False,
    "hours": 10,
    "cpus": 2,
    "memory": 1024,
    "disk": 16,
    "gpus": None,
    "memory_short": None,
    "disk_short": None,
    "cpus_hours": 20,
    "memory_hours": 10240,
    "disk_hours": 160,
    "gpus_hours": 10,
    "cpus_used": [1.9, 2.05, 2.1],
    "memory_used": [700, 750, 800],
    "disk_used": [0, 0, 0],
    "gpus_used": None,
}


@pytest.mark.parametrize(
    ("facts", "lines"),
    [
        ({}, []),
        ({"cpus_used": [3.5, 3.8, 3.9]}, ["request_cpus = 4"]),
        ({"memory_used": [10, 10, 1024], "memory_short": 1024}, ["request_memory = 4GB"]),
        ({"disk_used": [1, 1, 20], "disk_short": 20}, ["request_disk = 48MB"]),
        ({"disk_used": [90, 90, 100]}, ["request_disk = 128MB"]),
        ({"memory_used": [10, 10, 10], "any_succeeded": False}, []),
        ({"memory_used": [10, 10, 10], "in_engine": True}, []),
        (
            {"memory_used": [90, 100, 800], "jobs": 99},
            ["request_memory = 128MB", "retry_request_memory = 1GB"],
        ),
        ({"gpus": 1, "gpus_used": [0, 0, 0]}, ["request_gpus = 0"]),
        ({"gpus": 1}, []),
    ],
)
def test_what_is_proposed(facts, lines):
    machine = SimpleNamespace(cpus=8, memory_mb=8192, disk_kb=2**30, gpus=1, present=True, pool=None)
    assert advising.advice_from(FACTS | facts, False, [machine]).lines == lines
