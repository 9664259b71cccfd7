"""The shell of a service that decides from state folded from the log, and is the one writer of its subject.

It applies its own events as it decides them, so its state runs ahead of the log. It acts, and answers, only
once the log has them; and if the log refuses them, the process ends and the next one replays.
"""

import asyncio
import contextlib
import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Generic, TypeVar

from roost.events.commits import Batch, Cursor, renewal_in
from roost.events.log import Entry, time_now
from roost.events.models import Event
from roost.events.writer import FencedError
from roost.protocol.calls import Caller, Request, encode
from roost.services.runtime.clock import Clock
from roost.services.runtime.core import Command, Core, Decision, Due, News, S
from roost.services.runtime.following import FollowingService
from roost.services.runtime.host import Host
from roost.services.runtime.snapshots import Replica

STOP_PATIENCE_S = 5.0

C = TypeVar("C", bound=Core[Any])


class Decider(FollowingService, Generic[S, C]):
    new_state: Callable[[], S]
    """Gives that of an empty log."""

    def __init__(self, host: Host) -> None:
        super().__init__(host, writes_as=self.name)
        self.clock = Clock(self.system.time(), self.system.monotonic())
        self._timer: asyncio.TimerHandle | None = None
        self.forget_state()

    @abstractmethod
    def new_core(self, state: S) -> C:
        """Called with the state at the end of the log, once this instance leads."""

    def wants(self) -> frozenset[type[Event]]:
        """The events that matter now. The commits of a writer that has none of them are not decoded."""
        return self.replica.state.wants

    def decided(self, decision: Decision) -> None:
        """Hears of each decision at once, before the log has it."""

    def carry_out(self, effects: list[Any]) -> None:
        """Called once the log has the decision that they belong to."""

    def clock_stepped(self, step_s: float) -> None:
        """The broker's clock has jumped, and `now` with it."""

    def time_has_come(self) -> None:
        self.decide(Due())

    def state_is_spoilt(self, error: Exception) -> None:
        """A decision failed half way, so the state has events that the log will never have."""
        self.fail(error)

    @property
    def cursor(self) -> Cursor:
        return self.replica.cursor

    @property
    def keeps_users_apart(self) -> bool:
        return bool(self.address.authority) and not self.settings.trust_users

    def now(self) -> float:
        return self.clock.now(self.system.monotonic())

    async def start(self) -> None:
        await self.catch_up()
        await self.lead()
        await self.begin_deciding()

    async def stop(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.save_snapshot(), STOP_PATIENCE_S)

    def cancel_work(self) -> None:
        super().cancel_work()
        self._set_timer(math.inf)

    def forget_state(self) -> None:
        self.replica = Replica(self.new_state(), Cursor(), 0)
        self._is_deciding = False
        self._set_timer(math.inf)

    async def catch_up(self) -> None:
        self.replica = await self.snapshots.load(self.connection) or self.replica
        await self.follow()

    async def begin_deciding(self) -> None:
        # On a quiet log no commit would set the clock, and this host's own may be far off.
        self.clock.read(await time_now(self.connection), False, self.system.monotonic())
        await self.reach_end_of_log()
        self.core = self.new_core(self.replica.state)
        self._is_deciding = self.writer.counts_events = True

    def decide(self, given: object) -> Decision:
        """Have the core handle an input, and commit its events."""
        before = self.core.events_applied
        try:
            decision = self.core.handle(given, self.now())
        except Exception as error:
            if self.core.events_applied != before:
                self.state_is_spoilt(error)
            raise
        if decision.events and not self.replica.own_events_ahead:
            self.clock.sending(self.system.monotonic())
        if decision.events or decision.effects:
            self.replica.own_events_ahead += len(decision.events)
            then = partial(self.carry_out, decision.effects) if decision.effects else None
            self.writer.append(decision.events, then)
        self._set_timer(self.core.due)
        self.decided(decision)
        return decision

    async def command(self, request: Request, caller: Caller) -> bytes:
        return await self.once_committed(self.decide(Command(request, caller)).outcome)

    async def once_committed(self, answer: object) -> bytes:
        """Nobody may be told what the log could still lose."""
        await self.writer.flush()
        return encode(answer)

    def take_in(self, entries: list[Entry]) -> None:
        if self._is_deciding:
            self._read_clock(entries)
            self._observe(entries)
        else:
            self._replay(entries)

    async def save_snapshot(self) -> None:
        frozen, cursor = self.snapshots.freeze(self.replica), self.replica.cursor
        if self._is_deciding:
            await self.writer.flush()
            cursor = max(cursor, Cursor(sequence=self.writer.sequence, commit_id=self.writer.commit_id))
        await self.snapshots.save(frozen, cursor)

    def _read_clock(self, entries: list[Entry]) -> None:
        monotonic, own = self.system.monotonic(), self.name
        if step_s := sum(self.clock.read(each.stored_at, each.writer == own, monotonic) for each in entries):
            self.clock_stepped(step_s)

    def _replay(self, entries: list[Entry]) -> None:
        replica = self.replica
        for entry in entries:
            is_own = entry.writer == self.name
            if not is_own and not self._is_wanted(entry):
                replica.cursor = entry.skip(replica.cursor)
                continue
            batch = self._decode(entry)
            applied = min(replica.own_events_ahead, len(batch.events)) if is_own else 0
            replica.own_events_ahead -= applied
            for event in batch.events[applied:]:
                replica.state.apply(event, batch.end.at)

    def _observe(self, entries: list[Entry]) -> None:
        replica, news = self.replica, list[Batch]()
        for entry in entries:
            if entry.writer == self.name:
                count = self.writer.events_written(entry.commit_id)
                if count is None and not renewal_in(entry):
                    raise FencedError(f"another {self.name} has taken over")
                replica.own_events_ahead -= count or 0
            # What is wanted may change with the news that is not applied yet.
            elif news or self._is_wanted(entry):
                news.append(self._decode(entry))
                continue
            replica.cursor = entry.skip(replica.cursor)
        if news:
            self.decide(News(news))

    def _is_wanted(self, entry: Entry) -> bool:
        return entry.writer.partition(".")[0] in _writers_of(self.wants())

    def _decode(self, entry: Entry) -> Batch:
        batch = entry.decode(self.replica.cursor)
        self.replica.cursor = batch.end
        return batch

    def _set_timer(self, due: float) -> None:
        async def wake() -> None:
            self.time_has_come()

        if self._timer:
            self._timer.cancel()
        if due < math.inf:
            self._timer = asyncio.get_running_loop().call_later(due - self.now(), lambda: self.spawn(wake()))


@cache
def _writers_of(kinds: frozenset[type[Event]]) -> set[str]:
    return {kind.written_by for kind in kinds}
