"""How the keeper starts a job's process: as its own account, or as the job's owner.

The keeper has one thread, so it may fork, and change its own folder, umask, limits and cgroup for a moment.
"""

import contextlib
import errno
import fcntl
import functools
import json
import os
import signal
import stat
import subprocess
import sys
import termios
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from roost.services.platform import process_limits, switch_user, tags

# As in the worker's `plan`, which is too large for the keeper to load.
MARK_FD = 3
STREAMS = ("stdin", "stdout", "stderr")
FAULT_FD = MARK_FD + 1
STARTED = b"started"
_PYTHON_VARIABLES = ("PYTHONHOME", "PYTHONPATH", "LD_LIBRARY_PATH")
_IGNORED_SIGNALS = [int(each) for each in signal.valid_signals() if signal.getsignal(each) == signal.SIG_IGN]

Order = dict[str, Any]


class SpawnError(Exception):
    def __init__(self, step: str, number: int) -> None:
        self.step = step
        self.number = number


def prepare() -> None:
    """Call before any file is opened."""
    _occupy_mark_fd()
    process_limits.set_for_children()
    # A handled signal is reset by starting a program, but an ignored one would stay so.
    for number in _IGNORED_SIGNALS:
        signal.signal(number, lambda *_: None)


def _occupy_mark_fd() -> None:
    """A child inherits its pipe under the number that it has here, so nothing else may take that."""
    os.dup2(0, MARK_FD, inheritable=False)


def as_ourselves(order: Order, marks: int, streams: Sequence[int] = ()) -> int:
    """Returns the pid. With `streams`, those of a session, the order's files are not opened."""
    opened: list[int] = []
    try:
        enter_and_open(order, opened, streams)
        with step("executable"), _in_cgroup(order), tags.inherited_by_children(order["tag"]):
            # Not `os.posix_spawn`, which cannot start a session in a Python built for an old C library.
            os.dup2(marks, MARK_FD)
            stdin, stdout, stderr = streams or opened
            has_terminal, limits = bool(streams) and os.isatty(stdin), order.get("limits", {})
            # Only a child that needs no such step can be made by vfork, which is far cheaper.
            last_step = functools.partial(_before_exec, has_terminal, limits)
            child = subprocess.Popen(
                order["argv"],
                executable=os.path.join(order["cwd"], order["argv"][0]),
                env=order["env"],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                close_fds=False,
                start_new_session=True,
                preexec_fn=last_step if has_terminal or limits else None,
            )
        # The keeper reaps it, which `subprocess` would otherwise try to do first.
        child.returncode = 0
        return child.pid
    finally:
        _occupy_mark_fd()
        os.chdir("/")
        for fd in opened:
            os.close(fd)


def as_owner(order: Order, marks: int, streams: Sequence[int] = ()) -> tuple[int, int]:
    """Returns the pid, and a pipe for `outcome`.

    The child alone touches the owner's paths, and is not waited for: its owner can stop it or make it hang.
    """
    with step("executable"):
        os.fchown(marks, *order["account"][:2])
        outcome_fd, fault_fd = os.pipe2(os.O_CLOEXEC)
        try:
            with _in_cgroup(order):
                if not (pid := os.fork()):
                    _turn_into_job(order, marks, fault_fd, streams)
        except OSError:
            os.close(outcome_fd)
            raise
        finally:
            os.close(fault_fd)
    return pid, outcome_fd


def under_init(order: Order, marks: int) -> tuple[subprocess.Popen[bytes], int]:
    """As `as_owner`, for a job with process checkpoints. `criu.init` takes the account, if there is one."""
    with step("executable"), open(os.memfd_create("order"), "w+") as given:
        os.fchown(marks, *order.get("account", (-1, -1))[:2])
        outcome_fd, fault_fd = os.pipe2(os.O_CLOEXEC)
        try:
            json.dump([order, marks, fault_fd], given)
            given.seek(0)
            limit = tags.own_limit() if "account" in order else order["tag"]
            with _in_cgroup(order), tags.inherited_by_children(limit):
                # It may start as root, so the order has no say in this. Its owner can read its variables.
                init = subprocess.Popen(
                    [sys.executable, "-P", "-m", "roost.services.platform.criu.init"],
                    env={name: os.environ[name] for name in _PYTHON_VARIABLES if name in os.environ},
                    cwd="/",
                    stdin=given,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=(marks, fault_fd),
                    start_new_session=True,
                )
        except OSError:
            os.close(outcome_fd)
            raise
        finally:
            os.close(fault_fd)
    return init, outcome_fd


