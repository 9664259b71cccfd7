import asyncio
import os

import pytest

from roost.events.commits import Cursor
from roost.protocol.home import Home
from roost.services.runtime import snapshots
from roost.services.runtime.snapshots import Snapshots


class PickledBy:
    def __reduce__(self):
        return int, (os.getpid(),)


async def save_and_load(kept, state):
    frozen = kept.freeze(state)
    state["later"] = True
    await kept.save(frozen, Cursor())
    return await kept.load(None)


async def test_a_large_state_is_pickled_by_a_child_as_it_was_when_frozen(tmp_path):
    kept, bulk = Snapshots(Home(tmp_path), "service"), bytes(2 * snapshots.LARGE_BYTES)
    assert await save_and_load(kept, {"by": PickledBy(), "bulk": bulk}) == {"by": os.getpid(), "bulk": bulk}
    second = await save_and_load(kept, {"by": PickledBy(), "bulk": bulk})
    child = second.pop("by")
    assert child != os.getpid()
    assert second == {"bulk": bulk}
    with pytest.raises(ChildProcessError):
        os.waitpid(child, os.WNOHANG)


async def test_a_child_that_fails_leaves_the_last_snapshot(tmp_path, caplog):
    kept, first = Snapshots(Home(tmp_path), "service"), {"bulk": bytes(2 * snapshots.LARGE_BYTES)}
    await save_and_load(kept, dict(first))
    assert await save_and_load(kept, {"unpicklable": lambda: None}) == first
    assert "cannot save a snapshot" in caplog.text


async def test_one_is_taken_after_each_change_however_small(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "AFTER_S", 0)
    kept, taken = Snapshots(Home(tmp_path), "service"), asyncio.Queue()
    keeping = asyncio.create_task(kept.keep(lambda: taken.put(kept.are_behind.is_set())))
    for _ in range(2):
        kept.are_behind.set()
        assert await taken.get() is False
    keeping.cancel()
