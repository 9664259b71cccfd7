"""An archive of many segments lists the older ones in a file, so that the brokers hold no more for it."""

import asyncio

import pytest

from roost.events.archive import catalog
from roost.services.supervisor.backups import restoring
from roost.services.supervisor.history import archivist
from roost.services.supervisor.history.archive_folder import ArchiveFolder
from tests.history.looking import as_supervisor, catalog_of, exported, start_without_caches
from tests.pool.test_log import report, writer_on
from tests.pools import until


def add_segments(pool, count):
    async def fill(broker):
        await (writer := writer_on(broker, "worker.wordy")).open()
        running = asyncio.create_task(writer.run())
        writer.append([report("x" * (archivist.SMALL_BYTES // 4))] * 4)
        await writer.flush()
        running.cancel()

    for _ in range(count):
        as_supervisor(pool, fill)
        pool.client.operations.archive()


@pytest.mark.timeout(600)
def test_index_follows_the_archive_through_loss_backup_forgetting_and_pruning(make_pool, tmp_path):
    pool, most = make_pool(), archivist.MAX_UNINDEXED
    cluster = pool.finish(pool.submit("executable = /bin/true\narguments = secret\nqueue"))[0].cluster
    add_segments(pool, 2 * most + 2)
    folder, lines = ArchiveFolder(pool.home), exported(pool)
    listed = catalog_of(pool)
    assert (len(listed.segments), len(listed.indexed)) == (2 * most + 2, 2 * most)
    assert as_supervisor(pool, catalog.read).segments == listed.segments[-2:]
    assert [path.name for path in folder.path.glob("*.index")] == [listed.index.file.name]

    for lost in (listed.index.file.name, "catalog.json"):
        pool.down()
        (folder.path / lost).unlink()
        start_without_caches(pool)
        assert exported(pool)[: len(lines)] == lines and not list(folder.faults())

    pool.roost("backup", "backup")
    restored = make_pool(start=False)
    restoring.prepare(restored.home, tmp_path / "backup")
    restored.up()
    assert exported(restored)[: len(lines)] == lines

    pool.client.operations.forget(cluster)
    assert catalog_of(pool).index not in (None, listed.index)
    start_without_caches(pool)
    assert not pool.client.jobs(cluster)[0].arguments

    pool.roost("prune", "--before", "now", "--yes")
    until(lambda: not list(folder.path.glob("*.index")))
    start_without_caches(pool)
    assert pool.client.jobs(cluster) == [] and not list(folder.faults())
