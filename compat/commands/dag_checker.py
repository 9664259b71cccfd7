"""`condor_dag_checker`: the checks of `condor_submit_dag`, with no pool and no file written."""

import json
import os
import re
from collections import Counter
from typing import Any

from roost.compat.commands.options import Options, command
from roost.compat.commands.terminal import complain, say, warn
from roost.events.errors import RoostError
from roost.formats import dag
from roost.formats.classad import unparse

_OF_OTHER_FILES = "also check the nodes' submit files, scripts and sub-DAGs"
_OPTIONS = {
    "js|on": "the faults and the statistics, as JSON",
    "stat|istics": "count the nodes and edges",
    "u|sedagdir": "read each DAG file in its own folder",
    "j|oinnodes": "count a node between several parents and several children (the default)",
    "noj|oinnodes": "do not",
    **dict.fromkeys(["checke|xternalfiles", "checkj|dl", "checksc|ripts", "checksu|bdags"], _OF_OTHER_FILES),
    "stri|ct": "a file that is missing is a fault, though an earlier node might write it",
    "a|llowillegalchars": "accepted; the names that Roost can run are always allowed",
}
_FAULT = re.compile(r"(?P<SourceFile>.*?)(?::(?P<SourceLine>\d+))?: (?P<Reason>.*)", re.DOTALL)
_MISSING = re.compile(r"does not exist yet|is not executable|could not start now|: subdag ")
_CANNOT_CHECK = 2


def condor_dag_checker(arguments: list[str]) -> int:
    """DAGMan's tools take their options in any case."""
    try:
        return _check([word.lower() if word.startswith("-") else word for word in arguments])
    except RoostError as error:
        complain(f"ERROR: {error}")
        return _CANNOT_CHECK


@command("condor_dag_checker DAG_FILE... [options]", _OPTIONS)
def _check(options: Options) -> int:
    if not options.words:
        raise RoostError("name a DAG file")
    reports = []
    for path in options.words:
        faults, figures = _examine(path, options)
        errors = (
            {"NumErrors": len(faults), "Errors": [_as_object(each, path) for each in faults]}
            if faults
            else {}
        )
        reports.append({"DagFile": path, **figures, **errors})
        if options.has("json"):
            continue
        if faults:
            count = f"{len(faults)} issue{'s' if len(faults) > 1 else ''}"
            say(f"Detected {count} in {path}:", *(f"\t* {fault}" for fault in faults), "")
        if figures and options.has("statistics"):
            say(
                f"=== {path} statistics ===",
                *(f"{name} = {unparse(figures[name])}" for name in sorted(figures)),
                "",
            )
    if options.has("json"):
        say(json.dumps(reports, indent=2))
    return int(any("Errors" in report for report in reports))


def _examine(path: str, options: Options) -> tuple[list[str], dict[str, Any]]:
    chosen = dag.Options([path], use_dag_dir=options.has("usedagdir"), autorescue=False)
    is_deep = options.has("checkexternalfiles", "checkjdl", "checkscripts", "checksubdags")
    try:
        loaded = dag.load(chosen, os.getcwd(), os.environ, check_submit_files=is_deep)
    except dag.DagError as error:
        return error.faults, {}
    faults = [warning for warning in loaded.warnings if options.has("strict") and _MISSING.search(warning)]
    warn(*(warning for warning in loaded.warnings if warning not in faults))
    return faults, _statistics(loaded, options.choice("joinnodes", "nojoinnodes") != "nojoinnodes")


def _as_object(fault: str, path: str) -> dict[str, object]:
    found = _FAULT.fullmatch(fault)
    if not found:
        return {"Reason": fault, "SourceFile": path, "SourceLine": 0}
    return found.groupdict() | {"SourceLine": int(found["SourceLine"] or 0)}


def _statistics(loaded: dag.Dag, with_joins: bool) -> dict[str, Any]:
    kinds = Counter(node.kind for node in loaded.nodes)
    is_join = [with_joins and len(parents) > 1 and len(children) > 1 for parents, children in loaded.edges]
    widths = _widths(loaded, is_join)
    arcs = sum(
        len(parents) + len(children) if joined else len(parents) * len(children)
        for (parents, children), joined in zip(loaded.edges, is_join, strict=True)
    )
    figures = {
        "NumNodes": kinds["job"],
        "NumSubDAGs": kinds["subdag"],
        "NumServiceNodes": kinds["service"],
        "NumJoinNodes": sum(is_join),
        "TotalNodes": len(loaded.nodes) + sum(is_join),
        "NumArcs": arcs,
        "FinalNode": next((node.name for node in loaded.nodes if node.kind == "final"), None),
        "GraphHeight": len(widths),
        "GraphWidth": max(widths, default=0),
        "WidthByDepth": widths,
    }
    return {name: value for name, value in figures.items() if value}


def _widths(loaded: dag.Dag, is_join: list[bool]) -> list[int]:
    """How many nodes are at each depth, where a node's depth is that of its longest line of ancestors."""
    leaving: dict[int, list[int]] = {}
    for number, (parents, _) in enumerate(loaded.edges):
        for parent in parents:
            leaving.setdefault(parent, []).append(number)
    unseen_parents = [len(parents) for parents, _ in loaded.edges]
    unseen_edges = Counter(child for _, children in loaded.edges for child in children)
    in_graph = (index for index, node in enumerate(loaded.nodes) if node.kind in ("job", "subdag"))
    reached = [index for index in in_graph if not unseen_edges[index]]
    depths: Counter[int] = Counter()
    widths: Counter[int] = Counter()
    for index in reached:
        widths[depths[index]] += 1
        for number in leaving.get(index, ()):
            unseen_parents[number] -= 1
            if unseen_parents[number]:
                continue
            parents, children = loaded.edges[number]
            below = max(depths[parent] for parent in parents) + 1
            widths[below] += is_join[number]
            for child in children:
                depths[child] = max(depths[child], below + is_join[number])
                unseen_edges[child] -= 1
                if not unseen_edges[child]:
                    reached.append(child)
    return [widths[depth] for depth in sorted(widths)]
