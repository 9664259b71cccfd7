"""The archive on three heads, of which one is down or has lost its disk."""

import shutil

from roost.events import log
from roost.services.supervisor import sharing
from roost.services.supervisor.history.archive_folder import ArchiveFolder
from tests.history.looking import answers, as_supervisor, catalog_of, is_trimmed, stream_info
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
        assert stream_info(first).state.messages >= stored and has_archive(second, first)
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
