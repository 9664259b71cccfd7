"""Archiving changes no answer, on real pools."""

import asyncio
import shutil
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from roost import RoostError
from roost.events import log
from roost.events.archive import segments
from roost.events.commits import Commit, encode_commit
from roost.events.writer import last_commit
from roost.services.supervisor.backups import restoring
from roost.services.supervisor.health import doctor
from roost.services.supervisor.history import archivist, converting
from roost.services.supervisor.history.archive_folder import ArchiveFolder
from tests.history.looking import (
    answers,
    as_supervisor,
    catalog_of,
    exported,
    is_trimmed,
    start_without_caches,
    stream_info,
)
from tests.operations.test_damage import flip, unpack
from tests.pool.test_log import report, stored_by, writer_on
from tests.pools import script, until, write


def pids(pool):
    return {each.name: each.pid for each in pool.client.services()}


def faults(pool):
    return [each.text for each in asyncio.run(doctor.examine(pool.home)) if each.status == "fault"]


def test_no_answer_changes_and_jobs_run_on(make_pool):
    pool = make_pool()
    script("wait.sh", "until [ -e go ]; do sleep 0.05; done")
    running, held = (
        pool.submit("executable = wait.sh\nqueue"),
        pool.submit("executable = /bin/true\nhold = true\nqueue"),
    )
    pool.finish(pool.submit("executable = /bin/true\nqueue 300"))
    at, processes = pool.client.position(), pids(pool)
    before, earlier, lines = answers(pool.client, at), answers(pool.client, at // 2), exported(pool)

    assert pool.client.operations.archive(datetime.now(UTC) - timedelta(days=1)).commits == 0
    done = pool.client.operations.archive()
    assert done.is_trimmed and is_trimmed(pool) and done.size_bytes <= 150 * 300
    write("go", "")
    assert [(job.succeeded, job.runs) for job in pool.finish(running)] == [(True, 1)]
    assert "has 1 file(s)" in pool.roost("archive", "--before", "now").stdout
    assert pids(pool) == processes

    pool.roost("backup", "backup")
    restored = make_pool(start=False)
    restoring.prepare(restored.home, Path("backup"))
    restored.up()
    start_without_caches(pool)
    for each in (pool, restored):
        assert (answers(each.client, at), answers(each.client, at // 2)) == (before, earlier)
        assert exported(each)[: len(lines)] == lines
        each.client.release(held)
        assert each.finish(held)[0].succeeded and faults(each) == []
    epochs = [decoded.epoch for decoded in scheduler_commits(restored)]
    assert epochs == sorted(epochs) and epochs[-1] == 2


def scheduler_commits(pool):
    bodies = as_supervisor(pool, lambda broker: stored_by(broker, "scheduler"))
    return [Commit.model_validate_json(body) for body in bodies]


def test_pool_of_format_1_is_converted_while_a_job_runs(make_pool):
    pool = make_pool(start=False)
    unpack(pool.home)
    pool.up()
    script("wait.sh", "until [ -e go ]; do sleep 0.05; done")
    running = pool.submit("executable = wait.sh\nqueue")
    until(lambda: pool.client.jobs(running)[0].started_at)
    at, lines, processes = pool.client.position(), exported(pool), pids(pool)
    before = answers(pool.client, at)
    assert stream_info(pool).config.deny_purge

    assert pool.client.operations.archive().is_trimmed and is_trimmed(pool)
    write("go", "")
    assert [(job.succeeded, job.runs) for job in pool.finish(running)] == [(True, 1)]
    assert pids(pool) == processes
    start_without_caches(pool)
    assert (answers(pool.client, at), exported(pool)[: len(lines)], faults(pool)) == (before, lines, [])


def test_conversion_that_lacks_room_leaves_the_log_open_and_the_pool_able_to_start(make_pool, monkeypatch):
    pool = make_pool(start=False)
    unpack(pool.home)
    pool.up()
    folder = ArchiveFolder(pool.home)

    async def fill_the_disk(connection, snapshot):
        snapshot.with_suffix(".new").write_bytes(b"half")
        raise OSError("No space left on device")

    async def archive_all():
        return 0

    def assert_put_off(cause):
        with pytest.raises(converting.PutOffError, match=cause):
            as_supervisor(pool, lambda broker: converting.convert(broker, folder, 1, archive_all))
        assert stream_info(pool).config.subjects == ["log.>"] and not list(folder.path.iterdir())

    folder.path.mkdir()
    monkeypatch.setattr(converting, "_save", fill_the_disk)
    assert_put_off("No space left")
    monkeypatch.setattr(converting.disks, "free_mb", lambda path: 3)
    assert_put_off("MB free in .* which has 3")

    async def start_while_converting(broker):
        starting = archivist.Archivist(broker, folder, 1, 1)
        await starting.change(lambda latest: latest.model_copy(update={"is_converting": True}))
        await starting.start()

    as_supervisor(pool, start_while_converting)
    assert not catalog_of(pool).is_converting
    assert pool.finish(pool.submit("executable = /bin/true\nqueue"))[0].succeeded


def test_commits_are_archived_by_size_and_by_age(make_pool):
    pool = make_pool()

    async def fill(broker):
        writer = writer_on(broker, "worker.wordy")
        running = asyncio.create_task(writer.run())
        writer.append([report("x" * 400_000)] * 140)
        await writer.flush()
        running.cancel()

    as_supervisor(pool, fill)
    until(lambda: catalog_of(pool).trimmed)
    assert stream_info(pool).state.bytes < archivist.MAX_STREAM_BYTES
    assert all(each.unpacked_bytes >= segments.FULL_BYTES for each in catalog_of(pool).segments)

    async def write_long_ago(broker):
        headers = {log.STORED_AT_HEADER: str(time.time() - 2 * archivist.MAX_AGE_S)}
        body = encode_commit("old", "worker.wordy", 1, [])
        return (await broker.jetstream().publish("log.worker.wordy", body, headers=headers)).seq

    pool.client.operations.archive()
    old = as_supervisor(pool, write_long_ago)
    pool.finish(pool.submit("executable = /bin/true\nqueue"))
    until(lambda: catalog_of(pool).end >= old)
    assert catalog_of(pool).end == old


def test_writer_goes_on_after_its_fence_is_renewed(pool):
    async def renew_between_commits(broker):
        async def lose_acknowledgement_and_renew(publish, body, headers):
            acknowledged = await publish(body, headers)
            await broker.jetstream().publish("log.worker.renewed", **await renewal())
            return acknowledged if b"first" in body else await asyncio.wait_for(asyncio.Future(), 0)

        async def renewal():
            body, headers = (await last_commit(broker, "worker.renewed")).renewal("worker.renewed")
            return {"payload": body, "headers": headers}

        writer = writer_on(broker, "worker.renewed", lose_acknowledgement_and_renew)
        running = asyncio.create_task(writer.run())
        for reason in ("first", "second"):
            writer.append([report(reason)])
            await asyncio.wait_for(writer.flush(), 60)
        running.cancel()
        await (successor := writer_on(broker, "worker.renewed")).open()
        assert (successor.epoch, successor.last_occurred_at) == (2, 1.0)
        return await stored_by(broker, "worker.renewed")

    commits = map(Commit.model_validate_json, as_supervisor(pool, renew_between_commits))
    assert [[event.reason for event in each.events] for each in commits] == [["first"], [], ["second"], []]


def test_damage_is_named_and_lost_catalogs_are_put_back(make_pool):
    pool = make_pool()
    cluster = pool.finish(pool.submit("executable = /bin/true\nqueue"))[0].cluster
    pool.client.operations.archive()
    pool.down()
    shutil.rmtree(pool.home.store / "jetstream/SERVICES/streams/KV_archive")
    start_without_caches(pool)
    assert pool.client.jobs(cluster)[0].succeeded

    path = ArchiveFolder(pool.home).path / catalog_of(pool).files[0].name
    sound = path.read_bytes()
    flip(path, len(sound) // 2)
    assert [path.name in text for text in faults(pool)] == [True]
    for command in (("export", "log.jsonl"), ("backup", "backup")):
        assert path.name in pool.roost(*command, check=False).stderr
    with pytest.raises(RoostError, match=path.name):
        start_without_caches(pool)
    path.write_bytes(sound)
    path.with_name("catalog.json").unlink()
    pool.up()
    assert pool.client.jobs(cluster)[0].succeeded and faults(pool) == []
