"""`HTChirp`, as the `htchirp` module has it."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from typing import BinaryIO, ClassVar, Iterator, Sequence  # noqa: UP035

from . import wire

DEFAULT_MODE = 0o777
PART_BYTES = 64 * 1024
# A worker that restarts is back by then.
CONNECT_PATIENCE_S, RETRY_PAUSE_S = 60, 0.1
_ACCESS_MODES = {"f": 0, "r": os.R_OK, "w": os.W_OK, "x": os.X_OK}
_ERRORS: dict[int, tuple[type[ChirpError], str]] = {}


class ChirpError(Exception):
    """The base of the errors that the server gives."""


def _error(name: str, code: int, text: str) -> type[ChirpError]:
    kind = type(name, (ChirpError,), {"__doc__": text})
    _ERRORS[code] = kind, text
    return kind


class HTChirp:
    """Inside a job, it needs no arguments. Use it in a `with`, or call `connect` and `disconnect`."""

    DEFAULT_MODE = DEFAULT_MODE
    ChirpError: ClassVar[type[Exception]] = ChirpError
    NotAuthenticated = _error("NotAuthenticated", -1, "that is not the key of a live run")
    NotAuthorized = _error("NotAuthorized", -2, "permission denied")
    DoesntExist = _error("DoesntExist", -3, "no such file or directory")
    AlreadyExists = _error("AlreadyExists", -4, "it exists already")
    TooBig = _error("TooBig", -5, "it is too large")
    NoSpace = _error("NoSpace", -6, "no space is left")
    NoMemory = _error("NoMemory", -7, "no memory is left")
    InvalidRequest = _error("InvalidRequest", -8, "the request is not valid")
    TooManyOpen = _error("TooManyOpen", -9, "too many are open")
    Busy = _error("Busy", -10, "it is in use")
    TryAgain = _error("TryAgain", -11, "try again")
    BadFD = _error("BadFD", -12, "the file is not open for that")
    IsDir = _error("IsDir", -13, "it is a directory")
    NotDir = _error("NotDir", -14, "it is not a directory")
    NotEmpty = _error("NotEmpty", -15, "the directory is not empty")
    CrossDeviceLink = _error("CrossDeviceLink", -16, "they are on different file systems")
    Offline = _error("Offline", -17, "it is out of reach")
    UnknownError = _error("UnknownError", -127, "it failed")

    def __init__(
        self,
        host: str | None = None,
        port: int | str | None = None,
        auth: Sequence[str] = ("cookie",),
        cookie: str | None = None,
        timeout: float | None = None,
    ) -> None:
        """With no `timeout`, a request waits for as long as the pool is away."""
        self._line: socket.socket | None = None
        self._folder, self.timeout = "", timeout
        if "cookie" not in auth:
            raise ValueError("the only way to authenticate is 'cookie'")
        config = os.environ.get(wire.CONFIG_VARIABLE, wire.CONFIG_NAME)
        if host and port:
            pass
        elif "ROOST_RELAY" in os.environ and "ROOST_RUN_KEY" in os.environ:
            # Every job has this way, also in a container with a network of its own.
            self._folder, cookie = os.path.dirname(os.environ["ROOST_RELAY"]), os.environ["ROOST_RUN_KEY"]
        elif os.path.isfile(config):
            with open(config) as file:
                host, port, cookie = file.read().split()
        else:
            raise ValueError(f"chirp works only inside a job, and there is no {config}")
        self.host, self.port, self.cookie = host or "", int(port or 0), cookie

    def __enter__(self) -> HTChirp:
        self.connect()
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def __del__(self) -> None:
        self.disconnect()

    def connect(self, auth_method: str | None = None) -> None:
        self.disconnect()
        give_up_at = time.monotonic() + CONNECT_PATIENCE_S
        while self._line is None:
            try:
                self._line = self._open_line()
            except ConnectionRefusedError:
                if time.monotonic() > give_up_at:
                    raise
                time.sleep(RETRY_PAUSE_S)
        self._line.settimeout(self.timeout)
        self._answers = self._line.makefile("rb")
        self._ask("cookie", self.cookie)
        # Only Roost's server knows this word. It then says why it refuses.
        with contextlib.suppress(ChirpError):
            self._ask("explain")

    def disconnect(self) -> None:
        if self._line:
            self._answers.close()
            self._line.close()
            self._line = None

    def is_connected(self) -> bool:
        return self._line is not None

    def get_job_attr(self, job_attribute: str) -> str:
        """Its expression, as text."""
        return self._fetch("get_job_attr", job_attribute).decode()

    def get_job_attr_delayed(self, job_attribute: str) -> str:
        return self._fetch("get_job_attr_delayed", job_attribute).decode()

    def set_job_attr(self, job_attribute: str, attribute_value: object) -> None:
        """The value is an expression, so text needs double quotes."""
        self._ask("set_job_attr", job_attribute, attribute_value)

    def set_job_attr_delayed(self, job_attribute: str, attribute_value: object) -> None:
        self._ask("set_job_attr_delayed", job_attribute, attribute_value)

    def ulog(self, text: str) -> None:
        self._ask("ulog", text)

    def getfile(self, remote_file: str, local_file: str) -> int:
        size = self._ask("getfile", remote_file)
        with self._in_step(), open(local_file, "wb") as file:
            self._copy(size, file)
        return size

    def putfile(self, local_file: str, remote_file: str, mode: int | None = None) -> int:
        with open(local_file, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            self._ask("putfile", remote_file, DEFAULT_MODE if mode is None else mode, size)
            with self._in_step():
                if size and self._socket().sendfile(file, 0, size) < size:
                    raise OSError(f"{local_file} shrank while it was sent")
        return self._answer()

    def fetch(self, remote_file: str, local_file: str) -> int:
        return self.getfile(remote_file, local_file)

    def put(
        self, local_file: str, remote_file: str, flags: str | None = "wct", mode: int | None = None
    ) -> int:
        if flags is None or set(flags) == set("wct"):
            return self.putfile(local_file, remote_file, mode)
        with open(local_file, "rb") as file:
            return self.put_stream(file, remote_file, flags, mode)

    def put_stream(self, source: BinaryIO, remote_file: str, flags: str, mode: int | None = None) -> int:
        with self._opened(remote_file, flags, mode) as fd:
            parts = iter(lambda: source.read(16 * PART_BYTES), b"")
            return sum(self._ask("write", fd, len(part), data=part) for part in parts)

    def get_stream(self, remote_file: str, sink: BinaryIO) -> None:
        size = self._ask("getfile", remote_file)
        with self._in_step():
            self._copy(size, sink)

    def read(
        self,
        remote_path: str,
        length: int,
        offset: int | None = None,
        stride_length: int | None = None,
        stride_skip: int | None = None,
    ) -> bytes:
        prefix, place = self._place(offset, stride_length, stride_skip)
        with self._opened(remote_path, "r") as fd:
            return self._fetch(f"{prefix}read", fd, length, *place)

    def write(
        self,
        data: bytes | str,
        remote_path: str,
        flags: str | None = "w",
        mode: int | None = None,
        length: int | None = None,
        offset: int | None = None,
        stride_length: int | None = None,
        stride_skip: int | None = None,
    ) -> int:
        if "w" not in (flags := flags or "w"):
            raise ValueError(f"the flags {flags!r} lack 'w'")
        sent = (data.encode() if isinstance(data, str) else data)[:length]
        prefix, place = self._place(offset, stride_length, stride_skip)
        with self._opened(remote_path, flags, mode) as fd:
            return self._ask(f"{prefix}write", fd, len(sent), *place, data=sent)

    def rename(self, old_path: str, new_path: str) -> None:
        self._ask("rename", old_path, new_path)

    def unlink(self, remote_file: str) -> None:
        self._ask("unlink", remote_file)

    remove = unlink

    def rmdir(self, remote_path: str, recursive: bool = False) -> None:
        self._ask("rmall" if recursive else "rmdir", remote_path)

    def rmall(self, remote_path: str) -> None:
        self._ask("rmall", remote_path)

    def mkdir(self, remote_path: str, mode: int | None = None) -> None:
        self._ask("mkdir", remote_path, DEFAULT_MODE if mode is None else mode)

    def getdir(self, remote_path: str, stat_dict: bool = False) -> list[str] | dict[str, dict[str, int]]:
        return self.getlongdir(remote_path) if stat_dict else self._lines("getdir", remote_path)

    def getlongdir(self, remote_path: str) -> dict[str, dict[str, int]]:
        lines = self._lines("getlongdir", remote_path)
        return {lines[at]: _named(wire.STAT_FIELDS, lines[at + 1]) for at in range(0, len(lines), 2)}

    def whoami(self) -> str:
        return self._fetch("whoami", PART_BYTES).decode()

    def whoareyou(self, remote_host: str) -> str:
        return self._fetch("whoareyou", remote_host, PART_BYTES).decode()

    def link(self, old_path: str, new_path: str, symbolic: bool = False) -> None:
        self._ask("symlink" if symbolic else "link", old_path, new_path)

    def symlink(self, old_path: str, new_path: str) -> None:
        self._ask("symlink", old_path, new_path)

    def readlink(self, remote_path: str) -> bytes:
        return self._fetch("readlink", remote_path, PART_BYTES)

    def stat(self, remote_path: str) -> dict[str, int]:
        return self._figures("stat", remote_path, wire.STAT_FIELDS)

    def lstat(self, remote_path: str) -> dict[str, int]:
        return self._figures("lstat", remote_path, wire.STAT_FIELDS)

    def statfs(self, remote_path: str) -> dict[str, int]:
        return self._figures("statfs", remote_path, wire.STATFS_FIELDS)

    def access(self, remote_path: str, mode_str: str) -> None:
        if not set(mode_str) <= _ACCESS_MODES.keys():
            raise ValueError(f"the mode {mode_str!r} has letters other than f, r, w and x")
        self._ask("access", remote_path, sum(_ACCESS_MODES[letter] for letter in set(mode_str)))

    def chmod(self, remote_path: str, mode: int) -> None:
        self._ask("chmod", remote_path, int(mode))

    def chown(self, remote_path: str, uid: int, gid: int) -> None:
        self._ask("chown", remote_path, int(uid), int(gid))

    def lchown(self, remote_path: str, uid: int, gid: int) -> None:
        self._ask("lchown", remote_path, int(uid), int(gid))

    def truncate(self, remote_path: str, length: int) -> None:
        self._ask("truncate", remote_path, int(length))

    def utime(self, remote_path: str, actime: int, mtime: int) -> None:
        self._ask("utime", remote_path, int(actime), int(mtime))

    def _open_line(self) -> socket.socket:
        if not self._folder:
            return socket.create_connection((self.host, self.port), self.timeout)
        # By way of a descriptor, since a socket's path may have only 107 bytes.
        folder_fd, line = os.open(self._folder, os.O_PATH), socket.socket(socket.AF_UNIX)
        try:
            line.connect(f"/proc/self/fd/{folder_fd}/{wire.SOCKET_NAME}")
        except OSError:
            line.close()
            raise
        finally:
            os.close(folder_fd)
        return line

    def _socket(self) -> socket.socket:
        if self._line is None:
            raise RuntimeError("the client is not connected: use it in a `with`, or call connect()")
        return self._line

    def _ask(self, *words: object, data: bytes = b"") -> int:
        if "" in words:
            raise self.InvalidRequest(f"{words[0]} cannot take an empty word")
        self._socket().sendall(wire.join(*words) + data)
        return self._answer()

    def _answer(self) -> int:
        with self._in_step():
            number, _, why = self._next_line().partition(" ")
        if int(number) < 0:
            kind, text = _ERRORS.get(int(number), _ERRORS[wire.UNKNOWN])
            raise kind(why or text)
        return int(number)

    def _next_line(self) -> str:
        if not (line := self._answers.readline()).endswith(b"\n"):
            raise ConnectionError("the machine's worker closed the connection")
        return line.decode().strip()

    def _exactly(self, size: int) -> bytes:
        if len(data := self._answers.read(size)) < size:
            raise ConnectionError("the machine's worker closed the connection")
        return data

    def _copy(self, size: int, sink: BinaryIO) -> None:
        for done in range(0, size, PART_BYTES):
            sink.write(self._exactly(min(PART_BYTES, size - done)))

    def _fetch(self, *words: object) -> bytes:
        size = self._ask(*words)
        with self._in_step():
            return self._exactly(size)

    def _lines(self, *words: object) -> list[str]:
        return os.fsdecode(self._fetch(*words)).split("\n")[:-1]

    def _figures(self, word: str, path: str, names: Sequence[str]) -> dict[str, int]:
        self._ask(word, path)
        return _named(names, self._next_line())

    def _place(self, offset: int | None, length: int | None, skip: int | None) -> tuple[str, list[int]]:
        """How the word for a read or a write begins, and its further numbers."""
        if length is None and skip is None:
            return ("", []) if offset is None else ("p", [int(offset)])
        if length is None or skip is None:
            raise self.InvalidRequest("a stride needs both its length and its skip")
        return "s", [int(offset or 0), int(length), int(skip)]

    @contextlib.contextmanager
    def _opened(self, path: str, flags: str, mode: int | None = None) -> Iterator[int]:
        if not set(flags) <= set("rwatcx"):
            raise ValueError(f"the flags {flags!r} have letters other than r, w, a, t, c and x")
        fd = self._ask("open", path, flags, DEFAULT_MODE if mode is None else mode)
        self._next_line()
        try:
            yield fd
        finally:
            if self._line:
                self._ask("close", fd)

    @contextlib.contextmanager
    def _in_step(self) -> Iterator[None]:
        """After a fault in the middle of a message, the rest of it would pass for the next answer."""
        try:
            yield
        except BaseException:
            self.disconnect()
            raise


def _named(names: Sequence[str], line: str) -> dict[str, int]:
    return dict(zip(names, map(int, line.split())))  # noqa: B905
