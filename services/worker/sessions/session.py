"""One session in the keeper: a terminal or pipes, and the bytes that are on their way through them.

Nothing here blocks. Output is kept until the client has acknowledged it, and a full buffer stops the process
as a full pipe does.
"""

import contextlib
import fcntl
import json
import os
import selectors
import signal
import struct
import termios
from collections.abc import Sequence

from roost.protocol import frames

BUFFER_BYTES = 512 * 1024
READ_BYTES = 64 * 1024
# The most that a pipe holds, unless root has enlarged it.
LARGEST_PIPE_BYTES = 1024 * 1024
# Python 3.11's termios lacks it. It lets a backspace erase a whole character.
_IUTF8 = 0o40000


class Session:
    def __init__(self, selector: selectors.BaseSelector, owner: str, tag: int, patience_s: float) -> None:
        self._selector = selector
        self.owner, self.tag, self.patience_s = owner, tag, patience_s
        self.silent_s = 0.0
        self.pid: int | None = None
        self.problem: str | None = None
        self.is_main = self.is_hung_up = self.has_ended = False
        self._status = self._signals_sent = 0
        # A terminal's far end is kept open, so that a process may close it and open it again.
        self._terminal: int | None = None
        self._input_fd: int | None = None
        self._output_fds: dict[int, int] = {}
        self._input, self._output = bytearray(), bytearray()
        self._input_taken = self._output_dropped = 0
        self._input_is_whole, self._is_mid_line = False, False

    def open(self, size: Sequence[int] | None, uid: int) -> list[int]:
        """The process's three streams, which the caller closes. They are `uid`'s, to open as /dev/stdout."""
        far: list[int] = []
        try:
            if size:
                self._open_terminal(size, far)
            else:
                self._open_pipes(far)
            for fd in far:
                os.fchown(fd, uid, -1)
                os.fchmod(fd, 0o600)
        except OSError:
            for fd in far:
                os.close(fd)
            raise
        self._watch()
        return far

    def read(self, offset: int) -> bytes:
        if not 0 <= offset - self._output_dropped <= len(self._output):
            raise ValueError("another client has read from the session")
        del self._output[: offset - self._output_dropped]
        self._output_dropped = offset
        self._watch()
        return bytes(self._output)

    def write(self, offset: int, data: bytes, is_last: bool) -> tuple[int, int, bool]:
        """Takes what is new and fits. Returns the fields of a `Receipt`."""
        if not 0 <= offset <= self._input_taken:
            raise ValueError("part of the session's input is missing")
        if self._input_fd is not None and not self._input_is_whole:
            if new := data[self._input_taken - offset :][: BUFFER_BYTES - len(self._input)]:
                self._input += new
                self._input_taken += len(new)
                self._is_mid_line = not new.endswith((b"\n", b"\r"))
            self._input_is_whole = is_last and self._input_taken == offset + len(data)
            if self._input_is_whole and self._terminal is not None:
                # A terminal's input has no end but Ctrl-D, and the first only finishes a line.
                self._input += b"\x04" * (1 + self._is_mid_line)
            self._feed()
        is_closed = self._input_fd is None or self._input_is_whole
        return self._input_taken, max(0, BUFFER_BYTES - len(self._input)), is_closed

    def steer(self, size: Sequence[int] | None, signals: list[int], closed_streams: list[int]) -> None:
        if size and self._terminal is not None:
            _resize(self._terminal, size)
        for number in signals[self._signals_sent :]:
            self._signals_sent += 1
            self.signal(number)
        for stream in self._output_fds.keys() & closed_streams:
            if self._terminal is not None:
                # Only the end of the terminal could tell the process.
                self._close_all()
                break
            self._close(self._output_fds.pop(stream))
        self._end_if_over()

    def signal(self, number: int) -> None:
        if self.pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def exited(self, status: int) -> None:
        """Pipes last until all their writers are done, and a terminal as long as its leader."""
        self.pid, self._status = None, status
        if self._terminal is not None:
            self.finish()
        self._end_if_over()

    def finish(self) -> None:
        """Take what has been written, however full the buffer is, and no more."""
        for stream in list(self._output_fds):
            most = len(self._output) + LARGEST_PIPE_BYTES
            while len(self._output) < most and self._collect(stream):
                pass
        self._close_all()
        self._end_if_over()

    def hang_up(self) -> None:
        # The signal comes first, or the process could take the end of its input for the real one.
        self.signal(signal.SIGHUP)
        self._close_all()
        self._output.clear()
        self.is_hung_up = self.has_ended = True
        self.silent_s = 0.0

    def _open_terminal(self, size: Sequence[int], far: list[int]) -> None:
        near, self._terminal = os.openpty()
        self._output_fds[frames.STDOUT] = near
        self._input_fd = os.dup(near)
        _resize(near, size)
        input_modes, *other_modes = termios.tcgetattr(near)
        termios.tcsetattr(near, termios.TCSANOW, [input_modes | _IUTF8, *other_modes])
        os.set_blocking(near, False)
        for _ in range(3):
            far.append(os.dup(self._terminal))

    def _open_pipes(self, far: list[int]) -> None:
        reading, self._input_fd = os.pipe()
        far.append(reading)
        os.set_blocking(self._input_fd, False)
        for stream in (frames.STDOUT, frames.STDERR):
            self._output_fds[stream], writing = os.pipe()
            far.append(writing)
            os.set_blocking(self._output_fds[stream], False)

    def _collect(self, stream: int) -> bool:
        """Whether there may be more to read now."""
        try:
            data = os.read(self._output_fds[stream], READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if data:
            self._output += frames.pack(stream, data)
        else:
            self._close(self._output_fds.pop(stream))
            self._end_if_over()
        self._watch()
        return bool(data)

    def _feed(self) -> None:
        if self._input_fd is None:
            return
        try:
            if self._input:
                del self._input[: os.write(self._input_fd, self._input)]
        except BlockingIOError:
            pass
        except OSError:
            self._close_input()
        if self._input_is_whole and not self._input:
            self._close_input()
        self._watch()

    def _end_if_over(self) -> None:
        if not (self.has_ended or self.pid or self._output_fds):
            self.has_ended = True
            self._close_all()
            self._output += frames.pack(frames.END, json.dumps([self._status, self.problem]).encode())

    def _watch(self) -> None:
        watched, has_room = self._selector.get_map(), len(self._output) < BUFFER_BYTES
        for stream, fd in self._output_fds.items():
            if has_room and fd not in watched:
                self._selector.register(fd, selectors.EVENT_READ, lambda each=stream: self._collect(each))
            elif not has_room and fd in watched:
                self._selector.unregister(fd)
        if self._input_fd is not None:
            if self._input and self._input_fd not in watched:
                self._selector.register(self._input_fd, selectors.EVENT_WRITE, self._feed)
            elif not self._input and self._input_fd in watched:
                self._selector.unregister(self._input_fd)

    def _close_input(self) -> None:
        self._close(self._input_fd)
        self._input_fd = None
        self._input.clear()

    def _close_all(self) -> None:
        self._close_input()
        for fd in (*self._output_fds.values(), self._terminal):
            self._close(fd)
        self._output_fds, self._terminal = {}, None

    def _close(self, fd: int | None) -> None:
        if fd is not None:
            if fd in self._selector.get_map():
                self._selector.unregister(fd)
            os.close(fd)


def _resize(terminal: int, size: Sequence[int]) -> None:
    rows, columns = (min(max(each, 0), 0xFFFF) for each in size)
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