def take_account(order: Order) -> None:
    if "passwd" in order:
        switch_user.see_as_passwd(order["passwd"])
        if order.get("leaves_namespace"):
            # Apptainer finds its files by its own path, which is lost if the namespace that it leaves ends.
            os.set_inheritable(os.open("/proc/self/ns/mnt", os.O_RDONLY), True)
    with step("account"):
        uid, gid, groups = order["account"]
        switch_user.become(uid, gid, groups, order["tag"], tags.limit_under(tags.own_limit(), order["tag"]))


def outcome(fd: int, is_under_init: bool = False) -> SpawnError | None:
    """None if the program has started. Ask once the pipe can be read, or the child has ended."""
    told = b""
    # Under `criu.init` the job's owner can reach the pipe, to hold it open or to write anything.
    os.set_blocking(fd, False)
    with contextlib.suppress(BlockingIOError):
        told = os.read(fd, 100)
    match told.split():
        case [name, number] if name.isalpha() and number.isdigit() and len(number) < 5:
            return SpawnError(name.decode(), int(number))
    # `criu.init` says when the job has started, so that its own death is not taken for the job's.
    return SpawnError("init", 0) if is_under_init and told != STARTED else None


def _turn_into_job(order: Order, marks: int, fault_fd: int, streams: Sequence[int]) -> NoReturn:
    try:
        with step("executable"):
            signal.set_wakeup_fd(-1)
            for number in (*_IGNORED_SIGNALS, signal.SIGTERM, signal.SIGINT):
                signal.signal(number, signal.SIG_DFL)
            os.setsid()
            os.chdir("/")
            # A path such as /proc/self/fd/2 must reach nothing of the keeper's, which is its log.
            for to, fd in enumerate([*(streams or [os.open(os.devnull, os.O_RDWR)] * len(STREAMS)), marks]):
                os.dup2(fd, to)
            if streams and os.isatty(0):
                _take_terminal()
            fault_fd = os.dup2(fault_fd, FAULT_FD, inheritable=False)
            os.closerange(FAULT_FD + 1, os.sysconf("SC_OPEN_MAX"))
        take_account(order)
        enter_and_open(order, opened := list[int](), streams)
        with step("executable"):
            for to, fd in enumerate(opened):
                os.dup2(fd, to)
            process_limits.set_own(order.get("limits", {}))
            os.execve(order["argv"][0], order["argv"], order["env"])
    except SpawnError as error:
        os.write(fault_fd, f"{error.step} {error.number}".encode())
    finally:
        os._exit(switch_user.CANNOT_START)


def _before_exec(has_terminal: bool, limits: dict[str, int]) -> None:
    if has_terminal:
        _take_terminal()
    process_limits.set_own(limits)


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def enter_and_open(order: Order, opened: list[int], streams: Sequence[int]) -> None:
    with step("cwd"):
        os.umask(order["umask"])
        os.chdir(order["cwd"])
    if streams:
        return
    for stream in STREAMS:
        with step(stream):
            opened.append(_open_stream(order[stream], order.get(f"{stream}_keep"), writing=stream != "stdin"))


@contextlib.contextmanager
def step(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Whatever it is, it fails this job. Were the keeper to die of it, every run would be lost with it.
        if not isinstance(error, OSError | ValueError | TypeError):
            traceback.print_exc()
        raise SpawnError(name, getattr(error, "errno", None) or errno.EINVAL) from None


def _open_stream(path: str, keep_bytes: int | None, writing: bool) -> int:
    # O_NONBLOCK, or a named pipe with no other end would stall every job on the machine.
    access = os.O_WRONLY | os.O_CREAT | os.O_APPEND if writing else os.O_RDONLY
    fd = os.open(path, access | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    try:
        os.set_blocking(fd, True)
        status = os.fstat(fd)
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, "Is a directory")
        if keep_bytes is not None and stat.S_ISREG(status.st_mode) and status.st_size > keep_bytes:
            os.ftruncate(fd, keep_bytes)
    except OSError:
        os.close(fd)
        raise
    return fd


@contextlib.contextmanager
def _in_cgroup(order: Order) -> Iterator[None]:
    """A child is born in its parent's cgroup, so it has no moment outside it in which to fork."""
    way_in, way_out = order.get("cgroup") or (None, None)
    _move_to_cgroup(way_in)
    try:
        yield
    finally:
        _move_to_cgroup(way_out)


def _move_to_cgroup(door: str | None) -> None:
    if door:
        # The worker's samples enforce the limit on a run that is not in its cgroup.
        with contextlib.suppress(OSError), open(door, "w") as file:
            file.write(str(os.getpid()))
