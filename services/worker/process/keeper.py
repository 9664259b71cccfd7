"""The keeper starts and reaps jobs' processes, so that they and their exits outlive a worker's restart.

It speaks lines of JSON on a Unix socket. All that it has noticed about a process is kept, and told again
to each worker that connects, until the worker says to forget the run. It also holds the lease: when the
worker stops renewing it, for whatever reason, the jobs are killed. So they are if its folder is deleted.

It uses the standard library alone, to stay small, and has one thread.
"""

import contextlib
import fcntl
import json
import os
import resource
import selectors
import signal
import socket
import sys
import time
from collections.abc import Callable, Collection
from typing import Any

from roost.services.platform import children, spawning, tags
from roost.services.platform.spawning import SpawnError
from roost.services.worker.process.metrics import MAX_LINE_BYTES, Metrics
from roost.services.worker.sessions.sessions import Sessions

# Rises when a worker needs what an earlier keeper cannot do. That one is then left with its own runs alone.
VERSION = 2
SOCKET_NAME = "keeper.socket"
MARKS = (b"work", b"checkpoint")
MAX_MARKS = 10_000
MAX_LEFTOVERS_NAMED = 5
MAX_COMMAND_BYTES = 200
# A larger buffer would be mapped and unmapped for each message.
RECEIVE_BYTES = 1 << 16
KILL_AGAIN_S = 0.01
# The news of a start waits this long for that of the exit, so that a short job wakes the worker once.
START_NEWS_S = 0.005
FIRST_LEASE_S = 60
LOOK_AT_FOLDER_S = 1.0

Message = dict[str, Any]


class Process:
    """One start of a run's program. A run that checkpoints has several, with the same tag."""

    def __init__(self, tag: int, attempt: int) -> None:
        self.tag = tag
        self.attempt = attempt
        self.pid: int | None = None
        self.began = time.monotonic()
        # Until it is known whether its program could be started.
        self.outcome_fd: int | None = None
        self.is_under_init = False
        self.marks_fd: int | None = None
        self.unfinished_mark = b""
        self.metrics: Metrics | None = None
        self.notices: list[Message] = []
        self.leftovers: set[int] = set()
        # Whether some of its processes are another's children, as those of Docker's containers are.
        self.has_strays = False
        self.exit: Message = {
            "user_cpu_s": 0.0,
            "system_cpu_s": 0.0,
            "peak_memory_kb": 0,
            "lease_ended": False,
        }


