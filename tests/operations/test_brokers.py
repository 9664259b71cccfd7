"""Where brokers and their packages differ, and what a pool does about it."""

import asyncio

import nats
import pytest
from prometheus_client.parser import text_string_to_metric_families

from roost.protocol.addresses import read_address
from roost.services.supervisor.broker import find_broker
from tests.pools import script, until

UBUNTU = "jammy main http://mirror/ubuntu/\njammy universe http://mirror/ubuntu/\njammy-security main http://other/\n"


def test_only_releases_with_an_old_broker_or_none_take_it_from_a_newer_one():
    debian = "bookworm main http://mirror/debian/\nbookworm-security main http://mirror/security/\n" * 2
    [source] = find_broker.newer_sources(debian + "bookworm stable http://vendor/\n").splitlines()
    assert source.endswith("debian-archive-keyring.gpg] http://mirror/debian/ trixie main")
    for known in (UBUNTU, UBUNTU.replace("jammy", "noble")):
        [source] = find_broker.newer_sources(known).splitlines()
        assert source.endswith("ubuntu-archive-keyring.gpg] http://mirror/ubuntu/ resolute universe")
    assert not find_broker.newer_sources("resolute main http://mirror/ubuntu/\ntrixie main http://mirror/\n")


@pytest.fixture
def ubuntu(tmp_path, monkeypatch):
    """Stand-ins for apt, whose own release has version 2.10.7, and a newer one whatever is put in `newer`."""
    script(tmp_path / "own/usr/sbin/nats-server", "echo nats-server: v2.10.7")
    script(
        tmp_path / "bin/apt-get",
        f'case "$*" in indextargets*) printf "{UBUNTU}";;\n'
        "*sources.list*) : >newer.deb;; *) : >own.deb;; esac",
    )
    script(tmp_path / "bin/dpkg", f'/bin/cp -r {tmp_path}/"${{2%.deb}}" root')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(find_broker, "OTHER_FOLDERS", ())


def test_several_heads_fetch_a_newer_broker_than_the_installed_one(ubuntu, tmp_path):
    script(tmp_path / "bin/nats-server", "echo nats-server: v2.10.7")
    script(tmp_path / "newer/usr/sbin/nats-server", "echo nats-server: v2.10.27")
    assert find_broker.find(None, print).version == (2, 10, 7)
    assert find_broker.find(None, print, has_several_heads=True).version == (2, 10, 27)
    assert find_broker.installed(None).version == (2, 10, 27)


def test_the_systems_own_package_serves_if_the_newer_one_cannot_be_had(ubuntu, tmp_path):
    assert find_broker.find(None, print).version == (2, 10, 7)


def test_no_stream_is_left_to_the_brokers_default_limit_on_consumers(pool):
    async def limit():
        connection = await nats.connect(**read_address(pool.home.service_address_file).options())
        try:
            return (await connection.jetstream().account_info()).limits.max_consumers
        finally:
            await connection.close()

    assert asyncio.run(limit()) >= 100_000


def test_an_empty_queue_has_no_jobs_rather_than_no_metric(pool):
    until(lambda: not pool.client.queue())
    families = text_string_to_metric_families(pool.client.operations.metrics())
    [jobs] = [each for each in families if each.name == "roost_jobs"]
    assert {each.labels["status"]: each.value for each in jobs.samples}["idle"] == 0
