"""Pools with a real CRIU, which `make test-criu` puts on PATH. The shared one needs root."""

import os
import shutil
from pathlib import Path

import pytest

from tests.users.conftest import alice, bob, head, open_folder, person, place, vault  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def criu_for_anyone(open_folder):  # noqa: F811
    """Jobs' owners run it, and they may be unable to enter this repository."""
    program = shutil.which("criu")
    assert program, "these tests need CRIU: run `make test-criu`"
    with pytest.MonkeyPatch.context() as patch:
        if (unpacked := Path(program).parent.parent).name == ".venv-criu":
            shutil.copytree(unpacked, open_folder / "criu", symlinks=True)
            patch.setenv("PATH", f"{open_folder}/criu/bin:{os.environ['PATH']}")
        yield
