"""Three heads are upgraded one at a time."""

import json

import pytest

from roost.events.errors import RefusedError
from tests.hosts import shared_pools
from tests.hosts.shared_pools import HeadPool, free_place
from tests.pools import write
from tests.upgrade.pools.jobs import assert_ends_in_one_run, started, waiting_job

pytestmark = pytest.mark.timeout(1800)


def restart_each(heads, queue_of):
    started("long")
    for head in heads:
        assert "has restarted" in head.roost("restart", timeout=600).stdout
        assert [job["status"] for job in json.loads(queue_of(head))] == ["running"]
    assert_ends_in_one_run(heads[2], 1, "long")


def test_of_todays_release(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with shared_pools.heads(tmp_path, 3, cpus=1) as heads:
        heads[0].submit(waiting_job("long"))
        restart_each(heads, lambda head: head.roost("q", "--json").stdout)


def test_of_the_first_release(first_release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROOST_TRUST_USERS", "true")
    heads = [HeadPool(tmp_path / f"head{number}") for number in (1, 2, 3)]
    first = heads[0].home.path
    try:
        places = ",".join(free_place() for _ in heads)
        first_release.roost(first, "up", "--shared", places, "--cpus", 1, ROOST_MACHINE="head1")
        for number, head in enumerate(heads[1:], 2):
            token = first_release.roost(first, "token", "--head", number).strip()
            first_release.roost(
                head.home.path, "up", "--join", token, "--cpus", 0, ROOST_MACHINE=f"head{number}"
            )
        first_release.roost(first, "submit", write("job.sub", waiting_job("long")))
        with pytest.raises(RefusedError, match=r"older Roost.*`roost restart`"):
            heads[0].client.queue()
        # Users' own computers are upgraded last.
        restart_each(heads, lambda head: first_release.roost(head.home.path, "q", "--json"))
    finally:
        for head in heads:
            head.down()
