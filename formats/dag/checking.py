"""Tries the nodes' submit descriptions before anything runs."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from roost.formats.dag.errors import Report
from roost.formats.dag.limits import MAX_CHECKED_DESCRIPTIONS
from roost.formats.dag.model import Edge, Node, Settings
from roost.formats.dag.submitting import NodeFacts, describe
from roost.formats.dag.warnings import NodeWarnings
from roost.formats.errors import FormatError, show
from roost.formats.submit import Context, Submission
from roost.formats.submit.errors import Place
from roost.formats.submit.syntax import COMMENT
from roost.formats.text import read_text
from roost.formats.url_secrets import secrets_in

# What lies in the files around a description, which may change before its node starts.
_PASSING = re.compile(
    r"No such file or directory|Permission denied|is empty or not a file|no queue statement"
    r"|matches nothing|no jobs are queued"
)
_RUNS_COMMAND = re.compile(r"^[ \t]*(?:include\b[^:\n]*\bcommand\b|(?:include|queue)\b.*\|\s*$)", re.I | re.M)
_READS_FILE = re.compile(r"^[ \t]*(?:include\b|queue\b.*\bfrom\b)", re.I | re.M)
# Of nodes that are alike, a few are tried, to find the files that they would all write.
_MOST_REPEATS = 100
# Each try has a cluster's number of its own, which no path has by chance.
_FIRST_CLUSTER = 1_900_000_000


def check_nodes(
    nodes: Iterable[tuple[int, Node, Place]],
    edges: Sequence[Edge],
    settings: Settings,
    context: Context,
    report: Report,
    warnings: NodeWarnings,
    subdag_faults: Callable[[Node, bool, bool], list[str]],
    is_preceded: bool = False,
) -> None:
    """`is_preceded` says that something runs before the whole workflow, and may change its files.

    `subdag_faults` is told that of a subdag, and whether a parent is still to run.
    """
    nodes = list(nodes)
    done = {index for index, node, _ in nodes if node.done}
    awaited = [parents != children and not done.issuperset(parents) for parents, children in edges]
    edges_to: dict[int, list[int]] = defaultdict(list)
    for number, (_, children) in enumerate(edges):
        for child in children:
            edges_to[child].append(number)
    seen: set[object] = set()
    programs: set[tuple[str, str]] = set()
    faults: set[str] = set()
    tried = repeats = 0
    for index, node, place in nodes:
        if node.done:
            continue
        for script in (node.pre, node.post, node.hold):
            if script and (program := (node.directory, script.argv[0])) not in programs:
                programs.add(program)
                _check_program(os.path.join(*program), place, report)
        waits = any(awaited[number] for number in edges_to.get(index, ()))
        has_script_before = bool(node.pre or (node.post and node.retries))
        may_change = is_preceded or waits or has_script_before or node.kind == "final"
        key = node.directory, node.submit_file, node.inline, may_change, *node.vars, None, *node.append_vars
        is_repeat = key in seen
        if node.noop or (is_repeat and (repeats >= _MOST_REPEATS or node.kind == "subdag")):
            continue
        seen.add(key)
        repeats += is_repeat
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
            for inner in subdag_faults(node, may_change, waits):
                (report.warn if may_change else report.fault)(place, f"subdag {node.name}: {inner}")
            continue
        if not is_repeat and (tried := tried + 1) == MAX_CHECKED_DESCRIPTIONS + 1:
            report.warn(place, f"only the first {tried - 1:,} different submit descriptions were checked")
        if tried > MAX_CHECKED_DESCRIPTIONS:
            continue
        trial = replace(context, cluster=_FIRST_CLUSTER + tried + repeats, cwd=node.directory)
        try:
            if submission := rehearse(node, settings, trial)[0]:
                _check_credentials(node, submission, place, report)
                lasting = [one for one in submission.warnings if not (may_change and _PASSING.search(one))]
                parents = (parent for number in edges_to.get(index, ()) for parent in edges[number][0])
                report.relay(warnings.of(node.name, parents, replace(submission, warnings=lasting)))
        except FormatError as error:
            fault = str(error).removeprefix(os.path.join(context.cwd, ""))
            if is_repeat:
                continue
            if _may_pass(node, fault, may_change, index in edges_to):
                report.warn(place, f"node {node.name} could not start now: {fault}", "files that nodes need")
            elif fault not in faults:
                faults.add(fault)
                report.fault(place, f"node {node.name}: {fault}")


def _may_pass(node: Node, fault: str, may_change: bool, has_parents: bool) -> bool:
    if _PASSING.search(fault):
        # A POST script may be there to forgive just this.
        return may_change or has_parents or node.post is not None or node.kind == "service"
    # An inline description is fixed once the workflow begins, but not the files that it reads.
    return may_change and (node.inline is None or bool(_READS_FILE.search(node.inline.text)))


def _check_credentials(node: Node, submission: Submission, place: Place, report: Report) -> None:
    """A DAG's own text goes in the log, unlike a submit file's."""
    texts = [*node.vars.values(), *node.append_vars.values(), node.inline.text if node.inline else ""]
    written = {secret for text in texts for secret in secrets_in(text)}
    if written and any(not written.isdisjoint(group.inherited.values()) for group in submission.groups):
        advice = "Put it in the node's submit file, or write $ENV(NAME) there and ENV GET NAME here"
        report.fault(place, f"node {node.name}: a URL holds credentials, which would enter the log. {advice}")


def _check_program(path: str, place: Place, report: Report) -> None:
    if not os.access(path, os.X_OK):
        problem = "is not executable" if os.path.exists(path) else "does not exist yet"
        report.warn(place, f"the script {show(path)} {problem}", "scripts")


def rehearse(node: Node, settings: Settings, context: Context) -> tuple[Submission | None, list[str]]:
    """Also returns the files that its description includes, or takes items from."""
    path = os.path.join(node.directory, node.submit_file)
    facts = NodeFacts(manager_id=1, settings=settings, batch_name="trial", batch_id="1.0")
    description = describe(node, facts, node.submit_file)
    # A command may have effects, so it runs only when its node starts.
    if _RUNS_COMMAND.search(node.inline.text if node.inline else read_text(path, comments=COMMENT)):
        return None, []
    return description.rehearse(context), description.files_read
