import tempfile
from pathlib import Path

import pytest

from tests.hosts.namespaces import network
from tests.slurm.clusters import cluster


@pytest.fixture(scope="session")
def slurm():
    # Every account must reach munged's socket, which pytest's own folder would not allow.
    with tempfile.TemporaryDirectory(prefix="slurm-") as name, pytest.MonkeyPatch.context() as patch:
        (folder := Path(name)).chmod(0o755)
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        with network(folder), cluster(folder) as started:
            yield started
