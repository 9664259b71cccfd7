"""Treating like jobs alike, so that a million of them cost about as much as one."""

import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from roost.events.facts import JobStatus
from roost.events.models import ProcRanges
from roost.formats.classad import ClassAd, Expr
from roost.protocol.selection import MAX_NUMBER, merge_ranges
from roost.services.model.cluster import Cluster, Record
from roost.services.model.pool import Pool

MAX_RANGES_PER_EVENT = 5000
_DIFFERENT_FOR_EACH_JOB = frozenset({"procid", "globaljobid"})


class JobSpan(NamedTuple):
    """Consecutive jobs of one part that share a record. A job with a live run is always alone in one."""

    cluster: Cluster
    first: int
    last: int
    record: Record

    @property
    def size(self) -> int:
        return self.last - self.first + 1

    @property
    def status(self) -> JobStatus:
        return self.record.facts.status

    def has(self, *names: str) -> bool:
        """Whether any of these jobs may have one of the attributes, other than as a plain false."""
        part = self.cluster.part(self.first)
        return any(
            name in self.record.edits or name in part.columns or part.shared.get(name, False) is not False
            for name in names
        )


class Sample(NamedTuple):
    """One job's ad, standing for all whose `signature` is the same."""

    ad: ClassAd
    signature: tuple[Hashable, ...]
    names: frozenset[str]
    volatile: bool
    reads: frozenset[str]
    """Every name that its expressions use, a machine's too."""


def spans(cluster: Cluster, first: int = 0, last: int = MAX_NUMBER) -> list[JobSpan]:
    found = []
    for start, end in cluster.queued_ranges(first, last):
        while start <= end:
            stop = min(end, cluster.part(start).last_proc)
            for _, same in itertools.groupby(cluster.records[start : stop + 1], key=id):
                size = len(list(same))
                found.append(JobSpan(cluster, start, start + size - 1, cluster.queued_record(start)))
                start += size
    return found


def split(pool: Pool, span: JobSpan, roots: frozenset[str]) -> Iterator[tuple[JobSpan, Sample]]:
    """Cut a span wherever the attributes `roots` (in lower case), or any that they refer to, differ."""
    cluster = span.cluster
    part = cluster.part(span.first)
    columns = {name.lower(): column for name, column in part.columns.items() if name not in span.record.edits}
    facts = pool.facts_now(cluster, span.first)
    relevant: list[str] = []
    known: dict[Hashable, Sample] = {}

    def sample_of(proc: int) -> Sample:
        nonlocal relevant
        key = repr([columns[name][proc - part.first_proc] for name in relevant])
        if key in known:
            return known[key]
        found = sample(cluster.ad(proc, facts), roots)
        if more := [name for name in found.names if name in columns and name not in relevant]:
            relevant += more
            known.clear()
        elif found.names.isdisjoint(_DIFFERENT_FOR_EACH_JOB):
            known[key] = found
        return found

    start, current = span.first, sample_of(span.first)
    if relevant or not known:
        for proc in range(span.first + 1, span.last + 1):
            if (following := sample_of(proc)).signature != current.signature:
                yield span._replace(first=start, last=proc - 1), current
                start, current = proc, following
    yield span._replace(first=start), current


def sample(ad: ClassAd, roots: frozenset[str]) -> Sample:
    names, reads, pending, volatile = set(roots), set(roots), list(roots), False
    while pending:
        if isinstance(value := ad.lookup(pending.pop()), Expr):
            volatile |= value.volatile
            reads.update(name for _, name in value.references())
            referred = {name for scope, name in value.references() if scope != "target"} - names
            names |= referred
            pending += referred
    # The type keeps 1, 1.0 and true apart.
    signature = tuple(
        (name, type(value), value) for name in sorted(names) if (value := ad.lookup(name)) is not None
    )
    return Sample(ad, signature, frozenset(names), volatile, frozenset(reads))  # type: ignore[arg-type]


def event_ranges(jobs: Iterable[JobSpan]) -> Iterator[ProcRanges]:
    """One cluster's spans as the `procs` of as few events as will fit in commits."""
    ranges = merge_ranges((span.first, span.last) for span in jobs)
    for start in range(0, len(ranges), MAX_RANGES_PER_EVENT):
        yield ranges[start : start + MAX_RANGES_PER_EVENT]
