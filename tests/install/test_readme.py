"""The README's first commands, typed as they stand into a copy of the project."""

import os
import re
import sys

import pytest

from tests.install.test_install import PROJECT, run

pytestmark = pytest.mark.timeout(900)


def test_readme_gets_a_new_user_running(tmp_path):
    run("git", "clone", "--quiet", PROJECT, tmp_path / "clone")
    run(sys.executable, "-m", "venv", tmp_path / "environment")
    environment = os.environ | {
        "PATH": f"{tmp_path}/environment/bin:{os.environ['PATH']}",
        "ROOST_HOME": str(tmp_path / "pool"),
        "PIP_CONSTRAINT": f"{os.environ.get('PIP_CONSTRAINT', '')} {PROJECT}/requirements-dev.txt",
    }
    commands = re.search(r"```sh\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)[1]
    script = f"exec 2>&1; trap 'roost down' EXIT\n{commands}"
    printed = run("bash", "-ec", script, cwd=tmp_path / "clone", env=environment)
    assert "\nhi\n" in printed and "6 job(s) ended: 6 succeeded." in printed
