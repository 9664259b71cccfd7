"""Broken machines, broken jobs, and jobs that outgrow their memory."""

import sys

from tests.pools import read, script, until
from tests.sharing.jobs import shell, sleeper, statuses


def test_with_one_broken_worker_in_three_200_jobs_with_no_retries_all_succeed(pool, roost):
    cluster = shell(pool, '[ -z "$BROKEN" ] || exit 7', count=200, max_retries=0, log="log")
    assert [job.succeeded for job in pool.finish(cluster)] == [True] * 200
    doubted = [run for run in pool.client.runs(cluster) if run.doubt]
    assert {(run.machine, run.exit_code, run.outcome) for run in doubted} == {("c", 7, "retried")}
    assert "scope=" in roost("log", "--type", "machine_quarantined", "--machine", "c").stdout
    assert read("log").count("Job terminated and was requeued") == len(doubted)
    assert read("log").count("Job terminated.") == 200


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
