"""The log, and how to read it in order with nothing missed.

Its older commits are in the archive, and the rest in a stream on JetStream. Of the archived ones the stream
keeps each writer's last, which is that writer's fence.
"""

import asyncio
import contextlib
import itertools
import json
import logging
from collections.abc import AsyncGenerator
from datetime import datetime

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import NotFoundError, ServiceUnavailableError

from roost.events.archive import catalog, reading
from roost.events.commits import Cursor
from roost.events.commits import Entry as Entry
from roost.events.errors import LogDamagedError, PrunedError
from roost.events.jetstream import id_of, message_in
from roost.events.retrying import ANSWER_PATIENCE_S, ASK_AGAIN_S, RETRY_PAUSE_S, insist

STREAM = "ROOST_LOG"
INFO_SUBJECT = f"{api.DEFAULT_PREFIX}.STREAM.INFO.{STREAM}"
SUBJECT_PREFIX = "log."
# On a commit that came from a backup: when a broker first stored it.
STORED_AT_HEADER = "Roost-Stored-At"

PULL_MESSAGES = 1024
PULL_BYTES = 8 * 1024 * 1024
PULL_EXPIRES_S = 20
CONSUMER_IDLE_S = 120
# A consumer lives on one broker of several, and nothing says that it has died but the end of its pulse.
PULSE_S = 1
GATHER_S = 0.1
BUSY_MESSAGES = 16
REQUEST_TIMEOUT_S = 2
# A broker stands for election 4 s, at the soonest, after it last heard of a leader.
NO_ELECTION_WITHIN_S = 3
# One that was frozen or cut off may answer from its old copy for this long.
STALE_LEADER_S = 20

logger = logging.getLogger(__name__)


async def create_stream(connection: Nats, replicas: int = 1, after_sequence: int = 0) -> None:
    await catalog.create_bucket(connection, replicas)
    try:
        await connection.jetstream().stream_info(STREAM)
    except NotFoundError:
        await connection.jetstream().add_stream(stream_config(replicas, after_sequence))


def stream_config(replicas: int, after_sequence: int = 0) -> api.StreamConfig:
    # No age limit: a subject whose messages have expired counts as empty, which would undo the fence.
    return api.StreamConfig(
        name=STREAM,
        subjects=[SUBJECT_PREFIX + ">"],
        storage=api.StorageType.FILE,
        discard=api.DiscardPolicy.NEW,
        deny_delete=True,
        # A cluster does not fill this in when it restores a stream, and then refuses every update.
        max_consumers=-1,
        num_replicas=replicas,
        first_seq=after_sequence + 1 if after_sequence else None,
    )


async def last_sequence(connection: Nats) -> int:
    """Where the log ends now. Waits for the brokers if they are away."""
    return await insist(lambda: ask_last_sequence(connection, ANSWER_PATIENCE_S))


async def ask_last_sequence(connection: Nats, timeout_s: float) -> int:
    return (await current_info(connection, STREAM, timeout_s)).state.last_seq


async def time_now(connection: Nats) -> float:
    """By the clock that dates the commits. Waits for the brokers if they are away."""

    async def ask() -> float:
        # nats-py's own `stream_info` leaves the time out.
        reply = await connection.request(INFO_SUBJECT, b"", ANSWER_PATIENCE_S)
        if "ts" not in (info := json.loads(reply.data)):
            raise ServiceUnavailableError
        return datetime.fromisoformat(info["ts"]).timestamp()

    return await insist(ask)


async def current_info(
    connection: Nats, stream: str, timeout_s: float, subjects: str | None = None
) -> api.StreamInfo:
    """Raises `ServiceUnavailableError` where the answer could be stale."""
    info = await connection.jetstream(timeout=timeout_s).stream_info(stream, subjects)
    if info.config.num_replicas != 1 and not _leads_for_sure(info):
        raise ServiceUnavailableError
    return info


def _leads_for_sure(info: api.StreamInfo) -> bool:
    """Any copy answers during an election, and a leader that is cut off answers for 20 s more."""
    if not info.cluster or not info.cluster.leader:
        return False
    followers = sum(
        bool(peer.current) and (peer.active or 0) < NO_ELECTION_WITHIN_S * 10**9
        for peer in info.cluster.replicas or ()
    )
    return followers >= (info.config.num_replicas or 1) // 2


