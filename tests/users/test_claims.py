"""What a user may claim, see and take of the pool."""

import asyncio
import subprocess
import sys

import psutil
import pytest

from roost import AsyncClient, RefusedError, RoostError
from roost.protocol import commands
from roost.protocol.addresses import Address
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.services.model import settings
from roost.services.platform import accounts
from roost.services.platform.system import System
from roost.services.projector.children import MAX_CHILDREN
from roost.services.runtime.deputies import Deputies
from roost.services.supervisor import control, joining
from roost.services.worker.files.scratch_space import ScratchSpace
from tests.hosts.shared_pools import free_place
from tests.pools import PATIENCE_S, until
from tests.users.conftest import SECRET


async def describe(person, shared, columns=()):
    """With none of the checks that a submit file goes through."""
    connection = Connection(Home(person.login))
    try:
        cluster = int((await connection.ask(commands.Reserve("here"))).strip(b'{"cluster:}'))
        await connection.ask(commands.Describe(cluster, 0, 1, shared, dict(columns), True, None))
    finally:
        await connection.close()


@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("Owner", "daemon", "kept by the pool"),
        ("oWNER", "root", "kept by the pool"),
        ("User", "daemon@here", "kept by the pool"),
        ("AcctGroupUser", "daemon", "can only be bin"),
        ("acctgroupuser", {"expr": '"daemon"'}, "can only be bin"),
        ("AcctGroup", "physics", "you are in none"),
        ("AcctGroup", "fresh", "you are in none"),
    ],
)
def test_nobody_takes_anothers_name_or_share(bob, name, value, fault):
    for shared, columns in (({name: value}, {}), ({}, {name: [value]})):
        with pytest.raises(RefusedError, match=fault):
            asyncio.run(describe(bob, shared, columns))
    with pytest.raises(RefusedError, match=fault):
        bob.client.edit(bob.submit(hold="true"), {name: str(value)})


def test_member_is_charged_to_the_group(alice):
    assert alice.run(accounting_group="physics", accounting_group_user="daemon").exit_code == 0
    assert "physics.daemon" in [each.account for each in alice.client.accounts()]


def test_only_the_owner_changes_a_job(alice, bob):
    cluster = alice.start("")
    for verb in ("hold", "remove", "vacate", "suspend"):
        assert getattr(bob.client, verb)(cluster).denied == 1
    assert bob.client.signal(cluster, 9).denied == bob.client.edit(cluster, {"Cmd": "mine"}).denied == 1
    with pytest.raises(RefusedError, match="belongs to daemon"):
        bob.client.swap(cluster, bob.submit(hold="true"))
    assert alice.client.jobs(cluster)[0].status == "running"


async def test_submission_and_environment_are_their_owners(alice, bob):
    hers, his = Connection(Home(alice.login)), Connection(Home(bob.login))
    cluster = int((await hers.ask(commands.Reserve("here"))).strip(b'{"cluster:}'))
    for request in (
        commands.StoreEnvironment(cluster, 0, '{"LD_PRELOAD": "mine"}'),
        commands.Describe(cluster, 0, 1, {"Cmd": "mine"}, {}, False, None),
        commands.Abandon(cluster, ""),
    ):
        with pytest.raises(RefusedError, match="not a submission of yours"):
            await his.ask(request)
    with pytest.raises(RefusedError, match="not the caller's to submit for"):
        await his.ask(commands.Reserve("here", for_node=(cluster, 0, 0)))
    for variables in ("", "[]", '{"a": 1}', "[" * 100_000):
        with pytest.raises(RefusedError, match="JSON object of strings"):
            await hers.ask(commands.StoreEnvironment(cluster, 0, variables))
    await hers.close()
    await his.close()


def test_inherited_variables_reach_the_job_and_not_the_log(head, alice, bob):
    job = {"executable": "/usr/bin/env", "output": "out", "getenv": "true"}
    alice.finish(alice.client.submit(job, cwd=alice.folder, environ={"TOKEN": SECRET}).cluster)
    assert SECRET in (alice.folder / "out").read_text()
    assert SECRET not in str(bob.client.sql("FROM events").rows) + str(bob.client.ads(scope="all"))


@pytest.mark.parametrize("recipient", ['"|true"', "/dev/null"])
def test_notification_goes_to_no_command_or_file(alice, recipient):
    cluster = alice.run(notification="always", notify_user=recipient).cluster
    query = f"SELECT data FROM events WHERE type = 'notification_sent' AND cluster = {cluster}"
    assert "is not an address" in str(until(lambda: alice.client.sql(query).rows))


async def test_one_users_queries_leave_room_for_anothers(head, alice, bob):
    projector = psutil.Process(head.pid("projector"))
    async with AsyncClient(bob.login) as greedy, AsyncClient(alice.login) as modest:
        with pytest.raises(RefusedError, match="only an administrator"):
            await anext(greedy.rebuild())
        endless = "SELECT sleep_ms(600000)"
        queries = [asyncio.create_task(greedy.sql(endless)) for _ in range(2 * MAX_CHILDREN)]
        await asyncio.to_thread(until, lambda: len(projector.children()) >= MAX_CHILDREN // 2)
        assert (await asyncio.wait_for(modest.sql("SELECT 1"), PATIENCE_S)).rows[0][0] == 1
        assert not any(query.done() for query in queries)
        for query in queries:
            query.cancel()


def test_another_unix_user_cannot_use_the_heads_folder(head):
    # Python's own folder may be closed to that user, so a first command loads what is needed.
    program = """if True:
        import contextlib, sys, roost.cli.main
        from roost.services.platform import switch_user
        sys.argv = ["roost", "q"]
        with contextlib.suppress(SystemExit):
            roost.cli.main.main()
        switch_user.become(2, 2, [])
        roost.cli.main.main()
    """
    variables = {"ROOST_HOME": str(head.home.path)}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True, text=True)
    assert done.returncode == 1 and f"Permission denied: '{head.home.path}" in done.stderr
    assert "Traceback" not in done.stderr


def test_head_or_worker_that_is_not_root_must_trust_its_users(tmp_path, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    with pytest.raises(RoostError, match="trust_users"):
        control.up(Home(tmp_path), None, {}, print, free_place())
    with pytest.raises(RoostError, match="trust_users"):
        joining.work(Home(tmp_path), "any", None, {})
    assert not accounts.keeps_users_apart(settings.load(None, {"trust_users": True}), is_shared=True)


def test_scratch_space_that_others_could_change_or_jobs_could_not_reach_is_refused(place):
    deputies = Deputies(settings.load(None, {}), Address("", "", "", authority="any"))
    for mode, fault in ((0o777, "other than root can change"), (0o700, "could not pass through")):
        place.chmod(mode)
        with pytest.raises(RoostError, match=fault):
            ScratchSpace(place / "worker", place / "scratch", deputies, System()).make()


def test_no_two_users_share_a_spare_uid_however_few_there_are(tmp_path, monkeypatch):
    monkeypatch.setattr(accounts, "CLAIMS", tmp_path)
    policy = accounts.Policy("pool", (70_000, 70_005), sees_files=False)
    uids = [policy.account_of(name).uid for name in "abcabc"]
    assert uids[:3] == uids[3:] and set(uids) == {70_000, 70_001, 70_002}
    with pytest.raises(OSError, match="spare_uids"):
        policy._replace(pool="another").account_of("a")
    assert policy.claim_group("a run") in range(70_003, 70_006)
