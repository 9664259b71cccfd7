"""Submitting a node's jobs as the workflow's owner.

The scheduler knows which step each cluster is for, so trying again after a crash submits nothing twice.
"""

import json
from collections.abc import Callable
from dataclasses import replace

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.formats import dag
from roost.formats.submit import Context, Submission
from roost.protocol import commands, parts
from roost.services.access.agenda import Agenda, Plan, Slots
from roost.services.access.effects import AskScheduler, Expand, WriteFiles
from roost.services.access.workflows.manager import Manager
from roost.services.model.workflow import Node, Workflow

MAX_TOGETHER = 64
# So that the first of many nodes are in the queue while the rest are read.
MAX_READ_AT_ONCE = 32


class Submitter:
    """One workflow's nodes are prepared side by side, and enter the queue in the order they were asked for.

    Small ones gather while a call is under way, and share the next.
    """

    def __init__(
        self, agenda: Agenda, workflow: Workflow, manager: Manager, warn: Callable[[int, Submission], None]
    ) -> None:
        """`warn` is shown each node's submission before the scheduler is."""
        self._agenda, self._workflow, self._manager, self._warn = agenda, workflow, manager, warn
        self._next_turn, self._calling = Slots(agenda, 1), Slots(agenda, 1)
        self._reading = Slots(agenda, MAX_READ_AT_ONCE)
        self._gathered: list[commands.SmallSubmission] = []
        self._refusals: dict[commands.Reserve, RefusedError] = {}

    def submit(self, asked: ev.SubmissionAsked) -> Plan[None]:
        turn, self._next_turn = self._next_turn, (following := Slots(self._agenda, 0))
        try:
            small = yield from self._prepare(asked, turn)
        except Exception:
            yield from turn.take()
            following.give()
            raise
        yield from turn.take()
        following.give()
        if small:
            self._gathered.append(small)
            yield from self._calling.run(self._send_gathered(small))
            if refusal := self._refusals.pop(small.reserve, None):
                raise refusal

    def _prepare(self, asked: ev.SubmissionAsked, turn: Slots) -> Plan[commands.SmallSubmission | None]:
        """None if it cannot be sent in one call, and so has been submitted in steps."""
        workflow, manager, node = self._workflow, self._manager, self._workflow.nodes[asked.node].definition
        reserve = commands.Reserve(manager.submit_host, for_node=(workflow.number, asked.node, asked.step))
        context = Context(1, node.directory, manager.environ, manager.umask, manager.submit_host)
        expand = Expand(workflow.owner, node, _facts(workflow, asked.node, manager), context, False)
        if must_start_afresh(workflow, workflow.nodes[asked.node]):
            yield from WriteFiles(workflow.owner, "retire_rescue_files", (workflow.number, [node]))
        # A step for which an earlier access has reserved a cluster must be seen through.
        state = workflow.nodes[asked.node]
        may_halt = state.is_ordinary and state.attempt and state.attempt.cluster is None
        expanded = yield from self._reading.run(
            replace(expand, halt_file=manager.halt_file if may_halt else "")
        )
        if expanded and (small := parts.small_submission(reserve, expanded)):
            self._warn(asked.node, expanded)
            return small
        yield from self._submit_in_steps(reserve, asked.node, expand, turn)
        return None

    def _send_gathered(self, own: commands.SmallSubmission) -> Plan[None]:
        if self._gathered and self._gathered[0] is own:
            bulk, self._gathered = self._gathered[:MAX_TOGETHER], self._gathered[MAX_TOGETHER:]
            yield from self._send(bulk)

    def _send(self, bulk: list[commands.SmallSubmission]) -> Plan[None]:
        try:
            yield from AskScheduler(self._workflow.owner, commands.BulkSubmit(bulk))
        except RefusedError as refusal:
            if len(bulk) == 1:
                self._refusals[bulk[0].reserve] = refusal
                return
            for small in bulk:
                yield from self._send([small])

    def _submit_in_steps(self, reserve: commands.Reserve, node: int, how: Expand, turn: Slots) -> Plan[None]:
        while (cluster := json.loads((yield from AskScheduler(how.user, reserve)))["cluster"]) is not None:
            try:
                context = replace(how.context, cluster=cluster)
                submission = yield from replace(how, context=context, is_numbered=True)
                if submission is None or submission.count == 0:
                    raise RefusedError(f"{how.node.submit_file or 'its description'} queues no job")
                self._warn(node, submission)
                *descriptions, last = parts.requests(cluster, submission)
                for request in descriptions:
                    yield from AskScheduler(how.user, request)
                yield from turn.run(self._calling.run(AskScheduler(how.user, last)))
                return
            except Exception as error:
                try:
                    yield from AskScheduler(how.user, commands.Abandon(cluster, str(error)))
                except RefusedError:
                    # A late request of an earlier access took the step over. That is not the node's fault.
                    continue
                raise


def must_start_afresh(workflow: Workflow, node: Node) -> bool:
    """Whether a parent has run since a sub-DAG last did, or is still to; or the workflow began afresh."""
    if node.definition.kind != "subdag" or node.definition.noop:
        return False
    assert workflow.loaded
    if not node.submitted_at and workflow.loaded.afresh and not node.definition.done:
        return True
    # A sub-DAG that has run below a failed parent hangs on it by a weak edge.
    met = ("done", "failed") if workflow.graph.is_free(node.number) else ("done",)
    # Loading moves each node once, so one that began as done has that move's number.
    return any(
        parent.status not in met or parent.done_at > max(node.submitted_at, parent.number + 1)
        for parent in map(workflow.nodes.__getitem__, workflow.graph.parents(node.number))
    )


def _facts(workflow: Workflow, number: int, manager: Manager) -> dag.NodeFacts:
    assert workflow.loaded
    return dag.NodeFacts.of(
        workflow.facts(workflow.nodes[number]),
        settings=workflow.loaded.settings,
        parents=[workflow.nodes[parent].name for parent in workflow.graph.parents(number)],
        batch_name=manager.text("JobBatchName"),
        batch_id=manager.text("JobBatchId") or f"{workflow.number}.0",
        accounting_group=manager.text("AcctGroup"),
        accounting_group_user=manager.text("AcctGroupUser"),
        options=manager.options,
        environ=manager.environ,
        inherited=manager.inherited(workflow.loaded.settings),
    )
