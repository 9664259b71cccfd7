"""Finding the jobs that failed, and grouping them by what the log says of the cause."""

from roost.projections import choosing
from roost.projections.snapshot import Snapshot
from roost.projections.statements import statement
from roost.protocol import queries
from roost.protocol.diagnosis import MAX_RUNS_READ, GroupFailures
from roost.protocol.failure import FAILED

MAX_GROUPS = 100


def groups(snapshot: Snapshot, request: GroupFailures) -> str:
    chosen = choosing.condition(snapshot, request.selection, "store.jobs", with_nodes=True)
    return statement("failure_groups", chosen=f"{chosen} AND {FAILED}", runs=MAX_RUNS_READ, limit=MAX_GROUPS)


def narrowed(snapshot: Snapshot, request: queries.ListJobs, jobs: str) -> str:
    """Those of the relation `jobs` that the request's `failed` and `since` leave."""
    conditions = [FAILED] if request.failed else []
    if request.since is not None:
        conditions.append(f"left_position > {snapshot.locate(request.since)}")
    return f"(FROM {jobs} WHERE {' AND '.join(conditions)})"
