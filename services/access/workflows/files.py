"""The files that DAGMan writes. A `Picture` is taken on the event loop and written by a deputy."""

import itertools
import logging
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from roost.events import models as ev
from roost.formats import dag
from roost.formats.dag import NodeProgress, NodeStatus
from roost.services.access.workflows.manager import Manager
from roost.services.model.workflow import Node, Workflow
from roost.services.platform import syncing

_STATUSES = {
    "waiting": NodeStatus.NOT_READY,
    "stopped": NodeStatus.ERROR,
    "ready": NodeStatus.READY,
    "pre": NodeStatus.PRERUN,
    "queued": NodeStatus.SUBMITTED,
    "post": NodeStatus.POSTRUN,
    "done": NodeStatus.DONE,
    "failed": NodeStatus.ERROR,
    "futile": NodeStatus.FUTILE,
}

logger = logging.getLogger(__name__)


class Picture:
    """A loaded workflow at one moment. With `moves`, only the nodes that were done by then count as done."""

    def __init__(self, workflow: Workflow, manager: Manager, moves: int | None = None) -> None:
        assert workflow.loaded
        self._manager, self._loaded, self._ended = manager, workflow.loaded, workflow.ended
        self._number, self._started_at = workflow.number, workflow.started_at
        self._held, self._dag_status = workflow.held, workflow.dag_status
        self._nodes = [node.definition for node in workflow.nodes]
        self._edges = list(workflow.graph.edges)
        self._progress = [
            _progress(node) if moves is None or node.done_at <= moves else NodeProgress()
            for node in workflow.nodes
        ]

    def write_save_point(self, number: int) -> None:
        node = self._nodes[number]
        text = dag.save_point_text(node, self._nodes, self._progress, time.time())
        self._write(node.save_point_file, text, keep_old=True)

    def write_table(self) -> None:
        pairs = zip(self._nodes, self._progress, strict=True)
        counts = Counter(state.status for node, state in pairs if node.kind != "service")
        _append(self._manager.file(".dagman.out"), dag.status_table(counts, time.time()))

    def write_status_file(self) -> None:
        if wanted := self._loaded.status_file:
            outcome: dag.Outcome = "held" if self._held else "running"
            if self._ended:
                outcome = "success" if self._ended.outcome == "succeeded" else self._ended.outcome
            names = self._manager.options.dag_files
            text = dag.node_status_text(
                names, self._nodes, self._progress, outcome, time.time(), wanted.min_seconds
            )
            self._write(wanted.path, text)

    def write_dot_file(self) -> None:
        if wanted := self._loaded.dot_file:
            paths = (f"{wanted.path}.{number}" for number in itertools.count())
            path = (
                wanted.path if wanted.overwrite else next(path for path in paths if not os.path.exists(path))
            )
            with _best_effort(path):
                header = Path(wanted.header_file).read_text("utf-8-sig") if wanted.header_file else ""
                names = [node.name for node in self._nodes]
                at_start = [NodeStatus.DONE if node.done else NodeStatus.NOT_READY for node in self._nodes]
                statuses = [state.status for state in self._progress] if wanted.update else at_start
                self._write(path, dag.dagman_dot_text(names, self._edges, statuses, time.time(), header))

    def write_rescue_file(self) -> None:
        """Unless a new one takes their place, the earlier ones are retired, as they describe an older run."""
        ended, options, folder = self._ended, self._manager.options, self._manager.folder
        assert ended
        has_failed = ended.exit_code != 0 or self._dag_status != 0
        if has_failed and self._loaded.rescue_file:
            text = dag.rescue_text(options, self._loaded.settings, self._nodes, self._progress, time.time())
            dag.write_file(self._loaded.rescue_file, text, mode=0o666 & ~self._manager.umask)
        elif self._loaded.continues:
            dag.set_rescue_files_aside(options, folder)
        else:
            dag.retire_rescue_files(options, folder, f"workflow {self._number} ran after it")

    def write_ending(self) -> None:
        ended = self._ended
        assert ended
        parent = self._manager.ad.get("DAGManJobId")
        metrics = dag.metrics_text(
            self._nodes,
            self._progress,
            manager_id=self._number,
            parent_manager_id=parent if isinstance(parent, int) else None,
            rescue_number=self._loaded.rescue_number,
            started=self._started_at,
            ended=ended.occurred_at,
            exit_code=ended.exit_code,
            dag_status=self._dag_status,
        )
        self._write(self._manager.file(".metrics"), metrics)
        self.write_status_file()
        if self._loaded.dot_file and self._loaded.dot_file.update:
            self.write_dot_file()
        self.write_table()
        pairs = zip(self._nodes, self._progress, strict=True)
        say(
            self._manager,
            *(f"Node {node.name}: {state.details}" for node, state in pairs if state.has_failed),
        )

    def _write(self, path: str | None, text: str, keep_old: bool = False) -> None:
        if path:
            with _best_effort(path):
                dag.write_file(path, text, keep_old=keep_old, mode=0o666 & ~self._manager.umask)


def write_beginning(number: int, manager: Manager, nodes_log: str) -> None:
    for path in (nodes_log, *(os.path.join(manager.folder, manager.text(name)) for name in ("Out", "Err"))):
        _append(path, "")
    say(
        manager,
        f"Workflow {number} STARTING UP. `roost dag status {number}` and `roost log {number}` tell more.",
    )


def write_last_words(ended: ev.WorkflowEnded, refusal: str | None, manager: Manager) -> None:
    if refusal:
        _append(os.path.join(manager.folder, manager.text("Err")), refusal + "\n")
    say(manager, ended.reason, f"**** Workflow {ended.cluster} EXITING WITH STATUS {ended.exit_code}")
    appended = [manager.file(".dagman.out"), os.path.join(manager.folder, manager.text("Err"))]
    syncing.sync([*appended, *map(os.path.dirname, appended)])


def retire_rescue_files(number: int, subdags: list[dag.Node]) -> None:
    for node in subdags:
        reason = f"workflow {number} made the inputs of this sub-DAG anew"
        dag.retire_rescue_files(dag.Options([node.submit_file]), node.directory, reason)


def say(manager: Manager, *lines: str) -> None:
    stamp = time.strftime("%m/%d/%y %H:%M:%S")
    with _best_effort("the .dagman.out file"):
        _append(manager.file(".dagman.out"), "".join(f"{stamp} {line}\n" for line in lines))


def _append(path: str, text: str) -> None:
    with _best_effort(path), open(path, "a", encoding="utf-8") as file:
        file.write(text)


@contextmanager
def _best_effort(path: str) -> Iterator[None]:
    """The log has all that these files say, so a workflow is not stopped for want of one."""
    try:
        yield
    except (OSError, ValueError) as error:
        logger.warning("cannot write %s: %s", path, error)


def _progress(node: Node) -> NodeProgress:
    attempt = node.attempt
    if attempt is None or node.status != "queued":
        return NodeProgress(
            _STATUSES[node.status], node.reason, node.retries_used, cut_short=node.status == "stopped"
        )
    jobs = attempt.statuses
    queued = jobs["idle"] + jobs["running"] + jobs["held"]
    status = NodeStatus.SUBMITTED if attempt.jobs else NodeStatus.READY
    return NodeProgress(status, "", node.retries_used, queued, jobs["idle"], jobs["held"])
