"""What a service and a deputy say to each other: pickles down, and JSON up."""

import builtins
import fcntl
import functools
import io
import json
import logging
import os
import pickle
import select
import socket
import sys
import threading
import traceback
import typing
from collections.abc import Callable
from typing import IO, Any

from pydantic import ConfigDict, TypeAdapter

from roost.services.platform.accounts import Account

# The beginnings of the names of the service's variables that a deputy has too.
INHERITED = (
    *("PATH", "PYTHON", "LD_LIBRARY_PATH", "LANG", "LC_", "TZ", "SSL_CERT_"),
    *("http_proxy", "https_proxy", "no_proxy", "APPTAINER_BIND", "SINGULARITY_BIND"),
    *("CONTAINERS_CONF", "CONTAINERS_REGISTRIES_CONF"),
)
MAX_FILES = 32
READ_BYTES = 64 * 1024
_LENGTH_BYTES = 8
_MODES = {os.O_RDONLY: "rb", os.O_WRONLY: "wb", os.O_RDWR: "r+b"}
_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")


def greeting(account: Account, modules: list[str]) -> bytes:
    return json.dumps([account, modules]).encode()


class _Packer(pickle.Pickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.fds: list[int] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, threading.Event):
            return _stand_in, (None,)
        if isinstance(value, io.IOBase) and not isinstance(value, io.BytesIO | io.StringIO):
            value.flush()
            self.fds.append(value.fileno())
            return _stand_in, (len(self.fds) - 1,)
        return NotImplemented


def _stand_in(index: int | None) -> None:
    """Only its name matters: `Unpacker` puts a file or an event in its place."""


class _HangUp(threading.Event):
    """It is set once the caller has closed the channel, on which nothing else comes during a call."""

    def __init__(self, channel: socket.socket) -> None:
        self._poll = select.poll()
        self._poll.register(channel, select.POLLIN)

    def is_set(self) -> bool:
        return self.wait(0)

    def wait(self, timeout: float | None = None) -> bool:
        return bool(self._poll.poll(None if timeout is None else 1000 * timeout))


class Unpacker(pickle.Unpickler):
    def __init__(self, channel: socket.socket) -> None:
        """Waits for the next call. Raises `EOFError` if the channel is closed first."""
        first, fds, *_ = socket.recv_fds(channel, READ_BYTES, MAX_FILES)
        for fd in fds:
            os.set_inheritable(fd, False)
        self.files = [os.fdopen(fd, _MODES[fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE]) for fd in fds]
        self._channel, received = channel, bytearray(first)
        while len(received) < _LENGTH_BYTES + int.from_bytes(first[:_LENGTH_BYTES]):
            if not (part := channel.recv(READ_BYTES)):
                raise EOFError
            received += part
        super().__init__(io.BytesIO(received[_LENGTH_BYTES:]))

    def find_class(self, module: str, name: str) -> Any:
        is_special = (module, name) == (__name__, _stand_in.__name__)
        return self._special if is_special else super().find_class(module, name)

    def _special(self, index: int | None) -> object:
        return _HangUp(self._channel) if index is None else self.files[index]


def request(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[bytes, list[int]]:
    packer = _Packer(buffer := io.BytesIO())
    packer.dump((function, args))
    assert len(packer.fds) <= MAX_FILES
    return buffer.tell().to_bytes(_LENGTH_BYTES) + buffer.getvalue(), packer.fds


@functools.cache
def _adapter(function: Callable[..., Any]) -> TypeAdapter[Any]:
    # In a tuple, since a model alone takes no configuration.
    returned = typing.get_type_hints(function)["return"]
    return TypeAdapter(tuple[returned], config=_CONFIG)  # type: ignore[valid-type]


def success(function: Callable[..., Any], value: Any) -> dict[str, Any]:
    return {"value": _adapter(function).dump_python((value,), mode="json")}


def failure(error: Exception) -> dict[str, Any]:
    kind, fields = type(error), {}
    args: tuple[object, ...] = (str(error),)
    if kind.__module__.startswith("roost."):
        args, fields = error.args, vars(error)
    elif isinstance(error, OSError):
        kind = OSError
        if error.errno is not None:
            args = (error.errno, error.strerror, error.filename, None, error.filename2)
    elif isinstance(error, ValueError):
        kind = ValueError
    else:
        kind, args = RuntimeError, ("".join(traceback.format_exception(error)),)
    return {"module": kind.__module__, "name": kind.__name__, "args": args, "fields": fields}


def reply(outcome: dict[str, Any], warnings: list[str]) -> bytes:
    # Unlike Pydantic, `json` can carry a file's name that is not UTF-8.
    return json.dumps(outcome | {"warnings": warnings}, default=str).encode() + b"\n"


def result(function: Callable[..., Any], line: bytearray) -> Any:
    told = json.loads(line)
    for warning in told["warnings"]:
        logging.getLogger(function.__module__).warning("%r", warning)
    if "value" in told:
        return _adapter(function).validate_python(told["value"], strict=False)[0]
    module = sys.modules.get(told["module"]) if told["module"].startswith("roost.") else builtins
    kind = getattr(module, told["name"], None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        kind = RuntimeError
    if module is builtins:
        raise kind(*told["args"])
    error = kind.__new__(kind, *told["args"])
    vars(error).update(told["fields"])
    raise error
