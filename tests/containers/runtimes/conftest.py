"""Real Apptainer and Podman, which `make test-containers` runs in namespaces of their own."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.containers.runtimes import images
from tests.pools import Pool, until, write

# The machine's own cgroups are to be left alone, and root may be unable to raise limits.
PODMAN_SETTINGS = """
[containers]
cgroups = "disabled"
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
netns = "slirp4netns"
"""


def offering(pool, *attributes):
    """The machines that have them all."""
    return [each for each in pool.client.machines() if all(each.attributes.get(name) for name in attributes)]


@pytest.fixture(scope="session")
def open_folder():
    """Unlike pytest's folders, anyone can pass through it."""
    assert "IN_OWN_NAMESPACES" in os.environ, "run these tests with `make test-containers`"
    folder = Path(tempfile.mkdtemp(prefix="roost-containers-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def image(open_folder):
    return images.fill(open_folder / "image")


@pytest.fixture(scope="session", autouse=True)
def registry(open_folder, image):
    """Podman takes it for Docker Hub."""
    with images.Registry() as registry, pytest.MonkeyPatch.context() as patch:
        registry.add("library/tools", image, Cmd=["/bin/greet"])
        registry.add("lab/wrapped", image, Entrypoint=["/bin/sh", "-c", 'echo "wrapped $0"'])
        registry.add("lab/shell-less", images.fill(open_folder / "shell-less", ["cat"]))
        entry = '[[registry]]\nprefix = "{}"\nlocation = "{}"\ninsecure = true\n'
        entries = "".join(entry.format(name, registry.place) for name in ("docker.io", registry.place))
        listed = write(open_folder / "registries.conf", entries)
        subprocess.run(["mount", "--bind", listed, "/etc/containers/registries.conf"], check=True)
        patch.setenv("CONTAINERS_CONF", str(write(open_folder / "containers.conf", PODMAN_SETTINGS)))
        patch.delenv("ROOST_CONTAINER_RUNTIMES")
        yield registry
        registry.shutdown()


@pytest.fixture(scope="session")
def shared_pool(tmp_path_factory, registry):
    with Pool(tmp_path_factory.mktemp("pool"), container_runtimes=["apptainer", "podman"]) as pool:
        until(lambda: offering(pool, "HasDocker", "HasSIF"))
        yield pool
