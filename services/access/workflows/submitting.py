"""Submitting a node's jobs as the workflow's owner.

The scheduler knows which step each cluster is for, so trying again after a crash submits nothing twice.
"""

import asyncio
import json
from collections.abc import Callable
from dataclasses import replace

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.formats import dag
from roost.formats.submit import Context, Submission
from roost.protocol import commands, parts
from roost.protocol.connection import Connection
from roost.services.access.workflows import files, subdags
from roost.services.access.workflows.manager import Manager
from roost.services.model.workflow import Workflow
from roost.services.runtime.deputies import Deputies

# A service outlasts any absence of the scheduler.
PATIENCE_S = float("inf")
MAX_TOGETHER = 64


class Submitter:
    """One workflow's nodes are prepared side by side, and enter the queue in the order they were asked for.

    Small ones gather while a call is under way, and share the next.
    """

    def __init__(
        self,
        workflow: Workflow,
        scheduler: Connection,
        deputies: Deputies,
        warn: Callable[[int, Submission], None],
    ) -> None:
        """`warn` is shown each node's submission before the scheduler is."""
        self._warn = warn
        self._workflow, self._scheduler, self._deputies = workflow, scheduler, deputies
        self._next_turn = asyncio.Event()
        self._next_turn.set()
        self._calling = asyncio.Lock()
        self._gathered: list[commands.Whole] = []
        self._refusals: dict[commands.Reserve, RefusedError] = {}

    async def submit(self, asked: ev.SubmissionAsked, manager: Manager) -> None:
        turn, self._next_turn = self._next_turn, (following := asyncio.Event())
        try:
            whole = await self._prepare(asked, manager, turn)
        except Exception:
            await turn.wait()
            following.set()
            raise
        await turn.wait()
        following.set()
        if whole:
            await self._submit_whole(whole)

    async def _prepare(
        self, asked: ev.SubmissionAsked, manager: Manager, turn: asyncio.Event
    ) -> commands.Whole | None:
        """None if it cannot be sent whole, and so has been submitted in steps."""
        workflow, node = self._workflow, self._workflow.nodes[asked.node].definition
        facts = _facts(workflow, asked.node, manager)
        reserve = commands.Reserve(manager.submit_host, for_node=(workflow.number, asked.node, asked.step))
        context = Context(1, node.directory, manager.environ, manager.umask, manager.submit_host)
        if subdags.must_start_afresh(workflow, workflow.nodes[asked.node]):
            await self._deputies.call(workflow.owner, files.retire_rescue_files, workflow.number, [node])
        small = await self._deputies.call(workflow.owner, _expand_unnumbered, node, facts, context)
        if small and (whole := parts.whole(reserve, small)):
            self._warn(asked.node, small)
            return whole
        await self._submit_in_steps(reserve, asked.node, facts, context, turn)
        return None

    async def _submit_whole(self, whole: commands.Whole) -> None:
        self._gathered.append(whole)
        async with self._calling:
            if self._gathered and self._gathered[0] is whole:
                wholes, self._gathered = self._gathered[:MAX_TOGETHER], self._gathered[MAX_TOGETHER:]
                await self._send(wholes)
        if refusal := self._refusals.pop(whole.reserve, None):
            raise refusal

    async def _send(self, wholes: list[commands.Whole]) -> None:
        try:
            await self._scheduler.ask(commands.SubmitWhole(wholes), PATIENCE_S)
        except RefusedError as refusal:
            if len(wholes) == 1:
                self._refusals[wholes[0].reserve] = refusal
                return
            for whole in wholes:
                await self._send([whole])

    async def _submit_in_steps(
        self,
        reserve: commands.Reserve,
        number: int,
        facts: dag.NodeFacts,
        context: Context,
        turn: asyncio.Event,
    ) -> None:
        scheduler, owner = self._scheduler, self._workflow.owner
        node = self._workflow.nodes[number].definition
        while (cluster := json.loads(await scheduler.ask(reserve, PATIENCE_S))["cluster"]) is not None:
            try:
                submission = await self._deputies.call(
                    owner, _expand, node, facts, replace(context, cluster=cluster)
                )
                self._warn(number, submission)
                *descriptions, last = parts.requests(cluster, submission)
                for request in descriptions:
                    await scheduler.ask(request, PATIENCE_S)
                await turn.wait()
                async with self._calling:
                    await scheduler.ask(last, PATIENCE_S)
                return
            except Exception as error:
                try:
                    await scheduler.ask(commands.Abandon(cluster, str(error)), PATIENCE_S)
                except RefusedError:
                    # A late request of an earlier access took the step over. That is not the node's fault.
                    continue
                raise


def _expand_unnumbered(node: dag.Node, facts: dag.NodeFacts, context: Context) -> Submission | None:
    return dag.node_description(node, facts).expand_unnumbered(context, commands.MAX_JOBS_IN_WHOLE)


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