async def stored_message(
    connection: Nats, sequence: int | None = None, subject: str | None = None
) -> api.RawStreamMsg | None:
    """The one in the stream at a sequence, or a subject's last. Waits for the brokers if they are away."""

    async def is_counted() -> bool:
        state = (await current_info(connection, STREAM, ANSWER_PATIENCE_S, subject)).state
        return bool(state.subjects) if sequence is None else sequence <= state.last_seq

    if (stored := await message_in(connection, STREAM, sequence, subject)) or not await insist(is_counted):
        return stored
    # It was stored just now, or a former leader has answered, or it fails its checksum.
    now = asyncio.get_running_loop().time
    deadline = now() + (STALE_LEADER_S if connection.servers[1:] else 0)
    while not (stored := await message_in(connection, STREAM, sequence, subject)) and now() < deadline:
        await asyncio.sleep(ASK_AGAIN_S)
    if subject and not stored:
        raise LogDamagedError(f"last written to {subject}")
    return stored


async def commit_id_at(connection: Nats, sequence: int) -> str | None:
    """None if the log has no such commit, or it has been pruned."""
    stored = await message_in(connection, STREAM, sequence)
    if not stored and sequence > (await catalog.read(connection)).end:
        stored = await stored_message(connection, sequence)
    if stored:
        return id_of(stored)
    listed, entries = await reading.entries_from(connection, sequence)
    return entries[0].commit_id if entries and sequence >= listed.pruned_through else None


async def agrees_with(connection: Nats, cursor: Cursor) -> bool:
    """Whether a reader can go on from `cursor`. After a power cut, a restore or a prune it may not."""
    if cursor.sequence == 0:
        return True
    if cursor.sequence < (await catalog.read(connection)).pruned_through:
        return False
    return await commit_id_at(connection, cursor.sequence) == cursor.commit_id


async def may_agree_with(connection: Nats, cursor: Cursor) -> bool:
    """For one who reaches only the stream. A commit that has left it is taken to be the same."""
    stored = await message_in(connection, STREAM, cursor.sequence)
    if not stored and cursor.sequence > await last_sequence(connection):
        return False
    stored = stored or await message_in(connection, STREAM, cursor.sequence)
    return stored is None or id_of(stored) == cursor.commit_id


