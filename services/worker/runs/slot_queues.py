"""Early matches that wait for their slot. The journal has none: the scheduler would send them again."""

from collections.abc import Iterator
from typing import NamedTuple

from roost.events import models as ev
from roost.protocol.orders import RunId, Start
from roost.services.worker.plan import Plan
from roost.services.worker.runs.records import TakenUp

# Behind a run that has taken longer than this, they are declined.
PATIENCE_S = 0.5


class Waiting(NamedTuple):
    order: Start
    plan: Plan | None


class SlotQueues:
    def __init__(self) -> None:
        self._waiting: dict[int, dict[RunId, Waiting]] = {}
        self._slots: dict[RunId, int] = {}
        self._holders: dict[int, TakenUp] = {}

    def __contains__(self, run_id: RunId) -> bool:
        return run_id in self._slots

    def __len__(self) -> int:
        return len(self._slots)

    def __iter__(self) -> Iterator[RunId]:
        return iter(list(self._slots))

    def length(self, slot: int) -> int:
        return len(self._waiting.get(slot, ()))

    def must_wait(self, match: ev.JobMatched) -> bool:
        """Also an ordinary match may find its slot taken, if its order was lost and an early one was not."""
        holder = self._holders.get(match.slot)
        return bool(self.length(match.slot) or (holder and (match.early or holder.order.match.early)))

    def add(self, order: Start, plan: Plan | None) -> None:
        self._waiting.setdefault(order.match.slot, {})[order.match.run_id] = Waiting(order, plan)
        self._slots[order.match.run_id] = order.match.slot

    def remove(self, run_id: RunId) -> Waiting:
        return self._waiting[self._slots.pop(run_id)].pop(run_id)

    def hold(self, run: TakenUp) -> None:
        if slot := run.order.match.slot:
            self._holders[slot] = run

    def release(self, run: TakenUp) -> None:
        if self._holders.get(slot := run.order.match.slot) is run:
            del self._holders[slot]

    def next_for(self, slot: int) -> Waiting | None:
        """Takes the first out of the queue, if the slot is free."""
        if slot in self._holders or not self.length(slot):
            return None
        return self.remove(next(iter(self._waiting[slot])))

    def kept_waiting(self, now: float) -> list[RunId]:
        slow = (slot for slot, holder in self._holders.items() if now - holder.monotonic_s > PATIENCE_S)
        return [run_id for slot in slow for run_id in self._waiting.get(slot, ())]
