"""A cluster's jobs, kept small enough to queue millions.

Attributes stay as they were submitted: shared values plus columns. What has happened to a job is an
immutable `Record`, and jobs with the same story share one, so an idle job costs a pointer and a byte.
"""

import bisect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from roost.events.facts import INITIAL_ATTRIBUTES, STATUS_CODES, JobFacts, identity, pool_attributes
from roost.events.lifecycle import UNFINISHED, JobStatus
from roost.events.models import Checkpoint, InstanceAsked, JobsDescribed, NodeStep, RanksEnded
from roost.formats.classad import ClassAd, Stored
from roost.protocol.commands import MANAGER_COMMAND
from roost.protocol.selection import MAX_NUMBER, JobRange, from_ranges
from roost.services.model.columns import packed, texts_in

SCHEDULER_UNIVERSE, PARALLEL_UNIVERSE = 7, 11
NOT_IN_QUEUE = 0
_INITIAL_AD = ClassAd.from_stored(INITIAL_ATTRIBUTES)
_QUEUED = re.compile(rb"[^\0]+")


class Backoff(NamedTuple):
    """Of a job whose last runs all came to nothing at once."""

    failures: int
    wait_s: float
    """From when it became idle."""
    reason: str | None
    stepped_s: float
    """The pool's at the time."""


class Record(NamedTuple):
    facts: JobFacts
    edits: Mapping[str, Stored] = {}
    checkpoint: Checkpoint | None = None
    backoff: Backoff | None = None
    spare_image: Checkpoint | None = None
    """The other of its last two process checkpoints."""


class Part:
    """Consecutive jobs that were described together."""

    def __init__(self, event: JobsDescribed) -> None:
        self.first_proc = event.first_proc
        self.last_proc = event.first_proc + event.count - 1
        self.shared = dict(event.shared)
        self.columns = {name: packed(values) for name, values in event.columns.items()}
        self.held = event.held
        self.environment = event.environment

    @cached_property
    def shared_ad(self) -> ClassAd:
        return ClassAd.from_stored(self.shared, _INITIAL_AD)

    @cached_property
    def spellings(self) -> dict[str, str]:
        return {name.lower(): name for name in (*self.shared, *self.columns)}

    @cached_property
    def has_match_macros(self) -> bool:
        """Whether a job's text may have a `$$()` in it."""
        values = chain(self.shared.values(), *map(texts_in, self.columns.values()))
        return any(type(value) is str and "$$(" in value for value in values)

    def own_attributes(self, proc: int) -> dict[str, Stored]:
        row = proc - self.first_proc
        return {name: value for name, column in self.columns.items() if (value := column[row]) is not None}


@dataclass
class Manager:
    """What the scheduler must know of the workflow that a cluster's one job manages."""

    started: bool = False
    exit_code: int | None = None
    files_written: bool = False
    # For each node, its last step that reserved a cluster, and that cluster.
    reservations: dict[int, tuple[int, int]] = field(default_factory=dict)
    # The memory that a node's jobs turned out to need, for its next try.
    learned_memory_mb: dict[int, int] = field(default_factory=dict)
    # The machine on which a node's job last failed at once, for its next try to avoid.
    failed_on: dict[int, str] = field(default_factory=dict)

    @property
    def is_at_work(self) -> bool:
        return self.started and not self.files_written


