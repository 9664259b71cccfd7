"""This process's standard streams and signals, joined to a session."""

import asyncio
import contextlib
import errno
import os
import re
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from roost.client.sessions import Session
from roost.events.errors import NoPoolError, RefusedError, RoostError
from roost.protocol import sessions
from roost.protocol.sessions import Ending, Size

# Input is read this far ahead of the job.
INPUT_BYTES = 256 * 1024
KEEP_ALIVE_S = sessions.PATIENCE_S / 6
# How long a session waits for a client that Ctrl-Z has stopped.
STOPPED_PATIENCE_S = 86400.0
GOODBYE_S = 2.0
RETRY_PAUSE_S = 0.5
DEFAULT_SIZE = (24, 80)
# As in ssh, since with a terminal every other key goes to the job.
_ESCAPE = re.compile(rb"[\r\n]~\.")


def is_terminal() -> bool:
    return all(map(os.isatty, range(3)))


def terminal_size() -> Size:
    for fd in range(3):
        with contextlib.suppress(OSError):
            if all(size := os.get_terminal_size(fd)):
                return size.lines, size.columns
    return DEFAULT_SIZE


class Console:
    """Make it on the main thread's event loop. It outlasts a session, as a job outlasts a run.

    The first SIGINT, SIGTERM or SIGHUP is only noted, and the same signal again ends the process.
    """

    def __init__(self, has_terminal: bool, forwards_signals: bool = False) -> None:
        self.has_terminal, self._forwards_signals = has_terminal, forwards_signals
        self.signals: list[int] = []
        self.is_interrupted = asyncio.Event()
        self.has_sent_input = False
        # Why each stream that cannot be written cannot.
        self.faults: dict[int, OSError] = {}
        self._loop = asyncio.get_running_loop()
        self._unsent, self._input_has_ended = bytearray(), False
        self._has_input, self._has_news = asyncio.Event(), asyncio.Event()
        self._may_read = threading.Semaphore()
        self._reader: threading.Thread | None = None
        self._last_keys = b"\n"
        self._is_to_stop = False
        self._cooked: list[Any] | None = None
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                self._loop.add_signal_handler(number, self._interrupt, number)
        self._loop.add_signal_handler(signal.SIGWINCH, self._has_news.set)
        # In the background, a read of the terminal then fails instead of stopping this process.
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)

    @property
    def size(self) -> Size | None:
        return terminal_size() if self.has_terminal else None

    async def relay(self, session: Session) -> Ending:
        """Until the session ends. After an error it can be called again, and nothing is lost."""
        await self._steer(session)
        with self._attached():
            tasks = [
                asyncio.create_task(_persist(work, session)) for work in (self._send, self._keep_steering)
            ]
            try:
                while session.ending is None:
                    if pieces := await session.read():
                        await self._show(pieces)
            finally:
                for task in tasks:
                    task.cancel()
        await hang_up(session)
        return session.ending

    @contextlib.contextmanager
    def _attached(self) -> Iterator[None]:
        self._loop.add_signal_handler(signal.SIGTSTP, self._note_stop)
        self._make_raw()
        if self._reader is None:
            self._reader = threading.Thread(target=self._read_input, daemon=True)
            self._reader.start()
        try:
            yield
        finally:
            self._restore_terminal()
            self._loop.remove_signal_handler(signal.SIGTSTP)

    def _make_raw(self) -> None:
        if self.has_terminal and os.isatty(0) and not self.signals:
            self._cooked = termios.tcgetattr(0)
            tty.setraw(0, termios.TCSADRAIN)

    def _restore_terminal(self) -> None:
        if cooked := self._cooked:
            self._cooked = None
            # It may have been hung up.
            with contextlib.suppress(termios.error):
                termios.tcsetattr(0, termios.TCSADRAIN, cooked)

    def _interrupt(self, number: int) -> None:
        self._restore_terminal()
        self._loop.remove_signal_handler(number)
        signal.signal(number, signal.SIG_DFL)
        self.signals.append(int(number))
        self.is_interrupted.set()
        self._has_news.set()

    def _note_stop(self) -> None:
        self._is_to_stop = True
        self._has_news.set()

    async def _steer(self, session: Session, patience_s: float = sessions.PATIENCE_S) -> None:
        signals = self.signals if self._forwards_signals else []
        await session.steer(self.size, signals, list(self.faults), patience_s)

    async def _keep_steering(self, session: Session) -> None:
        """This also tells the session that its client is there, while that waits for a slow reader."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(KEEP_ALIVE_S):
                    await self._has_news.wait()
            self._has_news.clear()
            if self._is_to_stop:
                await self._stop(session)
            await self._steer(session)

    async def _stop(self, session: Session) -> None:
        with contextlib.suppress(RoostError, TimeoutError):
            await asyncio.wait_for(self._steer(session, STOPPED_PATIENCE_S), GOODBYE_S)
        self._is_to_stop = False
        self._restore_terminal()
        signal.raise_signal(signal.SIGSTOP)
        self._make_raw()

    async def _show(self, pieces: list[tuple[int, bytes]]) -> None:
        # Not asyncio's threads, for which the process would wait at its end.
        done = asyncio.Event()

        def write() -> None:
            for stream, data in pieces:
                try:
                    _write_all(stream, b"" if stream in self.faults else data)
                except OSError as fault:
                    # The job's next write then fails, as it would in a shell's pipeline.
                    self.faults = {**self.faults, stream: fault}
                    self._from_thread(self._has_news.set)
            self._from_thread(done.set)

        threading.Thread(target=write, daemon=True).start()
        await done.wait()

    async def _send(self, session: Session) -> None:
        while not session.receipt.is_closed:
            if not (self._unsent or self._input_has_ended):
                self._has_input.clear()
                await self._has_input.wait()
                continue
            self.has_sent_input |= bool(self._unsent)
            taken = await session.write(bytes(self._unsent), self._input_has_ended)
            was_full = len(self._unsent) >= INPUT_BYTES
            del self._unsent[:taken]
            if was_full and len(self._unsent) < INPUT_BYTES:
                self._may_read.release()

    def _read_input(self) -> None:
        """On a thread, since a file cannot be waited for, and others share the mode of a pipe."""
        while self._may_read.acquire():
            try:
                data = _read_some(0)
            except OSError as fault:
                # To pass a part of the input off as the whole would give a wrong result.
                return self._from_thread(self._fail_input, fault)
            self._from_thread(self._take_input, data)
            if not data:
                break
        return None

    def _take_input(self, data: bytes) -> None:
        if self._cooked and _ESCAPE.search(keys := self._last_keys + data):
            return self._interrupt(signal.SIGHUP)
        self._last_keys = keys[-2:] if self._cooked else b"\n"
        self._unsent += data
        self._input_has_ended = not data
        self._has_input.set()
        if len(self._unsent) < INPUT_BYTES:
            self._may_read.release()
        return None

    def _fail_input(self, fault: OSError) -> None:
        self.faults = {
            **self.faults,
            0: OSError(fault.errno, f"cannot read standard input: {fault.strerror}"),
        }
        self._interrupt(signal.SIGHUP)

    def _from_thread(self, callback: Callable[..., object], *arguments: object) -> None:
        # The loop may have been closed.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, *arguments)


async def hang_up(session: Session) -> None:
    """If the machine cannot be told now, it hangs up by itself later."""
    with contextlib.suppress(RoostError, TimeoutError):
        await asyncio.wait_for(session.hang_up(), GOODBYE_S)


async def _persist(work: Callable[[Session], Awaitable[None]], session: Session) -> None:
    """Whatever is wrong with the session, the reading of its output meets it too, and reports it."""
    with contextlib.suppress(RefusedError):
        while True:
            with contextlib.suppress(NoPoolError):
                return await work(session)
            await asyncio.sleep(RETRY_PAUSE_S)


def _read_some(fd: int) -> bytes:
    while True:
        try:
            return os.read(fd, INPUT_BYTES)
        except BlockingIOError:
            select.select([fd], [], [])
        except OSError as error:
            # `nohup` leaves an input that cannot be read, and means an empty one.
            if error.errno == errno.EBADF:
                return b""
            if error.errno != errno.EIO or not os.isatty(fd):
                raise
            time.sleep(RETRY_PAUSE_S)


def _write_all(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            select.select([], [fd], [])
