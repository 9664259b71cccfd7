"""A session's output, as frames. The keeper loads this, so it uses the standard library alone."""

import struct
from collections.abc import Iterator

STDOUT, STDERR = 1, 2
# The last frame. It has the JSON of an `Ending`.
END = 3
_HEAD = struct.Struct("!BI")


def pack(kind: int, data: bytes) -> bytes:
    return _HEAD.pack(kind, len(data)) + data


def unpack(frames: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset < len(frames):
        kind, size = _HEAD.unpack_from(frames, offset)
        offset += _HEAD.size + size
        yield kind, frames[offset - size : offset]
