"""What needs a terminal or a shell: `roost top`, live progress and completion."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from pathlib import Path

import typer

from roost.cli.main import build_app
from roost.cli.pool.top import Pace
from tests.pools import script, until

ROOST = str(Path(sys.executable).with_name("roost"))


@contextlib.contextmanager
def on_terminal(*arguments):
    """The process, its keyboard, and a function for all that it has written."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 30, 160, 0, 0))
    os.set_blocking(ours, False)
    written = bytearray()

    def screen():
        with contextlib.suppress(BlockingIOError):
            while True:
                written.extend(os.read(ours, 65536))
        return written.decode(errors="replace")

    variables = os.environ | {"TERM": "xterm", "COLUMNS": "160", "LINES": "30"}
    process = subprocess.Popen([ROOST, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=variables)
    try:
        yield process, ours, screen
        assert termios.tcgetattr(theirs)[3] & termios.ECHO
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_top_follows_the_queue_shows_text_as_text_and_leaves_on_q(pool):
    with on_terminal("top", "--every", "0.2") as (top, keyboard, screen):
        until(lambda: "MACHINE" in screen())
        job = {"executable": "/bin/true", "request_cpus": 99, "batch_name": "[red]\x1b]0;x"}
        cluster = pool.client.submit(job, count=3).cluster
        until(lambda: re.search(r"\[red\]\\x1b\]0;x.*0/3.*cpus", screen()))
        pool.client.remove(cluster)
        os.write(keyboard, b"q")
        until(lambda: screen() and top.poll() is not None)
        assert top.returncode == 0 and "\x1b]0;x" not in screen()


def test_time_left_follows_from_the_pace_since_the_first_look():
    pace = Pace()
    assert [pace.seconds_left(1, done, 100, now) for done, now in ((40, 0), (40, 5), (60, 10))] == [
        None,
        None,
        20,
    ]


def test_wait_shows_its_progress(pool):
    script("job.sh", 'while [ "$1" = 2 ] && [ ! -e go ]; do sleep 0.05; done')
    cluster = pool.submit("executable = job.sh\narguments = $(Process)\nqueue 3")
    with on_terminal("wait", str(cluster)) as (wait, _, screen):
        until(lambda: re.search("2/3.*1 running", screen()))
        Path("go").touch()
        until(lambda: screen() and wait.poll() is not None)
        assert wait.returncode == 0


def complete(line):
    """What bash offers at the end of the line."""
    setup = 'eval "$(_ROOST_COMPLETE=source_bash "$0")"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))'
    command = ["bash", "-c", f'{setup}; _roost_completion "$0"; echo "${{COMPREPLY[@]}}"', ROOST]
    return subprocess.check_output([*command, *line.split(" ")], text=True).split()


def test_bash_completes_commands_options_and_what_is_in_the_pool(pool, monkeypatch):
    cluster = pool.client.submit({"executable": "/bin/true", "hold": "true"}).cluster
    offered = "rebuild release reload repair replay report rerun restart restore results revoke"
    assert sorted(complete("roost re")) == offered.split()
    assert complete("roost dag submit --st") == ["--stop-at"]
    until(lambda: str(cluster) in complete("roost release "))
    pool.client.remove(cluster)
    monkeypatch.setenv("ROOST_HOME", "nowhere")
    assert complete("roost release ") == []


def test_every_command_and_parameter_has_help_and_a_short_flag_has_one_meaning():
    commands, long_by_short = [typer.main.get_command(build_app([]))], {}
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        assert command.help and all(each.help for each in command.params), command.name
        for long, *others in (each.opts for each in command.params):
            assert all(long_by_short.setdefault(short, long) == long for short in others), command.name
