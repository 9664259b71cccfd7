"""Roost as a user installs it: into another environment, from what is committed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
# The dashboard's templates, queries and scripts, and Plotly's, must all have come along.
VISIT = """
import sys, urllib.request
expected = {"": "Goodput", "history": "echo hi", "static/main.js": "slider", "static/plotly.js": "Plotly"}
get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
pages = {path: get(sys.argv[1].replace("/?", f"/{path}?")).read().decode() for path in expected}
print(*(text in pages[path] for path, text in expected.items()))
"""

pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_roost_runs_a_job(tmp_path, source):
    scripts = tmp_path / "environment/bin"
    run(sys.executable, "-m", "venv", scripts.parent)
    package = f"git+{PROJECT.as_uri()}"
    if source == "wheel":
        run(scripts / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, PROJECT)
        [package] = tmp_path.glob("roost-*.whl")
    run(scripts / "pip", "install", "--constraint", PROJECT / "requirements-dev.txt", package)
    assert not list(scripts.glob("condor_*"))
    session = """
        trap 'roost down >&2' EXIT
        roost up >&2 && roost run -- echo hi
        roost sql --json 'SELECT count(*) AS jobs FROM jobs' | tr -d ' \n'; echo
        eval "$(roost env)"
        condor_history -af JobStatus
        python3 -c 'import htcondor2; print(htcondor2.Schedd().query())'
        exec 3< <(exec roost web --port 0)
        trap "kill $!; roost down >&2" EXIT
        read -r url <&3
        python3 -c "$VISIT" "$url"
    """
    environment = os.environ | {
        "PATH": f"{scripts}:{os.environ['PATH']}",
        "ROOST_HOME": str(tmp_path / "pool"),
        "VISIT": VISIT,
    }
    printed = run("bash", "-ec", session, cwd=tmp_path, env=environment)
    assert printed == 'hi\n[{"jobs":1}]\n4\n[]\nTrue True True True\n'
