"""Looking at workflows, in a pool or an exported log, now or as of any event."""

from collections.abc import Iterable
from typing import Literal, get_args

from roost.client import answers
from roost.client.answers import At, Source, moment_or_now
from roost.client.listings import Rows
from roost.events.errors import RefusedError
from roost.protocol import queries
from roost.protocol.rows import Edges, Node, NodeStatus, PathNode, Workflow
from roost.protocol.selection import JobIds, Selection

GraphFormat = Literal["dot", "mermaid"]

# What the node status file calls each status.
_FILE_STATUSES = {
    "waiting": "NOT_READY",
    "ready": "READY",
    "pre": "PRERUN",
    "queued": "SUBMITTED",
    "post": "POSTRUN",
    "done": "DONE",
    "failed": "ERROR",
    "futile": "FUTILE",
    "stopped": "NOT_READY",
}


class AsyncWorkflowViews:
    """The part of `AsyncViews` that shows workflows. One is named by the cluster of its manager job."""

    def __init__(self, source: Source) -> None:
        self._source = source

    async def workflows(
        self, ids: JobIds | None = None, *, live: bool = False, nested: bool = False, at: At = None
    ) -> Rows[Workflow]:
        """Workflows, by id. `live` leaves out those that have ended, and `nested` adds sub-DAGs."""
        request = queries.ListWorkflows(Selection.of(ids).ranges, live, nested, at=moment_or_now(at))
        return await answers.collect(self._source, request, Workflow)

    async def workflow(self, workflow: int, *, at: At = None) -> Workflow:
        """One workflow. Raises `RefusedError` if there is none of that id."""
        for found in await self.workflows(workflow, at=at):
            return found
        raise RefusedError(f"{workflow} {'is' if at is None else 'was'} not a workflow that has begun")

    async def nodes(
        self,
        workflow: int,
        names: Iterable[str] = (),
        *,
        statuses: Iterable[str] = (),
        limit: int | None = None,
        at: At = None,
    ) -> Rows[Node]:
        """A workflow's nodes, by number: all, or those with one of these names and one of these statuses."""
        wanted, known = answers.names(statuses), get_args(NodeStatus)
        for status in set(wanted).difference(known):
            raise RefusedError(f"a node cannot be {status!r}; it can be {', '.join(known)}")
        request = queries.ListNodes(workflow, answers.names(names), wanted, limit, at=moment_or_now(at))
        if not (found := await answers.collect(self._source, request, Node)):
            await self.workflow(workflow, at=at)
        return found

    async def critical_path(self, workflow: int, *, at: At = None) -> Rows[PathNode]:
        """The chain of nodes that decided when a workflow ended, or that has taken longest so far."""
        request = queries.FindCriticalPath(workflow, at=moment_or_now(at))
        if not (found := await answers.collect(self._source, request, PathNode)):
            await self.workflow(workflow, at=at)
        return found

    async def graph(self, workflow: int, format: GraphFormat = "dot", *, at: At = None) -> str:
        """A workflow's graph for Graphviz or Mermaid, with each node's status and the critical path."""
        # Imported late, since most commands need no DAG language.
        from roost.formats import dag

        # A graph only grows, so the nodes are read last.
        edges = [(each.parents, each.children) for each in await self.edges(workflow, at=at)]
        path = [node.number for node in await self.critical_path(workflow, at=at)]
        nodes = await self.nodes(workflow, at=at)
        statuses = [dag.NodeStatus[_FILE_STATUSES[node.status]] for node in nodes]
        draw = {"dot": dag.to_dot, "mermaid": dag.to_mermaid}[format]
        return draw([node.name for node in nodes], edges, statuses, path)

    async def edges(self, workflow: int, *, at: At = None) -> Rows[Edges]:
        """A workflow's dependencies, as sets of children that each wait for a whole set of parents."""
        request = queries.ListEdges(workflow, at=moment_or_now(at))
        return await answers.collect(self._source, request, Edges)
