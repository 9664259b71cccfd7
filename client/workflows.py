"""`client.dag`: submitting and steering workflows. `roost.formats.dag` is slow to load, so it comes late."""

import hashlib
import json
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING

from roost.client import answers, explaining, workflow_reruns
from roost.client.blocking import Blocking, blocking
from roost.client.views import AsyncViews
from roost.events.errors import RefusedError
from roost.formats.lazy_dataclasses import dataclass, replace
from roost.protocol import calls, steering, waiting
from roost.protocol.connection import Connection
from roost.protocol.selection import JobIds

if TYPE_CHECKING:
    from roost.client.submitting import Submitted

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class CheckedDag:
    """A DAG with no fault."""

    nodes: int
    edges: int
    """Pairs of a parent and a child, as often as the files state them."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class WorkflowResult:
    """The workflow that a command made or changed, and how many of its nodes that concerned."""

    workflow: int
    nodes: int
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class SubmittedDag:
    workflow: int
    rescue_number: int
    """Of the rescue file that it goes on from; 0 if there is none."""
    warnings: tuple[str, ...] = ()
    spooled: str | None = None
    """As in `Submitted`."""


def check_dag(file: FilePath, *, cwd: FilePath | None = None, **options: object) -> CheckedDag:
    """Check a DAG and its submit files, with no pool. Raises `FormatError` with every fault, one a line."""
    from roost.formats import dag

    chosen = dag.Options.from_mapping(os.fspath(file), options)
    found = dag.load(chosen, os.path.abspath(cwd or "."), os.environ, check_submit_files=True)
    pairs = sum(len(parents) * len(children) for parents, children in found.edges)
    return CheckedDag(len(found.nodes), pairs, tuple(found.warnings))


class AsyncDagClient:
    """Commands on workflows. To hold, release, remove or wait for one, name its id as a job."""

    def __init__(
        self,
        views: AsyncViews,
        connection: Connection,
        submit: Callable[..., Awaitable["Submitted"]],
        wait: Callable[[int], Awaitable[object]],
    ) -> None:
        self._views, self._connection, self._submit, self._wait = views, connection, submit, wait

    async def submit(
        self,
        /,
        file: FilePath,
        *,
        cwd: FilePath | None = None,
        environ: Mapping[str, str] | None = None,
        after: JobIds = (),
        **options: object,
    ) -> SubmittedDag:
        """Check a DAG and start it. `options` are condor_submit_dag's, as in `max_jobs=5, stop_at="75%"`."""
        from roost.formats import dag

        chosen = dag.Options.from_mapping(os.fspath(file), options)
        folder, variables = os.path.abspath(cwd or "."), os.environ if environ is None else environ
        await self._refuse_if_running(os.path.normpath(os.path.join(folder, file)))
        submit_file = os.path.join(folder, chosen.file(".condor.sub"))
        is_first = not os.path.exists(submit_file)
        prepared = await waiting.to_thread(dag.prepare, chosen, folder, variables)
        try:
            submitted = await self._submit(submit_file, cwd=folder, environ=variables, after=after)
        except RefusedError:
            # It would pass for the trace of an earlier run.
            if is_first:
                os.remove(submit_file)
            raise
        warnings = (*prepared.warnings, *submitted.warnings)
        return SubmittedDag(submitted.cluster, prepared.rescue_number, warnings, submitted.spooled)

    async def pause(self, workflow: int) -> bool:
        """Start no more nodes; those under way go on. Returns false if it was paused already."""
        return bool(await self._steer(steering.Pause(workflow, True)))

    async def resume(self, workflow: int) -> bool:
        """Let a paused workflow go on. Returns false if it was not paused."""
        return bool(await self._steer(steering.Pause(workflow, False)))

    async def cancel(self, workflow: int, names: Iterable[str]) -> WorkflowResult:
        """Stop nodes and fail them, with no retry. Their descendants become futile."""
        return await self._act(workflow, "cancel", names)

    async def skip(self, workflow: int, names: Iterable[str]) -> WorkflowResult:
        """Stop nodes and call them done, so that their children can start."""
        return await self._act(workflow, "skip", names)

    async def rerun(self, workflow: int, names: Iterable[str]) -> WorkflowResult:
        """Run nodes again, with their descendants. If the workflow has ended, a new one goes on from it."""
        named = list(answers.names(names))
        changed = await workflow_reruns.changed_files(self._views, workflow)
        try:
            result = await self._act(workflow, "rerun", named)
        except RefusedError:
            if (await self._views.workflow(workflow)).ended_at is None:
                raise
            result = await self._continue(workflow, named)
        return replace(result, warnings=(*changed, *result.warnings))

    async def add(
        self, workflow: int, text: str, *, cwd: FilePath | None = None, name: str = "<addition>"
    ) -> WorkflowResult:
        """Add the nodes and edges of some lines of a DAG, which may name the nodes that it has.

        Paths are relative to `cwd`. `name` is what messages call the text.
        """
        from roost.formats import dag

        if await explaining.ask_service(self._connection, workflow, None) is None:
            raise RefusedError(f"{workflow} is not a workflow that is running")
        graph = await workflow_reruns.read_graph(self._views, workflow)
        known, settings = [node["name"] for node in graph.nodes], dag.Settings(**graph.loaded["settings"])
        more = dag.parse_addition(
            text, known, os.path.abspath(cwd or "."), settings=settings, name=name, environ=os.environ
        )
        if not (more.nodes or more.edges or more.category_limits):
            raise RefusedError(f"{name} has nothing to add")
        added = more.nodes
        if self._connection.home.is_logged_in():
            from roost.client.laptop.submitting import add_nodes

            added = await add_nodes(
                self._connection, graph.loaded["dag_files"][0], added, settings, os.environ
            )
        nodes = [asdict(node) for node in added]
        request = steering.AddToGraph(
            workflow, len(known), nodes, more.edges, more.category_limits, more.weak
        )
        return WorkflowResult(workflow, await self._steer(request), tuple(more.warnings))

    async def throttle(
        self,
        workflow: int,
        *,
        max_jobs: int | None = None,
        max_idle: int | None = None,
        max_pre: int | None = None,
        max_post: int | None = None,
        max_hold: int | None = None,
        categories: Mapping[str, int] | None = None,
    ) -> None:
        """Change the limits that are given. 0 is no limit, but in `categories` it lets no node start."""
        given = zip(steering.THROTTLES, (max_jobs, max_idle, max_pre, max_post, max_hold), strict=True)
        limits = {name: limit for name, limit in given if limit is not None}
        if not (limits or categories):
            raise RefusedError("no throttle is given")
        await self._steer(steering.Throttle(workflow, limits, dict(categories or {})))

    async def _act(self, workflow: int, action: steering.NodeAction, names: Iterable[str]) -> WorkflowResult:
        request = steering.ActOnNodes(workflow, action, list(answers.names(names)))
        return WorkflowResult(workflow, await self._steer(request))

    async def _steer(self, request: calls.Request) -> int:
        return steering.Steered(**json.loads(await self._connection.ask(request))).changed

    async def _continue(self, workflow: int, names: list[str]) -> WorkflowResult:
        from roost.formats import dag
        from roost.formats.submit import Description, mirror
        from roost.formats.submit.paths import SPOOL_ID_ATTRIBUTE
        from roost.formats.submit.quoting import literal_string

        if not names:
            raise RefusedError("no node is named")
        rerun, count = await workflow_reruns.plan(self._views, workflow, names)
        dag_file = rerun.loaded["dag_files"][0]
        # Its last files are written just after its end.
        await self._wait(workflow)
        await self._refuse_if_running(dag_file)
        [manager] = await self._views.ads(workflow, scope="all", attributes=["Iwd"])
        text = json.dumps(vars(rerun))
        path = f"{dag_file}.rerun{workflow}-{hashlib.sha256(text.encode()).hexdigest()[:8]}.json"
        lines = [f"MY.{steering.RERUN_ATTRIBUTE} = {literal_string(path)}"]
        if root := mirror.root_of(dag_file):
            from roost.client.laptop.submitting import own_receipt

            # Its graph names the files of this spool.
            lines.append(f'MY.{SPOOL_ID_ATTRIBUTE} = "{own_receipt(self._connection, root).id}"')
        description = Description.from_file(f"{mirror.original(dag_file)}.condor.sub", append=lines)
        dag.write_file(mirror.original(path), text)
        submitted = await self._submit(description, cwd=mirror.original(str(manager.evaluate("Iwd"))))
        return WorkflowResult(submitted.cluster, count, submitted.warnings)

    async def _refuse_if_running(self, dag_file: str) -> None:
        from roost.formats.submit.mirror import original

        for other in await self._views.workflows(live=True):
            is_own, path = other.owner == self._connection.user, os.path.realpath(original(dag_file))
            if is_own and other.dag_file and os.path.realpath(original(other.dag_file)) == path:
                raise RefusedError(f"{original(dag_file)} is running already, as workflow {other.id}")


class DagClient(Blocking[AsyncDagClient]):
    """`AsyncDagClient`, for code that is not asynchronous."""

    submit = blocking(AsyncDagClient.submit)
    pause = blocking(AsyncDagClient.pause)
    resume = blocking(AsyncDagClient.resume)
    cancel = blocking(AsyncDagClient.cancel)
    skip = blocking(AsyncDagClient.skip)
    rerun = blocking(AsyncDagClient.rerun)
    add = blocking(AsyncDagClient.add)
    throttle = blocking(AsyncDagClient.throttle)
