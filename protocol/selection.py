"""Naming jobs: by id or range of ids, by owner and by constraint."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from roost.events.errors import RoostError
from roost.formats.lazy_dataclasses import dataclass

MAX_NUMBER = 2**31 - 1

_ID = re.compile(r"(\d{1,10})(?:\.(\d{1,10}))?(?:-(\d{1,10})(?:\.(\d{1,10}))?)?", re.ASCII)


class JobRange(NamedTuple):
    """The procs `first_proc` to `last_proc` of each cluster from `first_cluster` to `last_cluster`."""

    first_cluster: int
    last_cluster: int
    first_proc: int = 0
    last_proc: int = MAX_NUMBER

    @classmethod
    def parse(cls, text: str) -> "JobRange":
        """Read `12`, `12.3`, `12.3-7`, `12.3-12.7` or `1280-1290`."""
        match = _ID.fullmatch(text.strip().removesuffix("."))
        found = None
        match [None if part is None else int(part) for part in match.groups()] if match else []:
            case [int(cluster), None, last, None]:
                found = cls(cluster, cluster if last is None else last)
            case [int(cluster), int(proc), last, None]:
                found = cls(cluster, cluster, proc, proc if last is None else last)
            case [int(cluster), int(proc), int(again), int(last)] if again == cluster:
                found = cls(cluster, cluster, proc, last)
        if found is None or max(found) > MAX_NUMBER:
            raise RoostError(
                f"{text!r} is not a job: write 12 for a cluster, 12.3 for a job, 12.3-7 or 12-15"
            )
        if found.first_cluster > found.last_cluster or found.first_proc > found.last_proc:
            raise RoostError(f"the range {text} runs backwards")
        return found

    @property
    def whole_clusters(self) -> bool:
        return (self.first_proc, self.last_proc) == (0, MAX_NUMBER)

    def __str__(self) -> str:
        clusters = _span(self.first_cluster, self.last_cluster)
        return clusters if self.whole_clusters else f"{clusters}.{_span(self.first_proc, self.last_proc)}"


JobIds = str | int | JobRange | Iterable[str | int | JobRange]


@dataclass(frozen=True)
class Selection:
    """The jobs that meet every condition given. With none, all jobs."""

    ranges: tuple[JobRange, ...] = ()
    owner: str | None = None
    constraint: str | None = None

    @classmethod
    def of(cls, jobs: JobIds | None, owner: str | None = None, constraint: str | None = None) -> "Selection":
        """`None` names every job, and an empty list none, so that an empty search result removes nothing."""
        if jobs is None:
            return cls((), owner, constraint)
        ids = [jobs] if isinstance(jobs, str | int | float | JobRange) else list(jobs)
        if any(isinstance(job, float) for job in ids):
            raise RoostError('name a job with a string, as in "12.10": as a number, that would be 12.1')
        ranges = tuple(job if isinstance(job, JobRange) else JobRange.parse(str(job)) for job in ids)
        return cls(ranges or (NO_JOBS,), owner, constraint)


# Clusters are numbered from 1.
NO_JOBS = JobRange(0, 0, 0, 0)


def merge_ranges(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """The same numbers in the fewest ranges, in order. Both ends are included."""
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged


def from_ranges(ranges: Iterable[tuple[int, int]]) -> Iterator[int]:
    for first, last in ranges:
        yield from range(first, last + 1)


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def covers(merged: Iterable[tuple[int, int]], first: int, last: int) -> bool:
    return any(low <= first and last <= high for low, high in merged)
