"""The README's commands and the manual's stories, typed as they stand into a copy of the project."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
NEXT = "-- next command --"

pytestmark = pytest.mark.timeout(900)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (PROJECT / page).read_text(), re.DOTALL)


def bash(script, folder, environment):
    """Whatever happens, no pool or worker is left."""
    command = [
        "bash",
        "-c",
        f"exec 2>&1; trap 'set +e; kill $(jobs -p) 2>/dev/null; roost down' EXIT\n{script}",
    ]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment that the README's first commands leave, and what they printed."""
    folder = tmp_path_factory.mktemp("manual")
    subprocess.run(["git", "clone", "--quiet", PROJECT, folder / "clone"], check=True)
    subprocess.run([sys.executable, "-m", "venv", folder / "environment"], check=True)
    environment = os.environ | {
        "PATH": f"{folder}/environment/bin:{os.environ['PATH']}",
        "ROOST_HOME": str(folder / "pool"),
    }
    constraints = f"{os.environ.get('PIP_CONSTRAINT', '')} {PROJECT}/requirements-dev.txt"
    first = blocks("README.md", "sh")[0]
    return environment, bash(
        f"set -e\n{first}", folder / "clone", environment | {"PIP_CONSTRAINT": constraints}
    )


def test_readme_gets_a_new_user_running(installed):
    _, printed = installed
    assert "\nhi\n" in printed and "6 job(s) ended: 6 succeeded." in printed


def pattern_for(shown):
    """Times differ from run to run, and `...` stands for anything."""
    pattern = re.escape(" ".join(shown.split())).replace(re.escape("..."), ".*")
    return re.sub(r"\d+\\\.\d+s|(?<=evicted\\ 1\\ )\d\\\.\d", r"\\S+", pattern)


@pytest.mark.parametrize("page", ["tour", "sweep", "debugging"])
def test_a_page_prints_what_it_shows(installed, tmp_path, page):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    text = "".join(blocks(f"docs/{page}.md", "console")).replace(":4333", f":{port}")
    steps = [step.splitlines() for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
    script = "".join(f"{command}\necho \"status $?\"; echo '{NEXT}'\n" for command, *_ in steps)
    folder = shutil.copytree(PROJECT / "examples" / page, tmp_path / page)
    outputs = bash(script, folder, installed[0]).split(NEXT)
    for (command, *shown), output in zip(steps, outputs[:-1], strict=True):
        fails = any(line.startswith("error:") for line in shown)
        lines = iter(" ".join(line.split()) for line in output.splitlines())
        for line in [*shown, f"status {int(fails)}"]:
            assert any(re.fullmatch(pattern_for(line), each) for each in lines), f"{command}\n{output}"
