"""The keeper's sessions, their processes, and what the worker asks about them.

A *guest* is a process that has entered a run. It has the run's tag and cgroup, so it is measured, frozen and
killed with the run.
"""

import binascii
import errno
import json
import os
import selectors
import signal
import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from roost.services.platform import spawning
from roost.services.platform.spawning import Order, SpawnError
from roost.services.worker.sessions.server import Request, Server
from roost.services.worker.sessions.session import Session

# For each owner. Each takes some of the keeper's descriptors, which all jobs need.
MAX_GUESTS = 32
# For each owner, of sessions that are over and still hold output.
MAX_UNREAD = 256
KILL_AFTER_HANG_UP_S = 10
# Until then, a late copy of the request that began a session cannot begin it again.
FORGET_AFTER_HANG_UP_S = 60
# A longer gap between sweeps means that the pool was away, and no client could have called.
LONGEST_SWEEP_GAP_S = 15
RUN_ENDED = "the job's run has ended"


class _Guest(NamedTuple):
    session: Session
    outcome_fd: int | None
    marks_fd: int


class Sessions:
    """`is_live` says whether a tag's main process is running."""

    def __init__(self, is_live: Callable[[int], bool], now: Callable[[], float] = time.monotonic) -> None:
        self._is_live, self._now = is_live, now
        self._by_key: dict[str, Session] = {}
        self._unfinished: list[Session] = []
        self._mains: dict[int, Session] = {}
        self.guests: dict[int, _Guest] = {}
        self._swept_at = now()

    def listen(self) -> int:
        """In the current folder. Call `work` whenever the descriptor that it returns can be read."""
        self._selector = selectors.EpollSelector()
        self._server = Server(self._selector, self.answer)
        return self._selector.fileno()

    def work(self) -> None:
        for key, _ in self._selector.select(0):
            if self._selector.get_map().get(key.fd) is key:
                key.data()
        self._server.answer_waiting()

    def start_main(self, order: Order, marks: int) -> tuple[int, int | None]:
        """As `spawning.as_owner`, with a session in place of the job's files."""
        session, pid, outcome_fd = self._start(order, marks)
        session.is_main, self._mains[pid] = True, session
        unread = [each for each in self._of(session.owner) if each.has_ended]
        for oldest in unread[:-MAX_UNREAD]:
            oldest.hang_up()
        return pid, outcome_fd

    def reaped(self, pid: int, status: int) -> None:
        if guest := self.guests.pop(pid, None):
            session = guest.session
            os.close(guest.marks_fd)
            if guest.outcome_fd is not None:
                if error := spawning.outcome(guest.outcome_fd):
                    session.problem = _why_not_started(error)
                os.close(guest.outcome_fd)
        elif pid in self._mains:
            session = self._mains.pop(pid)
        else:
            return
        session.exited(os.waitstatus_to_exitcode(status))
        self._server.answer_waiting()

    def doomed_guests(self, ending_tags: Collection[int]) -> list[tuple[int, int]]:
        """Their tags and pids. A search by tag would miss one that has only just been forked."""
        doomed = [(pid, each.session) for pid, each in self.guests.items() if each.session.tag in ending_tags]
        for _, session in doomed:
            session.problem = RUN_ENDED
        return [(session.tag, pid) for pid, session in doomed]

    def run_ended(self, tag: int) -> None:
        for session in self._unfinished:
            if session.tag == tag:
                session.finish()
                self._server.answer_waiting()
        self._unfinished = [each for each in self._unfinished if not each.has_ended]

    def sweep(self) -> None:
        """Hang up on clients that have gone. Call it at each contact with the pool."""
        gap_s, self._swept_at = min(self._now() - self._swept_at, LONGEST_SWEEP_GAP_S), self._now()
        for key, session in list(self._by_key.items()):
            session.silent_s += gap_s
            if not session.is_hung_up:
                if session.silent_s > session.patience_s:
                    session.hang_up()
            elif session.pid and session.silent_s > KILL_AFTER_HANG_UP_S:
                session.signal(signal.SIGKILL)
            elif session.silent_s > FORGET_AFTER_HANG_UP_S:
                del self._by_key[key]

    def answer(self, request: Request) -> bytes | None:
        """None if it is to wait. `LookupError` stands for "not now", and `ValueError` for a refusal."""
        session = self._by_key.get(request["key"])
        if request["do"] == "enter":
            if session is None:
                self._enter(request["order"])
            return b""
        if session is None:
            raise LookupError("there is no such session")
        if request["user"] != session.owner and not request["is_administrator"]:
            raise ValueError("only its owner or an administrator may use a job's session")
        if session.is_hung_up:
            raise LookupError("the session has been hung up")
        session.silent_s = 0.0
        match request["do"]:
            case "read":
                return session.read(request["offset"]) or None
            case "write":
                data, is_last = binascii.a2b_base64(request["base64"]), request["is_last"]
                _, room, is_closed = receipt = session.write(request["offset"], data, is_last)
                return json.dumps(receipt).encode() if data or room or is_closed else None
            case "steer":
                session.patience_s = request["patience_s"]
                session.steer(request["size"], request["signals"], request["closed_streams"])
                if request["hangs_up"]:
                    session.hang_up()
        # That is all there is to "find".
        return b""

    def _enter(self, order: Order) -> None:
        if not self._is_live(order["tag"]):
            raise LookupError("the job's program is not running")
        owner = order["session"]["owner"]
        if sum(not each.is_main for each in self._of(owner)) >= MAX_GUESTS:
            raise ValueError(
                f"{owner}'s jobs have {MAX_GUESTS} sessions on this machine already; end one first"
            )
        # A program that marks its work needs the pipe, but a guest's marks say nothing of the job.
        marks_fd, marks = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        try:
            session, pid, outcome_fd = self._start(order, marks)
        except SpawnError as error:
            os.close(marks_fd)
            raise ValueError(_why_not_started(error)) from None
        finally:
            os.close(marks)
        self.guests[pid] = _Guest(session, outcome_fd, marks_fd)

    def _start(self, order: Order, marks: int) -> tuple[Session, int, int | None]:
        wanted: dict[str, Any] = order["session"]
        session = Session(self._selector, wanted["owner"], order["tag"], wanted["patience_s"])
        streams, outcome_fd = list[int](), None
        try:
            streams = session.open(wanted["size"], order["account"][0] if "account" in order else -1)
            if "account" in order:
                pid, outcome_fd = spawning.as_owner(order, marks, streams)
            else:
                pid = spawning.as_ourselves(order, marks, streams)
        except (OSError, SpawnError) as error:
            session.hang_up()
            if isinstance(error, OSError):
                raise SpawnError("executable", error.errno or errno.EIO) from None
            raise
        finally:
            for fd in streams:
                os.close(fd)
        if earlier := self._by_key.get(wanted["key"]):
            earlier.hang_up()
        session.pid, self._by_key[wanted["key"]] = pid, session
        self._unfinished.append(session)
        return session, pid, outcome_fd

    def _of(self, owner: str) -> list[Session]:
        return [each for each in self._by_key.values() if each.owner == owner and not each.is_hung_up]


def _why_not_started(error: SpawnError) -> str:
    what = {"cwd": "enter the job's folder", "account": "take on the job's account"}
    return f"cannot {what.get(error.step, 'start the command')}: {os.strerror(error.number)}"
