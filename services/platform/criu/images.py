"""Fitting an image to the run that restores it, by editing CRIU's `core` files, which are protocol buffers.

An image has the groups, limits and priority of the run that saved it. Those of the new run must stand: they
mark its processes (see `tags`), and without root they could not be widened anyway.
"""

import os
import resource
from collections.abc import Callable, Iterator
from pathlib import Path

# Numbers of fields in CRIU's core.proto, creds.proto and rlimit.proto.
_TASK, _LIMITS, _LOGIN_UID, _OOM_SCORE = 3, 8, 13, 14
_THREAD, _NICE, _CREDENTIALS, _GROUPS = 5, 3, 10, 14
_SOFT, _HARD = 1, 2
_VARINT, _BYTES, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_MAGIC_BYTES, _LENGTH_BYTES = 8, 4
_RLIMIT_LOCKS = 10

# Its number, its wire type and its bytes.
Field = tuple[int, int, bytes]


def fit_to_this_process(folder: Path) -> None:
    """Raises `ValueError` for a file that is not what CRIU writes."""
    for path in folder.glob("core-*.img"):
        data = path.read_bytes()
        core = _edited(data[_MAGIC_BYTES + _LENGTH_BYTES :], {_TASK: _task, _THREAD: _thread})
        path.write_bytes(data[:_MAGIC_BYTES] + len(core).to_bytes(_LENGTH_BYTES, "little") + core)


def _task(task: bytes) -> bytes:
    return _edited(task, {_LIMITS: _limits, _LOGIN_UID: None, _OOM_SCORE: None})


def _thread(thread: bytes) -> bytes:
    return _edited(thread, {_NICE: _nice, _CREDENTIALS: lambda each: _edited(each, {_GROUPS: None})})


def _nice(saved: bytes) -> bytes:
    """It is signed, so the wire has 0, -1, 1, -2 as 0, 1, 2, 3."""
    coded = _number(saved)
    nice = max(coded >> 1 ^ -(coded & 1), os.nice(0))
    return _varint(nice << 1 ^ nice >> 31)


def _limits(limits: bytes) -> bytes:
    fitted = b""
    for kind, (number, wire_type, limit) in enumerate(_fields(limits)):
        soft, hard = (each % 2**64 for each in resource.getrlimit(kind))
        if kind != _RLIMIT_LOCKS:
            soft, hard = (min(_number(value), hard) for _, _, value in _fields(limit))
        pair = _encoded((_SOFT, _VARINT, _varint(soft))) + _encoded((_HARD, _VARINT, _varint(hard)))
        fitted += _encoded((number, wire_type, pair))
    return fitted


def _edited(message: bytes, edits: dict[int, Callable[[bytes], bytes] | None]) -> bytes:
    """A field whose edit is None is left out."""
    parts = []
    for number, wire_type, value in _fields(message):
        if edit := edits.get(number, bytes):
            parts.append(_encoded((number, wire_type, edit(value))))
    return b"".join(parts)


def _fields(message: bytes) -> Iterator[Field]:
    at = 0
    while at < len(message):
        key, at = _read_varint(message, at)
        if (wire_type := key & 7) == _VARINT:
            size = _read_varint(message, at)[1] - at
        elif wire_type == _BYTES:
            size, at = _read_varint(message, at)
        elif wire_type in _FIXED_SIZES:
            size = _FIXED_SIZES[wire_type]
        else:
            raise ValueError("its image is damaged")
        yield key >> 3, wire_type, message[at : at + size]
        at += size


def _encoded(field: Field) -> bytes:
    number, wire_type, value = field
    return _varint(number << 3 | wire_type) + (_varint(len(value)) if wire_type == _BYTES else b"") + value


def _number(varint: bytes) -> int:
    return _read_varint(varint, 0)[0]


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Returns its value, and where it ends."""
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("its image is damaged")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
