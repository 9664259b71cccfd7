"""From a `Submit` to jobs in the queue."""

import getpass
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from roost.client.submitting import local_context
from roost.compat.bindings.errors import HTCondorInternalError, translated
from roost.events.facts import JobFacts, pool_attributes
from roost.formats.classad import ClassAd
from roost.formats.submit import Description, Submission
from roost.formats.submit.errors import Place
from roost.formats.submit.items import given_items
from roost.formats.submit.syntax import Queue, Statement, assignment, parse

if TYPE_CHECKING:
    from roost.compat.bindings.pool import Pool

Item = Mapping[str, object] | str

_PLACE = Place("<description>")


class Step(NamedTuple):
    """A description's values at one moment, to be queued `times` for each item or as `queue` says."""

    values: dict[str, str]
    times: int = 1
    items: list[Item] | None = None
    queue: str | None = None


@dataclass
class _Cluster:
    number: int
    source: object
    steps: list[Step] = field(default_factory=list)
    count: int = 0
    expanded: Submission | None = None


class Queued(NamedTuple):
    cluster: int
    first_proc: int
    size: int
    first_ad: ClassAd


class Pending:
    """Clusters that have their numbers, but whose jobs no one sees before `commit`."""

    def __init__(self, pool: "Pool") -> None:
        self._pool = pool
        self._clusters: list[_Cluster] = []

    def add(self, source: object, step: Step) -> Queued:
        """Steps in a row from the same source share a cluster."""
        with translated(HTCondorInternalError):
            description = _describe([step])
            description.check(local_context(1))
            if not self._clusters or self._clusters[-1].source is not source:
                self._clusters.append(_Cluster(self._pool.reserve(), source))
            cluster = self._clusters[-1]
            alone = description.expand(local_context(cluster.number))
        first_proc = cluster.count
        cluster.steps.append(step)
        cluster.count += alone.count
        cluster.expanded = alone if len(cluster.steps) == 1 else None
        first_ad = next(_with_pool_attributes(alone, self._pool.user), ClassAd())
        return Queued(cluster.number, first_proc, alone.count, first_ad)

    def commit(self) -> None:
        with translated(HTCondorInternalError):
            submissions = [
                cluster.expanded or _describe(cluster.steps).expand(local_context(cluster.number))
                for cluster in self._clusters
                if cluster.steps
            ]
            for submission in submissions:
                warn(*submission.warnings)
                if submission.count:
                    warnings = self._pool.send(submission)
                    self._clusters = [each for each in self._clusters if each.number != submission.cluster]
                    warn(*warnings)

    def abandon(self, reason: str) -> None:
        """Give up whatever is not committed."""
        while self._clusters:
            self._pool.abandon(self._clusters.pop().number, reason)


def warn(*messages: str) -> None:
    for message in messages:
        print(f"WARNING: {message}", file=sys.stderr)


def job_ads(step: Step, cluster: int, first_proc: int, owner: str = "") -> Iterator[ClassAd]:
    """The ads that a step's jobs would have if `first_proc` others came before them."""
    with translated(HTCondorInternalError):
        before = []
        if first_proc:
            items = step.items or _describe([step]).items(local_context(cluster))
            before = [Step(step.values, first_proc, list(items[:1]) or None)]
        submission = _describe([*before, step]).expand(local_context(cluster))
    return islice(_with_pool_attributes(submission, owner or getpass.getuser()), first_proc, None)


def _with_pool_attributes(submission: Submission, owner: str) -> Iterator[ClassAd]:
    now, host = time.time(), local_context(submission.cluster).host
    held = (group.held for group in submission.groups for _ in range(group.count))
    for proc, (ad, is_held) in enumerate(zip(submission.ads(), held, strict=True)):
        facts = JobFacts("held" if is_held else "idle", now, now)
        yield ClassAd.from_stored(pool_attributes(submission.cluster, proc, owner, host, facts), parent=ad)


def _describe(steps: Sequence[Step]) -> Description:
    if len(steps) == 1:
        [step] = steps
        return Description.from_mapping(step.values, count=step.times, items=step.items, queue=step.queue)
    statements: list[Statement] = []
    earlier: dict[str, str] = {}
    for step in steps:
        values = dict.fromkeys(earlier, "") | step.values
        changed = {name: value for name, value in values.items() if earlier.get(name) != value}
        statements += [assignment(_PLACE, f"{name} = {value}") for name, value in changed.items()]
        statements += parse(f"queue {step.queue}", _PLACE.source) if step.queue else [_queue(step)]
        earlier = values
    return Description(_PLACE.source, statements)


def _queue(step: Step) -> Queue:
    items = given_items(step.times, step.items)
    if not items.variables:
        return Queue(_PLACE, str(items.jobs), None)
    # With the unit separator between them, values may hold commas and spaces.
    rows = tuple(map("\x1f".join, zip(*items.variables.values(), strict=True)))
    return Queue(_PLACE, f"{step.times} {','.join(items.variables)} from (", rows)
