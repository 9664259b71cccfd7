"""Treating like jobs alike, so that a million of them cost about as much as one."""

import itertools
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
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
    if span.size == 1:
        yield span, sample(cluster.ad(span.first, facts), roots)
        return
    ad_of = cluster.ads(span.first, facts)
    relevant: list[str] = []
    known: dict[Hashable, Sample] = {}

    def sample_of(proc: int) -> Sample:
        nonlocal relevant
        key = repr([columns[name][proc - part.first_proc] for name in relevant])
        if key in known:
            return known[key]
        found = sample(ad_of(proc), roots)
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
    values = {name: value for name in roots if (value := ad.lookup(name)) is not None}
    names, reads, volatile = roots, roots, False
    pending = [value for value in values.values() if type(value) is Expr]
    for expression in pending:
        volatile |= expression.volatile
        names, reads, added = _with_references(names, reads, expression.references())
        for name in added:
            if (value := ad.lookup(name)) is not None:
                values[name] = value
                if type(value) is Expr:
                    pending.append(value)
    # The type keeps 1, 1.0 and true apart.
    signature = tuple([(name, type(value), value) for name, value in sorted(values.items())])
    return Sample(ad, signature, names, volatile, reads)  # type: ignore[arg-type]


# Most samples have the same few sets of names, which would each take more memory than the rest of the sample.
@lru_cache(maxsize=256)
def _with_references(
    names: frozenset[str], reads: frozenset[str], references: frozenset[tuple[str, str]]
) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    added = frozenset(name for scope, name in references if scope != "target") - names
    return names | added, reads | {name for _, name in references}, added


def event_ranges(jobs: Iterable[JobSpan]) -> Iterator[ProcRanges]:
    """One cluster's spans as the `procs` of as few events as will fit in commits."""
    ranges = merge_ranges((span.first, span.last) for span in jobs)
    for start in range(0, len(ranges), MAX_RANGES_PER_EVENT):
        yield ranges[start : start + MAX_RANGES_PER_EVENT]
