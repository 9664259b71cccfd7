"""Each guide's `console` blocks, typed into one shell as they stand, print what the guide shows."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
GUIDES = sorted(PROJECT.glob("docs/guides/*.md"))
NEXT = "-- next command --"
# A guide may fail halfway, with several pools and workers up.
CLEAN_UP = """
    kill $(jobs -p) 2>/dev/null
    for run in ~/*/*/run; do ROOST_HOME=${run%/run} roost down; done
"""

pytestmark = pytest.mark.timeout(900)
each_guide = pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)


def steps_of(guide):
    """Each command, followed by the lines that the guide shows of its output."""
    text = "".join(re.findall(r"```console\n(.*?)```", guide.read_text(), re.DOTALL))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        text = re.sub(r"localhost:\d+", f"localhost:{probe.getsockname()[1]}", text)
    return [step.splitlines() for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]


def type_in(commands, home):
    """What each command printed, and its status, for a new user whose shell is in the clone."""
    # The broker that an earlier `roost up` fetched is there.
    (home / ".cache").symlink_to(Path.home() / ".cache")
    environment = {name: value for name, value in os.environ.items() if name != "ROOST_HOME"}
    environment |= {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = f"trap '{CLEAN_UP}' EXIT\n"
    script += "".join(f"{command}\necho \"status $?\"; echo '{NEXT}'\n" for command in commands)
    transcript = home / "transcript"
    with transcript.open("w") as file:
        subprocess.run(
            ["timeout", "600", "bash", "-c", script],
            cwd=PROJECT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    return transcript.read_text().split(NEXT)


def pattern_for(shown):
    """Spacing and times differ from run to run, and `...` stands for anything."""
    pattern = re.escape(" ".join(shown.split())).replace(re.escape("..."), ".*")
    return re.sub(r"\d+\\\.\d+s", r"\\S+", pattern)


@each_guide
def test_a_guide_prints_what_it_shows(guide, tmp_path):
    steps = steps_of(guide)
    outputs = type_in([command for command, *_ in steps], tmp_path)
    for (command, *shown), output in zip(steps, outputs, strict=False):
        fails = any(line.startswith("error:") for line in shown)
        lines = iter(" ".join(line.split()) for line in output.splitlines())
        for line in [*shown, f"status {int(fails)}"]:
            assert any(re.fullmatch(pattern_for(line), each) for each in lines), f"{command}\n{output}"
    assert len(outputs) == len(steps) + 1


@each_guide
def test_a_block_that_is_not_typed_is_rare_and_says_why(guide):
    blocks = re.findall(r"([^\n]*)\n```(\w*)\n.*?```", guide.read_text(), re.DOTALL)
    marks = [line_before for line_before, language in blocks if language != "console"]
    assert len(marks) <= 1
    assert all(mark.startswith("<!-- not typed: ") for mark in marks)
