"""Real clients from PyPI. `make test-clients` installs them and runs these tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from roost.compat.environment import shell_lines


@pytest.fixture
def pool(make_pool):
    return make_pool()


@pytest.fixture
def shell(pool, tmp_path):
    """Run a command as a user would after `eval "$(roost env)"`, and return what it prints."""
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path),
    }

    def run(command):
        lines = "\n".join([*shell_lines(pool.home), f"exec {command}"])
        done = subprocess.run(
            ["sh", "-c", lines], env=environment, capture_output=True, text=True, timeout=170
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