class LogReader:
    """Yields every commit after a sequence, once and in order, across broker restarts.

    nats-py's ordered consumer can drop messages or start again from 1, so this pulls instead: the reader
    sets the pace, checks each sequence itself, and makes a new consumer at any doubt. It raises
    `LogDamagedError` at a commit that neither the archive nor the broker can give.

    A reader from the start of a pruned log first gets its remains, which do not begin at sequence 1.
    """

    def __init__(self, connection: Nats, after_sequence: int = 0) -> None:
        self._connection = connection
        self.sequence = after_sequence
        self._pending = 0
        self._pruned_through: int | None = None
        self._hurry = asyncio.Event()
        self._burst_began, self._burst_sequence = 0.0, after_sequence
        # Waking for each commit costs more than reading it. An unhurried reader lets a busy log gather.
        self.unhurried = False
        self._inbox: asyncio.Queue[Msg | None] = asyncio.Queue()

    def restart(self) -> None:
        """Call after a reconnection: the broker has forgotten the consumer."""
        self._inbox.put_nowait(None)

    def hurry(self) -> None:
        """Cut short the pause of an unhurried reader."""
        self._hurry.set()

    async def read(self) -> AsyncGenerator[list[Entry]]:
        """Each list holds all that has arrived since the last, so lists grow when the caller lags."""
        while True:
            while archived := await self._read_archive():
                yield archived
            try:
                async with contextlib.aclosing(self._read_with_one_consumer()) as arrivals:
                    async for messages in arrivals:
                        yield messages
            except (nats.errors.Error, TimeoutError) as error:
                logger.info("reading the log again from %d after %r", self.sequence + 1, error)
            await self._require_next()
            await asyncio.sleep(RETRY_PAUSE_S)

    async def _read_archive(self) -> list[Entry]:
        listed, entries = await reading.entries_from(self._connection, self.sequence + 1)
        is_new_prune = listed.pruned_through != self._pruned_through
        if is_new_prune and 0 < self.sequence < listed.pruned_through:
            raise PrunedError
        self._pruned_through = listed.pruned_through
        if entries:
            self.sequence = entries[-1].sequence
        return entries

    async def _require_next(self) -> None:
        """A consumer passes over a commit that is missing or fails its checksum, or stops at it."""
        connection, wanted = self._connection, self.sequence + 1

        async def is_archived() -> bool:
            return (await catalog.read(connection)).end >= wanted

        if await last_sequence(connection) < wanted or await is_archived():
            return
        # It may be trimmed away at any moment.
        if not await stored_message(connection, wanted) and not await is_archived():
            raise LogDamagedError(wanted)

    async def _read_with_one_consumer(self) -> AsyncGenerator[list[Entry]]:
        inbox = self._inbox = asyncio.Queue()
        subscription = await self._connection.subscribe(self._connection.new_inbox(), cb=inbox.put)
        try:
            consumer = await insist(self._add_consumer)
            next_subject = f"$JS.API.CONSUMER.MSG.NEXT.{STREAM}.{consumer.name}"
            terms, silence_s = {"max_bytes": PULL_BYTES, "expires": PULL_EXPIRES_S * 10**9}, PULL_EXPIRES_S
            if self._connection.servers[1:]:
                terms["idle_heartbeat"], silence_s = PULSE_S * 10**9, PULSE_S
            outstanding, healthy = 0, True
            while healthy:
                if outstanding == 0:
                    outstanding = await self._size_of_next_pull()
                    pull = json.dumps({"batch": outstanding, **terms}).encode()
                    await self._connection.publish(next_subject, pull, subscription.subject)
                async with asyncio.timeout(silence_s + REQUEST_TIMEOUT_S):
                    arrived = [await inbox.get()]
                arrived += [inbox.get_nowait() for _ in range(inbox.qsize())]
                messages, has_expired = [], False
                for delivery in itertools.filterfalse(_is_no_news, arrived):
                    if delivery is not None and _ends_pull(delivery):
                        outstanding, has_expired = 0, _is_expiry(delivery)
                    elif delivery is not None and (message := self._next_in_order(delivery)):
                        outstanding -= 1
                        messages.append(message)
                    else:
                        healthy = False
                        break
                if messages:
                    yield messages
                elif healthy and has_expired:
                    # If the last delivery was lost, no later one shows the gap.
                    healthy = await ask_last_sequence(self._connection, REQUEST_TIMEOUT_S) <= self.sequence
        finally:
            with contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()

    async def _size_of_next_pull(self) -> int:
        if not self.unhurried:
            return PULL_MESSAGES
        now = asyncio.get_running_loop().time
        if self._pending < BUSY_MESSAGES and self.sequence - self._burst_sequence >= BUSY_MESSAGES:
            if now() - self._burst_began < GATHER_S:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._hurry.wait(), GATHER_S)
            self._hurry.clear()
            self._burst_began, self._burst_sequence = now(), self.sequence
        return max(1, min(PULL_MESSAGES, self._pending))

    async def _add_consumer(self) -> api.ConsumerInfo:
        return await self._connection.jetstream(timeout=ANSWER_PATIENCE_S).add_consumer(
            STREAM,
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=self.sequence + 1,
            ack_policy=api.AckPolicy.NONE,
            inactive_threshold=CONSUMER_IDLE_S,
            mem_storage=True,
        )

    def _next_in_order(self, delivery: Msg) -> Entry | None:
        if not delivery.reply or delivery.metadata.sequence.stream != self.sequence + 1:
            return None
        self.sequence += 1
        self._pending = delivery.metadata.num_pending
        writer = delivery.subject.removeprefix(SUBJECT_PREFIX)
        return Entry.of(self.sequence, stored_at(delivery), writer, delivery.data, id_of(delivery))


def _is_no_news(delivery: Msg | None) -> bool:
    """A pulse, or word that a pull is complete. The reader has counted that, and may have pulled again."""
    if delivery is None or delivery.reply:
        return False
    headers = delivery.headers or {}
    return headers.get(api.Header.STATUS) == "100" or headers.get(api.Header.DESCRIPTION) == "Batch Completed"


def stored_at(delivery: Msg) -> float:
    return first_stored_at(delivery.metadata.timestamp.timestamp(), delivery.headers)


def first_stored_at(at: float, headers: dict[str, str] | None) -> float:
    if first := (headers or {}).get(STORED_AT_HEADER):
        with contextlib.suppress(ValueError):
            return float(first) if 0 < float(first) < at else at
    return at


def _is_expiry(delivery: Msg) -> bool:
    return (delivery.headers or {}).get(api.Header.STATUS) == "408"


def _ends_pull(delivery: Msg) -> bool:
    headers = delivery.headers or {}
    if delivery.reply:
        return False
    return _is_expiry(delivery) or "MaxBytes" in headers.get(api.Header.DESCRIPTION, "")
