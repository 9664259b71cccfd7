"""Three heads on loopback."""

import time
from collections import Counter

import pytest

from roost.services.supervisor import sharing
from tests.hosts.shared_pools import heads
from tests.pools import is_alive, paused, read, script, until, write

LED = ("scheduler", "workflow", "access", "projector")


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    with heads(tmp_path_factory.mktemp("heads"), 3, cpus=2) as started:
        until(lambda: is_whole(started[0]))
        yield started


def heard(head, name):
    return [each for each in head.client.services() if each.name == name and (each.heartbeat_age_s or 99) < 3]


def is_whole(head):
    """The head that answers may list another's process which has just ended."""
    live = [each for each in head.client.services() if (each.heartbeat_age_s or 99) < 3 and each.pid]
    found = Counter((each.name, each.standby) for each in live if is_alive(each.pid))
    return all((found[name, False], found[name, True]) == (1, 2) for name in LED)


def leader(head, name):
    return until(lambda: [each for each in heard(head, name) if not each.standby])[0]


def sleeper(head):
    job = {"executable": "/bin/sleep", "arguments": "600", "transfer_executable": "false"}
    cluster = head.client.submit(job, cwd="/tmp").cluster
    until(lambda: head.client.jobs(cluster)[0].started_at)
    return cluster


@pytest.mark.parametrize("name", LED)
def test_standby_takes_over_from_a_paused_service_which_then_gives_way(three, name):
    head = three[0]
    cluster, old = sleeper(head), leader(head, name)
    began = time.monotonic()
    with paused(old.pid):
        until(lambda: any(each.head != old.head and not each.standby for each in heard(head, name)))
        quick = head.client.submit({"executable": "/bin/true"}, cwd="/tmp").cluster
        print(f"{name} took over in {time.monotonic() - began:.1f} s")
        assert head.finish(quick)[0].exit_code == 0
    until(lambda: not is_alive(old.pid) and is_whole(head))
    assert [run.outcome for run in head.client.runs(cluster)] == [None]
    head.client.remove(cluster)


def test_script_of_a_paused_access_has_ended_when_the_standby_runs_it(three, tmp_path):
    def pids():
        return list(map(int, (read(tmp_path / "pids") or "").split()))

    head = three[0]
    script(tmp_path / "slow.sh", "echo $$ >>pids; exec sleep 600")
    write(tmp_path / "flow.dag", "JOB a none NOOP\nSCRIPT PRE a slow.sh\n")
    workflow = head.client.dag.submit("flow.dag", cwd=tmp_path).workflow
    first, old = until(pids), leader(head, "access")
    with paused(old.pid):
        until(lambda: pids() != first)
        assert not any(map(is_alive, first))
    until(lambda: not is_alive(old.pid) and is_whole(head))
    assert head.client.nodes(workflow)[0].status == "pre"
    head.client.remove(workflow)
    until(lambda: not any(map(is_alive, pids())))


def test_pool_goes_on_with_a_head_frozen_and_lets_users_in_on_every_head(three, tmp_path):
    lost = leader(three[0], "scheduler").head
    head = three[lost % 3]
    with head.log_in("daemon", tmp_path) as user:
        user.accounts()
        began = time.monotonic()
        with paused(*(each.pid for each in three[lost - 1].supervisor().children())):
            cluster = user.submit({"executable": "/bin/true", "hold": "true"}, cwd="/tmp").cluster
            print(f"the pool took a job {time.monotonic() - began:.1f} s after a whole head froze")
            assert [job.cluster for job in user.queue(owner="daemon")] == [cluster]
    until(lambda: is_whole(head))


def test_head_restarts_with_its_token_or_without(three):
    third = three[2]
    third.down()
    third.token = None
    assert third.up().head.number == 3
    until(lambda: is_whole(third))
    assert sharing.head_token(third.home, 2) == sharing.head_token(three[0].home, 2)
