"""Which steps one workflow is owed, by its state. After a crash, that is all there is to go on."""

import logging
import posixpath
import signal
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import Any

from roost.events import models as ev
from roost.events.errors import RefusedError, RoostError
from roost.formats import dag
from roost.formats.dag.warnings import MAX_WARNING_CHARS, MAX_WARNINGS
from roost.formats.submit import Submission
from roost.protocol.commands import MAX_REASON_CHARS
from roost.services.access.agenda import Agenda, Pause, Plan, Slots
from roost.services.access.effects import (
    HaltedError,
    KillScript,
    Load,
    LookFor,
    OpenWorkflow,
    RunScript,
    WriteFiles,
)
from roost.services.access.state import State
from roost.services.access.user_logs.writing import UserLogs
from roost.services.access.workflows.progress import Progress
from roost.services.access.workflows.submitting import Submitter, must_start_afresh

TABLE_EVERY_S = 5
HALT_LOOK_S = 1
MAX_REFUSAL_CHARS = 20_000
# What a script returns if it cannot start, as in a shell.
CANNOT_START = 127

logger = logging.getLogger(__name__)


class WorkflowSteps:
    def __init__(self, agenda: Agenda, state: State, number: int, logs: UserLogs | None = None) -> None:
        self._logs = logs
        self._agenda, self._state, self._workflow = agenda, state, state.workflows.live[number]
        self._is_open = False
        # Work stays here after it is done, until the log says that it is no longer owed.
        self._begun: set[Hashable] = set()
        self._running: dict[int, ev.ScriptAsked] = {}
        self._writing = Slots(agenda, 1)
        agenda.begin(self._open())

    def attend(self) -> None:
        if not self._is_open:
            return
        workflow = self._workflow
        owed: dict[Hashable, tuple[Callable[[Any], Plan[None]], Any]] = {}
        if not workflow.loaded and not workflow.refusal:
            owed["load"] = self._load, None
        owed |= {step: (self._run_script, asked) for step, asked in workflow.scripts.items()}
        owed |= {step: (self._submit, asked) for step, asked in workflow.submissions.items()}
        if workflow.held:
            # What was asked for just before the hold, or before a restart, waits for the release.
            owed = {key: work for key, work in owed.items() if key in self._begun or key == "load"}
        owed |= {point: (self._write_save_point, point) for point in workflow.save_points.items()}
        if workflow.halted_at:
            owed["halt", workflow.halted_at] = self._watch_halt_file, workflow.halted_at
        if workflow.ended and not workflow.save_points:
            owed["end"] = self._write_ending, None
        if workflow.loaded and (workflow.counted or workflow.ended):
            owed["progress"] = self._keep_files_current, workflow.loaded
        for key, (plan, subject) in owed.items():
            if key not in self._begun:
                self._agenda.begin(plan(subject))
        self._begun = set(owed)
        for asked in list(filter(self._is_interrupted, self._running.values())):
            self._agenda.begin(iter(KillScript(self._running.pop(asked.step))))

    def _open(self) -> Plan[None]:
        workflow, job = self._workflow, self._state.managers[self._workflow.number]
        self._manager = yield from OpenWorkflow(workflow.number, job, list(workflow.scripts.values()))
        self._node_warnings = dag.NodeWarnings(self._manager.folder, workflow.warnings)
        self._submitter = Submitter(self._agenda, workflow, self._manager, self._warn_of_node)
        self._is_open = True
        self.attend()

    def _load(self, _: None) -> Plan[None]:
        number, owner = self._workflow.number, self._workflow.owner
        try:
            graph, loaded, warnings = yield from Load(owner, number, self._manager)
            self._refuse_if_running(loaded.dag_files[0])
            yield from WriteFiles(owner, "write_beginning", (self._manager, self._agenda.now.wall, loaded))
        except Exception as error:
            self._record(ev.WorkflowRefused, reason=_describe(error, MAX_REFUSAL_CHARS))
        else:
            self._warn(one for one in warnings[:MAX_WARNINGS] if one not in self._workflow.warnings)
            self._agenda.decision.events += [*graph, loaded]

    def _warn_of_node(self, number: int, submission: Submission) -> None:
        name, graph = self._workflow.nodes[number].name, self._workflow.graph
        self._warn(self._node_warnings.of(name, graph.parents(number), submission))

    def _warn(self, warnings: Iterable[str]) -> None:
        if texts := [warning[:MAX_WARNING_CHARS] for warning in warnings]:
            for text in texts:
                self._record(ev.WorkflowWarned, warning=text)
            lines = [f"WARNING: {text}" for text in texts]
            self._agenda.begin(self._write("say", self._manager, self._agenda.now.wall, *lines))

    def _refuse_if_running(self, dag_file: str) -> None:
        """Another user's workflow does not count, as it can claim any file."""
        for other in self._state.workflows.live.values():
            is_rival = other.owner == self._workflow.owner and not other.ended
            if is_rival and other.loaded and other.loaded.dag_files[:1] == [dag_file]:
                raise RefusedError(f"{dag_file} is running already, as workflow {other.number}")

    def _run_script(self, asked: ev.ScriptAsked) -> Plan[None]:
        node, self._running[asked.step] = self._workflow.nodes[asked.node].definition, asked
        returned, message = -int(signal.SIGKILL), None
        try:
            may_halt = asked.script == "pre" and self._workflow.nodes[asked.node].is_ordinary
            if may_halt and (yield from LookFor(self._workflow.owner, self._manager.halt_file)):
                self._running.pop(asked.step, None)
                self._record(ev.StepWithheld, node=asked.node, step=asked.step)
                return
            while not self._is_interrupted(asked):
                if outcome := (yield from RunScript(self._workflow.owner, asked, node, self._manager)):
                    returned, message = outcome
                    break
                logger.warning("a script of workflow %d was killed, as access lost its lease", asked.cluster)
        except Exception as error:
            returned, message = CANNOT_START, _describe(error)
        self._running.pop(asked.step, None)
        self._record(ev.ScriptEnded, node=asked.node, step=asked.step, returned=returned, message=message)

    def _is_interrupted(self, asked: ev.ScriptAsked) -> bool:
        attempt = self._workflow.nodes[asked.node].attempt
        return bool(self._workflow.ended or (attempt and attempt.interruption))

    def _submit(self, asked: ev.SubmissionAsked) -> Plan[None]:
        try:
            if (node := self._workflow.nodes[asked.node].definition).kind == "subdag":
                self._refuse_if_running(posixpath.normpath(posixpath.join(node.directory, node.submit_file)))
            yield from self._submitter.submit(asked)
        except HaltedError:
            self._record(ev.StepWithheld, node=asked.node, step=asked.step)
        except Exception as error:
            self._record(ev.SubmissionFailed, node=asked.node, step=asked.step, reason=_describe(error))

    def _watch_halt_file(self, found_at: int) -> Plan[None]:
        workflow, path = self._workflow, self._manager.halt_file
        line = f"DAG is halted because halt file {path} exists"
        yield from self._write("say", self._manager, self._agenda.now.wall, line)
        while workflow.halted_at == found_at and not workflow.stopping and not workflow.ended:
            with suppress(RoostError, OSError, RuntimeError):
                if not (yield from LookFor(workflow.owner, path)) and not workflow.ended:
                    self._record(ev.HaltLifted)
                    return
            yield from Pause(HALT_LOOK_S)

    def _write_save_point(self, point: tuple[int, int]) -> Plan[None]:
        node, moves = point
        yield from self._write("write_save_point", self._progress(moves), node)
        self._record(ev.SavePointWritten, node=node)

    def _write_ending(self, _: None) -> Plan[None]:
        workflow = self._workflow
        if workflow.loaded:
            outdated = [node.definition for node in workflow.nodes if must_start_afresh(workflow, node)]
            progress = self._progress()
            problems = [
                (yield from self._write("retire_rescue_files", workflow.number, outdated))
                if outdated
                else None,
                (yield from self._write("write_rescue_file", progress)),
            ]
            self._warn(
                f"the rescue files are not up to date, so submit with -force next time: {problem}"
                for problem in filter(None, problems)
            )
            yield from self._write("write_ending", progress)
            if workflow.loaded.job_state_log and self._logs:
                yield from self._logs.reach(
                    self._state.cursor.sequence, workflow.owner, None, workflow.number
                )
        now = self._agenda.now.wall
        yield from self._write("write_last_words", self._manager, now, workflow.ended, workflow.refusal)
        self._record(ev.WorkflowFilesWritten)

    def _keep_files_current(self, loaded: ev.WorkflowLoaded) -> Plan[None]:
        status, dot = loaded.status_file, loaded.dot_file
        if dot:
            yield from self._write("write_dot_file", self._progress())
        self._agenda.begin(self._repeat("write_table", TABLE_EVERY_S))
        if status:
            self._agenda.begin(self._repeat("write_status_file", status.min_seconds, status.always_update))
        if dot and dot.update:
            self._agenda.begin(self._repeat("write_dot_file", TABLE_EVERY_S))

    def _repeat(self, writer: str, every_s: float, always: bool = False) -> Plan[None]:
        workflow, written = self._workflow, None
        while not workflow.ended:
            began = self._agenda.now.monotonic
            if always or written != (workflow.counted, workflow.held):
                written = workflow.counted, workflow.held
                yield from self._write(writer, self._progress())
            # The progress of a very large workflow takes long to gather.
            yield from Pause(max(1, every_s, 20 * (self._agenda.now.monotonic - began)))

    def _progress(self, moves: int | None = None) -> Progress:
        return Progress(self._workflow, self._manager, self._agenda.now.wall, moves)

    def _write(self, writer: str, *arguments: object) -> Plan[str | None]:
        """One at a time and in order, so that no earlier state overwrites the last. Returns any fault."""
        try:
            yield from self._writing.run(WriteFiles(self._workflow.owner, writer, arguments))
        except Exception as error:
            problem = _describe(error)
            logger.warning("cannot write a file of workflow %d: %r", self._workflow.number, problem)
            return problem
        return None

    def _record(self, kind: type[ev.Event], **fields: object) -> None:
        self._agenda.record(kind, cluster=self._workflow.number, **fields)


def _describe(error: Exception, most_chars: int = MAX_REASON_CHARS) -> str:
    """One odd workflow must not take down access, which would meet it again after every restart."""
    if not isinstance(error, RoostError | ValueError | OSError):
        logger.error("a workflow met an internal error", exc_info=error)
    return str(error)[:most_chars].encode(errors="replace").decode()
