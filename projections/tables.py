"""What each table that users see means. A column that is a field of a row is described there."""

from dataclasses import fields
from typing import Any, NamedTuple

from roost.protocol import apps, clouds, executors, rows


class Described(NamedTuple):
    description: str
    row: Any
    meanings: dict[str, str]


def _described(description: str, row: Any = None, **other_columns: str) -> Described:
    meanings = {field.name: field.metadata["meaning"] for field in fields(row)} if row else {}
    return Described(description, row, meanings | other_columns)


TABLES = {
    "events": _described("Every event in the log, one row for each position.", rows.LoggedEvent),
    "job_events": _described(
        "One row for each event and each job that it names.",
        position="The event's position.",
        at="When the broker stored it.",
        type="What happened.",
        cluster="The job's cluster.",
        proc="The job's number in its cluster.",
        run="The run that it is about.",
        machine="That run's machine.",
        reason="Why, if the event says.",
        status="The status that it gave the job; NULL if it gave none.",
    ),
    "jobs": _described(
        "Every job that was submitted: the queue and the history.",
        rows.Job,
        ad="Its attributes as submitted and edited; an expression is an object with the key expr.",
    ),
    "runs": _described("Every attempt at a job on a machine, and where its time went.", rows.Run),
    "phases": _described(
        "Each run cut into the intervals that the columns of runs add up.",
        cluster="The job's cluster.",
        proc="The job's number in its cluster.",
        run="The run's number.",
        number="The interval's number in the run, from 1.",
        phase="dispatch, transfer_in, restart, work, checkpoint, transfer_out or suspended.",
        counts_as="The column of runs that it adds to, without _s. Work is goodput, badput or at_risk.",
        position="The event that began it.",
        offset_s="How long after the match it began.",
        duration_s="How long it lasted, or has lasted so far.",
    ),
    "metrics": _described(
        "One row for each number that a run reported. Another user's are hidden.",
        cluster="The job's cluster.",
        proc="The job's number in its cluster.",
        run="The run's number.",
        position="The event that reported it, which numbers from one line share.",
        at="When the broker stored that event.",
        elapsed_s="How long after the worker took the run up.",
        name="The metric's name.",
        value="The number; NULL for NaN or an infinity.",
    ),
    "machines": _described("Every machine that has joined the pool.", rows.Machine),
    "workflows": _described(
        "Every workflow that has begun. Its counts of nodes leave out SERVICE nodes.", rows.Workflow
    ),
    "nodes": _described(
        "Every node of every workflow. A rerun clears a node's reason, retries, cluster and times.", rows.Node
    ),
    "edges": _described(
        "One row for each node and each parent that it waits for.",
        workflow="Their workflow's id.",
        parent="The parent's name.",
        child="The child's name.",
    ),
    "clouds": _described(
        "Every cloud that the settings have had, with the sums of its VMs.",
        clouds.Cloud,
        cpu_hours="Each VM's hours times its cpus: what was paid for.",
        runs="The runs that were matched to its VMs.",
        goodput_s="The goodput of those runs.",
        badput_s="The badput of those runs.",
        goodput_cpu_hours="Each run's goodput times its cpus: "
        "the part of cpu_hours that did work that was kept.",
    ),
    "vms": _described(
        "Every VM that was asked for, live or ended.",
        clouds.Vm,
        runs="The runs that were matched to it.",
        goodput_s="The goodput of its runs.",
        badput_s="The badput of its runs.",
        goodput_cpu_hours="Each run's goodput times its cpus.",
    ),
    "calls": _described(
        "Every call that an executor was given, also after its result has gone.", executors.Call
    ),
    "apps": _described("Every app. Of those that had one name in turn, the last.", apps.App),
    "app_versions": _described(
        "Every version of each app.", apps.AppVersion, spec="Its description, as in app_version_added."
    ),
    "app_instances": _described("Every instance of each app.", apps.Instance),
    "app_endpoints": _described("One row for each port of each healthy instance.", apps.Endpoint),
}