class Cluster:
    def __init__(self, number: int, owner: str, submit_host: str, reserved_at: float) -> None:
        self.number = number
        self.owner = owner
        self.submit_host = submit_host
        self.reserved_at = reserved_at
        self.parts: list[Part] = []
        self.parts_received = 0
        self.max_materialize: int | None = None
        self.max_idle: int | None = None
        self.abandoned = False
        self.manager: Manager | None = None
        self.for_node: NodeStep | None = None
        self.instance: InstanceAsked | None = None
        # Why its workflow or app wants its jobs removed, if it does.
        self.removal: str | None = None
        # The jobs that it still waits for, and the first of them that did not succeed.
        self.after: list[JobRange] = []
        self.after_failure: str | None = None
        self.ranks_ended: RanksEnded | None = None
        # Edits of the whole cluster, owed to its withheld jobs, and the names that any edit has set.
        self.edits: dict[str, Stored] = {}
        self.edited_names: set[str] = set()
        # One entry for each job submitted so far. A job that has left the queue keeps its place.
        self.records: list[Record | None] = []
        self._statuses = bytearray()
        self.queued = 0

    @property
    def described(self) -> int:
        return self.parts[-1].last_proc + 1 if self.parts else 0

    @property
    def withheld(self) -> int:
        """Jobs of a submitted cluster that a limit keeps out of the queue so far."""
        return self.described - len(self.records) if self.records and not self.abandoned else 0

    @property
    def over(self) -> bool:
        return self.queued == 0 and (self.abandoned or (bool(self.records) and self.withheld == 0))

    @property
    def describes_a_workflow(self) -> bool:
        is_scheduler_job = self.described == 1 and self.value(0, "JobUniverse") == SCHEDULER_UNIVERSE
        return is_scheduler_job and str(self.value(0, "Cmd")).rpartition("/")[2] == MANAGER_COMMAND

    @property
    def is_parallel(self) -> bool:
        """Whether its jobs are the ranks of one parallel job."""
        return self.parts[0].shared.get("JobUniverse") == PARALLEL_UNIVERSE

    def withheld_among(self, first: int, last: int) -> int:
        return max(0, min(last + 1, self.described) - max(first, len(self.records))) if self.withheld else 0

    def has_unended(self, first: int, last: int) -> bool:
        return self.withheld_among(first, last) > 0 or any(
            self.first(each, first, last) is not None for each in UNFINISHED
        )

    def part(self, proc: int) -> Part:
        return self.parts[bisect.bisect_right(self.parts, proc, key=lambda part: part.first_proc) - 1]

    def record(self, proc: int) -> Record | None:
        return self.records[proc] if proc < len(self.records) else None

    def facts(self, proc: int) -> JobFacts:
        return self.queued_record(proc).facts

    def queued_record(self, proc: int) -> Record:
        record = self.records[proc]
        assert record is not None, f"{self.number}.{proc} is not in the queue"
        return record

    def value(self, proc: int, name: str) -> Stored | None:
        """One described or edited attribute, in its usual spelling, without building the job's ad."""
        record = self.record(proc)
        if record is not None and name in record.edits:
            return record.edits[name]
        part = self.part(proc)
        own = part.columns[name][proc - part.first_proc] if name in part.columns else None
        return part.shared.get(name) if own is None else own

    def is_success(self, proc: int, exit_code: int | None) -> bool:
        return exit_code == (self.value(proc, "JobSuccessExitCode") or 0)

    def may_have(self, *names: str, other_than: Stored = False) -> bool:
        """Whether any job may have one of these attributes, with a value that matters."""
        described = (
            name in part.columns or part.shared.get(name, other_than) != other_than
            for part in self.parts
            for name in names
        )
        return not self.edited_names.isdisjoint(names) or any(described)

    def ad(self, proc: int, facts: JobFacts | None = None) -> ClassAd:
        return ClassAd.from_stored(self._own_attributes(proc, facts), self.part(proc).shared_ad)

    def ad_on_arrival(self, proc: int, facts: JobFacts) -> ClassAd:
        """Of a job that is described, and about to enter the queue."""
        kept = pool_attributes(self.number, proc, self.owner, self.submit_host, facts, self.described)
        return ClassAd.from_stored(self.part(proc).own_attributes(proc) | kept, self.part(proc).shared_ad)

    def ads(self, proc: int, facts: JobFacts) -> Callable[[int], ClassAd]:
        """As `ad`, for the jobs that have this one's part and record. What they share is kept once."""
        part, kept = self.part(proc), self._kept_attributes(proc, facts)
        common, hidden = ClassAd.from_stored(kept, part.shared_ad), set(map(str.lower, kept))

        def ad(each: int) -> ClassAd:
            own = {
                name: value for name, value in part.own_attributes(each).items() if name.lower() not in hidden
            }
            return ClassAd.from_stored(own | identity(self.number, each, self.submit_host, facts), common)

        return ad

    def stored_ad(self, proc: int) -> dict[str, Stored]:
        return self.part(proc).shared | self._own_attributes(proc, None)

    def _own_attributes(self, proc: int, facts: JobFacts | None) -> dict[str, Stored]:
        return self.part(proc).own_attributes(proc) | self._kept_attributes(proc, facts)

    def _kept_attributes(self, proc: int, facts: JobFacts | None) -> dict[str, Stored]:
        record = self.queued_record(proc)
        facts = facts or record.facts
        kept = pool_attributes(self.number, proc, self.owner, self.submit_host, facts, self.described)
        if record.checkpoint and record.checkpoint.object is None:
            kept["CheckpointedInPlace"] = True
        elif record.checkpoint and record.checkpoint.process:
            kept["LastCheckpointPlatform"] = record.checkpoint.process.platform
        return {**record.edits, **kept}

    def count(self, status: JobStatus, first: int = 0, last: int = MAX_NUMBER) -> int:
        return self._statuses.count(STATUS_CODES[status], first, last + 1)

    def first(self, status: JobStatus, first: int = 0, last: int = MAX_NUMBER) -> int | None:
        found = self._statuses.find(STATUS_CODES[status], first, last + 1)
        return None if found < 0 else found

    def queued_ranges(self, first: int = 0, last: int = MAX_NUMBER) -> list[tuple[int, int]]:
        return [
            (found.start(), found.end() - 1) for found in _QUEUED.finditer(self._statuses, first, last + 1)
        ]

    def admit(self, count: int, record: Record) -> None:
        self.records += [record] * count
        self._statuses += bytes([STATUS_CODES[record.facts.status]]) * count
        self.queued += count

    def put(self, proc: int, record: Record | None) -> None:
        self.queued -= record is None
        self.records[proc] = record
        self._statuses[proc] = NOT_IN_QUEUE if record is None else STATUS_CODES[record.facts.status]

    def change(self, ranges: Iterable[tuple[int, int]], changed: Callable[[Record], Record | None]) -> None:
        """Replace records, so that jobs which shared one still do."""
        before = after = None
        for proc in from_ranges(ranges):
            if (record := self.queued_record(proc)) is not before:
                before, after = record, changed(record)
            self.put(proc, after)
