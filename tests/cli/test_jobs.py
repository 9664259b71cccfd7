"""Submitting, waiting for and steering jobs."""

import pytest

from tests.pools import read, script, until, write

HELD = "shell = true\nhold = true\nqueue {}\n"


def status(pool, job):
    return pool.client.jobs(job)[0].status


def test_submit_takes_overrides_and_warns_on_stderr(pool, roost):
    text = "shell = echo $(a) $(b) $(Item)\nb = file\noutput = $(Item).out\narguements = 1\n"
    options = ["-a", "b=appended", "--queue", "in x y", "--batch-name", "$(n)", "--wait"]
    done = roost("submit", write("a.sub", text), "a=given", "b=given", *options)
    [last] = pool.client.history(limit=1)
    assert done.stdout.startswith(f"2 job(s) submitted to cluster {last.cluster}.\n")
    assert "Did you mean arguments?" in done.stderr
    assert (read("y.out"), last.batch_name) == ("given appended y\n", "$(n)")


def test_submit_reads_stdin_and_prints_only_json(pool):
    done = pool.roost("submit", "-", "--json", "--wait", input="shell = true\nqueue 2")
    cluster = pool.client.history(limit=1)[0].cluster
    assert done.stdout.split("\n") == [
        "[",
        f'{{"cluster": {cluster}, "count": 2, "warnings": [], "first_proc": 0, "spooled": null}}',
        "]",
        "",
    ]


def test_dry_run_needs_no_pool(make_pool, roost):
    make_pool(start=False)
    write("a.sub", "executable = /bin/echo\narguments = \"'a b' $(Process)\"\n+Size = 3\nqueue 2\n")
    jobs = roost.json("submit", "a.sub", "--dry-run")
    assert [job["argv"] for job in jobs] == [["/bin/echo", "a b", "0"], ["/bin/echo", "a b", "1"]]
    shown = roost("submit", "a.sub", "--dry-run").stdout
    assert shown.startswith('Job 0\n  argv: ["/bin/echo", "a b", "0"]\n  Size = 3\n\nJob 1\n')


def test_a_faulty_file_is_named_with_its_line_and_queues_nothing(pool, roost):
    assert "a.sub:1:" in roost.error("submit", write("a.sub", "executable = nothing\nqueue\n"))
    assert roost.json("q") == []


def test_wait_fails_for_a_failed_job_only_when_asked_to_check(pool, roost):
    cluster = pool.submit("shell = exit $(Process)\nqueue 2")
    assert "1 succeeded, 1 failed" in roost("wait", cluster).stdout
    assert f"{cluster}.1 FAILED (exit 1)" in roost.error("wait", cluster, "--check")
    roost("wait", f"{cluster}.0", "--check")
    roost("submit", "job.sub", "--wait", status=1)


def test_wait_names_held_jobs_unless_it_waits_through_holds(pool, roost):
    cluster = pool.submit(HELD.format(1))
    assert f"{cluster}.0 held: {pool.client.queue()[0].hold_reason}" in roost.error("wait")
    assert "had not ended after 0.1 s" in roost.error("wait", "--through-holds", "--timeout", "0.1s")


def test_jobs_are_named_by_range_constraint_or_all(pool, roost):
    cluster = pool.submit(HELD.format(6))
    assert "name the jobs" in roost.error("rm")
    assert roost("rm", f"{cluster}.0-1").stdout == "2 job(s) removed.\n"
    assert roost("rm", "--constraint", "ProcId == 5").stdout == "1 job(s) removed.\n"
    assert [each["job"] for each in roost.json("why", "--all")] == [f"{cluster}.{n}" for n in (2, 3, 4)]
    assert roost("rm", "--all").stdout == "3 job(s) removed.\n"


def test_doing_nothing_is_an_error_that_says_why(pool, roost):
    cluster = pool.submit(HELD.format(2))
    roost("rm", f"{cluster}.1")
    assert f"job {cluster}.0 is held; it must be running" in roost.error("suspend", f"{cluster}.0")
    assert "has already left the queue (1 removed)" in roost.error("hold", f"{cluster}.1")
    assert "there is no job 99999" in roost.error("release", 99999)
    assert "meets the constraint" in roost.error("release", "-c", "false")
    assert "is held" in roost.error("tail", f"{cluster}.0")
    assert "'x' is not a job" in roost.error("vacate", "x")


def test_edit_and_prio(pool, roost):
    cluster = pool.submit("priority = $(Process)\n" + HELD.format(3))
    roost("prio", cluster, "--by", 1)
    roost("prio", f"{cluster}.2", "--to", -7)
    roost("edit", f"{cluster}.0", "RequestMemory=256", 'Note="a=b"')
    assert [job["priority"] for job in roost.json("q")] == [1, 2, -7]
    assert [job["request_memory_mb"] for job in roost.json("q", "-c", 'Note == "a=b"')] == [256]


def test_a_running_job_is_steered(pool, roost):
    script("job.sh", "trap 'echo got it' USR1\necho up\nwhile :; do sleep 0.05; done\n")
    job = pool.submit("executable = job.sh\noutput = out\nqueue")
    until(lambda: read("out"))
    roost("signal", "usr1", job)
    until(lambda: roost("tail", job).stdout == "up\ngot it\n")
    for command, expected in [("suspend", "suspended"), ("continue", "running")]:
        roost(command, job)
        assert status(pool, job) == expected
    roost("vacate", job, "--fast")
    until(lambda: pool.client.jobs(job)[0].runs == 2)
    roost("hold", job, "--reason", "lunch")
    assert "lunch" in roost("why", job).stdout
    roost("release", job)
    roost("rm", job, "--force")
    assert status(pool, job) == "removed"


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_following_output_misses_nothing_at_the_end(pool, roost, transfer, monkeypatch):
    cluster = pool.submit(
        f"shell = seq 3\noutput = out\nshould_transfer_files = {transfer}\nhold = true\nqueue"
    )
    roost("edit", cluster, "Requirements=false")
    roost("release", cluster)
    # The job runs from start to end between two looks.
    monkeypatch.setattr("roost.cli.jobs.tail.time", Pause(pool, cluster))
    assert roost("tail", cluster, "--follow").stdout == "1\n2\n3\n"


class Pause:
    def __init__(self, pool, cluster):
        self.pool, self.cluster = pool, cluster

    def sleep(self, _):
        self.pool.client.edit(self.cluster, {"Requirements": True})
        self.pool.finish(self.cluster)


def test_owner_narrows_a_change_and_is_enough_to_name_its_jobs(pool, roost):
    cluster = pool.client.submit({"executable": "/bin/true", "hold": "true"}, count=2).cluster
    assert roost("rm", "--owner", "nobody-here").stdout == "0 job(s) removed.\n"
    assert "--owner needs a user" in roost.error("rm", "--owner", "")
    assert len(pool.client.queue(cluster)) == 2
    roost("rm", "--owner", pool.client.user)
    assert pool.client.queue(cluster) == []


def test_a_workflow_given_to_submit_is_pointed_to_dag_submit(roost, tmp_path):
    (tmp_path / "w.dag").write_text("JOB a a.sub\n")
    assert "use `roost dag submit`" in roost.error("submit", tmp_path / "w.dag")


@pytest.mark.parametrize(
    "words", [("hold", "--all", "--reason"), ("rm", "--owner"), ("q", "--owner"), ("sql",), ("log", "--type")]
)
def test_argument_that_is_not_utf8_is_named(pool, roost, words):
    assert "caf" in (error := roost.error(*words, "caf\udce9"))
    assert "bad request" not in error
