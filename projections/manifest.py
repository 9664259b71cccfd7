"""The list of a projection's files, and of the place in the log that they stand for."""

import zlib
from pathlib import Path

from pydantic import BaseModel, ValidationError

from roost.events.commits import Cursor
from roost.projections import statements
from roost.protocol.home import write_private

FILE_NAME = "manifest.json"
_READ_BYTES = 1024 * 1024


class Manifest(BaseModel):
    """Paths are relative to the projection's folder."""

    fingerprint: str
    cursor: Cursor
    sealed_position: int
    segments: dict[str, list[str]]
    live: dict[str, str]
    checksums: dict[str, int]

    def write(self, folder: Path) -> None:
        """Nothing is synced: whatever a power cut leaves unfinished fails a checksum."""
        text = self.model_dump_json().encode()
        write_private(folder / FILE_NAME, b"[%d,%s]" % (zlib.crc32(text), text))

    @classmethod
    def read(cls, folder: Path) -> "Manifest | None":
        """None unless this code wrote it and every file is as it was written."""
        try:
            own_checksum, _, text = (folder / FILE_NAME).read_bytes()[1:-1].partition(b",")
            if own_checksum != b"%d" % zlib.crc32(text):
                return None
            manifest = cls.model_validate_json(text)
            sound = manifest.fingerprint == statements.fingerprint() and all(
                checksum(folder / name) == expected for name, expected in manifest.checksums.items()
            )
        except (OSError, ValidationError):
            return None
        return manifest if sound else None


def checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(_READ_BYTES):
            value = zlib.crc32(block, value)
    return value
