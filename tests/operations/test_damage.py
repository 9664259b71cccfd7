"""A store that is torn, damaged or partly gone: it is mended or refused, and never waited on."""

import asyncio
import json
import os
import shutil
import signal
import tarfile
from pathlib import Path

import pytest

from roost import NoPoolError, RoostError
from roost.events import log
from roost.protocol import queries
from roost.protocol.addresses import read_address
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.protocol.loop_transport import connect_once
from roost.services.runtime import objects
from roost.services.supervisor import control
from roost.services.supervisor.broker import blocks, damage, find_broker
from roost.services.supervisor.health import doctor
from tests.pools import until

# Written by the first release on nats-server 2.9.10: 20 completed jobs, and a held one with an environment.
OLD_STORE = Path(__file__).with_name("store-2.9.10.tar.gz")
OLD_EVENTS = 182


def unpack(home):
    with tarfile.open(OLD_STORE) as archive:
        archive.extractall(home.path, filter="data")
    home.store.chmod(0o700)


def block_of(home, stream=log.STREAM):
    return [*blocks.sizes(blocks.streams(home.store)[stream])][-1]


def records_of(path):
    async def read():
        return [each async for each in blocks.checked([path], find_broker.find(None, print))]

    return asyncio.run(read())[0].records


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(path, offset):
    overwrite(path, offset, bytes([path.read_bytes()[offset] ^ 1]))


def faults(home):
    return [
        each.text
        for each in asyncio.run(doctor.examine(home))
        if (each.check, each.status) == ("store", "fault")
    ]


def problems(pool):
    return " ".join(each.text for each in pool.client.operations.problems())


def test_store_of_the_first_release_s_broker_opens_whole(make_pool):
    pool = make_pool(start=False, machine="old")
    unpack(pool.home)
    said = []
    control.up(pool.home, None, pool.settings, said.append)
    assert not [each for each in said if "warning" in each]
    assert len(list(pool.client.events(limit=OLD_EVENTS))) == OLD_EVENTS
    assert [job.status for job in pool.client.jobs()] == ["completed"] * 20 + ["held"]
    pool.client.release(2)
    assert pool.finish(2)[0].exit_code == 0, "printenv finds the variable that the Object Store held"


# What is done to a block, given its records; how many commits are then whole; and whether it is a torn tail.
HARMS = {
    "half a record more": (lambda path, at: overwrite(path, at[-1].end, path.read_bytes()[:99]), None, True),
    "zeros at the end": (lambda path, at: overwrite(path, at[-3].end - 20, bytes(9000)), -3, True),
    "cut between two records": (lambda path, at: os.truncate(path, at[-2].start), -2, True),
    "a bit in a body": (lambda path, at: flip(path, at[-3].end - 20), -3, False),
    "a bit in a length": (lambda path, at: flip(path, at[5].start + 2), 5, False),
    "a bit in the headers' length": (
        lambda path, at: flip(path, path.read_bytes().index(b"NATS/") - 2),
        0,
        False,
    ),
    "a page of zeros": (lambda path, at: overwrite(path, at[5].start, bytes(4096)), 5, False),
    "most of it cut off": (lambda path, at: os.truncate(path, at[2].start + 9), 2, False),
    "deleted": (lambda path, at: path.unlink(), 0, False),
}


@pytest.mark.parametrize("name", HARMS)
def test_only_a_torn_tail_is_cut_without_asking(tmp_path, name):
    (harm, whole, is_torn), home, broker = HARMS[name], Home(tmp_path), find_broker.find(None, print)
    unpack(home)
    records, before = records_of(path := block_of(home)), path.read_bytes()
    damage.note_end(home, len(records))
    harm(path, records)
    kept = records[:whole]
    if is_torn:
        _, [said] = asyncio.run(damage.mend_before_start(home, broker, 1))
    else:
        harmed = path.exists() and path.read_bytes()
        with pytest.raises(RoostError, match=f"damaged at commit {len(kept) + 1} .*roost repair"):
            asyncio.run(damage.mend_before_start(home, broker, 1))
        assert harmed == (path.exists() and path.read_bytes())
        [said] = control.repair(home, print)
        assert [each.read_bytes() for each in home.store.glob("cut-*/*")] == [harmed] * bool(harmed)
    assert f"its first {len(kept)} commits" in said
    assert (path.read_bytes() if path.exists() else b"") == before[: kept[-1].end if kept else 0]
    assert control.repair(home, print) == []


