"""Tries the nodes' submit descriptions before anything runs."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from roost.formats.dag.errors import Report
from roost.formats.dag.limits import MAX_CHECKED_DESCRIPTIONS
from roost.formats.dag.model import Edge, Node, Settings
from roost.formats.dag.submitting import NodeFacts, describe
from roost.formats.errors import FormatError
from roost.formats.submit import Context
from roost.formats.submit.context import read_file
from roost.formats.submit.errors import Place, show

# Faults that lie in the files around a description, which may change before its node starts.
_PASSING = re.compile(
    r"No such file or directory|Permission denied|is empty or not a file|no queue statement"
)
_RUNS_COMMAND = re.compile(r"^[ \t]*(?:include\b[^:\n]*\bcommand\b|(?:include|queue)\b.*\|\s*$)", re.I | re.M)


def check_nodes(
    nodes: Iterable[tuple[int, Node, Place]],
    edges: Sequence[Edge],
    settings: Settings,
    context: Context,
    report: Report,
    subdag_faults: Callable[[Node], list[str]],
) -> None:
    """Of the nodes that share a description, a folder and the names of their VARS, only one is tried."""
    waiting = {child for _, children in edges for child in children}
    seen: set[object] = set()
    programs: set[tuple[str, str]] = set()
    faults: set[str] = set()
    tried = 0
    for index, node, place in nodes:
        if node.done:
            continue
        for script in (node.pre, node.post, node.hold):
            if script and (program := (node.directory, script.argv[0])) not in programs:
                programs.add(program)
                _check_program(os.path.join(*program), place, report)
        may_change = index in waiting or node.pre is not None or node.kind == "final"
        key = node.directory, node.submit_file, node.inline, may_change, *node.vars, None, *node.append_vars
        if node.noop or key in seen:
            continue
        seen.add(key)
        path = os.path.join(node.directory, node.submit_file)
        if node.inline is None and not os.path.exists(path):
            what = "DAG file" if node.kind == "subdag" else "submit file"
            message = f"the {what} {show(node.submit_file)} of node {node.name} does not exist yet"
            if path not in seen:
                report.warn(place, message, "missing files")
            seen.add(path)
            continue
        if node.kind == "subdag":
            # A subdag's file is often written anew by what runs before it.
            for inner in subdag_faults(node):
                (report.warn if may_change else report.fault)(place, f"subdag {node.name}: {inner}")
            continue
        tried += 1
        if tried == MAX_CHECKED_DESCRIPTIONS + 1:
            report.warn(place, f"only the first {tried - 1:,} different submit descriptions were checked")
        fault = _fault(node, path, settings, context) if tried <= MAX_CHECKED_DESCRIPTIONS else None
        if fault is None:
            continue
        # A POST script may be there to forgive just this.
        if _PASSING.search(fault) and (may_change or node.post or node.kind == "service"):
            report.warn(place, f"node {node.name} could not start now: {fault}", "files that nodes need")
        elif fault not in faults:
            faults.add(fault)
            report.fault(place, f"node {node.name}: {fault}")


def _check_program(path: str, place: Place, report: Report) -> None:
    if not os.access(path, os.X_OK):
        problem = "is not executable" if os.path.exists(path) else "does not exist yet"
        report.warn(place, f"the script {show(path)} {problem}", "scripts")


def _fault(node: Node, path: str, settings: Settings, context: Context) -> str | None:
    try:
        description = describe(
            node, NodeFacts(manager_id=context.cluster, settings=settings), node.submit_file
        )
        # A command may have effects, so it runs only when its node starts.
        if not _RUNS_COMMAND.search(node.inline.text if node.inline else read_file(path)):
            description.check(replace(context, cwd=node.directory))
    except FormatError as fault:
        return str(fault).removeprefix(os.path.join(context.cwd, ""))
    return None
