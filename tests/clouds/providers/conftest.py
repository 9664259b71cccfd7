import contextlib
import os

import pytest

from tests.clouds.providers.guests import Guests
from tests.hosts.shared_pools import heads


@pytest.fixture(scope="session", autouse=True)
def no_real_cloud():
    """For this process, and the pools that it starts. Each test also names its own loopback endpoint."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "OS_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, os.devnull)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "dummy")
        yield


@pytest.fixture
def guests(tmp_path_factory):
    started = Guests(tmp_path_factory.mktemp("guests"))
    yield started
    started.destroy_all()


@pytest.fixture
def shared(tmp_path, monkeypatch, guests):
    """Starts a shared pool that has no cpus but those of these clouds."""
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as stack:
        yield lambda **clouds: stack.enter_context(heads(tmp_path, cpus=0, clouds=clouds))[0]
