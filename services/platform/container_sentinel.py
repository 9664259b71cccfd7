"""Becomes `docker run` or `podman run`, and leaves a sentinel behind that ties the container to that client.

An engine's container is no descendant of its client, so stopping or killing a run's processes would not touch
it. The sentinel pauses the container while the client is stopped, and removes it once the client is gone,
whether or not the worker and the keeper still live. It sheds the run's tag, so as not to die with the run.

It uses the standard library alone, to start quickly and stay small.
"""

import os
import resource
import signal
import subprocess
import sys
import time

POLL_S = 0.1
ENGINE_TIMEOUT_S = 60
_RLIMIT_LOCKS = 10


def main(name: str, engine: str, *arguments: str) -> None:
    client = os.getpid()
    status = os.open(f"/proc/{client}/stat", os.O_RDONLY)
    if child := os.fork():
        # The container must not start before the sentinel is out of the run's reach.
        os.waitpid(child, 0)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execv(engine, [engine, *arguments])
    os.setsid()
    _, hard = resource.getrlimit(_RLIMIT_LOCKS)
    resource.setrlimit(_RLIMIT_LOCKS, (hard, hard))
    if not os.fork():
        os.chdir("/")
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nowhere, stream)
        _follow(status, engine, name)


def _follow(status: int, engine: str, name: str) -> None:
    def tell(*order: str) -> bool:
        try:
            return not subprocess.run([engine, *order, name], timeout=ENGINE_TIMEOUT_S).returncode
        except subprocess.TimeoutExpired:
            return False

    paused = False
    while (state := _state(status)) not in (b"Z", b"X"):
        if (state == b"T") != paused and tell("unpause" if paused else "pause"):
            paused = not paused
        time.sleep(POLL_S)
    tell("rm", "--force")


def _state(status: int) -> bytes:
    """An open file stays with its process, even when another is given the same pid."""
    try:
        return os.pread(status, 1024, 0).rpartition(b") ")[2][:1] or b"X"
    except OSError:
        return b"X"


if __name__ == "__main__":
    main(*sys.argv[1:])
