"""Working out what a prune leaves of the commits up to its cut.

The services go on from a state, and need none of them. The projector needs every event of what had not ended
at the cut, so those stay as remains, with the events of machines and clouds and the daily usage of what goes.
"""

import contextlib
import itertools
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from roost.events import commits
from roost.events import models as ev
from roost.events.commits import ARCHIVE_WRITER, REMAINS_WRITER, Batch, Cursor, Entry, Place, Remains
from roost.projections import pruned
from roost.projections.projection import Projection
from roost.services.runtime.checkpoints.states import States

ROWS_PER_EVENT = 1000
MAX_USAGE_EVENTS = 100_000
COMMITS_AT_ONCE = 2000

T = TypeVar("T")
UsageRow = dict[str, str | int | None]

_OF_THEIR_TIME = (ev.CommandAnswered, ev.UserLogsWritten, ev.Unreadable, ev.HistoryPruned, ev.UsageCarried)


class Unended:
    """The clusters, apps and executors that are live in a state, or have events between the cut and that."""

    def __init__(self, states: States, later: Iterable[Batch]) -> None:
        pool = states.pool
        self._clusters = {*pool.clusters, *states.workflows.live, *(job[0] for job in pool.undelivered)}
        self._apps = set(states.of("apps").apps)
        self._executors = set(states.of("scheduler").executors.live)
        for event in itertools.chain.from_iterable(batch.events for batch in later):
            if isinstance(event, ev.ClusterEvent):
                self._clusters.add(event.cluster)
            elif isinstance(event, ev.AppEvent):
                self._apps.add(event.app)
            elif isinstance(event, ev.ExecutorEvent):
                self._executors.add(event.executor)

    def needs(self, event: ev.Event) -> bool:
        """Ask of each event in order, since a workflow that stays keeps the jobs of its nodes."""
        if (
            isinstance(event, ev.ClusterReserved)
            and event.for_node
            and event.for_node.workflow in self._clusters
        ):
            self._clusters.add(event.cluster)
        if isinstance(event, ev.ClusterEvent):
            return event.cluster in self._clusters
        if isinstance(event, ev.AppEvent):
            return event.app in self._apps
        if isinstance(event, ev.ExecutorEvent):
            return event.executor in self._executors
        return not isinstance(event, _OF_THEIR_TIME)


class Sieve:
    """Is given the commits from the first to the cut, and parts their events into those that stay and go."""

    def __init__(self, unended: Unended) -> None:
        self.cursor = Cursor()
        self.events = self.jobs = self.workflows = self.kept_jobs = 0
        self._unended = unended
        self._kept: list[tuple[Place, ev.Event]] = []
        self._freed: deque[Place] = deque(maxlen=MAX_USAGE_EVENTS)

    def take(self, entries: Iterable[Entry]) -> Iterator[Batch]:
        """Gives what goes."""
        for entry in entries:
            batch = commits.decode(entry, self.cursor)
            self.cursor = batch.end._replace(commit_id=entry.commit_id)
            going = [
                each for each in zip(_places(entry, batch), batch.events, strict=True) if self._goes(*each)
            ]
            for (at, writer), some in itertools.groupby(going, lambda each: (each[0].at, each[0].writer)):
                yield Batch(writer, batch.epoch, [event for _, event in some], batch.end._replace(at=at))

    def remains(self, usage: list[UsageRow]) -> list[Entry]:
        """The commits that stand for all that it was given. The last has the cut's sequence and id."""
        cut = self.cursor
        added: list[ev.Event] = [
            ev.HistoryPruned(occurred_at=cut.at, through=cut.position, through_at=cut.at)
        ]
        for first in range(0, len(usage), ROWS_PER_EVENT):
            added.append(ev.UsageCarried(occurred_at=cut.at, rows=usage[first : first + ROWS_PER_EVENT]))
        places = [self._freed[-number]._replace(writer=ARCHIVE_WRITER) for number in range(1, len(added) + 1)]
        parts = _parts(sorted([*self._kept, *zip(places, added, strict=True)], key=lambda each: each[0]), cut)
        entries, after = [], 0
        for sequence, part in enumerate(parts, cut.sequence - len(parts) + 1):
            places, events = map(list, zip(*part, strict=True))
            commit_id, at = (cut.commit_id, cut.at) if sequence == cut.sequence else ("", places[-1].at)
            body = Remains(v=2, id=commit_id, after=after, events=events, places=places).encode()
            entries.append(Entry.of(sequence, at, REMAINS_WRITER, body, commit_id))
            after = places[-1].position
        return entries

    def _goes(self, place: Place, event: ev.Event) -> bool:
        jobs = (
            sum(last - first + 1 for first, last in event.procs) if isinstance(event, ev.JobsSubmitted) else 0
        )
        if self._unended.needs(event):
            self._kept.append((place, event))
            self.kept_jobs += jobs
            if isinstance(event, ev.AppDeleted):
                # A later app has its name.
                self._drop_app(event.app)
            return False
        self._freed.append(place)
        self.events += place.writer != ARCHIVE_WRITER
        self.jobs += jobs
        self.workflows += isinstance(event, ev.WorkflowEnded)
        return True

    def _drop_app(self, name: str) -> None:
        *earlier, deletion = self._kept
        kept = [each for each in earlier if not (isinstance(each[1], ev.AppEvent) and each[1].app == name)]
        self.events += len(self._kept) - len(kept)
        self._kept = kept
        self._freed.append(deletion[0])


def daily_usage(going: Iterator[Batch], scratch: Path) -> list[UsageRow]:
    """The totals of the runs that go, with those that earlier prunes carried."""
    scratch.mkdir(0o700)
    with tempfile.TemporaryDirectory(prefix="pruning-", dir=scratch) as folder:
        projection = Projection(Path(folder))
        while some := list(itertools.islice(going, COMMITS_AT_ONCE)):
            projection.ingest_batches(some)
        with contextlib.closing(projection.snapshot(0)) as snapshot:
            return pruned.usage_rows(snapshot)


def _places(entry: Entry, batch: Batch) -> list[Place]:
    if entry.writer == REMAINS_WRITER:
        return Remains.of(entry).places
    return [
        Place(batch.first_position + number, batch.end.at, entry.writer)
        for number in range(len(batch.events))
    ]


def _parts(placed: list[tuple[Place, ev.Event]], cut: Cursor) -> list[list[tuple[Place, ev.Event]]]:
    """Each is about as large as a commit, and there are no more of them than there are sequences."""
    sizes = [len(commits.encode_event(event)) for _, event in placed]
    part_bytes = max(commits.MAX_COMMIT_BYTES, sum(sizes) // cut.sequence + 1)
    return in_parts(placed, sizes, part_bytes)


def in_parts(items: list[T], sizes: Iterable[int], part_bytes: int) -> list[list[T]]:
    """Laid end to end and cut every `part_bytes`. An item belongs to the part in which it begins."""
    parts, start = defaultdict(list), 0
    for item, size in zip(items, sizes, strict=True):
        parts[start // part_bytes].append(item)
        start += size
    return list(parts.values())
