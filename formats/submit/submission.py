"""The jobs that a description expands to, as shared attributes plus columns."""

from collections.abc import Iterator
from itertools import groupby

from roost.formats.classad import ClassAd, Stored
from roost.formats.lazy_dataclasses import dataclass, field
from roost.formats.submit.columns import Column, collapse

# A run of jobs this long keeps a group to itself. Shorter neighbours are merged, so that a file with a queue
# statement for every job does not repeat what they share.
_OWN_GROUP_JOBS = 100

COPY_ATTRIBUTE, SPOOL_ATTRIBUTE = "CopyToSpool", "SpoolFiles"

# Queue variables and a node's VARS, with a value for each job, or None where a job lacks one.
Params = dict[str, list[str | None]]


@dataclass(frozen=True)
class JobGroup:
    """Consecutive jobs. An attribute is in `shared` or in `columns`, where None means that a job lacks it."""

    first_proc: int
    count: int
    shared: dict[str, Stored]
    columns: dict[str, list[Stored | None]]
    held: bool
    inherited: dict[str, str] = field(repr=False)  # What getenv took. It is secret, and in no attribute.
    params: Params = field(repr=False, default_factory=dict)

    @property
    def is_spooled(self) -> bool:
        return any(
            self.shared.get(name) or name in self.columns for name in (COPY_ATTRIBUTE, SPOOL_ATTRIBUTE)
        )


@dataclass(frozen=True)
class Submission:
    cluster: int
    groups: list[JobGroup]
    warnings: list[str]
    max_materialize: int | None
    max_idle: int | None
    log_folders: list[str] = field(default_factory=list)  # They do not exist yet.

    @property
    def needs_preparing(self) -> bool:
        """Whether files must be made before it is sent, which `spooling.prepare` does."""
        return bool(self.log_folders) or any(group.is_spooled for group in self.groups)

    @property
    def count(self) -> int:
        return sum(group.count for group in self.groups)

    def ads(self) -> Iterator[ClassAd]:
        """Each job's ad, without what the pool adds to it."""
        for group in self.groups:
            shared = ClassAd.from_stored({"ClusterId": self.cluster, **group.shared})
            for index in range(group.count):
                own = {
                    name: cell
                    for name, column in group.columns.items()
                    if (cell := column[index]) is not None
                }
                yield ClassAd.from_stored({"ProcId": group.first_proc + index, **own}, parent=shared)


def make_group(
    first_proc: int,
    count: int,
    attributes: dict[str, Column[Stored | None]],
    held: bool,
    inherited: dict[str, str],
    params: Params,
) -> JobGroup:
    shared, columns = {}, {}
    for name, given in attributes.items():
        values = collapse(given) if isinstance(given, list) else given
        if isinstance(values, list):
            columns[name] = values
        elif values is not None:
            shared[name] = values
    return JobGroup(first_proc, count, shared, columns, held, inherited, params)


def merge_small(groups: list[JobGroup]) -> list[JobGroup]:
    merged = []
    for (is_small, *_), neighbours in groupby(
        groups, lambda one: (one.count < _OWN_GROUP_JOBS, one.held, one.inherited)
    ):
        run = list(neighbours)
        merged += [_merge(run)] if is_small and len(run) > 1 else run
    return merged


def _merge(run: list[JobGroup]) -> JobGroup:
    names = dict.fromkeys(name for group in run for name in (*group.shared, *group.columns))
    attributes: dict[str, Column[Stored | None]] = {
        name: [
            cell
            for group in run
            for cell in group.columns.get(name) or [group.shared.get(name)] * group.count
        ]
        for name in names
    }
    params = {
        name: [cell for group in run for cell in group.params.get(name) or [None] * group.count]
        for name in dict.fromkeys(name for group in run for name in group.params)
    }
    count = sum(group.count for group in run)
    return make_group(run[0].first_proc, count, attributes, run[0].held, run[0].inherited, params)
