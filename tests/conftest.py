"""Real pools for tests: `pool` is shared by a test process, and `make_pool` starts one of a test's own."""

import os

import pytest

from tests.pools import Pool

# Each of hundreds of pools would start a trial container with whatever this machine has installed.
os.environ["ROOST_CONTAINER_RUNTIMES"] = "[]"


@pytest.fixture(scope="session")
def shared_pool(tmp_path_factory):
    with Pool(tmp_path_factory.mktemp("pool")) as pool:
        yield pool


@pytest.fixture
def pool(shared_pool, tmp_path, monkeypatch):
    """A running pool with 4 cpus and 8 GB, an empty queue, and the test's own folder as the current one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROOST_HOME", str(shared_pool.home.path))
    yield shared_pool
    shared_pool.client.remove(None, force=True)


@pytest.fixture
def make_pool(tmp_path, tmp_path_factory, monkeypatch):
    """Start pools with an empty log and any settings, for tests that kill, restart or count."""
    monkeypatch.chdir(tmp_path)
    pools = []

    def make(start=True, **settings):
        pools.append(Pool(tmp_path_factory.mktemp("pool"), **settings))
        monkeypatch.setenv("ROOST_HOME", str(pools[-1].home.path))
        if start:
            pools[-1].up()
        return pools[-1]

    yield make
    for pool in pools:
        pool.down()
