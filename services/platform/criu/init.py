"""The two processes that stand between the keeper and a job that has process checkpoints.

The keeper starts the outer one, which becomes the job's owner for good and makes the namespaces. Its child is
pid 1 there. That one starts or restores the job, and takes an image whenever someone connects to its socket.
Both pass signals on, and the outer one ends as the job did.
"""

import contextlib
import errno
import fcntl
import json
import os
import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from roost.services.platform import forking, process_limits, spawning, switch_user
from roost.services.platform.criu import control, namespaces
from roost.services.platform.criu.commands import Criu
from roost.services.platform.criu.control import CriuError, Notes
from roost.services.platform.spawning import FAULT_FD, MARK_FD, STREAMS, Order, SpawnError

# Linux never goes back below this when pids wrap around, so at a restore CRIU cannot take one of the job's.
RESERVED_PIDS = 300
_SIGNALS = signal.valid_signals()


def main() -> NoReturn:
    order, marks, fault_fd = json.load(sys.stdin)
    os.dup2(1, 0)
    # By way of higher numbers, since either may have the one that the other is to have.
    marks, fault_fd = (fcntl.fcntl(fd, fcntl.F_DUPFD, FAULT_FD + 1) for fd in (marks, fault_fd))
    os.dup2(marks, MARK_FD)
    os.dup2(fault_fd, FAULT_FD)
    os.closerange(FAULT_FD + 1, os.sysconf("SC_OPEN_MAX"))
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    folder = Path(order["criu"]["folder"])
    with _telling_faults():
        if "account" in order:
            spawning.take_account(order)
        with _restoring(folder):
            notes = Notes.read(folder) if order["criu"]["restores"] else None
        with spawning.step("namespaces"):
            folder.mkdir(0o700, exist_ok=True)
            if notes:
                namespaces.enter(notes.uid, notes.gid, notes.clocks_ns)
            else:
                namespaces.enter(os.getuid(), os.getgid(), None)
            status_fd, report_fd = os.pipe()
            init = os.fork()
    if not init:
        os.write(report_fd, b"%d" % _be_init(order, folder, notes))
        os._exit(0)
    for fd in (FAULT_FD, report_fd):
        os.close(fd)
    while not os.waitpid(init, os.WNOHANG)[0]:
        if (number := signal.sigwait(_SIGNALS)) != signal.SIGCHLD:
            os.kill(init, number)
    _end_with(int(os.read(status_fd, 16) or -signal.SIGKILL))


def _be_init(order: Order, folder: Path, notes: Notes | None) -> int:
    """Returns the job's exit code, or minus its signal."""
    with _telling_faults():
        spawning.enter_and_open(order, opened := list[int](), ())
        with spawning.step("namespaces"):
            forking.die_with_parent()
            streams = dict(zip(STREAMS, opened, strict=True))
            namespaces.change_root(folder / "root", order["criu"]["scratch"], streams)
            criu, listener = Criu(order["criu"]["program"], folder), _listen(folder)
        if notes:
            with _restoring(folder):
                criu.restore(notes)
        job = notes.pid if notes else _start(order)
    os.write(FAULT_FD, spawning.STARTED)
    os.close(FAULT_FD)
    while (status := _reap(job)) is None:
        if (number := signal.sigwait(_SIGNALS)) == signal.SIGIO:
            _serve(listener, criu, job)
        elif number != signal.SIGCHLD:
            os.kill(job, number)
    # Were they left to the end of the namespace, nobody would learn of their cpu time.
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(-1, signal.SIGKILL)
        while True:
            os.wait()
    return status


def _start(order: Order) -> int:
    def last_steps() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        process_limits.set_own(order.get("limits", {}))

    inside = order["criu"]
    by_new_names = {name: f"{namespaces.OWN}/{name}" for name in STREAMS}
    opened: list[int] = []
    spawning.enter_and_open({**by_new_names, "cwd": inside["cwd"], "umask": order["umask"]}, opened, ())
    with spawning.step("executable"):
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(RESERVED_PIDS))
        job = subprocess.Popen(
            inside["argv"],
            env=inside["env"],
            stdin=opened[0],
            stdout=opened[1],
            stderr=opened[2],
            pass_fds=[MARK_FD],
            start_new_session=True,
            preexec_fn=last_steps,
        )
    # `_reap` waits for it, which `subprocess` would otherwise try to do first.
    job.returncode = 0
    return job.pid


def _reap(job: int) -> int | None:
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == job:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def _listen(folder: Path) -> socket.socket:
    """A connection raises SIGIO, so that signals are all there is to wait for."""
    listener = socket.socket(socket.AF_UNIX)
    (folder / control.SOCKET).unlink(missing_ok=True)
    with control.socket_path(folder) as path:
        listener.bind(path)
    fcntl.fcntl(listener, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(listener, fcntl.F_SETFL, os.O_ASYNC)
    listener.setblocking(False)
    listener.listen()
    return listener


def _serve(listener: socket.socket, criu: Criu, job: int) -> None:
    with contextlib.suppress(BlockingIOError):
        while True:
            with listener.accept()[0] as line:
                try:
                    with criu.dump(job):
                        if _is_told_to_stay(line):
                            _stay(listener, job)
                except Exception as error:
                    # Whatever it is, the job must go on.
                    with contextlib.suppress(OSError):
                        line.sendall(" ".join(str(error).split()).encode(errors="replace") + b"\n")


def _is_told_to_stay(line: socket.socket) -> bool:
    with contextlib.suppress(OSError):
        line.sendall(control.FROZEN.encode())
        return line.recv(len(control.STAY)) == control.STAY.encode()
    return False


def _stay(listener: socket.socket, job: int) -> None:
    """Until the job is killed, or is to have a signal since the image could not be stored after all."""
    while True:
        # A worker that has restarted asks for the image again.
        with contextlib.suppress(BlockingIOError):
            while True:
                with listener.accept()[0] as line:
                    _is_told_to_stay(line)
        if (number := signal.sigwait(_SIGNALS)) not in (signal.SIGIO, signal.SIGCHLD, signal.SIGCONT):
            os.kill(job, number)
            return


def _end_with(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    os._exit(status)


@contextlib.contextmanager
def _telling_faults() -> Iterator[None]:
    try:
        yield
    except SpawnError as error:
        os.write(FAULT_FD, f"{error.step} {error.number}".encode())
        os._exit(switch_user.CANNOT_START)


@contextlib.contextmanager
def _restoring(folder: Path) -> Iterator[None]:
    with spawning.step("restore"):
        try:
            yield
        except (CriuError, OSError, ValueError, TypeError) as error:
            (folder / control.PROBLEM).write_text(str(error), errors="replace")
            raise OSError(errno.EINVAL, str(error)) from None


if __name__ == "__main__":
    main()
