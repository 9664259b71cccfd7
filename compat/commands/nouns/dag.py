"""`htcondor dag`."""

import os
import time
from argparse import Namespace
from collections.abc import Iterator

from roost.compat import halting
from roost.compat.commands.batches import count_statuses
from roost.compat.commands.job_tables import status_letter
from roost.compat.commands.nouns import eventlog
from roost.compat.commands.nouns.shared import HISTOGRAM, Arguments, Verbs, table, tell
from roost.compat.commands.restrictions import job_id
from roost.compat.commands.terminal import duration, number, one_line, say, warn
from roost.compat.in_step import Client
from roost.events.errors import RoostError
from roost.protocol.rows import Workflow

SUBJECT = "submit a DAG, see its progress and steer it"

# The mark of each kind of node in the bar, the statuses that it stands for, and what is said of it.
_NODES = (
    ("#", ("done",), "completed"),
    ("=", ("pre", "queued", "post"), "running"),
    ("~", ("ready",), "ready to start"),
    ("-", ("waiting",), "waiting on other nodes to finish"),
    ("!", ("failed",), "failed"),
    ("x", ("futile", "stopped"), "will never run"),
)
_BAR_WIDTH = 38
_THROTTLES = {
    "nodes": "max_jobs",
    "idle": "max_idle",
    "pre": "max_pre",
    "post": "max_post",
    "hold": "max_hold",
}


def submit(chosen: Namespace) -> None:
    """Check a DAG and start it."""
    with Client() as client:
        submitted = client.dag.submit(chosen.dag_file)
    tell(chosen, f"DAG {submitted.workflow} was submitted.")
    warn(*submitted.warnings)


def status(chosen: Namespace) -> None:
    """Say how far a DAG has come."""
    with Client() as client:
        flow = _find(client, chosen)
        jobs = count_statuses(client.summary(constraint=f"DAGManJobId == {flow.id}", scope="all"))
    lasted = duration(
        (flow.ended_at.timestamp() if flow.ended_at else time.time()) - flow.started_at.timestamp()
    )
    name = f"DAG {flow.id} [{os.path.basename(flow.dag_file or '')}]"
    tell(chosen, f"{name} {'ran' if flow.ended_at else 'has been running'} for {lasted.removeprefix('0+')}")
    tell(chosen, f"DAG has submitted {jobs.total()} job(s), of which:")
    tell(chosen, *(f"\t{count:7} {status}." for status, count in jobs.items() if count))
    tell(chosen, f"DAG contains {flow.nodes} node(s) total, of which:", *_nodes(flow))


def _nodes(flow: Workflow) -> Iterator[str]:
    bar, so_far, total = "", 0, max(flow.nodes, 1)
    for mark, statuses, words in _NODES:
        if count := sum(getattr(flow, status) for status in statuses):
            so_far += count
            bar = bar.ljust(_BAR_WIDTH * so_far // total, mark)
            yield f"\t[{mark}] {count:3} {words}."
    state = "halted" if halting.is_halted(flow) else flow.status
    wording = {"running": "is running normally", "removed": "was removed"}.get(state)
    because = f": {one_line(flow.reason)}" if flow.reason else ""
    yield f"DAG {wording or ('has ' if flow.ended_at else 'is ') + state}{because}."
    yield f"[{bar:{_BAR_WIDTH}}] DAG is {flow.done / total:.2%} complete."


def halt(chosen: Namespace) -> None:
    """Start no more nodes. Unless it is resumed, it fails once nothing is under way."""
    with Client() as client:
        halting.halt(_find(client, chosen), chosen.reason)
    tell(chosen, f"DAG {chosen.dag_id} is halted.")


def resume(chosen: Namespace) -> None:
    """Let a halted DAG go on."""
    with Client() as client:
        halting.resume(client, _find(client, chosen))
    tell(chosen, f"DAG {chosen.dag_id} goes on.")


def throttle(chosen: Namespace) -> None:
    """Change a running DAG's limits. 0 is no limit."""
    limits = {name: getattr(chosen, flag) for flag, name in _THROTTLES.items()}
    with Client() as client:
        client.dag.throttle(_find(client, chosen).id, **limits)
    tell(chosen, f"The throttles of DAG {chosen.dag_id} are set.")


def resources(chosen: Namespace) -> None:
    """List the memory that a DAG's jobs use."""
    with Client() as client:
        mine = f"DAGManJobId == {_find(client, chosen).id}"
        ads = client.ads(constraint=mine, scope="history" if chosen.history else "queue")
    rows: list[list[object]] = [["NODE", "JOB_ID", "ST", "MEMORY_MB", "REQUESTED_MB", "STARTS", "HOST"]]
    for ad in ads:
        amounts = [number(ad, name) for name in ("MemoryUsage", "RequestMemory", "NumJobStarts")]
        host = ad.get("RemoteHost") or ad.get("LastRemoteHost", "")
        rows.append(
            [ad.get("DAGNodeName"), f"{ad['ClusterId']}.{ad['ProcId']}", status_letter(ad), *amounts, host]
        )
    letters = "".join(map(status_letter, ads))
    shares = [
        number(ad, "MemoryUsage") / asked
        for ad in ads
        if "MemoryUsage" in ad and (asked := number(ad, "RequestMemory"))
    ]
    use = f", average memory utilization {sum(shares) / len(shares):.1%}" if shares else ""
    say(*table(rows), "", f"{letters.count('R')} running, {letters.count('I')} idle{use}")


def histogram(chosen: Namespace) -> None:
    """Draw the statuses of a DAG's jobs over time."""
    with Client() as client:
        mine = f"DAGManJobId == {_find(client, chosen).id}"
        ads = client.ads(constraint=mine, scope="all", limit=1, attributes=["DAGManNodesLog"])
    if not ads:
        raise RoostError(f"DAG {chosen.dag_id} has submitted no job yet.")
    eventlog.draw(str(ads[0].get("DAGManNodesLog")), chosen.instant)


def _find(client: Client, chosen: Namespace) -> Workflow:
    if (named := job_id(chosen.dag_id)) is None:
        raise RoostError(f"{chosen.dag_id!r} is not the id of a DAG")
    for flow in client.workflows(named.first_cluster):
        return flow
    if client.jobs([named], limit=1):
        raise RoostError(f"Job {chosen.dag_id} is not a DAG that has begun")
    raise RoostError(f"No DAG found for ID {chosen.dag_id}.")


_ONE_DAG: Arguments = {"dag_id": {"help": "the cluster of its manager job"}}
VERBS: Verbs = {
    "submit": (submit, {"dag_file": {}}),
    "status": (status, _ONE_DAG),
    "halt": (halt, {**_ONE_DAG, "-r --reason": {"help": "why; it is written in the halt file"}}),
    "resume": (resume, _ONE_DAG),
    "throttle": (throttle, _ONE_DAG | {f"--{flag}": {"type": int, "metavar": "N"} for flag in _THROTTLES}),
    "resources": (
        resources,
        {**_ONE_DAG, "-history": {"action": "store_true", "help": "jobs that have ended"}},
    ),
    "histogram": (histogram, _ONE_DAG | HISTOGRAM),
}
