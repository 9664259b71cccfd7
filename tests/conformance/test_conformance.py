"""Each recorded case must print on Roost what it printed on HTCondor."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from roost.compat.environment import shell_lines
from tests.pools import Pool

HERE = Path(__file__).parent
CASES = sorted(case.stem for case in HERE.glob("cases/*.sh"))
AT_ONCE = 4
CASE_LIMIT_S = 150


def run_case(name, setup, folder):
    """Output goes to files, since a process that outlived the case would hold a pipe open."""
    work, out, err = folder / name, folder / f"{name}.out", folder / f"{name}.err"
    work.mkdir()
    environment = os.environ | {
        "CASE_LIB": str(HERE / "lib.sh"),
        "DAG_LIB": str(HERE / "dag-lib.sh"),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    script = f'{setup}\nexec timeout -k 5 {CASE_LIMIT_S} bash "$0"'
    with out.open("wb") as stdout, err.open("wb") as stderr:
        subprocess.run(
            ["bash", "-c", script, HERE / "cases" / f"{name}.sh"],
            cwd=work,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
    return out.read_text(), err.read_text()


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """Cases mostly wait, so those that were selected run in the background, several at once, in order."""
    selected = [item.callspec.params["name"] for item in request.session.items if item.path == request.path]
    folder = tmp_path_factory.mktemp("cases")
    with Pool(tmp_path_factory.mktemp("pool")) as pool:
        setup = "\n".join(shell_lines(pool.home))
        threads = ThreadPoolExecutor(AT_ONCE)
        yield {name: threads.submit(run_case, name, setup, folder) for name in selected}
        threads.shutdown(cancel_futures=True)


@pytest.mark.parametrize("name", CASES)
def test_case_prints_what_htcondor_printed(outcomes, name):
    printed, errors = outcomes[name].result()
    assert printed == (HERE / "cases" / f"{name}.out").read_text(), errors
    assert "Traceback" not in errors
