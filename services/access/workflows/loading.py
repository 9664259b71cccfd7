"""Reading a workflow's files: its DAG into events, each small enough for a commit, and its nodes' jobs."""

import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter

from roost.events import models as ev
from roost.events.commits import encode_event
from roost.events.errors import RefusedError, RoostError
from roost.formats import dag
from roost.formats.dag import job_state_log
from roost.formats.dag.graph import by_strength
from roost.formats.submit import Submission, spooling
from roost.formats.submit.submission import SPOOL_ATTRIBUTE
from roost.protocol.commands import MAX_PART_BYTES, MAX_SMALL_JOBS
from roost.protocol.steering import RERUN_ATTRIBUTE, Rerun
from roost.services.access.effects import Expand
from roost.services.access.workflows.manager import Manager

NODES_PER_EVENT = 1000
NUMBERS_PER_EVENT = 20_000

# The nodes, the edges, the indexes of the weak ones, the event that follows them, and warnings.
Found = tuple[list[dag.Node], list[dag.Edge], list[int], ev.WorkflowLoaded, list[str]]

logger = logging.getLogger(__name__)


def read(number: int, now: float, manager: Manager) -> Found:
    """A deputy's work. Raises `OSError`, `ValueError` or `RefusedError` if a file is missing or faulty."""
    if rerun_file := manager.text(RERUN_ATTRIBUTE):
        return _from_rerun(number, now, manager, rerun_file)
    return _from_dag_files(number, now, manager)


def expand_each(asked: list[Expand]) -> list[Submission | str | bool | None]:
    """A deputy's work. A string says what is wrong with that node's description; True, that it is halted."""
    found: list[Submission | str | bool | None] = []
    for each in asked:
        try:
            found.append(True if each.halt_file and os.path.exists(each.halt_file) else expand(each))
        except Exception as error:
            # Whatever it is, it fails this node alone.
            if not isinstance(error, RoostError | ValueError | OSError):
                logger.exception("cannot read the description of node %s: %r", each.node.name, error)
            found.append(str(error))
    return found


def expand(asked: Expand) -> Submission | None:
    description = dag.node_description(asked.node, asked.facts)
    if asked.is_numbered:
        submission = description.expand(asked.context)
    elif (small := description.expand_unnumbered(asked.context, MAX_SMALL_JOBS)) is None:
        return None
    else:
        submission = small
    if (
        asked.facts.settings.one_job_per_node
        and submission.count > 1
        and "MinHosts" not in submission.groups[0].shared
    ):
        raise RefusedError(f"it queues {submission.count} jobs, and DAGMAN_PROHIBIT_MULTI_JOBS allows one")
    if not submission.needs_preparing:
        return submission
    if any(ad.get(SPOOL_ATTRIBUTE) for ad in submission.ads()):
        raise RefusedError(
            "nothing would collect the outputs of a node that has spool_files. Remove that line"
        )
    return spooling.prepare(submission, asked.context.environ.get("ROOST_HOME"))


def graph_events(
    nodes: list[dag.Node], edges: list[dag.Edge], weak: list[int], loaded: ev.WorkflowLoaded
) -> list[ev.Event]:
    if len(encode_event(loaded)) > MAX_PART_BYTES:
        raise RefusedError("the workflow has too many categories")
    events: list[ev.Event] = [ev.WorkflowLoading(occurred_at=loaded.occurred_at, cluster=loaded.cluster)]
    for first in range(0, len(nodes), NODES_PER_EVENT):
        events += _nodes(loaded, first, nodes[first : first + NODES_PER_EVENT])
    for is_weak, alike in zip((None, True), by_strength(edges, weak), strict=True):
        events += [_extension(loaded, len(nodes), [], some, is_weak) for some in _edge_groups(alike)]
    return events


def _from_dag_files(number: int, now: float, manager: Manager) -> Found:
    options = manager.options
    found = dag.load(options, manager.folder, manager.environ, check_submit_files=False)
    loaded = ev.WorkflowLoaded(
        occurred_at=now,
        cluster=number,
        dag_files=[os.path.normpath(os.path.join(manager.folder, name)) for name in options.dag_files],
        settings=found.settings,
        category_limits=found.category_limits,
        goal=found.goal,
        rescue_number=found.rescue_number,
        afresh=not (found.rescue_number or options.load_save or options.rescue_file),
        rescue_file=dag.next_rescue_path(options, manager.folder, found.settings),
        status_file=found.status_file,
        dot_file=found.dot_file,
        digests=found.digests,
        job_state_log=job_state_log.continued(found.job_state_log) if found.job_state_log else None,
    )
    nodes = job_state_log.with_tags(found.nodes) if found.job_state_log else found.nodes
    return nodes, found.edges, found.weak, loaded, found.warnings


def _from_rerun(number: int, now: float, manager: Manager, path: str) -> Found:
    rerun = TypeAdapter(Rerun).validate_json(Path(manager.folder, path).read_bytes())
    nodes = TypeAdapter(list[dag.Node]).validate_python(rerun.nodes)
    earlier = ev.WorkflowLoaded.model_validate_json(json.dumps(rerun.loaded))
    named = [node for ends in (*rerun.edges, earlier.failed) for group in ends for node in group]
    if not all(0 <= node < len(nodes) for node in named) or dag.find_cycle(len(nodes), rerun.edges):
        raise RefusedError(f"{path} is damaged")
    rescue_file = dag.next_rescue_path(manager.options, manager.folder, earlier.settings)
    update: dict[str, object] = {
        "occurred_at": now,
        "cluster": number,
        "rescue_file": rescue_file,
        "afresh": False,
    }
    if earlier.job_state_log:
        update["job_state_log"] = job_state_log.continued(earlier.job_state_log.path)
    return nodes, rerun.edges, rerun.weak, earlier.model_copy(update=update), []


def _nodes(loaded: ev.WorkflowLoaded, first: int, nodes: list[dag.Node]) -> list[ev.Event]:
    event = _extension(loaded, first, nodes, [])
    if len(encode_event(event)) <= MAX_PART_BYTES:
        return [event]
    if len(nodes) == 1:
        raise RefusedError(f"node {nodes[0].name} is described in more than {MAX_PART_BYTES // 1024} KiB")
    half = len(nodes) // 2
    return _nodes(loaded, first, nodes[:half]) + _nodes(loaded, first + half, nodes[half:])


def _edge_groups(edges: list[dag.Edge]) -> Iterator[list[dag.Edge]]:
    group: list[dag.Edge] = []
    size = 0
    for parents, children in edges:
        for some_parents in _slices(parents):
            for some_children in _slices(children):
                if group and size + len(some_parents) + len(some_children) > NUMBERS_PER_EVENT:
                    yield group
                    group, size = [], 0
                group.append((some_parents, some_children))
                size += len(some_parents) + len(some_children)
    if group:
        yield group


def _slices(numbers: list[int]) -> Iterator[list[int]]:
    return (numbers[start : start + NUMBERS_PER_EVENT] for start in range(0, len(numbers), NUMBERS_PER_EVENT))


def _extension(
    of: ev.WorkflowLoaded, first: int, nodes: list[dag.Node], edges: list[dag.Edge], weak: bool | None = None
) -> ev.Event:
    return ev.GraphExtended(
        occurred_at=of.occurred_at, cluster=of.cluster, first_node=first, nodes=nodes, edges=edges, weak=weak
    )
