"""Workflows and nodes as people read them, for `roost dag` and the replay."""

from collections.abc import Iterable
from datetime import datetime

from roost.cli.terminal import output, words
from roost.cli.terminal.output import Styled, Table
from roost.client.views import Views
from roost.protocol.rows import Node, Workflow

MAX_NAMED = 10
BAR_WIDTH = 20
_COUNTED = ("done", "failed", "futile", "stopped", "post", "queued", "pre", "ready", "waiting")


def counts(workflow: Workflow) -> str:
    held = f"; {workflow.held_jobs} job(s) held" if workflow.held_jobs else ""
    return words.counts({status: getattr(workflow, status) for status in _COUNTED}) + held


def progress(workflow: Workflow) -> list[output.Text]:
    share = workflow.done / workflow.nodes if workflow.nodes else 0.0
    return [Styled(words.gauge(share, BAR_WIDTH), "green"), f"{workflow.done}/{workflow.nodes}"]


def elapsed(begun: datetime | None, ended: datetime | None, now: datetime) -> str:
    return "-" if begun is None else words.duration(max(0.0, ((ended or now) - begun).total_seconds()))


def show_workflows(workflows: Iterable[Workflow], now: datetime) -> None:
    Table(
        "WORKFLOW", "OWNER", "STARTED", "STATUS", "TIME", "", "DONE", "FAILED", "DAG", right=(4, 6, 7)
    ).show(
        [
            str(each.id),
            each.owner,
            words.clock(each.started_at),
            words.status(each.status),
            elapsed(each.started_at, each.ended_at, now),
            *progress(each),
            str(each.failed),
            words.known(each.dag_file) + origin(each),
        ]
        for each in workflows
    )


def origin(workflow: Workflow) -> str:
    if workflow.parent:
        return f" (sub-DAG of {workflow.parent})"
    return f" (continues {workflow.continues})" if workflow.continues else ""


def show_nodes(nodes: Iterable[Node], now: datetime) -> None:
    Table("NODE", "STATUS", "CLUSTER", "RETRIES", "TIME", "REASON", right=(2, 3, 4)).show(
        [
            f"{node.workflow}:{node.name}",
            words.status(node.status),
            str(node.cluster or "-"),
            f"{node.retries}/{node.max_retries}" if node.max_retries else "-",
            elapsed(node.started_at, node.ended_at, now),
            node.reason or "",
        ]
        for node in nodes
    )


def name_failures(source: Views, workflow: Workflow) -> None:
    if workflow.failed:
        for node in source.nodes(workflow.id, statuses=["failed"], limit=MAX_NAMED):
            output.note(f"{node.name} ", words.status("failed"), f": {node.reason}")
    if workflow.failed > MAX_NAMED:
        output.note(f"... and {workflow.failed - MAX_NAMED} more; see `roost dag nodes {workflow.id}`")


def warn(source: Views, workflow: int, said: Iterable[str] = (), until: int | datetime | None = None) -> None:
    """Show the warnings of a workflow and its sub-DAGs, but for those that were `said`."""
    from roost.formats.dag.warnings import topic_of

    shown = list(map(topic_of, said))
    for event in source.events(workflow, types=["workflow_warned"], until=until):
        # A sub-DAG names files from its own folder.
        warning = event.data["warning"]
        if not any(topic_of(warning) in earlier for earlier in shown):
            shown.append(topic_of(warning))
            output.warn(warning)
