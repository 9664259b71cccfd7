"""One reader feeds all the services of a process, wherever in the log each begins."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from roost.events import log
from roost.events.commits import Cursor
from roost.services.runtime import follower
from roost.services.runtime.follower import Feed, Follower
from tests.pool.test_log import connect, report, writer_on


class Process:
    def __init__(self, connection):
        self.tasks, self.connection = [], connection
        self.follower = Follower(SimpleNamespace(connection=connection, on_reconnect=[]), self.spawn)
        self.writer = writer_on(connection, "worker.followed")

    def spawn(self, work):
        self.tasks.append(asyncio.create_task(work))

    async def write(self, commits):
        for _ in range(commits):
            self.writer.append([report("followed")])
            await self.writer.flush()
        return self.writer.sequence

    def follow(self, after):
        """The service takes in little more until its arrivals are read."""
        service = SimpleNamespace(feed=Feed(after), arrivals=asyncio.Queue(1), entries=[])
        self.spawn(self.follower.follow(service.feed, service.arrivals.put))
        return service


async def read_to(service, end):
    async with asyncio.timeout(30):
        while not service.entries or service.entries[-1].sequence < end:
            service.entries += await service.arrivals.get()
    return [entry.sequence for entry in service.entries if entry.sequence <= end]


@pytest.fixture
async def process(pool):
    async with await connect(pool.home.service_address_file) as connection:
        made = Process(connection)
        await made.writer.open()
        made.spawn(made.writer.run())
        yield made
        for task in made.tasks:
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task


async def test_services_that_begin_apart_come_to_share_a_reader_and_its_decoding(process):
    starts = [await process.write(3) for _ in range(3)]
    services, end = [process.follow(start) for start in reversed(starts)], await process.write(1)
    for service in services:
        await read_to(service, end)
    end = await process.write(2)
    for service, start in zip(services, reversed(starts), strict=True):
        assert await read_to(service, end) == list(range(start + 1, end + 1))
    assert len({service.feed.reader for service in services}) == 1
    cursors = [Cursor(position=position) for position in range(3)]
    batches = [each.entries[-1].decode(cursor) for each, cursor in zip(services, cursors, strict=True)]
    assert batches[0].events is batches[1].events is batches[2].events
    assert [batch.first_position for batch in batches] == [1, 2, 3]


async def test_a_service_that_is_stuck_holds_up_no_other_and_misses_nothing(process, monkeypatch):
    monkeypatch.setattr(follower, "PULL_BYTES", 1)
    start = await log.last_sequence(process.connection)
    stuck, brisk, end = process.follow(start), process.follow(start), await process.write(1)
    await asyncio.gather(read_to(stuck, end), read_to(brisk, end))
    for _ in range(6):
        await read_to(brisk, end := await process.write(1))
    assert stuck.feed.sequence < end
    assert await read_to(stuck, end) == await read_to(brisk, end) == list(range(start + 1, end + 1))


async def test_a_commit_that_is_skipped_leaves_the_same_proof_and_time(process):
    service = process.follow(await process.write(1))
    await read_to(service, await process.write(1))
    entry = service.entries[-1]
    assert entry.skip(Cursor()) == entry.decode(Cursor()).end._replace(position=0)
