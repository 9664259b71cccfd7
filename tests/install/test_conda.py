"""Roost on conda-forge's Python, which is built for an old C library and so lacks parts of `os`."""

import os

import pytest

from tests.install.test_install import PROJECT, run

pytestmark = pytest.mark.timeout(900)

SESSION = """
    trap 'timeout 120 roost down >&2' EXIT
    roost up >&2
    timeout 120 roost run -- bash -c '[ $(cut -d" " -f6 /proc/$$/stat) = $$ ] && echo leads its session'
    echo data >in
    printf 'executable=/bin/cp\\narguments=in out\\ntransfer_input_files=in\\n' >job.sub
    printf 'should_transfer_files=YES\\nqueue' >>job.sub
    printf 'JOB a job.sub\\nSCRIPT POST a /bin/cp out post\\n' >flow.dag
    timeout 120 roost dag submit flow.dag --wait >&2
    cat post
"""


def test_the_newest_python_runs_jobs(tmp_path):
    prefix = tmp_path / "environment"
    channel = ("--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", "--quiet", "--yes", "--prefix", prefix, *channel, "python", "pip")
    run(prefix / "bin/pip", "install", "--constraint", PROJECT / "requirements-dev.txt", PROJECT)
    environment = os.environ | {
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "ROOST_HOME": str(tmp_path / "pool"),
    }
    assert run("bash", "-ec", SESSION, cwd=tmp_path, env=environment) == "leads its session\ndata\n"
    assert not [log.name for log in (tmp_path / "pool/logs").glob("*.log") if "Traceback" in log.read_text()]
