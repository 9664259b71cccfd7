"""The files that DAGMan writes. All of this is a deputy's work."""

import itertools
import logging
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from roost.events import models as ev
from roost.formats import dag
from roost.formats.dag import NodeStatus
from roost.formats.dag.words import path_in
from roost.formats.text import read_text
from roost.services.access.workflows.manager import Manager
from roost.services.access.workflows.progress import Progress
from roost.services.platform import syncing

logger = logging.getLogger(__name__)


def exists(path: str) -> bool:
    return os.path.exists(path)


def write_save_point(progress: Progress, number: int) -> None:
    node = progress.nodes[number]
    text = dag.save_point_text(node, progress.nodes, progress.node_states, progress.now)
    _write(progress, node.save_point_file, text, keep_old=True)


def write_table(progress: Progress) -> None:
    pairs = zip(progress.nodes, progress.node_states, strict=True)
    counts = Counter(state.status for node, state in pairs if node.kind != "service")
    _append(progress.manager.file(".dagman.out"), dag.status_table(counts, progress.now))


def write_status_file(progress: Progress) -> None:
    if wanted := progress.loaded.status_file:
        outcome: dag.Outcome = "held" if progress.held else "running"
        if progress.ended:
            outcome = "success" if progress.ended.outcome == "succeeded" else progress.ended.outcome
        names = progress.manager.options.dag_files
        text = dag.node_status_text(
            names, progress.nodes, progress.node_states, outcome, progress.now, wanted.min_seconds
        )
        _write(progress, wanted.path, text)


def write_dot_file(progress: Progress) -> None:
    if wanted := progress.loaded.dot_file:
        paths = (f"{wanted.path}.{number}" for number in itertools.count())
        path = wanted.path if wanted.overwrite else next(path for path in paths if not os.path.exists(path))
        with _best_effort(path):
            header = read_text(Path(wanted.header_file)) if wanted.header_file else ""
            names = [node.name for node in progress.nodes]
            at_start = [NodeStatus.DONE if node.done else NodeStatus.NOT_READY for node in progress.nodes]
            statuses = [state.status for state in progress.node_states] if wanted.update else at_start
            _write(progress, path, dag.dagman_dot_text(names, progress.edges, statuses, progress.now, header))


def write_rescue_file(progress: Progress) -> None:
    """Unless a new one takes their place, the earlier ones are retired, as they describe an older run."""
    ended, options, folder = progress.ended, progress.manager.options, progress.manager.folder
    assert ended
    has_failed = ended.exit_code != 0 or progress.dag_status != 0
    if has_failed and progress.loaded.rescue_file:
        text = dag.rescue_text(
            options, progress.loaded.settings, progress.nodes, progress.node_states, progress.now
        )
        dag.write_file(progress.loaded.rescue_file, text, mode=0o666 & ~progress.manager.umask)
    elif progress.loaded.continues:
        dag.set_rescue_files_aside(options, folder)
    else:
        dag.retire_rescue_files(options, folder, f"workflow {progress.number} ran after it")


def write_ending(progress: Progress) -> None:
    ended = progress.ended
    assert ended
    parent = progress.manager.ad.get("DAGManJobId")
    metrics = dag.metrics_text(
        progress.nodes,
        progress.node_states,
        manager_id=progress.number,
        parent_manager_id=parent if isinstance(parent, int) else None,
        rescue_number=progress.loaded.rescue_number,
        started=progress.started_at,
        ended=ended.occurred_at,
        exit_code=ended.exit_code,
        dag_status=progress.dag_status,
    )
    _write(progress, progress.manager.file(".metrics"), metrics)
    write_status_file(progress)
    if progress.loaded.dot_file and progress.loaded.dot_file.update:
        write_dot_file(progress)
    write_table(progress)
    pairs = zip(progress.nodes, progress.node_states, strict=True)
    say(
        progress.manager,
        progress.now,
        *(f"Node {node.name}: {state.details}" for node, state in pairs if state.has_failed),
    )


def _write(progress: Progress, path: str | None, text: str, keep_old: bool = False) -> None:
    if path:
        with _best_effort(path):
            dag.write_file(path, text, keep_old=keep_old, mode=0o666 & ~progress.manager.umask)


def write_beginning(manager: Manager, now: float, loaded: ev.WorkflowLoaded) -> None:
    for path in (loaded.settings.nodes_log, manager.path("Out"), manager.path("Err")):
        _append(path, "")
    more = f"`roost dag status {loaded.cluster}` and `roost log {loaded.cluster}` tell more."
    say(manager, now, f"Workflow {loaded.cluster} STARTING UP. {more}")


def write_last_words(manager: Manager, now: float, ended: ev.WorkflowEnded, refusal: str | None) -> None:
    if refusal:
        _append(manager.path("Err"), refusal + "\n")
    say(manager, now, ended.reason, f"**** Workflow {ended.cluster} EXITING WITH STATUS {ended.exit_code}")
    appended = [manager.file(".dagman.out"), manager.path("Err")]
    syncing.sync([*appended, *map(os.path.dirname, appended)])


def retire_rescue_files(number: int, subdags: list[dag.Node]) -> None:
    for node in subdags:
        reason = f"workflow {number} made the inputs of this sub-DAG anew"
        dag.retire_rescue_files(dag.Options([node.submit_file]), node.directory, reason)


def say(manager: Manager, now: float, *lines: str) -> None:
    stamp = time.strftime("%m/%d/%y %H:%M:%S", time.localtime(now))
    with _best_effort("the .dagman.out file"):
        _append(manager.file(".dagman.out"), "".join(f"{stamp} {line}\n" for line in lines))


def append_debug(
    asked: ev.ScriptAsked, node: dag.Node, returned: int, now: float, stdout: IO[bytes], stderr: IO[bytes]
) -> None:
    script: dag.Script = getattr(node, asked.script)
    banner = (
        f"*** Node={node.name} Type={asked.script.upper()} Status={returned} "
        f"Completion={int(now)} Cmd='{' '.join([script.argv[0], *asked.argv[1:]])}'\n"
    )
    streams = {"stdout": [stdout], "stderr": [stderr], "all": [stdout, stderr]}[script.debug_streams]
    with open(path_in(node.directory, script.debug_file or ""), "ab") as file:
        file.write(banner.encode())
        for stream in streams:
            stream.seek(0)
            file.writelines(stream)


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
