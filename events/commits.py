"""A commit is one JetStream message: a batch of events from one writer, in JSON.

Writers never store positions. A reader counts them, with a `Cursor`, and every reader counts alike:
a worker's event that cannot be read still takes up its position.
"""

import json
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, TypeAdapter, ValidationError

from roost.events.errors import RoostError
from roost.events.models import Event, Model, StoredEvent, Unreadable

FORMAT_VERSION = 1
MAX_COMMIT_BYTES = 512 * 1024
MAX_EVENTS_BYTES = MAX_COMMIT_BYTES - 1024
UNREADABLE_EXCERPT_CHARS = 1000
# The writers of what the archivist adds to the log, and of what stands for its pruned commits.
ARCHIVE_WRITER, REMAINS_WRITER = "archive", "remains"

TaggedEvent = Annotated[StoredEvent, Field(discriminator="type")]


class Renewal(Model):
    """What a writer needs to know of its last commit that had events."""

    id: str
    occurred_at: float = Field(description="That of its last event.")


class Commit(Model):
    v: Literal[1] = Field(description="The format's version.")
    id: str
    writer: str = Field(
        description="A service's name, `worker.MACHINE` or `access.HOST`; the subject ends in it."
    )
    epoch: int = Field(description="Rises each time a process takes over this writer's subject.")
    events: list[TaggedEvent]
    renews: Renewal | None = Field(
        default=None, description="This has no events, and stands in for a commit that has left the stream."
    )


class Message(NamedTuple):
    """A commit as the broker stores it."""

    sequence: int
    stored_at: float
    writer: str
    body: bytes


class Place(NamedTuple):
    """Where an event was in the log."""

    position: int
    at: float
    writer: str


class Remains(Model):
    """Stands for pruned commits, with those of their events that are still needed."""

    v: Literal[2]
    id: str
    after: int = Field(
        description="The position before those that it stands for. Its last event has the last."
    )
    events: list[TaggedEvent]
    places: list[Place]

    @classmethod
    def of(cls, message: Message) -> Self:
        try:
            remains = cls.model_validate_json(message.body)
        except ValidationError as error:
            raise _cannot_read(message, first_fault(error)) from None
        positions = [remains.after, *(place.position for place in remains.places)]
        if not 0 < len(remains.events) == len(remains.places) or positions != sorted(set(positions)):
            raise _cannot_read(message, "its events do not fit their places")
        return remains

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()


class Cursor(NamedTuple):
    """How far a reader has come: the last commit that it read, and that commit's last event."""

    sequence: int = 0
    position: int = 0
    at: float = 0.0
    commit_id: str = ""


class Batch(NamedTuple):
    """A decoded commit. All of its events have the time `end.at`."""

    writer: str
    epoch: int
    events: Sequence[Event]
    end: Cursor

    @property
    def first_position(self) -> int:
        return self.end.position - len(self.events) + 1


class Entry(Message):
    """A commit as it was read. However many services ask, it is decoded once, and they share its events."""

    commit_id = ""

    @classmethod
    def of(cls, sequence: int, stored_at: float, writer: str, body: bytes, commit_id: str) -> Self:
        entry = cls(sequence, stored_at, writer, body)
        entry.commit_id = commit_id
        return entry

    def decode(self, after: Cursor) -> Batch:
        batch = self._decoded
        end = batch.end._replace(
            position=after.position + len(batch.events), at=max(after.at, self.stored_at)
        )
        return batch._replace(end=end)

    def skip(self, after: Cursor) -> Cursor:
        """Pass over it unread. Its events are not counted, so positions mean nothing from here on."""
        return Cursor(self.sequence, after.position, max(after.at, self.stored_at), self.commit_id)

    @cached_property
    def _decoded(self) -> Batch:
        return decode(self, Cursor())


def encode_event(event: Event) -> bytes:
    return event.__pydantic_serializer__.to_json(event, exclude_none=True)


def encode_commit(commit_id: str, writer: str, epoch: int, events: Sequence[bytes]) -> bytes:
    head = {"v": FORMAT_VERSION, "id": commit_id, "writer": writer, "epoch": epoch}
    return b'%s,"events":[%s]}' % (json.dumps(head, separators=(",", ":"))[:-1].encode(), b",".join(events))


def decode(message: Message, after: Cursor) -> Batch:
    """Read the commit that follows `after`."""
    if message.writer == REMAINS_WRITER:
        return _decode_remains(message, after)
    role = message.writer.partition(".")[0]
    events: Sequence[Event]
    try:
        commit = Commit.model_validate_json(message.body)
        commit_id, epoch, events = commit.id, commit.epoch, commit.events
    except ValidationError as error:
        if role != "worker":
            raise _cannot_read(message, first_fault(error)) from None
        commit_id, epoch, events = "", 0, _salvage(message)
    if role == "worker":
        events = [_from_worker(event) for event in events]
    end = Cursor(message.sequence, after.position + len(events), max(after.at, message.stored_at), commit_id)
    return Batch(message.writer, epoch, events, end)


def _decode_remains(message: Message, after: Cursor) -> Batch:
    remains = Remains.of(message)
    position = after.position + remains.places[-1].position - remains.after
    end = Cursor(message.sequence, position, max(after.at, message.stored_at), remains.id)
    return Batch(message.writer, 0, remains.events, end)


def _cannot_read(message: Message, fault: str) -> RoostError:
    return RoostError(
        f"commit {message.sequence} of the log, from {message.writer}, cannot be read: "
        f"{fault}. If a newer Roost wrote it, upgrade."
    )


def renewal_in(message: Message) -> Renewal | None:
    try:
        commit = Commit.model_validate_json(message.body)
    except ValidationError:
        return None
    return None if commit.events else commit.renews


def decode_event(text: str | bytes) -> Event:
    return _event_adapter().validate_json(text)


@cache
def _event_adapter() -> TypeAdapter[Event]:
    return TypeAdapter(TaggedEvent)


def _from_worker(event: Event) -> Event:
    if event.written_by == "worker" or isinstance(event, Unreadable):
        return event
    return _unreadable(
        encode_event(event).decode(), f"a worker may not write {event.type}", event.occurred_at
    )


def _salvage(message: Message) -> list[Event]:
    """Keep the good events of a faulty commit."""
    try:
        items = _Loose.model_validate_json(message.body).events
    except ValidationError as error:
        return [_unreadable(message.body.decode(errors="replace"), first_fault(error), message.stored_at)]
    events: list[Event] = []
    for text in map(json.dumps, items):
        try:
            events.append(decode_event(text))
        except ValidationError as error:
            events.append(_unreadable(text, first_fault(error), message.stored_at))
    return events


class _Loose(Model):
    events: list[Any]


def _unreadable(text: str, problem: str, occurred_at: float) -> Unreadable:
    return Unreadable(occurred_at=occurred_at, problem=problem, text=text[:UNREADABLE_EXCERPT_CHARS])


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    if fault["type"] == "union_tag_invalid":
        return f"unknown event type {fault['ctx']['tag'][:100]!r}"
    return f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ")