def test_pool_goes_on_from_a_torn_tail_and_names_any_other_damage(make_pool):
    pool = make_pool()
    pool.finish(pool.client.submit({"executable": "/bin/true"}, count=20).cluster)
    lost = pool.client.submit({"executable": "/bin/false", "hold": "true"}).cluster
    assert pool.client.jobs(lost)
    pool.down()
    path = block_of(pool.home)
    offset = path.read_bytes().index(b"/bin/false")
    overwrite(path, offset, bytes(path.stat().st_size - offset))
    for meta in pool.home.store.glob("jetstream/*/streams/*/meta.*"):
        meta.write_bytes(b"")
    assert "torn tail" in pool.roost("up").stderr
    until(lambda: "torn tail" in problems(pool))
    # The caches have seen the sequences, and the cluster's number, that are now given out again.
    assert pool.client.submit({"executable": "/bin/true"}).cluster == lost
    assert [job.exit_code for job in pool.finish(lost)] == [0] and not faults(pool.home)

    flip(path, path.read_bytes().index(b"/bin/true"))
    assert "the log is damaged at commit" in faults(pool.home)[0]
    assert "roost repair" in pool.roost("backup", "pool.backup", check=False).stderr
    # After a crash the broker would cut the log off there by itself.
    size_bytes = path.stat().st_size
    os.kill(pool.pid("broker"), signal.SIGKILL)
    until(lambda: not pool.home.is_running())
    assert "the log is damaged" in pool.home.why_not_running() and path.stat().st_size >= size_bytes
    with pytest.raises(NoPoolError):
        pool.client.queue()
    with pytest.raises(RoostError, match="the log is damaged at commit"):
        pool.up()
    pool.roost("repair")
    pool.up()
    assert pool.finish(pool.client.submit({"executable": "/bin/true"}).cluster)[0].succeeded


def test_damage_that_a_start_does_not_look_at_is_named_by_its_first_reader(make_pool):
    pool = make_pool(cpus=0)
    for _ in range(12):
        pool.client.submit({"executable": "/bin/true", "hold": "true", "+Big": json.dumps("x" * 3_000_000)})
    pool.down()
    first, *later = blocks.sizes(block_of(pool.home).parents[1]).items()
    assert sum(size for _, size in later) > damage.CHECKED_AT_START_BYTES
    flip(first[0], first[1] // 2)
    shutil.rmtree(pool.home.snapshots)
    with pytest.raises(RoostError, match=r"the log is damaged at commit .*msgs/1\.blk"):
        pool.up()


def test_object_store_loses_only_its_bad_records(make_pool):
    pool = make_pool()
    job = {"executable": "/usr/bin/printenv", "arguments": "WORD", "getenv": "true", "hold": "true"}
    clusters = [pool.client.submit(job, environ={"WORD": word}).cluster for word in ("oak", "elm")]
    path = block_of(pool.home, objects.STREAM)
    flip(path, path.read_bytes().index(b'"oak"'))
    assert "the Object Store is damaged" in faults(pool.home)[0]
    pool.kill("broker")
    until(lambda: "the Object Store is damaged" in problems(pool))
    pool.client.release(clusters)
    harmed, spared = pool.finish(clusters)
    assert "Object Store" in harmed.hold_reason and spared.succeeded and not faults(pool.home)


async def test_call_gives_up_when_the_broker_lives_and_the_log_does_not_answer(make_pool):
    pool = make_pool(cpus=0)
    _, broker = await connect_once(read_address(pool.home.supervisor_address_file))
    await broker.jetstream().delete_stream(log.STREAM)
    await broker.close()
    connection = Connection(pool.home)
    with pytest.raises(NoPoolError, match="has not answered"):
        await connection.ask(queries.ListMachines(), patience_s=1)
    await connection.close()
    os.kill(int(pool.home.lock_file.read_text()), signal.SIGKILL)
