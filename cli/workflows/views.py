"""`roost dag list`, `status`, `nodes`, `graph` and `critical-path`."""

from datetime import datetime
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.jobs.views import shown_time
from roost.cli.terminal import output, tables, words
from roost.cli.terminal.output import Styled, Table
from roost.cli.workflows import tables as dag_tables
from roost.cli.workflows.tables import MAX_NAMED
from roost.client.views import Views
from roost.client.workflow_views import GraphFormat
from roost.protocol.rows import Workflow


def list_(
    live: Annotated[bool, typer.Option("--live", help="Only those that have not ended.")] = False,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """List the workflows."""
    moment = options.moment(at)
    with options.views(file) as source:
        workflows = source.workflows(live=live, at=moment)
        if as_json:
            output.json_array([workflows])
            return
        dag_tables.show_workflows(workflows, shown_time(source, moment, file))
    if not workflows:
        output.say(f"There are no {'live ' * live}workflows.")


def status(
    workflow: Annotated[
        int | None,
        typer.Argument(metavar="[ID]", min=1, max=2**31 - 1, help="By default the live ones, or the last."),
    ] = None,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """Show how far a workflow has come, and its failed and running nodes."""
    moment = options.moment(at)
    with options.views(file) as source:
        if workflow is None:
            chosen = (
                source.workflows(live=True, at=moment)
                or [each for each in source.workflows(at=moment) if each.parent is None][-1:]
            )
        else:
            chosen = [source.workflow(workflow, at=moment)]
        if as_json:
            output.json_array([chosen])
            return
        now = shown_time(source, moment, file)
        for number, each in enumerate(chosen):
            if number:
                output.say()
            _show_status(source, each, moment, now)
    if not chosen:
        output.say("There are no workflows.")


def nodes(
    workflow: options.WorkflowId,
    names: Annotated[list[str] | None, typer.Argument(metavar="[NODE]...", help="Only these.")] = None,
    statuses: Annotated[
        list[str] | None,
        typer.Option("--status", "-s", metavar="STATUS", help="Only these; repeat it or use commas."),
    ] = None,
    limit: options.Limit = None,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """List a workflow's nodes."""
    moment = options.moment(at)
    with options.views(file) as source:
        found = source.nodes(workflow, names or (), statuses=options.listed(statuses), limit=limit, at=moment)
        if as_json:
            output.json_array([found])
            return
        dag_tables.show_nodes(found, shown_time(source, moment, file))
    if not found:
        output.say("No node matches.")


def graph(
    workflow: options.WorkflowId,
    format: Annotated[GraphFormat, typer.Option(help="For Graphviz or for Mermaid.")] = "dot",
    at: options.At = None,
    file: options.From = None,
) -> None:
    """Print a workflow's graph, with each node's status and the critical path."""
    with options.views(file) as source:
        output.write(output.safe(source.graph(workflow, format, at=options.moment(at)), keep="\n"))


def critical_path(
    workflow: options.WorkflowId,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """Show the chain of nodes that decided when a workflow ended, or that has taken longest so far."""
    with options.views(file) as source:
        path = source.critical_path(workflow, at=options.moment(at))
    if not output.needs_table(path, as_json, "No node has been ready."):
        return
    Table("NODE", "STATUS", "WAITING", "RUNNING", right=(2, 3)).show(
        [node.name, words.status(node.status), words.duration(node.waiting_s), words.duration(node.running_s)]
        for node in path
    )
    waiting_s, running_s = sum(node.waiting_s for node in path), sum(node.running_s for node in path)
    output.say()
    output.say(
        f"{len(path)} node(s) took {words.duration(waiting_s + running_s)}:"
        f" {words.duration(waiting_s)} waiting and {words.duration(running_s)} running."
    )


def _show_status(source: Views, workflow: Workflow, moment: int | datetime | None, now: datetime) -> None:
    output.say(
        Styled(f"Workflow {workflow.id}", "bold"),
        "  ",
        words.status(workflow.status),
        f"  {dag_tables.elapsed(workflow.started_at, workflow.ended_at, now)}",
        f"  {workflow.dag_file or ''}{dag_tables.origin(workflow)}",
    )
    bar, done = dag_tables.progress(workflow)
    goal = f" (goal {workflow.goal})" if workflow.goal else ""
    output.say(bar, " ", done, f"{goal}  {dag_tables.counts(workflow)}")
    for line in (workflow.reason or "").splitlines():
        output.say(line)
    dag_tables.warn(source, workflow.id, until=moment)
    telling = [
        node
        for statuses in (["failed"], ["pre", "queued", "post"])
        for node in source.nodes(workflow.id, statuses=statuses, limit=MAX_NAMED, at=moment)
    ]
    if telling:
        output.say()
        dag_tables.show_nodes(telling, now)
    if (more := workflow.failed + workflow.pre + workflow.queued + workflow.post - len(telling)) > 0:
        output.say(f"... and {more} more; see `roost dag nodes {workflow.id}`")
    if workflow.held_jobs:
        held = f"JobStatus == 5 && DAGManJobId == {workflow.id}"
        output.say()
        tables.queue_table().show(
            tables.queue_row(job, now) for job in source.queue(constraint=held, limit=MAX_NAMED, at=moment)
        )
