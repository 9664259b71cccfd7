"""Each script runs a real workflow system, unmodified, through a success, a failure and a cancellation.

`make test-workflow-systems` installs each in an environment of its own, and leaves them only loopback.
"""

import os
import subprocess
from pathlib import Path

import pytest

from roost.compat.environment import shell_lines

HERE = Path(__file__).parent
LIMIT_S = 1200


@pytest.mark.timeout(LIMIT_S + 120)
@pytest.mark.parametrize("name", sorted(path.stem for path in HERE.glob("*.sh")))
def test_every_check_of_the_script_holds(pool, tmp_path, name):
    programs = HERE.parents[2] / f".venv-client-{name}" / "bin"
    assert programs.is_dir()
    variables = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    lines = "\n".join([*shell_lines(pool.home), f'exec timeout -k 5 {LIMIT_S} bash "$0"'])
    # A process that outlived the script would hold a pipe open.
    with open(tmp_path / "printed", "wb") as printed:
        done = subprocess.run(
            ["bash", "-c", lines, HERE / f"{name}.sh"],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=subprocess.STDOUT,
        )
    text = (tmp_path / "printed").read_text(errors="replace")
    assert done.returncode == 0 and "\nok  " in text and "\nFAIL" not in text, text
