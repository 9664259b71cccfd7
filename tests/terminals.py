"""A command on a real terminal, typed at as a person would."""

import fcntl
import os
import re
import select
import struct
import subprocess
import sys
import termios
import time

from tests.pools import PATIENCE_S

ROOST = [sys.executable, "-m", "roost.cli"]


class Terminal:
    def __init__(self, *command, size=(30, 100), cwd=None, **variables):
        self._near, self._far = os.openpty()
        self._unread = b""
        self.resize(*size)
        self._modes = termios.tcgetattr(self._far)
        self.process = subprocess.Popen(
            [*map(str, command)],
            cwd=cwd,
            env=os.environ | {"TERM": "vt100", "SHELL": "/bin/bash"} | variables,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._far),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._near)
        os.close(self._far)

    def resize(self, rows, columns):
        fcntl.ioctl(self._near, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._near, keys.encode())

    def expect(self, pattern):
        deadline = time.monotonic() + PATIENCE_S
        while not (found := re.search(pattern.encode(), self._unread, re.DOTALL)):
            may_print = self.process.poll() is None and time.monotonic() < deadline
            if select.select([self._near], [], [], 0.1)[0]:
                self._unread += os.read(self._near, 1 << 16)
            else:
                assert may_print, self._unread
        self._unread = self._unread[found.end() :]
        return found[found.lastindex or 0].decode()

    def ask(self, line):
        """What a line prints in the shell. The marks differ from their echo."""
        self.type(f"echo '<''<'; {line}; echo '>''>'\n")
        return self.expect("<<\r\n(.*?)>>").replace("\r\n", "\n").strip()

    def status(self):
        """It must leave the terminal as it found it."""
        status = self.process.wait(PATIENCE_S)
        assert termios.tcgetattr(self._far) == self._modes
        return status
