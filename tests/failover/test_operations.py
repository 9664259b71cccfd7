"""Alerts and backups with three heads."""

import asyncio

from roost import Client
from roost.client.credentials import log_in
from roost.protocol.home import Home
from roost.services.supervisor.backups import restoring
from roost.services.supervisor.health import doctor
from tests.hosts.shared_pools import HeadPool, heads
from tests.operations.receivers import has_recovered, states, webhook
from tests.operations.test_backup import FORMAT_1
from tests.pools import paused, until


def test_personal_backup_becomes_three_heads_which_alert_once_and_become_one(tmp_path):
    restoring.prepare(Home(tmp_path / "three/head1"), FORMAT_1)
    with (
        webhook() as (url, posted),
        heads(tmp_path / "three", 3, cpus=1, alerts={"webhook": url, "after": 8}) as [first, second, third],
    ):
        assert [job.status for job in third.client.jobs()] == ["completed"] * 30 + ["held"]
        supervisor = third.supervisor()
        subjects = [("head", "3"), ("machine", "head3")]
        with paused(*(each.pid for each in (supervisor, *supervisor.children()))):
            until(lambda: all(states(posted, *each)[-1:] == ["alert"] for each in subjects))
            assert "head 3 is silent" in [each.text for each in asyncio.run(doctor.examine(second.home))]
        until(lambda: all("recovered" in states(posted, *each) for each in subjects))
        token = second.client.credentials.add_user("daemon", administrator=True)
        events = list(second.client.events())
        second.roost("backup", tmp_path / "backup")
        until(lambda: all(has_recovered(posted, *each) for each in subjects))
        place = first.shared.partition(",")[0]

    restoring.prepare(Home(tmp_path / "one/head1"), tmp_path / "backup")
    one = HeadPool(tmp_path / "one/head1", place, cpus=1)
    try:
        one.up()
        log_in(Home(tmp_path / "user"), token)
        with Client(tmp_path / "user") as user:
            assert list(user.events(limit=len(events))) == events
    finally:
        one.down()
