"""Work that is done in batches, in which each piece still succeeds or fails alone."""

import asyncio
import contextlib
import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from roost.formats import dag
from roost.formats.submit import Context
from roost.protocol import replaced_files
from roost.protocol.outbox import REPLACED_FOLDER, Outbox
from roost.services.access.effects import Expand, Land, Landed
from roost.services.access.transfers import landing
from roost.services.access.workflows import loading
from roost.services.platform import syncing
from roost.services.runtime.batching import Batcher


async def test_items_of_one_key_and_turn_make_a_batch_that_outlives_a_cancelled_one():
    batches = []

    async def double(key, items):
        batches.append((key, items))
        return [2 * each for each in items]

    batcher = Batcher(double)
    first, *rest = (asyncio.create_task(batcher.do(key, item)) for item, key in enumerate("aaba"))
    await asyncio.sleep(0)
    first.cancel()
    assert await asyncio.gather(*rest) == [2, 4, 6]
    assert await batcher.do("a", 4) == 8
    assert batches == [("a", [0, 1, 3]), ("b", [2]), ("a", [4])]


@pytest.fixture
def land(tmp_path):
    """Lands one file for each target in the folder `user`."""

    def land(*targets):
        asked = []
        for proc, target in enumerate(targets):
            (source := tmp_path / f"made{proc}").write_text(str(proc))
            Outbox(0o755, files=[(str(source), f"{tmp_path}/user/{target}")]).write(f"{source}-outbox")
            asked.append((Land("ada", (1, proc, 1), f"{source}-outbox", 0, None, False), None))
        return landing.land(asked, "unique", threading.Event())

    (tmp_path / "user").mkdir()
    return land


def test_landings_share_their_syncs_and_fail_alone(land, tmp_path, monkeypatch):
    user, synced = tmp_path / "user", []
    (user / "folder").mkdir()
    monkeypatch.setattr(
        syncing, "sync", lambda paths: paths and synced.append((set(paths), set(os.listdir(user))))
    )
    first, blocked, odd, last = land("a", "folder", "nul\0", "b")
    assert first == last == Landed(1, 1) and [(user / name).read_text() for name in "ab"] == ["0", "3"]
    assert (blocked.errno, blocked.outputs, odd.outputs) == (errno.EISDIR, "kept", "kept")
    assert synced == [({str(user)}, {"a", "b", "folder"})]


def test_no_landing_counts_or_leaves_a_trace_if_the_shared_sync_fails(land, tmp_path, monkeypatch):
    def fail(paths):
        raise OSError(errno.EIO, "I/O error")

    monkeypatch.setattr(syncing, "sync", fail)
    assert [(each.errno, each.outputs) for each in land("a", "b")] == [(errno.EIO, "kept")] * 2
    assert os.listdir(tmp_path / "user") == []


def test_node_with_a_faulty_description_fails_alone(tmp_path):
    (tmp_path / "good.sub").write_text("executable = /bin/true\nqueue")
    context = Context(1, str(tmp_path), {}, 0o022, "host")
    nodes = [dag.Node(name, str(tmp_path), submit_file=f"{name}.sub") for name in ("absent", "good")]
    fault, good = loading.expand_each(
        [Expand("ada", node, dag.NodeFacts(), context, False) for node in nodes]
    )
    assert "absent.sub" in fault and good.count == 1


def test_landings_on_two_threads_each_keep_the_file_that_they_replace(tmp_path, monkeypatch):
    (target := tmp_path / "rows").write_text("header")
    keep, both_have_kept = replaced_files.keep, threading.Barrier(2)

    def keep_and_give_the_other_time(*paths):
        kept = keep(*paths)
        with contextlib.suppress(threading.BrokenBarrierError):
            both_have_kept.wait(0.2)
        return kept

    def land(proc):
        (source := tmp_path / f"made{proc}").write_text(str(proc))
        kept_as = {str(target): f"{tmp_path}/{REPLACED_FOLDER}/2020-01-01/1.{proc}.1/rows"}
        Outbox(0o755, files=[(str(source), str(target))], kept_as=kept_as).write(f"{source}-outbox")
        asked = Land("ada", (1, proc, 1), f"{source}-outbox", 0, None, False)
        return landing.land([(asked, None)], "unique", threading.Event())

    monkeypatch.setattr(replaced_files, "keep", keep_and_give_the_other_time)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(land, range(2)))
    assert sorted(path.read_text() for path in tmp_path.rglob("rows")) == ["0", "1", "header"]


def test_outputs_are_kept_on_a_head_that_lacks_their_spool(land, tmp_path):
    (tmp_path / f"user/{'a' * 16}/spooled").mkdir(parents=True)
    present, absent = land(*(f"{letter * 16}/spooled/home/out" for letter in "ab"))
    assert isinstance(present, Landed) and os.listdir(tmp_path / "user") == ["a" * 16]
    assert absent.outputs == "kept" and "spool.folder" in absent.reason
