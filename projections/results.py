"""The table of `roost results`: a row for each job, and a column for each of their parameters and metrics."""

from dataclasses import replace

from roost.events.errors import RoostError
from roost.projections import choosing
from roost.projections.snapshot import Snapshot
from roost.projections.statements import identifier, literal, statement
from roost.protocol.selection import JobRange, Selection

MAX_COLUMNS = 1000

# The columns of `jobs` that the results or a rerun need.
_OF_ATTEMPTS = """
    cluster, proc, owner, status, succeeded, exit_code, hold_code, hold_reason, remove_reason, runs,
    checkpoints, run_time_s, peak_memory_kb, workflow, node, params, rerun_of, description
"""
_BEFORE = {"job": "job", "node": "node"}
_AFTER = {
    "outcome": "outcome",
    "exit_code": "exit_code",
    "run_time_s": "round(nullif(run_time_s, 0), 2)",
    "memory_mb": "nullif(peak_memory_kb + 1023, 1023) // 1024",
    "rerun_of": "rerun_of",
    "malformed_metrics": "malformed_metrics",
}
# These are left out unless a job has a value.
_OCCASIONAL = ("node", "rerun_of", "malformed_metrics")


def create_tables(snapshot: Snapshot, selection: Selection) -> None:
    """`attempts` and `results`, for the snapshot's connection alone."""
    first_workflows = _first_workflows(snapshot, selection)
    related = (JobRange(workflow, workflow) for workflow in first_workflows)
    selection = replace(selection, ranges=(*selection.ranges, *related))
    attempts = statement(
        "attempts",
        columns=_OF_ATTEMPTS,
        chosen=choosing.condition(snapshot, selection, "store.jobs", with_nodes=True),
        first_workflow=f"coalesce((MAP {first_workflows}::MAP(INTEGER, INTEGER))[workflow], workflow)",
    )
    snapshot.connection.execute(
        f"CREATE TEMP TABLE attempts AS {attempts};"
        "CREATE TEMP TABLE outcomes AS SELECT * REPLACE (params::MAP(VARCHAR, VARCHAR) AS params)"
        f" FROM attempts LEFT JOIN ({statement('last_metrics')}) USING (cluster, proc)"
    )
    columns = ", ".join(f"{value} AS {identifier(name)}" for name, value in _columns(snapshot).items())
    snapshot.connection.execute(
        f"CREATE TEMP TABLE results AS SELECT {columns} FROM outcomes ORDER BY outcomes.first_place"
    )


def _columns(snapshot: Snapshot) -> dict[str, str]:
    found = snapshot.rows(statement("result_columns"))
    if len(found) > MAX_COLUMNS:
        raise RoostError(f"these jobs have over {MAX_COLUMNS:,} parameters and metrics. Name fewer jobs")
    columns, taken = dict(_BEFORE), {*_BEFORE, *_AFTER}
    for kind, spellings, sql_type, _ in found:
        name = spellings[0]
        while not name or name.lower() in taken:
            name = f"{kind}_{name}"
        taken.add(name.lower())
        value = f"coalesce({', '.join(f'outcomes.{kind}s[{literal(each)}]' for each in spellings)})"
        columns[name] = f"TRY_CAST({value} AS {sql_type})"
    unused = [name for name in _OCCASIONAL if not snapshot.value(f"SELECT count({name}) FROM outcomes")]
    return {name: value for name, value in (columns | _AFTER).items() if name not in unused}


def _first_workflows(snapshot: Snapshot, selection: Selection) -> dict[int, int]:
    """The workflows that `dag rerun` has linked to a selected one, each with the first of its line."""
    links = snapshot.rows("""
        WITH owners AS (FROM store.submissions WHERE type = 'cluster_reserved')
        SELECT workflow_events.workflow, earlier.cluster
        FROM store.workflow_events
        JOIN owners AS later ON later.cluster = workflow_events.workflow
        JOIN owners AS earlier ON earlier.cluster = (data ->> 'continues')::BIGINT
        WHERE workflow_events.type = 'workflow_loaded' AND earlier.owner = later.owner
        ORDER BY ALL
    """)
    firsts: dict[int, int] = {}
    for later, earlier in links:
        firsts[later] = firsts.setdefault(earlier, earlier)
    selected = {
        first
        for workflow, first in firsts.items()
        if any(jobs.first_cluster <= workflow <= jobs.last_cluster for jobs in selection.ranges)
    }
    return {workflow: first for workflow, first in firsts.items() if first in selected}
