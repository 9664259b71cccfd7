"""Sessions when calls are repeated, clients vanish, and the pool's processes die."""

import base64
import json
import os
import random
import select
import signal
import subprocess
import threading
from subprocess import PIPE

import psutil
import pytest

from roost.protocol import frames
from roost.services.worker.sessions import sessions
from roost.services.worker.sessions.session import BUFFER_BYTES
from tests.pools import read, until
from tests.terminals import ROOST, Terminal


class Bench:
    """The keeper's sessions in this process, with a clock of the test's."""

    def __init__(self):
        self.now = 0.0
        self.sessions = sessions.Sessions(lambda tag: True, lambda: self.now)
        self._fd = self.sessions.listen()

    def ask(self, do, user="ada", key="s", **fields):
        return self.sessions.answer({"do": do, "key": key, "user": user, "is_administrator": False, **fields})

    def enter(self, text, key="s"):
        session = {"key": key, "owner": "ada", "size": None, "patience_s": 60}
        order = {"argv": ["/bin/sh", "-c", text], "env": {}, "cwd": os.getcwd(), "umask": 0o22, "tag": 2**41}
        self.ask("enter", key=key, order=order | {"session": session})
        os.chdir(order["cwd"])

    def write(self, offset, data, is_last=False):
        return json.loads(self.ask("write", offset=offset, base64=base64.b64encode(data), is_last=is_last))

    def steer(self, **fields):
        usual = {"size": None, "signals": [], "closed_streams": [], "patience_s": 60, "hangs_up": False}
        self.ask("steer", **usual | fields)

    def turn(self):
        select.select([self._fd], [], [], 0)
        self.sessions.work()
        for pid in list(self.sessions.guests):
            if (found := os.waitpid(pid, os.WNOHANG))[0]:
                self.sessions.reaped(*found)

    def until(self, condition):
        return until(lambda: self.turn() or condition())

    def output(self):
        """All of it, and the status."""
        self.until(lambda: frames.END in dict(frames.unpack(self.ask("read", offset=0) or b"")))
        *pieces, (_, ending) = frames.unpack(self.ask("read", offset=0))
        return b"".join(data for _, data in pieces), json.loads(ending)[0]

    def wait(self, seconds, every_s=2):
        for _ in range(seconds // every_s):
            self.now += every_s
            self.sessions.sweep()


@pytest.fixture
def bench(tmp_path, monkeypatch):
    def start(order, marks, streams):
        """The keeper's own way takes descriptor 3, which this process is using."""
        stdin, stdout, stderr = streams
        # As there, a signal that the tests' own parent ignores is not ignored.
        argv = ["env", "--default-signal", *order["argv"]]
        child = subprocess.Popen(argv, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True)
        child.returncode = 0
        return child.pid

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sessions.spawning, "as_ourselves", start)
    yield (bench := Bench())
    for pid in bench.sessions.guests:
        os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def test_each_call_that_comes_twice_counts_once(bench):
    for _ in range(2):
        bench.enter(
            "trap 'echo signal >> seen' USR1; echo start >> seen; while ! read x; do :; done; echo $x; cat"
        )
    until(lambda: read("seen"))
    for _ in range(2):
        bench.steer(signals=[signal.SIGUSR1])
        until(lambda: "signal" in read("seen"))
    for offset, data, is_last in [
        (0, b"ab", False),
        (0, b"ab", False),
        (1, b"b\nc", True),
        (0, b"ab", False),
    ]:
        bench.write(offset, data, is_last)
    assert bench.output() == bench.output() == (b"ab\nc", 0)
    bench.steer(hangs_up=True)
    bench.enter("echo again >> seen")
    assert not bench.sessions.guests and read("seen") == "start\nsignal\n"


def test_input_that_is_not_read_is_bounded_and_a_gap_in_it_is_refused(bench):
    bench.enter("exec sleep 600")
    offset = 0
    for _ in range(5):
        offset, room, _ = bench.write(offset, bytes(BUFFER_BYTES), is_last=False)
    assert room == 0 and offset <= 2 * BUFFER_BYTES
    with pytest.raises(ValueError, match="missing"):
        bench.write(offset + 1, b"x")


def test_a_silent_client_is_hung_up_on_but_not_for_the_pools_absence(bench):
    bench.enter("trap 'echo hung up >> seen' HUP; exec 2>&-; touch seen; while :; do sleep 0.05; done")
    until(lambda: read("seen") is not None)
    bench.wait(3600, every_s=3600)
    bench.steer(patience_s=600)
    bench.wait(598)
    assert bench.ask("find") == b""
    bench.wait(602)
    until(lambda: read("seen") == "hung up\n")
    bench.wait(sessions.KILL_AFTER_HANG_UP_S + 2)
    bench.until(lambda: not bench.sessions.guests)


def test_a_users_sessions_are_limited(bench, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_GUESTS", 2)
    for key in "st":
        bench.enter("true", key)
    with pytest.raises(ValueError, match="2 sessions"):
        bench.enter("true", "u")
    bench.steer(hangs_up=True)
    bench.enter("true", "u")


def test_a_pipe_and_a_shell_go_on_through_the_deaths_of_the_worker_and_the_broker(make_pool):
    pool, data = make_pool(gpus=[{"Id": "GPU-a"}]), random.Random(2).randbytes(6_000_000)

    def feed():
        with process.stdin:
            process.stdin.write(data)

    with subprocess.Popen([*ROOST, "run", "--gpus", "1", "cat"], stdin=PIPE, stdout=PIPE) as process:
        threading.Thread(target=feed, daemon=True).start()
        got = process.stdout.read(1_000_000)
        with Terminal(*ROOST, "shell", "1.0") as terminal:
            shell, gpu = terminal.ask("echo $$ $CUDA_VISIBLE_DEVICES").split()
            assert gpu == "GPU-a"
            for victim in ("worker", "broker"):
                pool.kill(victim)
                assert terminal.ask("echo $$") == shell
                got += process.stdout.read(500_000)
        process.send_signal(signal.SIGTSTP)
        until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
        process.send_signal(signal.SIGCONT)
        assert got + process.stdout.read() == data and process.wait() == 0
    assert pool.client.jobs(1)[0].runs == 1
