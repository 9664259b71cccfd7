import pytest

from tests.upgrade.releases import Release


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("release"))
