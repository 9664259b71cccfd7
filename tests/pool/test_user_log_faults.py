"""A user log that fails or hangs affects no other log and no command, and its owner is told."""

import asyncio
import errno
import math
import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from roost.compat import in_step
from roost.events.commits import Batch, Cursor
from roost.formats.userlog import writing
from roost.protocol.commands import SyncUserLogs
from roost.services.access import effects
from roost.services.access.core import Core, SyncAsked, TookLead
from roost.services.access.state import State
from roost.services.access.user_logs import appending, write_queue
from roost.services.access.user_logs import writing as user_logs
from roost.services.access.user_logs.records import Record
from roost.services.model.settings import NotifySettings
from roost.services.runtime.core import News
from tests.access.driving import Driver
from tests.pools import read, until


class Access:
    """The core, on real files, with a log in memory and a deputy that can be made to fail."""

    def __init__(self):
        self.state, self.driver, self.calls, self.faults = State(), None, Counter(), {}
        self.mended, self.on_disk, self.vouched = asyncio.Event(), {}, []

    async def start(self):
        if self.driver:
            await self.driver.stop()
        self.driver = Driver(Core(self.state, NotifySettings(), False), self._do, self.append)
        self.driver.handle(TookLead())

    async def _do(self, effect):
        match effect:
            case effects.Answer(call, warnings):
                call.set_result(warnings)
            case effects.PutOnDisk(_, paths):
                await self._call(paths, appending.put_on_disk, paths)
            case effects.Append(_, records, through, in_doubt, last_try):
                arguments = records, through, in_doubt, math.inf, last_try
                return await self._call([records[0].path], appending.append, *arguments)
        return None

    async def _call(self, paths, function, *args):
        self.calls[function.__name__] += 1
        fault = self.faults.get((function.__name__, os.path.dirname(paths[0])))
        if fault == "hangs":
            self.calls["hung"] += 1
            await self.mended.wait()
        elif fault:
            return effects.Appended(os.strerror(errno.ENOSPC), True, begun=bool(read(paths[0])))
        if function is appending.put_on_disk:
            self.on_disk |= {path: read(path) for path in paths}
        return function(*args)

    def append(self, events):
        self.vouched.append(dict(self.on_disk))
        self._commit(events, len(events))

    def _commit(self, events, size):
        before = self.state.cursor
        end = Cursor(before.sequence + 1, before.position + size, before.sequence + 1.0)
        self.driver.handle(News([Batch("access", 1, events, end)]))

    async def log(self, *paths, cluster=1):
        """One more record for each file, waited for as a command would. Returns its text."""
        self._commit([], 1)
        now = self.state.cursor
        text = writing.record(writing.suspended(), cluster, 0, now.at)
        for path in paths:
            path.parent.mkdir(exist_ok=True)
            self.state.recorder.backlog.append(Record(now.position, int(now.at), str(path), 0o644, text))
        await self.settle()
        return text

    async def settle(self):
        answer = asyncio.get_running_loop().create_future()
        self.driver.handle(SyncAsked(answer, "ada", SyncUserLogs(jobs=()), self.state.cursor.sequence))
        self.warnings = await asyncio.wait_for(answer, 30)


@pytest.fixture
async def access(monkeypatch):
    monkeypatch.setattr(user_logs, "STUCK_S", 0.2)
    monkeypatch.setattr(user_logs, "FIRST_RETRY_S", 0)
    monkeypatch.setattr(write_queue, "SLOW_S", 0.05)
    await (running := Access()).start()
    yield running
    await running.driver.stop()


async def test_logs_are_on_disk_before_the_mark_and_share_a_sync(access, tmp_path):
    paths = [tmp_path / f"{number}.log" for number in range(100)]
    text = await access.log(*paths)
    assert access.vouched == [dict.fromkeys(map(str, paths), text)]
    assert access.calls["put_on_disk"] == 1


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_full_log_holds_back_no_other_and_catches_up(access, tmp_path, restarts):
    full, good = tmp_path / "full/log", tmp_path / "good/log"
    first = await access.log(full)
    access.faults["append", str(full.parent)] = "full"
    owed = await access.log(full, good) + await access.log(full, good)
    [warning] = access.warnings
    assert str(full) in warning and "No space left" in warning
    good.unlink()
    await access.log(tmp_path / "third")
    assert len(access.state.recorder.backlog) == 1
    if restarts:
        await access.start()
    access.faults.clear()
    await access.settle()
    assert (read(full), read(good)) == (first + owed, None)
    assert not access.state.late_logs.logs and not access.warnings


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_full_log_that_is_deleted_stays_deleted(access, tmp_path, restarts):
    await access.log(full := tmp_path / "log")
    access.faults["append", str(tmp_path)] = "full"
    await access.log(full)
    full.unlink()
    access.faults.clear()
    if restarts:
        await access.start()
    await access.settle()
    assert not full.exists() and not access.state.late_logs.logs
    assert await access.log(full) == read(full)


