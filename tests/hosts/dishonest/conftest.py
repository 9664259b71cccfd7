"""A head, and two joined machines whose every message is the test's to choose."""

import asyncio

import pytest

from tests.hosts.dishonest.machines import NAMES, connected, join
from tests.hosts.shared_pools import heads


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    with heads(tmp_path_factory.mktemp("trust"), cpus=0) as [head]:
        head.addresses = [asyncio.run(join(head, name)) for name in NAMES]
        yield head


@pytest.fixture(autouse=True)
def no_service_stops(head, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = {each.name: each.pid for each in head.client.services()}
    yield
    head.client.remove(None, force=True)
    assert {each.name: each.pid for each in head.client.services()} == before


@pytest.fixture
async def rogue(head):
    async with connected(head, head.addresses[0]) as machine:
        yield machine


@pytest.fixture
async def other(head):
    async with connected(head, head.addresses[1]) as machine:
        yield machine
