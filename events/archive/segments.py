"""A segment's file: xz of commits as they were stored, each after a line of JSON that describes it."""

import io
import json
import lzma
from collections.abc import Sequence

from roost.events.archive.catalog import File, Segment
from roost.events.commits import Entry

# Unpacked. A reader holds one segment at a time.
FULL_BYTES = 16 * 2**20
# The higher ones take several times as long, and save a twentieth.
_PRESET = 1


def pack(entries: Sequence[Entry], edition: int = 0) -> tuple[Segment, bytes]:
    text = b"".join(b"%s\n%s\n" % (_describe(entry), entry.body) for entry in entries)
    data, last = lzma.compress(text, preset=_PRESET), entries[-1].sequence
    file = File.of(data, last, edition, "commits.xz")
    return Segment(file=file, last=last, commits=len(entries), unpacked_bytes=len(text)), data


def unpack(data: bytes) -> list[Entry]:
    text, entries = io.BytesIO(lzma.decompress(data)), []
    while line := text.readline():
        sequence, stored_at, writer, commit_id, size_bytes = json.loads(line)
        entries.append(Entry.of(sequence, stored_at, writer, text.read(size_bytes + 1)[:-1], commit_id))
    return entries


def _describe(entry: Entry) -> bytes:
    return json.dumps(
        [entry.sequence, entry.stored_at, entry.writer, entry.commit_id, len(entry.body)]
    ).encode()
