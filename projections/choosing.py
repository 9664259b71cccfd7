"""From a selection of jobs to a condition in SQL.

SQL decides a constraint only where it can tell every clause for every job. Otherwise the ClassAd evaluator
does, and SQL spares it work: it leaves out jobs whose columns rule them out, and if many are left, groups
those that agree in every attribute that the constraint can read, so that one of each group is evaluated.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from roost.events.facts import STATUS_CODES
from roost.formats.classad import Expr, parse
from roost.projections.ads import job_ads
from roost.projections.constraint_sql import translate
from roost.projections.snapshot import Snapshot
from roost.projections.statements import literal, statement
from roost.protocol.attributes import KEPT_BY_POOL
from roost.protocol.selection import MAX_NUMBER, JobRange, Selection

JOB_ID = "((cluster::BIGINT << 32) + proc)"
# To evaluate so many jobs one by one costs less than to plan the statements that group them.
FEW_JOBS = 100

_STRING = r'"(?:[^"\\]|\\.)*"'
# The columns that decide the pool's attributes that constraints often name. The others differ job by job.
_DECIDED_BY = {
    "clusterid": "cluster",
    "procid": "proc",
    "owner": "owner",
    "user": "owner, submit_host",
    "jobstatus": "status",
    "lastjobstatus": "last_status",
    "qdate": "submitted_at",
    "completiondate": "epoch_us(completed_at) // 1000000",
    "enteredcurrentstatus": "epoch_us(status_since) // 1000000",
    "exitcode": "exit_code",
    "exitsignal": "exit_signal",
    "exitbysignal": "exit_signal",
    "numjobstarts": "starts",
    "holdreason": "status, hold_reason",
    "holdreasoncode": "status, hold_code",
    "holdreasonsubcode": "status, hold_subcode",
    "jobfinishedhookdone": "in_queue, epoch_us(left_at) // 1000000",
    "totalsubmitprocs": "cluster",
    "servertime": "in_queue",
}


def condition(
    snapshot: Snapshot,
    selection: Selection,
    jobs: str,
    order: str = "cluster, proc",
    limit: int | None = None,
    *,
    with_nodes: bool = False,
    of_runs: bool = False,
) -> str:
    """True of the rows, of jobs or `of_runs`, that are selected from the relation `jobs`.

    With a limit, it may be false of jobs that come after the first so many in that order.
    """
    conditions = [
        in_ranges(selection.ranges, with_nodes=with_nodes and has_nodes(snapshot, selection.ranges))
    ]
    if selection.owner is not None:
        conditions.append(f"owner = {literal(selection.owner)}")
    if selection.constraint is not None:
        constraint = parse(selection.constraint)
        may_meet, is_sure = translate(constraint)
        narrowed = " AND ".join([*conditions, *_narrowing(constraint), may_meet])
        candidates = f"FROM {jobs} WHERE {narrowed}"
        unsure = f"SELECT {JOB_ID} {candidates} AND NOT ({is_sure}) LIMIT {FEW_JOBS + 1}"
        doubts = [] if is_sure == "true" else [job for (job,) in snapshot.rows(unsure)]
        if len(doubts) > FEW_JOBS:
            return " AND ".join([*conditions, _meets(snapshot, constraint, candidates, order, limit)])
        if doubts:
            doubted = f"FROM {jobs} WHERE {in_ranges([*map(_range_of, doubts)])}"
            met = _ids_that_meet(snapshot, constraint, doubted)
            narrowed += f" AND ({is_sure} OR {one_of(JOB_ID, met)})"
        return f"{JOB_ID} IN (SELECT {JOB_ID} FROM {jobs} WHERE {narrowed})" if of_runs else narrowed
    return " AND ".join(conditions)


def has_nodes(snapshot: Snapshot, ranges: Sequence[JobRange]) -> bool:
    """Asked first, since a condition that takes in nodes lets DuckDB skip no segment."""
    submitted = (
        "SELECT workflow AS cluster, 0 AS proc FROM store.workflow_events WHERE type = 'cluster_reserved'"
    )
    return bool(ranges and snapshot.rows(f"FROM ({submitted}) WHERE {in_ranges(ranges)} LIMIT 1"))


def node_clusters(ranges: Sequence[JobRange]) -> str:
    """Selects the clusters that any workflows among these jobs submitted, sub-DAGs included."""
    return statement("node_clusters", chosen=in_ranges(ranges))


def in_ranges(ranges: Sequence[JobRange], *, with_nodes: bool = False) -> str:
    if not ranges:
        return "true"
    if with_nodes:
        return f"({in_ranges(ranges)} OR cluster IN ({node_clusters(ranges)}))"
    clusters, jobs, options = [], [], []
    for span in ranges:
        if span.first_cluster == span.last_cluster and span.whole_clusters:
            clusters.append(span.first_cluster)
        elif span.first_cluster == span.last_cluster and span.first_proc == span.last_proc:
            jobs.append((span.first_cluster << 32) + span.first_proc)
        else:
            options.append(
                f"cluster BETWEEN {span.first_cluster} AND {span.last_cluster}"
                f" AND proc BETWEEN {span.first_proc} AND {span.last_proc}"
            )
    # DuckDB skips whole segments by the bounds.
    first_clusters, last_clusters, first_procs, last_procs = zip(*ranges, strict=True)
    return (
        f"(cluster BETWEEN {min(first_clusters)} AND {max(last_clusters)}"
        f" AND proc BETWEEN {min(first_procs)} AND {max(last_procs)}"
        f" AND ({' OR '.join([one_of('cluster', clusters), one_of(JOB_ID, jobs), *options])}))"
    )


def one_of(column: str, values: Iterable[object]) -> str:
    listed = ", ".join(map(str, values))
    return f"{column} IN ({listed})" if listed else "false"


def _range_of(job_id: int) -> JobRange:
    cluster, proc = divmod(job_id, 1 << 32)
    return JobRange(cluster, cluster, proc, proc)


def _narrowing(constraint: Expr) -> list[str]:
    conditions = []
    for name, column in (("ClusterId", "cluster"), ("ProcId", "proc")):
        if (values := constraint.required_values(name)) is not None:
            numbers = (int(v) for v in values if isinstance(v, int | float) and 0 <= v <= MAX_NUMBER)
            conditions.append(one_of(column, numbers))
    if (values := constraint.required_values("JobStatus")) is not None:
        statuses = (literal(status) for status, code in STATUS_CODES.items() if code in values)
        conditions.append(one_of("status", statuses))
    return conditions


def _meets(snapshot: Snapshot, constraint: Expr, candidates: str, order: str, limit: int | None) -> str:
    snapshot.connection.execute(
        "CREATE TEMP TABLE parts AS SELECT position AS description, shared FROM store.submissions"
        f" WHERE position IN (SELECT description FROM ({candidates}))"
    )
    groups = _groups(_names_read(snapshot, constraint, candidates), candidates, order)
    snapshot.connection.execute(f"CREATE TEMP TABLE alike AS {groups}")
    samples = f"FROM ({candidates}) WHERE {JOB_ID} IN (SELECT sample_id FROM alike) ORDER BY {order}"
    ids = list(islice(_ids_that_meet(snapshot, constraint, samples), limit))
    snapshot.connection.execute(
        "CREATE TEMP TABLE met AS SELECT id FROM alike"
        " WHERE sample_id IN (SELECT unnest($ids::JSON::BIGINT[]))",
        {"ids": json.dumps(ids)},
    )
    return f"{JOB_ID} IN (SELECT id FROM met)"


def _ids_that_meet(snapshot: Snapshot, constraint: Expr, jobs: str) -> Iterator[int]:
    # What `eval` reads is not known beforehand.
    names = None if "eval" in str(constraint).lower() else [name for _, name in constraint.references()]
    ads = job_ads(snapshot, jobs, names)
    return ((ad.cluster << 32) + ad.proc for ad in ads if constraint.holds(ad.whole(), now=snapshot.now))


def _groups(names: set[str] | None, candidates: str, order: str) -> str:
    """Selects each job's id, and that of the first job which agrees with it in these attributes."""
    if names is None or names & (KEPT_BY_POOL - _DECIDED_BY.keys()):
        return f"SELECT {JOB_ID} AS id, id AS sample_id FROM ({candidates})"
    value = rf'(?:\{{"expr":{_STRING}|{_STRING}|[^,}}]*)'
    return statement(
        "alike",
        id=JOB_ID,
        order=order,
        columns="".join(f", {_DECIDED_BY[name]}" for name in names & _DECIDED_BY.keys()),
        pattern=literal(f"{_any_key(names)}{value}"),
        candidates=candidates,
    )


def _any_key(names: set[str]) -> str:
    return f'(?i)"(?:{"|".join(names)})":'


def _names_read(snapshot: Snapshot, constraint: Expr, candidates: str) -> set[str] | None:
    """Every attribute that the constraint can read of these jobs, also through others; None if unknown."""
    names: set[str] = set()
    expressions = [constraint]
    while expressions:
        new = {name for expression in expressions for _, name in expression.references()} - names
        if any(expression.volatile for expression in expressions) or not all(map(_is_plain, new)):
            return None
        names |= new
        if not new:
            break
        pattern = literal(rf'{_any_key(new)}\{{"expr":({_STRING})')
        texts = snapshot.connection.execute(f"""
            SELECT DISTINCT unnest(regexp_extract_all(attributes, {pattern}, 1))
            FROM (SELECT attributes FROM ({candidates}) UNION ALL SELECT shared FROM parts)
            WHERE contains(attributes, '"expr"')
        """).fetchall()
        expressions = [parse(json.loads(text)) for (text,) in texts]
    return names


def _is_plain(name: str) -> bool:
    """Whether a name is the same in JSON and in a regular expression."""
    return re.fullmatch("[a-z0-9_]+", name) is not None