async def test_a_log_that_never_mends_is_given_up(access, tmp_path, monkeypatch):
    access.faults["append", str(tmp_path)] = "full"
    await access.log(tmp_path / "log")
    assert access.state.late_logs.logs
    monkeypatch.setattr(user_logs, "MAX_BEHIND_S", 0)
    await access.settle()
    tries = access.calls["append"]
    await access.settle()
    assert access.calls["append"] == tries and not access.state.late_logs.logs


async def test_a_stuck_mount_takes_few_threads_and_stalls_no_other_log(access, tmp_path):
    (tmp_path / "mount").mkdir()
    stuck = [tmp_path / f"mount/{number}/log" for number in range(200)]
    access.faults = {("append", str(path.parent)): "hangs" for path in stuck}
    text = await access.log(*stuck, good := tmp_path / "log")
    assert read(good) == text
    assert access.calls["hung"] <= write_queue.MAX_SLOW_IN_FOLDER + write_queue.AT_ONCE
    assert "does not answer" in access.warnings[0]
    assert len(access.state.late_logs.logs) == len(stuck)
    access.mended.set()
    async with asyncio.timeout(30):
        while access.state.late_logs.logs:
            await asyncio.sleep(0.01)
            await access.settle()
    assert {read(path) for path in stuck} == {text}


async def test_a_sync_that_hangs_is_not_vouched_for(access, tmp_path):
    access.faults["put_on_disk", str(tmp_path)] = "hangs"
    await access.log(path := tmp_path / "log")
    assert list(access.state.late_logs.logs) == [("", str(path))]


def test_the_owner_is_told_and_other_logs_are_left_alone(pool, caplog):
    Path("full.log").symlink_to("/dev/full")
    os.mkfifo("pipe.log")
    for name in ("full.log", "pipe.log"):
        submitted = pool.client.submit({"executable": "/bin/true", "log": name, "skip_filechecks": True})
        assert f"{name}' is behind" in submitted.warnings[-1]
        pool.finish(submitted.cluster)
        assert f"{name}' is behind" in caplog.text
    for _ in range(2):
        caplog.clear()
        submitted = pool.client.submit({"executable": "/bin/true", "log": "good.log"})
        pool.finish(submitted.cluster)
        assert not submitted.warnings and not caplog.text
        assert read("good.log").count("Job submitted") == read("good.log").count("Job terminated.") == 1
        os.remove("good.log")
    for name in ("full.log", "pipe.log"):
        os.remove(name)
    until(
        lambda: (
            pool.client.wait() and all("Job terminated." in (read(n) or "") for n in ("full.log", "pipe.log"))
        )
    )
    assert read("good.log") is None


def test_with_access_paused_commands_succeed_and_queries_do_not_ask_it(make_pool, caplog, monkeypatch):
    pool = make_pool(split_services=True)
    monkeypatch.setattr("roost.protocol.connection.RESEND_AFTER_S", 1.2)
    monkeypatch.setattr("roost.client.watching.USER_LOGS_AFTER_WAIT_S", 0.1)
    monkeypatch.setattr("roost.client.answers.USER_LOGS_PATIENCE_S", 0.1)
    client = pool.client
    os.kill(access := pool.pid("access"), signal.SIGSTOP)
    try:
        submitted = client.submit({"executable": "/bin/true", "log": "job.log", "hold": True})
        assert "access has not answered" in submitted.warnings[-1]
        assert [job.cluster for job in client.queue()] == [submitted.cluster]
        assert not caplog.text
        assert client.wait(submitted.cluster).held == 1
        assert client.remove(submitted.cluster).changed == 1
        assert caplog.text.count("user logs may be behind") == 2
    finally:
        os.kill(access, signal.SIGCONT)
    with in_step.Client() as tools:
        until(lambda: tools.history(submitted.cluster) and "Job was aborted" in (read("job.log") or ""))


async def test_a_query_in_step_with_the_user_logs_asks_for_no_mark(pool, monkeypatch):
    async with in_step.AsyncClient() as client:
        asked, ask = [], client._connection.ask
        monkeypatch.setattr(client._connection, "ask", lambda *call: asked.append(call[0]) or ask(*call))
        await client.queue()
    assert [request.jobs for request in asked] == [None]
