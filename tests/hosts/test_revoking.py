"""What becomes of the work of a revoked user, and of the runs of a revoked machine."""

from pathlib import Path

import pytest

from tests.hosts.shared_pools import heads
from tests.pools import is_alive, read, script, until, write


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    with heads(tmp_path_factory.mktemp("shared"), cpus=2) as [head]:
        yield head


def test_a_revoked_users_workflow_and_jobs_are_held_until_they_are_let_in_and_release_them(
    head, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    script("wait.sh", "touch started; until [ -e go ]; do sleep 0.05; done")
    write("node.sub", "executable = wait.sh\nperiodic_release = true\nqueue")
    write("flow.dag", "JOB A node.sub\nJOB B node.sub\nSCRIPT PRE B /bin/touch pre\nPARENT A CHILD B")
    with head.log_in("daemon", tmp_path / "home") as user:
        workflow = user.dag.submit("flow.dag").workflow
    until(Path("started").exists)
    head.client.credentials.revoke("user", "daemon")
    held = head.client.queue(owner="daemon")
    assert [job.status for job in held] == ["held", "held"]
    assert all("its owner, daemon, was revoked" in job.hold_reason for job in held)
    until(lambda: head.client.runs(held[1].id)[0].outcome)
    write("go", "")
    head.kill("scheduler")
    head.client.release(None, owner="daemon")
    assert [job.status for job in head.client.jobs(owner="daemon")] == ["held", "held"]
    assert read("pre") is None

    with head.log_in("daemon", tmp_path / "again") as user:
        user.release(None, owner="daemon")
    assert head.finish(workflow)[0].succeeded and read("pre") == ""


def test_a_revoked_machines_run_is_dead_and_requeued_when_the_command_returns(head, tmp_path):
    head.join(tmp_path / "worker", "far", "--cpus", 1)
    program = script(tmp_path / "job.sh", f"echo $$ > {tmp_path}/pid; exec sleep 600")
    job = {"executable": str(program), "requirements": 'Machine == "far"'}
    cluster = head.client.submit(job, cwd=tmp_path).cluster
    pid = int(until(lambda: read(tmp_path / "pid")))
    head.client.credentials.revoke("machine", "far")
    [run] = head.client.runs(cluster)
    assert run.outcome == "evicted" and "its machine, far, was revoked" in run.reason
    assert not is_alive(pid) and head.client.queue(cluster)[0].status == "idle"
    assert "it was revoked" in head.client.why(cluster).machines["far"]
    head.join(tmp_path / "again", "far", "--cpus", 1)
    until(lambda: head.client.jobs(cluster)[0].starts == 2)


def test_removing_a_revoked_users_workflow_runs_none_of_its_scripts(head, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("node.sub", "executable = /bin/sleep\narguments = 600\nqueue")
    scripts = "SCRIPT HOLD A /bin/touch ran\nSCRIPT POST A /bin/touch ran\nSCRIPT PRE Z /bin/touch ran"
    write("flow.dag", f"JOB A node.sub\nFINAL Z node.sub\n{scripts}")
    with head.log_in("bin", tmp_path / "home") as user:
        user.dag.submit("flow.dag")
    until(lambda: [job.status for job in head.client.queue(owner="bin")] == ["running"] * 2)
    head.client.credentials.revoke("user", "bin")
    head.client.remove(None, owner="bin")
    until(lambda: not head.client.queue(owner="bin"))
    assert read("ran") is None
