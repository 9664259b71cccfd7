"""The shell of a service that decides from state folded from the log, and is the one writer of its subject.

It applies its own events as it decides them, so its state runs ahead of the log. It acts, and answers, only
once the log has them; and if the log refuses them, the process ends and the next one replays.
"""

import asyncio
import contextlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from roost.events.commits import Batch, Cursor, Message, decode, skim
from roost.events.models import Event
from roost.events.writer import FencedError
from roost.protocol.calls import encode
from roost.services.runtime.following import FollowingService

STOP_PATIENCE_S = 5.0


class Folded(Protocol):
    def apply(self, event: Event, at: float) -> object: ...


S = TypeVar("S", bound=Folded)


@dataclass
class Replica(Generic[S]):
    state: S
    cursor: Cursor
    own_events_ahead: int


class DecidingService(FollowingService, Generic[S]):
    def __init__(self, host, *old) -> None:
        super().__init__(host, *old, writes_as=self.name)
        self._deciding = False

    @property
    def cursor(self) -> Cursor:
        return self._replica.cursor

    @abstractmethod
    def observe(self, batches: list[Batch]) -> None:
        """Apply other writers' commits, and `commit` what follows from them."""

    def cares_for(self, state: S, message: Message) -> bool:
        """False if another writer's commit can be seen, without decoding it, to change nothing."""
        return True

    async def catch_up(self, empty: S) -> S:
        """The state at the end of the log, once this instance leads. From then on, `observe` is called."""
        saved = await self.snapshots.load(self.connection)
        self._replica: Replica[S] = saved or Replica(empty, Cursor(), 0)
        await self.follow_and_lead()
        self._deciding = True
        self.writer.counts_events = True
        return self._replica.state

    async def stop(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.save_snapshot(), STOP_PATIENCE_S)

    def commit(self, events: Sequence[Event], then: Callable[[], object] | None = None) -> None:
        if events or then:
            self._replica.own_events_ahead += len(events)
            self.writer.append(events, then)

    async def once_committed(self, answer: object) -> bytes:
        """Nobody may be told what the log could still lose."""
        await self.writer.flush()
        return encode(answer)

    @contextlib.contextmanager
    def all_or_nothing(self, events_applied: Callable[[], int]) -> Iterator[None]:
        """A command that fails half way leaves events in the state that the log will never have."""
        before = events_applied()
        try:
            yield
        except Exception as error:
            if events_applied() != before:
                self.fail(error)
            raise

    async def take_in(self, messages: list[Message]) -> None:
        (self._take_in if self._deciding else self._replay)(messages)

    def _replay(self, messages: list[Message]) -> None:
        replica = self._replica
        for message in messages:
            if message.writer != self.name and not self.cares_for(replica.state, message):
                replica.cursor = skim(message, replica.cursor)
                continue
            batch = self._decode(message)
            skip = min(replica.own_events_ahead, len(batch.events)) if batch.writer == self.name else 0
            replica.own_events_ahead -= skip
            for event in batch.events[skip:]:
                replica.state.apply(event, batch.end.at)

    def _take_in(self, messages: list[Message]) -> None:
        replica, others = self._replica, list[Batch]()
        for message in messages:
            if message.writer == self.name:
                replica.cursor = skim(message, replica.cursor)
                if (count := self.writer.events_written(replica.cursor)) is None:
                    raise FencedError(f"another {self.name} has taken over")
                replica.own_events_ahead -= count
            elif others or self.cares_for(replica.state, message):
                others.append(self._decode(message))
            else:
                replica.cursor = skim(message, replica.cursor)
        if others:
            self.observe(others)

    def _decode(self, message: Message) -> Batch:
        batch = decode(message, self._replica.cursor)
        self._replica.cursor = batch.end
        return batch

    async def save_snapshot(self) -> None:
        frozen, cursor = self.snapshots.freeze(self._replica), self._replica.cursor
        if self._deciding:
            await self.writer.flush()
            cursor = max(cursor, Cursor(sequence=self.writer.sequence, commit_id=self.writer.commit_id))
        await self.snapshots.save(frozen, cursor)
