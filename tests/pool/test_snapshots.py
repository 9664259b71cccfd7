import asyncio
import os

import pytest

from roost.events import models as ev
from roost.events.commits import Batch, Cursor
from roost.events.errors import RoostError
from roost.protocol.home import Home
from roost.services.runtime import snapshots
from roost.services.runtime.checkpoints import encoding
from roost.services.runtime.checkpoints.states import States
from roost.services.runtime.snapshots import Replica, Snapshots


async def save_and_load(kept, state):
    frozen = kept.freeze(Replica(state, Cursor()))
    state["later"] = True
    await kept.save(frozen, Cursor())
    return (await kept.load(None)).state


async def test_a_large_state_is_encoded_by_a_child_as_it_was_when_frozen(tmp_path, monkeypatch):
    encode = encoding.encode
    monkeypatch.setattr(
        encoding, "encode", lambda it: encode(Replica(it.state | {"by": os.getpid()}, Cursor()))
    )
    kept, bulk = Snapshots(Home(tmp_path), "service"), bytes(2 * snapshots.LARGE_BYTES)
    assert await save_and_load(kept, {"bulk": bulk}) == {"by": os.getpid(), "bulk": bulk}
    second = await save_and_load(kept, {"bulk": bulk})
    child = second.pop("by")
    assert child != os.getpid()
    assert second == {"bulk": bulk}
    with pytest.raises(ChildProcessError):
        os.waitpid(child, os.WNOHANG)


async def test_a_child_that_fails_leaves_the_last_snapshot(tmp_path, caplog):
    kept, first = Snapshots(Home(tmp_path), "service"), {"bulk": bytes(2 * snapshots.LARGE_BYTES)}
    await save_and_load(kept, dict(first))
    assert await save_and_load(kept, {"no state": lambda: None}) == first
    assert "cannot save a snapshot" in caplog.text


async def test_without_one_that_is_late_enough_a_service_starts_where_history_begins(tmp_path):
    home, states = Home(tmp_path), States()
    kept = Snapshots(home, "cloud")
    await save_and_load(kept, {})
    reserved = ev.ClusterReserved(occurred_at=1.0, cluster=7, owner="ada", submit_host="head")
    states.apply(Batch("scheduler", 1, [reserved], Cursor(5, 9, 1.0, "fifth")))
    home.store.mkdir()
    home.beginning_file.write_bytes(states.encode())
    replica = await kept.load(None)
    assert (replica.cursor, replica.state.pool.next_cluster) == (states.cursor, 8)
    home.beginning_file.write_bytes(states.encode()[:-1])
    with pytest.raises(RoostError, match="with which history begins: it is damaged"):
        await kept.load(None)


async def test_one_is_taken_after_each_change_however_small(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "AFTER_S", 0)
    kept, taken = Snapshots(Home(tmp_path), "service"), asyncio.Queue()
    keeping = asyncio.create_task(kept.keep(lambda: taken.put(kept.are_behind.is_set())))
    for _ in range(2):
        kept.are_behind.set()
        assert await taken.get() is False
    keeping.cancel()
