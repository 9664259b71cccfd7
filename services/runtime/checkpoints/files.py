"""A checkpoint's file: a line that names the format and has a checksum, a line of JSON, and the state."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from roost.events.commits import Cursor
from roost.services.runtime.checkpoints import changes, encoding
from roost.services.runtime.checkpoints.encoding import CheckpointError

_MAGIC = b"roost-state "


class Checkpoint(NamedTuple):
    version: int
    cursor: Cursor
    """It is good for as long as the log has this commit."""
    encoded: bytes

    def to_bytes(self) -> bytes:
        header = json.dumps({"version": self.version, "cursor": self.cursor._asdict()}).encode()
        rest = b"%s\n%s" % (header, self.encoded)
        return b"%s\n%s" % (_first_line(rest), rest)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Checkpoint":
        first_line, _, rest = data.partition(b"\n")
        if first_line != _first_line(rest):
            raise CheckpointError("it is damaged" if data.startswith(_MAGIC) else "it has another format")
        line, _, encoded = rest.partition(b"\n")
        header = json.loads(line)
        if header["version"] > changes.VERSION:
            raise CheckpointError(f"a newer Roost wrote it, in format {header['version']}")
        return cls(header["version"], Cursor(**header["cursor"]), encoded)

    def state(self) -> Any:
        return encoding.decode(self.encoded, self.version)


def peek_at_cursor(path: Path) -> Cursor:
    """Without reading the state, or checking it."""
    with path.open("rb") as file:
        file.readline()
        try:
            return Cursor(**json.loads(file.readline())["cursor"])
        except (ValueError, LookupError, TypeError):
            raise CheckpointError("it is damaged") from None


def _first_line(rest: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(rest).hexdigest().encode()
