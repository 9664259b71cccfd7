"""Appending to the log, fenced so that each subject has one writer at a time.

One commit is in flight, naming the sequence of the subject's last message. Events gather while it waits,
so batches grow with load and need no timer. The broker's answer to a resend differs between versions, and
a publish that timed out may still land, so any doubt is settled by reading the subject back.
"""

import asyncio
import base64
import logging
import os
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple

import nats.errors
from nats.aio.client import Client as Nats
from nats.js import api

from roost.events.commits import (
    MAX_EVENTS_BYTES,
    Commit,
    Cursor,
    Message,
    Renewal,
    decode,
    encode_commit,
    encode_event,
    renewal_in,
)
from roost.events.deadline import Deadline
from roost.events.errors import RoostError
from roost.events.jetstream import id_of
from roost.events.log import SUBJECT_PREFIX, stored_message
from roost.events.models import Event
from roost.events.retrying import RETRY_PAUSE_S

Publish = Callable[[bytes, dict[str, str]], Awaitable[api.PubAck]]

logger = logging.getLogger(__name__)


class FencedError(RoostError):
    """Another process has written to this writer's subject."""


class LastCommit(NamedTuple):
    """The last on a subject, which is its writer's fence."""

    sequence: int
    commit_id: str
    epoch: int
    written: Renewal
    """The last that the writer itself stored: this one, unless this is a renewal."""

    def renewal(self, name: str) -> tuple[bytes, dict[str, str]]:
        """The body and headers of a commit that takes its place as the fence, and has no events."""
        commit_id = f"renewal-{self.sequence}"
        commit = Commit(v=1, id=commit_id, writer=name, epoch=self.epoch, events=[], renews=self.written)
        return commit.model_dump_json().encode(), _headers(commit_id, self.sequence)


async def last_commit(connection: Nats, name: str) -> LastCommit | None:
    if not (last := await stored_message(connection, subject=SUBJECT_PREFIX + name)):
        return None
    message = Message(last.seq or 0, 0.0, name, last.data or b"")
    batch, commit_id = decode(message, Cursor()), id_of(last)
    own = Renewal(id=commit_id, occurred_at=batch.events[-1].occurred_at if batch.events else 0.0)
    return LastCommit(message.sequence, commit_id, batch.epoch, renewal_in(message) or own)


def _headers(commit_id: str, fence: int) -> dict[str, str]:
    return {api.Header.MSG_ID.value: commit_id, api.Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(fence)}


class _Group(NamedTuple):
    events: list[bytes]
    size_bytes: int
    then: Callable[[], object] | None


class LogWriter:
    def __init__(
        self, connection: Nats, name: str, publish: Publish, random_bytes: Callable[[int], bytes] = os.urandom
    ) -> None:
        self.name = name
        self.epoch = 1
        self.sequence = 0
        self.commit_id = ""
        self._written_id = ""
        # Set by a service that reads its own commits back.
        self.counts_events = False
        self._event_counts: dict[str, int] = {}
        # That of the subject's last event on opening, by which a restarted writer finds its place.
        self.last_occurred_at = 0.0
        # Awaited before each commit, to put on disk what its events vouch for.
        self.before_commit: Callable[[], Awaitable[None]] | None = None
        self._connection = connection
        self._publish, self._random_bytes = publish, random_bytes
        self._waiting: deque[_Group] = deque()
        self._wake = Deadline()

    async def open(self) -> None:
        """Take over the subject from where it ends now."""
        if last := await last_commit(self._connection, self.name):
            self._follow(last)
            self.epoch, self.last_occurred_at = last.epoch + 1, last.written.occurred_at

    def append(
        self, events: Sequence[Event], then: Callable[[], object] | None = None, linger_s: float = 0
    ) -> None:
        """Queue events, in one commit if they fit; call `then` once they and all before them are stored.

        With `linger_s`, they may wait that long for others to share their commit.
        """
        self.append_encoded(map(encode_event, events), then, linger_s)

    def append_encoded(
        self, events: Iterable[bytes], then: Callable[[], object] | None = None, linger_s: float = 0
    ) -> None:
        encoded: list[bytes] = []
        size_bytes = 0
        for text in events:
            assert len(text) < MAX_EVENTS_BYTES, f"an event of {len(text)} bytes fits in no commit"
            if size_bytes + len(text) >= MAX_EVENTS_BYTES:
                self._waiting.append(_Group(encoded, size_bytes, None))
                encoded, size_bytes = [], 0
            encoded.append(text)
            size_bytes += len(text) + 1
        self._waiting.append(_Group(encoded, size_bytes, then))
        self._wake.set_within(linger_s)

    def events_written(self, commit_id: str) -> int | None:
        """How many this writer put in a commit on its subject, once. None if another wrote it.

        The epoch cannot tell: two that take over at once choose the same.
        """
        return self._event_counts.pop(commit_id, None)

    async def flush(self) -> None:
        """Wait until everything appended so far is stored."""
        stored = asyncio.Event()
        self.append([], stored.set)
        await stored.wait()

    async def run(self) -> None:
        """Store what is appended, for ever. Raises `FencedError` if another writer takes over."""
        while True:
            await self._wake.wait()
            groups = self._take_one_commit()
            if not self._waiting:
                self._wake.clear()
            if events := [event for group in groups for event in group.events]:
                if self.before_commit:
                    await self.before_commit()
                await self._store(events)
            for group in groups:
                if group.then:
                    group.then()

    def _take_one_commit(self) -> list[_Group]:
        groups, room = [], MAX_EVENTS_BYTES
        while self._waiting and self._waiting[0].size_bytes <= room:
            groups.append(self._waiting.popleft())
            room -= groups[-1].size_bytes
        return groups

    async def _store(self, events: list[bytes]) -> None:
        commit_id = base64.urlsafe_b64encode(self._random_bytes(12)).decode()
        if self.counts_events:
            self._event_counts[commit_id] = len(events)
        body = encode_commit(commit_id, self.name, self.epoch, events)
        while True:
            try:
                acknowledged = await self._publish(body, _headers(commit_id, self.sequence))
                if not acknowledged.duplicate:
                    self.sequence, self.commit_id, self._written_id = acknowledged.seq, commit_id, commit_id
                    return
            except (nats.errors.Error, TimeoutError) as error:
                logger.warning("commit %s is not acknowledged: %r", commit_id, error)
            if await self._has_landed(commit_id):
                return
            await asyncio.sleep(RETRY_PAUSE_S)

    async def _has_landed(self, commit_id: str) -> bool:
        last = await last_commit(self._connection, self.name)
        if (last.sequence if last else 0) == self.sequence:
            return False
        if last is None or last.written.id not in (commit_id, self._written_id):
            raise FencedError(f"another process now writes as {self.name}")
        self._follow(last)
        return last.written.id == commit_id

    def _follow(self, last: LastCommit) -> None:
        self.sequence, self.commit_id, self._written_id = last.sequence, last.commit_id, last.written.id
