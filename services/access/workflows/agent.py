"""Doing for one workflow whatever its state says is owed. After a crash, that is all there is to go on."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Coroutine, Hashable, Iterable, Sequence
from typing import Any, Protocol

from roost.events import models as ev
from roost.events.errors import RefusedError, RoostError
from roost.formats import dag
from roost.formats.dag.warnings import MAX_WARNING_CHARS, MAX_WARNINGS
from roost.formats.submit import Submission
from roost.protocol.addresses import Address
from roost.protocol.commands import MAX_REASON_CHARS
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.services.access.state import ManagerJob, State
from roost.services.access.workflows import files, loading, subdags, submitting
from roost.services.access.workflows.files import Picture
from roost.services.access.workflows.manager import Manager
from roost.services.access.workflows.scripts import Scripts
from roost.services.model.workflow import Workflow
from roost.services.platform import switch_user
from roost.services.runtime.deputies import Deputies
from roost.services.runtime.objects import ObjectError, Objects

TABLE_EVERY_S = 5
MAX_REFUSAL_CHARS = 20_000

logger = logging.getLogger(__name__)


class Host(Protocol):
    """What an agent needs of access."""

    home: Home
    address: Address
    deputies: Deputies
    state: State
    objects: Objects

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]: ...

    def report(self, events: Sequence[ev.Event]) -> None: ...

    def scheduler_for(self, user: str) -> Connection: ...

    async def still_leading(self) -> float: ...


class Agent:
    def __init__(self, host: Host, workflow: Workflow, job: ManagerJob) -> None:
        self._host = host
        self._workflow = workflow
        self._manager: Manager | None = None
        self._scripts = Scripts(str(host.home.path), workflow.owner, host.deputies, host.still_leading)
        # Work stays here after it is done, until the log says that it is no longer owed.
        self._begun: set[Hashable] = set()
        self._interruptions: dict[int, asyncio.Event] = {}
        self._submitter = submitting.Submitter(
            workflow, host.scheduler_for(workflow.owner), host.deputies, self._warn_of_node
        )
        self._writing = asyncio.Lock()
        self._changed = asyncio.Event()
        host.spawn(self._begin(job))

    def attend(self) -> None:
        workflow, manager = self._workflow, self._manager
        if manager is None:
            return
        owed: dict[Hashable, tuple[Callable[..., Coroutine[Any, Any, None]], Any]] = {}
        if not workflow.loaded and not workflow.refusal:
            owed["load"] = self._load, None
        owed |= {step: (self._run_script, asked) for step, asked in workflow.scripts.items()}
        owed |= {step: (self._submit, asked) for step, asked in workflow.submissions.items()}
        if workflow.held:
            # What was asked for just before the hold, or before a restart, waits for the release.
            owed = {key: work for key, work in owed.items() if key in self._begun or key == "load"}
        owed |= {point: (self._write_save_point, point) for point in workflow.save_points.items()}
        if workflow.ended and not workflow.save_points:
            owed["end"] = self._write_ending, None
        for key, (work, subject) in owed.items():
            if key not in self._begun:
                self._host.spawn(work(manager, subject))
        self._begun = set(owed)
        for step, interrupted in self._interruptions.items():
            if step in workflow.scripts and self._is_interrupted(workflow.scripts[step]):
                interrupted.set()
        self._changed.set()

    async def _begin(self, job: ManagerJob) -> None:
        try:
            inherited = await self._host.objects.environment(job.environment)
        except ObjectError as error:
            logger.warning(
                "workflow %d goes on without its inherited environment: %s", self._workflow.number, error
            )
            inherited = {}
        await self._scripts.end_earlier(self._workflow.scripts.values())
        home = None if self._host.address.authority else str(self._host.home.path)
        self._manager = manager = Manager(job, inherited, home)
        self._node_warnings = dag.NodeWarnings(manager.folder, self._workflow.warnings)
        self.attend()
        await self._keep_files_current(manager)

    async def _load(self, manager: Manager, _: None) -> None:
        number, owner, deputies = self._workflow.number, self._workflow.owner, self._host.deputies
        try:
            found = await deputies.call(owner, loading.read, number, manager)
            loaded, warnings = found[2:]
            events = await asyncio.to_thread(loading.as_events, number, found)
            self._refuse_if_running(loaded.dag_files[0])
            await deputies.call(owner, files.write_beginning, number, manager, loaded.settings.nodes_log)
            self._warn(one for one in warnings[:MAX_WARNINGS] if one not in self._workflow.warnings)
        except Exception as error:
            reason = self._describe(error, MAX_REFUSAL_CHARS)
            events = [ev.WorkflowRefused(occurred_at=time.time(), cluster=number, reason=reason)]
        self._host.report(events)

    def _warn_of_node(self, number: int, submission: Submission) -> None:
        name, graph = self._workflow.nodes[number].name, self._workflow.graph
        self._warn(self._node_warnings.of(name, graph.parents(number), submission))

    def _warn(self, warnings: Iterable[str]) -> None:
        now, number = time.time(), self._workflow.number
        if texts := [warning[:MAX_WARNING_CHARS] for warning in warnings]:
            self._host.report(
                [ev.WorkflowWarned(occurred_at=now, cluster=number, warning=one) for one in texts]
            )
            self._host.spawn(self._say([f"WARNING: {one}" for one in texts]))

    async def _say(self, lines: list[str]) -> None:
        await self._write(files.say, self._manager, *lines)

    def _refuse_if_running(self, dag_file: str) -> None:
        """Another user's workflow does not count, as it can claim any file."""
        for other in self._host.state.workflows.live.values():
            is_rival = other.owner == self._workflow.owner and not other.ended
            if is_rival and other.loaded and other.loaded.dag_files[:1] == [dag_file]:
                raise RefusedError(f"{dag_file} is running already, as workflow {other.number}")

    async def _run_script(self, manager: Manager, asked: ev.ScriptAsked) -> None:
        interrupted = self._interruptions[asked.step] = asyncio.Event()
        if self._is_interrupted(asked):
            interrupted.set()
        node = self._workflow.nodes[asked.node].definition
        try:
            returned, message = await self._scripts.run(asked, node, manager, interrupted)
        except Exception as error:
            returned, message = switch_user.CANNOT_START, self._describe(error, MAX_REASON_CHARS)
        del self._interruptions[asked.step]
        ended = ev.ScriptEnded(
            occurred_at=time.time(),
            cluster=asked.cluster,
            node=asked.node,
            step=asked.step,
            returned=returned,
            message=message,
        )
        self._host.report([ended])

    def _is_interrupted(self, asked: ev.ScriptAsked) -> bool:
        attempt = self._workflow.nodes[asked.node].attempt
        return bool(self._workflow.ended or (attempt and attempt.interruption))

    async def _submit(self, manager: Manager, asked: ev.SubmissionAsked) -> None:
        try:
            node = self._workflow.nodes[asked.node].definition
            if node.kind == "subdag" and asked.step in self._workflow.submissions:
                self._refuse_if_running(os.path.normpath(os.path.join(node.directory, node.submit_file)))
            await self._submitter.submit(asked, manager)
        except Exception as error:
            reason = self._describe(error, MAX_REASON_CHARS)
            self._host.report(
                [
                    ev.SubmissionFailed(
                        occurred_at=time.time(),
                        cluster=asked.cluster,
                        node=asked.node,
                        step=asked.step,
                        reason=reason,
                    )
                ]
            )

    async def _write_save_point(self, manager: Manager, point: tuple[int, int]) -> None:
        node, moves = point
        await self._write(Picture.write_save_point, Picture(self._workflow, manager, moves), node)
        self._host.report(
            [ev.SavePointWritten(occurred_at=time.time(), cluster=self._workflow.number, node=node)]
        )

    async def _write_ending(self, manager: Manager, _: None) -> None:
        workflow = self._workflow
        if workflow.loaded:
            outdated = [
                node.definition for node in workflow.nodes if subdags.must_start_afresh(workflow, node)
            ]
            picture = Picture(workflow, manager)
            problems = [
                await self._write(files.retire_rescue_files, workflow.number, outdated) if outdated else None,
                await self._write(Picture.write_rescue_file, picture),
            ]
            self._warn(
                f"the rescue files are not up to date, so submit with -force next time: {problem}"
                for problem in problems
                if problem
            )
            await self._write(Picture.write_ending, picture)
        await self._write(files.write_last_words, self._workflow.ended, self._workflow.refusal, manager)
        self._host.report([ev.WorkflowFilesWritten(occurred_at=time.time(), cluster=self._workflow.number)])

    async def _keep_files_current(self, manager: Manager) -> None:
        workflow = self._workflow
        while not workflow.counted and not workflow.ended:
            self._changed.clear()
            await self._changed.wait()
        if workflow.loaded is None:
            return
        status, dot = workflow.loaded.status_file, workflow.loaded.dot_file
        if dot:
            await self._write(Picture.write_dot_file, Picture(workflow, manager))
        if status:
            self._host.spawn(
                self._repeat(manager, Picture.write_status_file, status.min_seconds, status.always_update)
            )
        if dot and dot.update:
            self._host.spawn(self._repeat(manager, Picture.write_dot_file, TABLE_EVERY_S))
        await self._repeat(manager, Picture.write_table, TABLE_EVERY_S)

    async def _repeat(
        self, manager: Manager, write: Callable[[Picture], None], every_s: float, always: bool = False
    ) -> None:
        workflow, written = self._workflow, None
        while not workflow.ended:
            began = time.monotonic()
            if always or written != (workflow.counted, workflow.held):
                written = workflow.counted, workflow.held
                await self._write(write, Picture(workflow, manager))
            # A picture of a very large workflow takes long enough to matter.
            await asyncio.sleep(max(1, every_s, 20 * (time.monotonic() - began)))

    async def _write(self, write: Callable[..., None], *arguments: Any) -> str | None:
        """One at a time and in order, so that no earlier picture overwrites the last. Returns any fault."""
        async with self._writing:
            try:
                await self._host.deputies.call(self._workflow.owner, write, *arguments)
            except Exception as error:
                problem = self._describe(error, MAX_REASON_CHARS)
                logger.warning("cannot write a file of workflow %d: %r", self._workflow.number, problem)
                return problem
        return None

    def _describe(self, error: Exception, most_chars: int) -> str:
        """One odd workflow must not take down access, which would meet it again after every restart."""
        if not isinstance(error, RoostError | ValueError | OSError):
            logger.error("a workflow met an internal error", exc_info=error)
        reason = self._host.deputies.explained(self._workflow.owner, str(error))
        return reason[:most_chars].encode(errors="replace").decode()
