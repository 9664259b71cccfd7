"""What only a real process shows: `roost run`, signals, pipes, start-up, and `up` and `down`."""

import os
import signal
import subprocess
import sys

import pytest

from tests.pools import is_alive, script

ROOST = [sys.executable, "-m", "roost.cli"]


def test_run_passes_argv_folder_environment_bytes_and_status(pool, tmp_path):
    script(
        "bin/show", r"""printf '%s|' "$@" "$PWD" "$ODD" "$TMPDIR"; printf '\377\33' >/dev/stderr; exit 7"""
    )
    words = ["a b", "", "$(Process)", "$$(x)", "'\"", "two\nlines", "--cpus"]
    given = {"PATH": f"bin:{os.environ['PATH']}", "ODD": "a\n'b\"", "TMPDIR": str(tmp_path)}
    done = subprocess.run([*ROOST, "run", "show", *words], capture_output=True, env=os.environ | given)
    assert done.stdout.decode().split("|") == [*words, str(tmp_path), given["ODD"], str(tmp_path), ""]
    assert (done.stderr, done.returncode) == (b"\xff\x1b", 7)
    assert os.listdir() == ["bin"]


def test_run_reports_a_signal_as_a_shell_does(pool):
    assert pool.roost("run", "--", "sh", "-c", "kill -9 $$", check=False).returncode == 128 + 9


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_run_streams_output_and_removes_its_job_when_interrupted(pool, number):
    command = [*ROOST, "run", "--", "sh", "-c", "echo $$; exec sleep 600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        pid = int(process.stdout.readline())
        process.send_signal(number)
        assert (process.stderr.read(), process.wait()) == (b"", 128 + number)
    assert not is_alive(pid)
    assert pool.client.queue() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["./bad"], "/no/shell"), (["--cpus", 99, "true"], "No machine"), (["no-such"], "command not found")],
)
def test_run_says_why_a_command_cannot_run_and_leaves_no_job(pool, arguments, cause):
    script("bad", "").write_text("#!/no/shell\n")
    done = pool.roost("run", *arguments, check=False)
    assert done.returncode != 0
    assert cause in done.stderr
    assert pool.client.queue() == []


@pytest.mark.parametrize("arguments", [["q"], ["run", "yes"]])
def test_a_closed_pipe_ends_a_command_quietly(pool, arguments):
    pool.submit("shell = true\nhold = true\nqueue 3000")
    with subprocess.Popen([*ROOST, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 128 + signal.SIGPIPE)


def test_ctrl_c_ends_a_followed_log_quietly(pool):
    with subprocess.Popen(
        [*ROOST, "log", "--follow", "--last", "1"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", 130)


def test_q_loads_no_heavy_library(pool):
    done = pool.roost("q", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "roost.client.pool" in loaded
    assert loaded.isdisjoint({"pydantic", "duckdb", "faststream", "rich", "nats"})


def test_up_says_what_it_used_and_starts_nothing_twice(make_pool, roost, tmp_path):
    pool = make_pool(start=False)
    assert "No pool runs" in roost("down").stdout
    assert "roost up" in pool.roost("q", check=False).stderr
    (tmp_path / "my.toml").write_text("cpus = 3")
    said = roost("up", "--config", "my.toml").stdout
    assert all(each in said for each in ("3 cpu(s)", "my.toml", str(pool.home.path), "nats-server"))
    scheduler = pool.pid("scheduler")
    assert roost("up", "--cpus", 3).stderr == ""
    again = roost("up", "--cpus", 2)
    assert "already running" in again.stdout
    assert "cpus is 3, not 2" in again.stderr
    assert pool.pid("scheduler") == scheduler
    assert f"ROOST_HOME={pool.home.path}" in roost("env").stdout
    roost("down")
    assert not is_alive(scheduler)
