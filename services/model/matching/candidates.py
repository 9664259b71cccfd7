"""Where a shape's jobs can run, at a cost that does not grow with the machines that are full.

A machine is judged when it is first asked about, and again only when it has changed. One that lacks room for
a shape is set aside until it is noted among the `Openings` again.
"""

import bisect
import itertools
import math
from collections import OrderedDict
from collections.abc import Iterator

from roost.formats.classad import ClassAd, Expr
from roost.services.model.matching import fit
from roost.services.model.matching.fit import Fit
from roost.services.model.pool import Pool
from roost.services.model.run import Amounts, Machine

Place = tuple[Machine, Fit]


class Openings:
    """The machines that may have a cpu to give, by when each last gained room or changed."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.last_note = 0
        # Of machines that rank alike, the one that joined first is filled first.
        self.seniority: dict[str, int] = {}
        self._noted: OrderedDict[str, int] = OrderedDict()

    def note(self, name: str) -> None:
        self.seniority.setdefault(name, len(self.seniority))
        self._noted[name] = self.last_note = self.last_note + 1
        self._noted.move_to_end(name)

    def machine(self, name: str) -> Machine | None:
        """The machine, if it is open. Whatever can open one must `note` it."""
        machine = self.pool.machines.get(name)
        if machine is None or machine.absent_reason is not None or machine.drain_reason is not None:
            return None
        return machine if machine.is_heard and machine.free("cpus") > 0 else None

    def exist(self) -> bool:
        while self._noted and self.machine(next(iter(self._noted))) is None:
            self._noted.popitem(last=False)
        return bool(self._noted)

    def since(self, note: int) -> Iterator[Machine]:
        names = itertools.takewhile(lambda name: self._noted[name] > note, reversed(self._noted))
        return filter(None, map(self.machine, names))


class Places:
    def __init__(self, job: ClassAd, openings: Openings) -> None:
        self._job, self._openings, self._machines = job, openings, openings.pool.machines
        self._takes_slot, self._is_ranked = fit.takes_slot(job), isinstance(job.get("Rank"), Expr)
        self._verdicts: dict[str, Fit | None] = {}
        # One machine that fits, once that has been asked: "" if none does.
        self._example: str | None = None
        # Sorted by minus the rank, then by seniority.
        self._candidates: list[tuple[float, int, str]] = []
        self._last_note = 0

    @property
    def are_known_to_be_none(self) -> bool:
        return self._example == ""

    def on(self, machine: Machine, now: float) -> Fit | None:
        if machine.name not in self._verdicts:
            verdict = fit.judge(self._job, machine, now)
            self._verdicts[machine.name] = verdict if isinstance(verdict, Fit) else None
        return self._verdicts[machine.name]

    def exist(self, now: float) -> bool:
        if self._example is None:
            self._example = next((machine.name for machine, _ in self.every(now)), "")
        return bool(self._example)

    def every(self, now: float) -> Iterator[Place]:
        """The machines that could run it, were they empty."""
        return ((machine, share) for machine in self._machines.values() if (share := self.on(machine, now)))

    def best_first(self, now: float) -> list[Place]:
        """Without links, since room at their far ends can be neither made nor held from here."""
        own = (place for place in self.every(now) if not place[0].link)
        return sorted(own, key=lambda place: -place[1].rank)

    def with_room(self, now: float) -> Iterator[Place]:
        """As `best_first` and then links, without machines that are closed or plainly too full."""
        if not self._takes_slot:
            yield from self.every(now)
            return
        self._take_in_openings(now)
        at = 0
        while at < len(self._candidates):
            candidate = self._candidates[at]
            machine = self._openings.machine(candidate[2])
            share = machine and self.on(machine, now)
            if machine and share and not lacking(machine, share) and candidate == self._entry(machine, now):
                yield machine, share
                at += 1
            else:
                del self._candidates[at]

    def judge_again(self, machine: Machine, now: float) -> None:
        """The machine has changed, and has been noted among the openings."""
        self._verdicts.pop(machine.name, None)
        if self._example == machine.name:
            self._example = None
        elif self._example == "" and self.on(machine, now):
            self._example = machine.name

    def _take_in_openings(self, now: float) -> None:
        if self._last_note == self._openings.last_note:
            return
        for entry in sorted(self._entry(machine, now) for machine in self._openings.since(self._last_note)):
            at = bisect.bisect_left(self._candidates, entry)
            if self._candidates[at : at + 1] != [entry]:
                self._candidates.insert(at, entry)
        self._last_note = self._openings.last_note

    def _entry(self, machine: Machine, now: float) -> tuple[float, int, str]:
        if machine.link:
            return math.inf, self._openings.seniority[machine.name], machine.name
        share = self.on(machine, now) if self._is_ranked else None
        return -share.rank if share else 0.0, self._openings.seniority[machine.name], machine.name


def lacking(machine: Machine, share: Fit) -> Amounts:
    """The first of the job's amounts that the machine does not have free, if there is one."""
    for name, amount in share.amounts.items():
        # Ports asked for by number are held without being of the machine's range, so that count can mislead.
        if amount > machine.free(name) and name != "ports":
            return {name: amount}
    return {}
