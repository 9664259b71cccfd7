"""Why the log is read in batches, and not by a FastStream handler for each commit.

A pool runs jobs one after another. Both readers then take its whole log, and check each commit
against the same models. The figure is the reader's own cpu time, at the best of a few rounds.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator

from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker, PullSub
from faststream.nats.message import NatsMessage
from faststream.nats.security import NatsUserPassword

from benchmarks.measuring import ROUNDS, Bench, Row
from benchmarks.pools import temporary_pool
from roost.events import log
from roost.events.commits import Commit, Cursor
from roost.protocol.addresses import Address, read_address

JOBS = 300


async def in_batches(broker: NatsBroker, commits: int) -> None:
    cursor = Cursor()
    async for entries in log.LogReader(broker.connection).read():
        for entry in entries:
            cursor = entry.decode(cursor).end
        if cursor.sequence >= commits:
            return


async def by_handler(broker: NatsBroker, commits: int) -> None:
    taken: asyncio.Queue[Commit] = asyncio.Queue()

    async def decode(message: NatsMessage) -> Commit:
        return Commit.model_validate_json(message.body)

    subscriber = broker.subscriber(
        log.SUBJECT_PREFIX + ">",
        stream=JStream(log.STREAM, declare=False),
        pull_sub=PullSub(min(commits, log.PULL_MESSAGES)),
        ack_policy=AckPolicy.MANUAL,
        decoder=decode,
        no_reply=True,
    )

    @subscriber
    async def take(commit: Commit) -> None:
        taken.put_nowait(commit)

    await subscriber.start()
    for _ in range(commits):
        await taken.get()


async def cpu_us_a_commit(address: Address, read: Callable[[NatsBroker, int], Awaitable[None]]) -> float:
    options = address.options()
    security = NatsUserPassword(options.pop("user"), options.pop("password"))
    async with NatsBroker(security=security, logger=None, **options) as broker:
        commits = await log.last_sequence(broker.connection)
        began = time.thread_time()
        await read(broker, commits)
        return (time.thread_time() - began) / commits * 1e6


def measure(bench: Bench) -> Iterator[Row]:
    with temporary_pool() as pool:
        for _ in range(bench.size(JOBS)):
            pool.run_jobs(1)
        address = read_address(pool.home.service_address_file)
        ours, handlers = (
            min(asyncio.run(cpu_us_a_commit(address, read)) for _ in range(ROUNDS))
            for read in (in_batches, by_handler)
        )
    yield Row("Cpu time to read a commit", ours, "µs", {"a FastStream handler": handlers})
