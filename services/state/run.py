"""Machines, and the runs that are not closed yet."""

from dataclasses import dataclass, field
from functools import cached_property

from roost.events.facts import slot_name
from roost.events.models import (
    CheckpointSaved,
    EvictionAsked,
    ExitAccepted,
    FinalReport,
    JobMatched,
    Offer,
    OutputsFailed,
    OutputsLanded,
    Usage,
)
from roost.formats.classad import ClassAd

NO_USAGE = Usage()


@dataclass
class Run:
    match: JobMatched
    matched_at: float
    # What the worker and access have reported.
    accepted: bool = False
    started_at: float | None = None
    executing_since: float | None = None
    usage: Usage = NO_USAGE
    input_bytes: int = 0
    checkpoint_to_accept: CheckpointSaved | None = None
    final_report: FinalReport | None = None
    landing: OutputsLanded | OutputsFailed | None = None
    # What the scheduler has decided.
    eviction: EvictionAsked | None = None
    exit: ExitAccepted | None = None

    @property
    def job(self) -> tuple[int, int]:
        return self.match.cluster, self.match.proc

    @property
    def slot_name(self) -> str:
        return slot_name(self.match.machine, self.match.slot)


@dataclass
class Machine:
    name: str
    offer: Offer
    absent_reason: str | None = None
    runs: dict[tuple[int, int], Run] = field(default_factory=dict)
    held_cpus: int = 0
    held_memory_mb: int = 0
    held_disk_kb: int = 0

    @cached_property
    def ad(self) -> ClassAd:
        """The whole machine, whatever its runs hold."""
        return ClassAd.from_stored(self.offer.attributes)

    def add(self, run: Run) -> None:
        self.runs[run.job] = run
        self._hold(run.match, 1)

    def discard(self, run: Run) -> None:
        del self.runs[run.job]
        self._hold(run.match, -1)

    def _hold(self, match: JobMatched, sign: int) -> None:
        self.held_cpus += sign * match.cpus
        self.held_memory_mb += sign * match.memory_mb
        self.held_disk_kb += sign * match.disk_kb
