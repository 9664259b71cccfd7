"""The archive on three heads, of which one is down or has lost its disk."""

import shutil
from datetime import UTC, datetime

from roost.events import log
from roost.services.supervisor import sharing
from roost.services.supervisor.history.archive_folder import ArchiveFolder
from tests.history.looking import answers, as_supervisor, catalog_of, files_with, is_trimmed, stream_info
from tests.history.test_forgetting import SECRET, submit_with_secret
from tests.hosts.shared_pools import heads
from tests.operations.test_damage import flip
from tests.pools import until


def has_archive(head, like):
    folder, catalog = ArchiveFolder(head.home), catalog_of(like)
    return folder.catalog().segments == catalog.segments and all(map(folder.is_sound, catalog.files))


async def forbid_purges(broker):
    """As format 1 does."""
    config = (await broker.jetstream().stream_info(log.STREAM)).config
    await broker.jetstream().update_stream(config.evolve(deny_purge=True))


def test_stream_is_trimmed_only_when_every_head_has_the_archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with heads(tmp_path, 3, cpus=1) as [first, second, third]:
        as_supervisor(first, forbid_purges)
        first.finish(first.submit("executable = /bin/true\nqueue 20"))
        assert second.client.operations.archive().is_trimmed and is_trimmed(first)
        first.finish(first.submit("executable = /bin/true\nqueue 20"))
        before = answers(first.client, at := first.client.position())

        third.down()
        stored = stream_info(first).state.messages
        assert not first.client.operations.archive().is_trimmed
        until(lambda: has_archive(second, first))
        assert stream_info(first).state.messages >= stored
        third.up()
        until(lambda: is_trimmed(first))
        assert has_archive(third, first)

        flip(ArchiveFolder(second.home).path / catalog_of(second).files[0].name, 100)
        until(lambda: has_archive(second, first))

        third.down()
        shutil.rmtree(third.home.path)
        third.token = sharing.head_token(first.home, 3)
        third.up()
        until(lambda: has_archive(third, first))
        first.down()
        assert answers(third.client, at) == before
        assert third.finish(third.submit("executable = /bin/true\nqueue"))[0].succeeded


def test_head_that_was_down_brings_back_nothing_that_was_forgotten_or_pruned(tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    with heads(tmp_path, 3, cpus=1) as [first, second, third]:
        old = first.finish(first.submit("executable = /bin/true\nqueue"))[0].cluster
        cut = datetime.now(UTC)
        cluster = submit_with_secret(first)
        until(lambda: any("$SYS" in name for name in files_with(third.home.path, SECRET)))
        third.down()

        assert second.client.operations.prune(cut).heads_down == [3]
        assert first.client.operations.forget(cluster).heads_down == [3]
        assert files_with(first.home.path, SECRET) == files_with(second.home.path, SECRET) == []
        third.up()
        assert first.client.operations.forget(cluster).heads_down == []
        assert [files_with(each.home.path, SECRET) for each in (first, second, third)] == [[]] * 3
        first.down()
        assert [(job.cluster, job.command) for job in third.client.jobs([old, cluster])] == [
            (cluster, "(forgotten)")
        ]
        assert third.finish(third.submit("executable = /bin/true\nqueue"))[0].succeeded
