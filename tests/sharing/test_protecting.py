"""Broken machines, broken jobs, and jobs that outgrow their memory."""

import sys
from pathlib import Path

from tests.pools import read, script, until
from tests.sharing.jobs import shell, sleeper, statuses


def test_with_one_broken_worker_in_three_200_jobs_with_one_retry_all_succeed(pool, roost):
    cluster = shell(pool, '[ -z "$BROKEN" ] || exit 7', count=200, max_retries=1, log="log")
    assert [job.succeeded for job in pool.finish(cluster)] == [True] * 200
    doubted = [run for run in pool.client.runs(cluster) if run.doubt]
    assert {(run.machine, run.exit_code, run.outcome) for run in doubted} == {("c", 7, "retried")}
    assert "scope=" in roost("log", "--type", "machine_quarantined", "--machine", "c").stdout
    assert read("log").count("Job terminated and was requeued") == len(doubted)
    assert read("log").count("Job terminated.") == 200


def test_a_job_with_no_retries_runs_once_and_its_exit_and_errors_are_delivered(pool, tmp_path):
    body = f"echo row >> {tmp_path}/rows; echo oops >&2; exit 1"
    [job] = pool.finish(shell(pool, body, should_transfer_files="YES", error="err", log="log"))
    assert (job.exit_code, job.runs, read("rows").split(), read("err").split()) == (1, 1, ["row"], ["oops"])
    assert "evicted" not in read("log")


def test_a_broken_worker_is_found_from_jobs_with_no_retries_and_its_quarantine_lists_them(pool):
    cluster = shell(pool, '[ -z "$BROKEN" ] || exit 7', count=100)
    jobs = pool.finish(cluster)
    failed = {job.proc for job in jobs if not job.succeeded}
    assert {job.starts for job in jobs} == {1}
    *_, event = pool.client.events(types=["machine_quarantined"])
    listed = {proc for number, proc in event.data["jobs"] if number == cluster}
    assert event.machine == "c" and len(listed) >= 3 and listed <= failed and len(failed) < 30


def test_a_nodes_retry_goes_to_another_machine(pool, roost):
    script("node.sh", 'echo row >> rows; [ -z "$BROKEN" ]')
    Path("node.sub").write_text('executable = node.sh\nrank = Machine == "c"\nqueue')
    Path("flow.dag").write_text("JOB A node.sub\nRETRY A 1")
    roost("dag", "submit", "flow.dag", "--wait")
    assert read("rows").split() == ["row", "row"]


def test_a_poison_job_is_held_with_the_evidence_and_no_machine_is_blamed(pool):
    script("poison.sh", "").write_text("#!/no/such/interpreter\n")
    cluster = pool.submit("executable = poison.sh\nqueue 4")
    for job in pool.finish(cluster):
        assert job.status == "held" and all(f"on {name}: " in job.hold_reason for name in "abc")
    assert [ad["NumberOfExceptions"] for ad in pool.client.ads(cluster)] == [3] * 4
    assert not any(machine.quarantines for machine in pool.client.machines())


def test_an_administrator_quarantines_and_lifts(pool, roost):
    roost("machine", "quarantine", "a", "--owner", "someone-else")
    assert pool.finish(shell(pool, "true", on="a"))[0].succeeded
    roost("machine", "quarantine", "a", "--reason", "bad memory")
    cluster = sleeper(pool, on="a")
    assert "quarantined for someone-else; quarantined for everyone" in roost("status").stdout
    assert "quarantined: bad memory" in roost("why", cluster).stdout
    roost("machine", "lift", "a", "--owner", "someone-else")
    assert statuses(pool, cluster) == ["idle"]
    roost("machine", "trust", "a")
    until(lambda: statuses(pool, cluster) == ["running"])
    machine = pool.client.machines()[0]
    assert (machine.quarantines, machine.trusted) == ([], True)
    assert "no such quarantine" in roost.error("machine", "lift", "a")


def test_a_job_that_outgrows_its_memory_runs_again_with_more(pool):
    # It stays at its full size until it is killed, or sees that it was given enough.
    body = f"""
        exec {sys.executable} -c '
        import os, re, time
        held = b"x" * 150 * 2**20
        if not re.search("(?m)^RequestMemory = 400", open(os.environ["_CONDOR_JOB_AD"]).read()):
            time.sleep(600)
        '
    """
    cluster = shell(pool, body, request_memory=64, retry_request_memory=400)
    [job] = pool.finish(cluster)
    assert job.succeeded and job.holds == 0
    runs = [(run.memory_mb, run.outcome) for run in pool.client.runs(cluster)]
    assert runs == [(64, "retried"), (400, "completed")]