class Keeper:
    def __init__(
        self,
        now: Callable[[], float] = time.monotonic,
        find: Callable[[Collection[int]], dict[int, list[int]]] = tags.find,
        kill: Callable[[Collection[int], int], None] = tags.signal_all,
    ) -> None:
        self._now, self._find, self._kill = now, find, kill
        self._identity = os.urandom(8).hex()
        self._selector = selectors.DefaultSelector()
        self._latest: dict[int, Process] = {}
        self._by_pid: dict[int, Process] = {}
        # Those whose main process has exited, but whose other processes are not all gone.
        self._ending: list[Process] = []
        self._worker: socket.socket | None = None
        self._received = bytearray()
        self._unsent = bytearray()
        self._lease_ends = now() + FIRST_LEASE_S
        self._quitting = False
        self._sessions = Sessions(lambda tag: any(each.tag == tag for each in self._by_pid.values()))
        self._send_at = self._own_peak_kb = self._next_look = 0.0

    def serve(self, listener: socket.socket, folder: str) -> None:
        wake_read, wake_write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake_write, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: self._quit())
        self._selector.register(wake_read, selectors.EVENT_READ, lambda: os.read(wake_read, 4096))
        self._selector.register(listener, selectors.EVENT_READ, lambda: self._greet(listener.accept()[0]))
        self._selector.register(self._sessions.listen(), selectors.EVENT_READ, self._sessions.work)
        while self._by_pid or self._ending or not (self._quitting or (self._expired and not self._worker)):
            for key, _ in self._selector.select(self._longest_sleep_s()):
                if self._selector.get_map().get(key.fd) is key:
                    key.data()
            if time.monotonic() >= self._next_look:
                self._next_look = time.monotonic() + LOOK_AT_FOLDER_S
                if not os.path.isdir(folder):
                    self._quit()
                for process in self._by_pid.values():
                    self._pass_metrics_on(process)
            if self._expired:
                for pid, process in self._by_pid.items():
                    process.exit["lease_ended"] = True
                    tags.signal_all([pid], signal.SIGKILL)
            self._reap()
            self._send()

    def _longest_sleep_s(self) -> float | None:
        if self._unsent:
            return START_NEWS_S
        if self._expired:
            return KILL_AGAIN_S if self._ending or self._by_pid else None
        return KILL_AGAIN_S if self._ending else min(self._lease_ends, self._next_look) - time.monotonic()

    @property
    def _expired(self) -> bool:
        return self._now() >= self._lease_ends

    def _quit(self) -> None:
        self._quitting, self._lease_ends = True, 0.0

    def _greet(self, worker: socket.socket) -> None:
        self._hang_up()
        self._worker = worker
        worker.setblocking(False)
        self._selector.register(worker, selectors.EVENT_READ, self._receive)
        notices = [notice for process in self._latest.values() for notice in process.notices]
        self._tell({"identity": self._identity, "version": VERSION, "notices": notices})

    def _hang_up(self) -> None:
        if self._worker:
            self._selector.unregister(self._worker)
            self._worker.close()
        self._worker, self._received, self._unsent = None, bytearray(), bytearray()

    def _receive(self) -> None:
        assert self._worker
        try:
            data = self._worker.recv(RECEIVE_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            self._hang_up()
            return
        self._received += data
        if b"\n" in data:
            *lines, self._received = self._received.split(b"\n")
            for line in lines:
                self._obey(json.loads(line.decode()))

    def _obey(self, message: Message) -> None:
        process = self._latest.get(message.get("tag", 0))
        match message["do"]:
            case "spawn" if process is None or process.attempt < message["attempt"]:
                self._spawn(message)
            case "signal" if process and process.pid in self._by_pid:
                everyone = self._find([process.tag]).get(process.tag, []) if message["all"] else []
                self._kill({process.pid, *everyone}, message["number"])
            case "forget" if process:
                del self._latest[process.tag]
                if process.pid in self._by_pid:
                    self._kill([process.pid], signal.SIGKILL)
            case "renew" if not self._quitting:
                self._lease_ends = self._now() + message["lease_s"]
                self._sessions.sweep()
            case "quit":
                self._quit()

    def _spawn(self, order: Message) -> None:
        earlier = self._latest.get(order["tag"])
        process = self._latest[order["tag"]] = Process(order["tag"], order["attempt"])
        process.metrics = earlier.metrics if earlier else None
        process.has_strays = order.get("has_strays", False)
        if self._expired:
            self._notice(process, "failed", step="lease", errno=0)
            return
        try:
            process.marks_fd, marks = os.pipe2(os.O_CLOEXEC)
        except OSError as error:
            self._fail(process, SpawnError("executable", error.errno or 0))
            return
        try:
            if "session" in order:
                process.pid, process.outcome_fd = self._sessions.start_main(order, marks)
            elif "criu" in order:
                init, process.outcome_fd = spawning.under_init(order, marks)
                # The keeper reaps it, which `subprocess` would otherwise try to do first.
                process.pid, init.returncode = init.pid, 0
                process.is_under_init = True
                # A restore takes long, and a worker that connects meanwhile must not stage the run again.
                self._notice(process, "spawned")
            elif "account" in order:
                process.pid, process.outcome_fd = spawning.as_owner(order, marks)
            else:
                process.pid = spawning.as_ourselves(order, marks)
        except SpawnError as error:
            self._fail(process, error)
            return
        finally:
            os.close(marks)
        self._by_pid[process.pid] = process
        if process.outcome_fd is None:
            self._note_start(process)
        else:
            self._selector.register(process.outcome_fd, selectors.EVENT_READ, lambda: self._settle(process))

    def _settle(self, process: Process) -> None:
        if process.outcome_fd is None or process.pid is None:
            return
        error = spawning.outcome(process.outcome_fd, process.is_under_init)
        self._selector.unregister(process.outcome_fd)
        os.close(process.outcome_fd)
        process.outcome_fd = None
        if error:
            del self._by_pid[process.pid]
            if process.is_under_init:
                self._kill(self._find([process.tag]).get(process.tag, []), signal.SIGKILL)
            self._fail(process, error)
        else:
            self._note_start(process)

    def _fail(self, process: Process, error: SpawnError) -> None:
        if process.marks_fd is not None:
            os.close(process.marks_fd)
        self._notice(process, "failed", step=error.step, errno=error.number)

    def _note_start(self, process: Process) -> None:
        assert process.marks_fd is not None
        os.set_blocking(process.marks_fd, False)
        self._selector.register(process.marks_fd, selectors.EVENT_READ, lambda: self._read_marks(process))
        self._notice(process, "started", time=process.began, pid=process.pid)

    def _read_marks(self, process: Process, last_time: bool = False) -> None:
        if process.marks_fd is None:
            return
        data = None
        with contextlib.suppress(BlockingIOError):
            data = os.read(process.marks_fd, 1 << 16)
        *lines, rest = (process.unfinished_mark + (data or b"")).split(b"\n")
        process.unfinished_mark = rest[: MAX_LINE_BYTES + 1]
        is_over = last_time or data == b""
        for line in [*lines, rest] if is_over and rest else lines:
            if (mark := line.strip()) in MARKS and len(process.notices) <= MAX_MARKS:
                self._notice(process, mark.decode(), time=time.monotonic())
            elif mark.startswith(b"metric"):
                process.metrics = process.metrics or Metrics()
                process.metrics.take(line)
                self._pass_metrics_on(process)
        if is_over:
            self._pass_metrics_on(process, regardless=True)
            self._selector.unregister(process.marks_fd)
            os.close(process.marks_fd)
            process.marks_fd = None

    def _pass_metrics_on(self, process: Process, regardless: bool = False) -> None:
        if process.metrics and (report := process.metrics.report(now := time.monotonic(), regardless)):
            self._notice(process, "metrics", time=now, number=process.metrics.reports, report=report)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if child.si_pid in self._by_pid:
                    self._settle(self._by_pid[child.si_pid])
                main = self._by_pid.pop(child.si_pid, None)
                # An orphan's tag can be read only until it is reaped.
                process = main or self._latest.get(tags.tag_of(child.si_pid, self._latest, True) or 0)
                _, status, usage = os.wait4(child.si_pid, 0)
                self._sessions.reaped(child.si_pid, status)
                if process:
                    self._add_usage(process.exit, usage)
                if main:
                    self._read_marks(main, last_time=True)
                    main.exit |= {"status": os.waitstatus_to_exitcode(status), "time": time.monotonic()}
                    self._ending.append(main)
        if self._ending:
            ending = {process.tag for process in self._ending}
            left = tags.find(ending) if self._may_have_orphans() else {}
            for tag, pid in self._sessions.doomed_guests(ending):
                left.setdefault(tag, []).append(pid)
            for process in self._ending:
                if process.tag in left:
                    _note_leftovers(process, left[process.tag])
                    tags.signal_all(left[process.tag], signal.SIGKILL)
                else:
                    self._sessions.run_ended(process.tag)
                    self._notice(process, "exited", **process.exit)
            self._ending = [process for process in self._ending if process.tag in left]

    def _add_usage(self, totals: Message, usage: resource.struct_rusage) -> None:
        totals["user_cpu_s"] += usage.ru_utime
        totals["system_cpu_s"] += usage.ru_stime
        # A child's peak starts as that of the process that spawned it, so only a higher one is its own.
        if usage.ru_maxrss > self._own_peak_kb + 1024:
            self._own_peak_kb = children.own_peak_kb()
        if usage.ru_maxrss > self._own_peak_kb + 1024:
            totals["peak_memory_kb"] = max(totals["peak_memory_kb"], usage.ru_maxrss)

    def _may_have_orphans(self) -> bool:
        """Whatever a run leaves behind is now below one of our children, so mostly no search is needed."""
        if any(process.has_strays for process in self._ending):
            return True
        return (pids := children.pids()) is None or bool(pids.difference(self._by_pid, self._sessions.guests))

    def _notice(self, process: Process, kind: str, **details: Any) -> None:
        process.notices.append({"tag": process.tag, "attempt": process.attempt, "kind": kind, **details})
        self._tell(process.notices[-1])

    def _tell(self, message: Message) -> None:
        if self._worker:
            if message.get("kind") != "started":
                self._send_at = 0.0
            elif not self._unsent:
                self._send_at = time.monotonic() + START_NEWS_S
            self._unsent += json.dumps(message).encode() + b"\n"

    def _send(self) -> None:
        # Never blocking, so that a stalled worker cannot stop the lease from running out.
        if self._worker and self._unsent and time.monotonic() >= self._send_at:
            try:
                del self._unsent[: self._worker.send(self._unsent)]
            except BlockingIOError:
                pass
            except ConnectionError:
                self._hang_up()


def _note_leftovers(process: Process, pids: list[int]) -> None:
    for pid in sorted(set(pids) - process.leftovers):
        if (command := children.command_line(pid, MAX_COMMAND_BYTES)) is not None:
            process.leftovers.add(pid)
            noted = process.exit.setdefault("leftovers", {"count": 0, "commands": []})
            noted["count"] += 1
            if noted["count"] <= MAX_LEFTOVERS_NAMED:
                noted["commands"].append(command)


def main(folder: str) -> None:
    spawning.prepare()
    os.chdir(folder)
    lock = os.open(tags.KEEPER_LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.ftruncate(lock, 0)
    os.write(lock, str(os.getpid()).encode())
    children.adopt_orphans()
    with contextlib.suppress(FileNotFoundError):
        os.unlink(SOCKET_NAME)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(SOCKET_NAME)
        listener.listen()
        Keeper().serve(listener, folder)


if __name__ == "__main__":
    main(sys.argv[1])
