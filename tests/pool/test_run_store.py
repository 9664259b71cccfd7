"""The streams of tails and samples, on a real broker."""

import asyncio

from roost.protocol.addresses import read_address
from roost.protocol.loop_transport import connect_once
from roost.services.runtime import run_store
from roost.services.runtime.run_store import Sender, Shelf


async def test_a_stream_keeps_the_latest_runs_and_a_sender_outlasts_its_absence(pool, monkeypatch):
    shelf = Shelf("TEST_TAILS", "test-tails", 20, 2**20)
    monkeypatch.setattr(run_store, "TAILS", shelf)
    monkeypatch.setattr(run_store, "RETRY_PAUSE_S", 0.05)
    monkeypatch.setattr(run_store, "MAX_UNSENT", 30)
    _, connection = await connect_once(read_address(pool.home.supervisor_address_file))
    sender, runs = Sender(lambda: connection), [(1, proc, 1) for proc in range(50)]
    for run_id in runs:
        sender.put(shelf, run_id, "first")
    sender.put(shelf, runs[-1], "second")
    # There is no stream yet, which must not hold up the reports that wait for this.
    await sender.flush()
    sending = asyncio.create_task(sender.run())
    try:
        await run_store.create_streams(connection, 1)
        while await sender.read(shelf, runs[-1]) is None:
            await asyncio.sleep(0.02)
        assert await run_store.read(connection, shelf, runs) == [None] * 30 + ["first"] * 19 + ["second"]
        sender.put(shelf, runs[-1], "third")
        while await sender.read(shelf, runs[-1]) != "third":
            await asyncio.sleep(0.02)
        assert await run_store.read(connection, shelf, runs[30:31]) == ["first"]
    finally:
        sending.cancel()
        await connection.jetstream().delete_stream(shelf.stream)
        await connection.close()
