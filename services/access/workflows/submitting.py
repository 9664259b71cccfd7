"""Submitting a node's jobs as the workflow's owner.

The scheduler knows which step each cluster is for, so trying again after a crash submits nothing twice.
"""

import asyncio
import json
from dataclasses import replace

from roost.events import commands, parts
from roost.events import models as ev
from roost.events.connection import Connection
from roost.events.errors import RefusedError
from roost.formats import dag
from roost.formats.submit import Context, Submission
from roost.services.access.workflows.manager import Manager
from roost.services.deputies import Deputies
from roost.services.state.workflow import Workflow

# A service outlasts any absence of the scheduler.
PATIENCE_S = float("inf")


async def submit(
    workflow: Workflow,
    asked: ev.SubmissionAsked,
    manager: Manager,
    scheduler: Connection,
    deputies: Deputies,
    turn: asyncio.Event,
) -> None:
    """Nodes are prepared side by side, and enter the queue each in its `turn`."""
    node = workflow.nodes[asked.node].definition
    facts = _facts(workflow, asked.node, manager)
    reserve = commands.Reserve(manager.submit_host, for_node=(workflow.number, asked.node, asked.step))
    while (cluster := json.loads(await scheduler.ask(reserve, PATIENCE_S))["cluster"]) is not None:
        try:
            context = Context(cluster, node.directory, manager.environ, manager.umask, manager.submit_host)
            submission = await deputies.call(workflow.owner, _expand, node, facts, context)
            *descriptions, last = parts.requests(cluster, submission)
            for request in descriptions:
                await scheduler.ask(request, PATIENCE_S)
            await turn.wait()
            await scheduler.ask(last, PATIENCE_S)
            return
        except Exception as error:
            try:
                await scheduler.ask(commands.Abandon(cluster, str(error)), PATIENCE_S)
            except RefusedError:
                # A late request of an earlier access took the step over. That is not the node's fault.
                continue
            raise


def _expand(node: dag.Node, facts: dag.NodeFacts, context: Context) -> Submission:
    submission = dag.node_description(node, facts).expand(context)
    if submission.count == 0:
        raise RefusedError(f"{node.submit_file or 'its description'} queues no job")
    return submission


def _facts(workflow: Workflow, number: int, manager: Manager) -> dag.NodeFacts:
    assert workflow.loaded
    return replace(
        workflow.facts(workflow.nodes[number]),
        settings=workflow.loaded.settings,
        parents=[workflow.nodes[parent].name for parent in workflow.graph.parents(number)],
        batch_name=manager.text("JobBatchName"),
        batch_id=manager.text("JobBatchId") or f"{workflow.number}.0",
        accounting_group=manager.text("AcctGroup"),
        accounting_group_user=manager.text("AcctGroupUser"),
        options=manager.options,
        environ=manager.environ,
    )
