"""The list of a projection's files, and of the place in the log that they stand for."""

import zlib
from pathlib import Path

from pydantic import BaseModel, ValidationError

from roost.events.commits import Cursor
from roost.projections import meaning, segments
from roost.projections.copies import stamp_of
from roost.projections.segments import Segment
from roost.protocol.home import write_private

FILE_NAME = "manifest.json"


class Manifest(BaseModel):
    """Paths are relative to the projection's folder."""

    fingerprint: str
    readings: dict[str, str]
    """How each type of event that has come was read."""
    cursor: Cursor
    sealed_position: int
    segments: dict[str, list[Segment]]
    live: dict[str, str]
    checksums: dict[str, int]
    """Of the live tables' files."""

    def write(self, folder: Path) -> None:
        """The live tables are not synced: whatever a power cut leaves unfinished fails a checksum."""
        text = self.model_dump_json().encode()
        write_private(folder / FILE_NAME, b"[%d,%s]" % (zlib.crc32(text), text))

    @classmethod
    def read(cls, folder: Path) -> "Manifest | None":
        """None unless this code would make the same tables, and every file is as it was written.

        A segment that has kept its stamp is not read, so that a start costs what is live.
        """
        try:
            own_checksum, _, text = (folder / FILE_NAME).read_bytes()[1:-1].partition(b",")
            if own_checksum != b"%d" % zlib.crc32(text):
                return None
            manifest = cls.model_validate_json(text)
            if not manifest._means_the_same():
                return None
            for table in manifest.segments.values():
                segments.verify(
                    folder, (each for each in table if stamp_of(folder / each.name) != each.stamp)
                )
            sound = all(segments.checksum(folder / name) == each for name, each in manifest.checksums.items())
        except (OSError, ValidationError):
            return None
        return manifest if sound else None

    def _means_the_same(self) -> bool:
        return self.fingerprint == meaning.fingerprint() and all(
            meaning.reading_of(name) == reading for name, reading in self.readings.items()
        )
