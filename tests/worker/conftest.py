import pytest

from tests.pools import Pool


@pytest.fixture(scope="module")
def file_pool(pool_settings, tmp_path_factory):
    with Pool(tmp_path_factory.mktemp("pool"), **pool_settings) as pool:
        yield pool


@pytest.fixture
def pool(file_pool, tmp_path, monkeypatch):
    """A pool for all of a file's tests, with that file's `pool_settings`."""
    monkeypatch.chdir(tmp_path)
    yield file_pool
    file_pool.client.remove(None, force=True)
