"""The catalog says which files are the archive. It is one key in the brokers, changed by compare-and-set.

A file never changes. A new one is stored on most heads, and then one change of the catalog makes it count.
The key lists only the latest segments and names an index of the others, so that it does not grow.
"""

import contextlib
import hashlib
from pathlib import Path
from typing import Annotated, Self

from nats.aio.client import Client as Nats
from nats.js import api
from nats.js.errors import BucketNotFoundError
from pydantic import Field, TypeAdapter, ValidationError

from roost.events import jetstream
from roost.events.commits import Cursor, first_fault
from roost.events.errors import RoostError
from roost.events.models import Model, ProcRanges

BUCKET = "archive"
STREAM, SUBJECT = f"KV_{BUCKET}", f"$KV.{BUCKET}.catalog"
VERSION = 2
# Its last sequence, the edition that it was made for, and the start of its checksum.
FILE_NAME = r"^(\d{12,})-(\d+)-[0-9a-f]{16}\.(?:commits\.xz|state|index)$"


class File(Model):
    name: Annotated[str, Field(pattern=FILE_NAME)]
    size_bytes: int
    sha256: str

    @classmethod
    def of(cls, data: bytes, last: int, edition: int, suffix: str) -> Self:
        digest = hashlib.sha256(data).hexdigest()
        return cls(name=f"{last:012}-{edition}-{digest[:16]}.{suffix}", size_bytes=len(data), sha256=digest)

    def matches(self, data: bytes) -> bool:
        return hashlib.sha256(data).hexdigest() == self.sha256

    def read_in(self, folder: Path) -> bytes | None:
        """None unless the folder has a sound copy."""
        with contextlib.suppress(OSError):
            if self.matches(data := (folder / self.name).read_bytes()):
                return data
        return None


class Segment(Model):
    """A file of the commits that follow those of the segment before, through the sequence `last`."""

    file: File
    last: int
    commits: int
    unpacked_bytes: int


class Index(Model):
    """A file that lists the first so many segments."""

    file: File
    segments: int

    @staticmethod
    def pack(segments: list[Segment]) -> bytes:
        return TypeAdapter(list[Segment]).dump_json(segments)

    @staticmethod
    def unpack(data: bytes) -> list[Segment]:
        return TypeAdapter(list[Segment]).validate_json(data)


class Erasure(Model):
    """Jobs that were forgotten. Each head clears its own folder of them, whenever it hears of this."""

    edition: int
    jobs: dict[int, ProcRanges]
    by: str | None = None
    """Who asked, unless it was an administrator."""
    at: float = 0.0


class Summary(Model):
    """What the brokers hold of the catalog."""

    version: int = VERSION
    generation: int = 0
    """Rises with each change."""
    edition: int = 0
    """Rises with each prune and each erasure: what was folded from an earlier one is out of date."""
    index: Index | None = None
    segments: list[Segment] = Field(default=[])
    """Those after the index. The last is never in it."""
    trimmed: int = 0
    """Through this sequence, the stream holds only each writer's last commit."""
    spoilt: dict[str, int] = Field(default={})
    """For a writer, the last of its commits that the stream may still hold with a forgotten job's text."""
    is_converting: bool = False
    """Whether the stream is being replaced with one that can be trimmed."""
    pruned: Cursor = Cursor()
    """Of the commits through this one there are only remains."""
    erasures: list[Erasure] = Field(default=[])
    state: File | None = None
    """Every service's as of the last prune or erasure. One that has no later snapshot starts from it."""

    @property
    def end(self) -> int:
        return self.segments[-1].last if self.segments else 0

    @property
    def pruned_through(self) -> int:
        return self.pruned.sequence

    def forgotten(self, cluster: int) -> ProcRanges:
        return [procs for erasure in self.erasures for procs in erasure.jobs.get(cluster, ())]

    def completed(self, indexed: list[Segment]) -> "Catalog":
        return Catalog.model_validate(dict(self) | {"segments": indexed + self.segments})

    def encode(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            catalog = cls.model_validate_json(data)
        except ValidationError as error:
            raise RoostError(f"the archive's catalog cannot be read: {first_fault(error)}") from None
        if catalog.version > VERSION:
            raise RoostError(
                f"the archive has format {catalog.version}, and this Roost reads {VERSION}; upgrade it"
            )
        return catalog


class Catalog(Summary):
    segments: list[Segment] = Field(default=[])
    """All of them."""

    @property
    def files(self) -> list[File]:
        others = [self.state, self.index.file if self.index else None]
        return [*filter(None, others), *(segment.file for segment in self.segments)]

    @property
    def indexed(self) -> list[Segment]:
        return self.segments[: self.index.segments] if self.index else []

    def segment_with(self, sequence: int) -> Segment:
        return next(segment for segment in self.segments if segment.last >= sequence)

    def summary(self) -> Summary:
        return Summary.model_validate(dict(self) | {"segments": self.segments[len(self.indexed) :]})


async def create_bucket(connection: Nats, replicas: int) -> None:
    try:
        await connection.jetstream().key_value(BUCKET)
    except BucketNotFoundError:
        await connection.jetstream().create_key_value(bucket=BUCKET, replicas=replicas)


async def read(connection: Nats) -> Summary:
    """Waits for the brokers if they are away."""
    return (await read_for_change(connection))[0]


async def read_for_change(connection: Nats) -> tuple[Summary, int]:
    """With the revision that `replace` needs."""
    if stored := await jetstream.message_in(connection, STREAM, subject=SUBJECT):
        return Summary.decode(stored.data or b""), stored.seq or 0
    return Summary(), 0


async def replace(connection: Nats, catalog: Catalog, revision: int) -> bool:
    """False if it has changed since it was read. After an error it may or may not have been replaced."""
    headers = {api.Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(revision)}
    return await jetstream.publish_if_expected(connection, SUBJECT, catalog.summary().encode(), headers)
