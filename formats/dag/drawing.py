"""A workflow's graph, for Graphviz and for Mermaid."""

import re
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise

from roost.formats.dag.model import Edge
from roost.formats.dag.progress import NodeStatus

# For each status: its word, its fill, and its mark and style in DAGMan's own DOT file.
_LOOKS = {
    NodeStatus.NOT_READY: ("waiting", "#ffffff", "I", ""),
    NodeStatus.READY: ("ready", "#fff3bf", "I", ""),
    NodeStatus.PRERUN: ("pre", "#d0ebff", "Pre", " style=dotted"),
    NodeStatus.SUBMITTED: ("submitted", "#a5d8ff", "R", " peripheries=2"),
    NodeStatus.POSTRUN: ("post", "#d0ebff", "Post", " style=dotted"),
    NodeStatus.DONE: ("done", "#b2f2bb", "Done", " style=bold"),
    NodeStatus.ERROR: ("failed", "#ffc9c9", "E", ""),
    NodeStatus.FUTILE: ("futile", "#dee2e6", "I", ""),
}
_HIGHLIGHT = "#d9480f"
_MOST_ARROWS_WITHOUT_JOIN = 100


def to_dot(
    names: Sequence[str], edges: Sequence[Edge], statuses: Sequence[NodeStatus], path: Sequence[int]
) -> str:
    """`path` is a chain of nodes to highlight."""
    lines = ["digraph workflow {", '    node [shape=box style="rounded,filled" fillcolor="#ffffff"];']
    marked, bold = set(path), f'color="{_HIGHLIGHT}" penwidth=3'
    for index, name in enumerate(names):
        word, fill = _LOOKS[statuses[index]][:2]
        look = f'\\n{word}" fillcolor="{fill}"'
        lines.append(f'    n{index} [label="{_dot_text(name)}{look}{f" {bold}" * (index in marked)}];')
    lines += [f"    j{at} [shape=point];" for at, edge in enumerate(edges) if _needs_join(edge)]
    lines += [
        f"    {tail} -> {head}{f' [{bold}]' * is_marked};" for tail, head, is_marked in _arrows(edges, path)
    ]
    return "\n".join([*lines, "}\n"])


def to_mermaid(
    names: Sequence[str], edges: Sequence[Edge], statuses: Sequence[NodeStatus], path: Sequence[int]
) -> str:
    """Takes what `to_dot` does."""
    lines = ["flowchart TD"]
    for index, name in enumerate(names):
        label = re.sub(r"[^A-Za-z0-9+.-]", lambda match: f"#{ord(match[0])};", name)
        word = _LOOKS[statuses[index]][0]
        lines.append(f'    n{index}["{label}<br>{word}"]:::{word}')
    lines += [f'    j{at}((" "))' for at, edge in enumerate(edges) if _needs_join(edge)]
    lines += [
        f"    {tail} {'==>' if is_marked else '-->'} {head}" for tail, head, is_marked in _arrows(edges, path)
    ]
    lines += [
        f"    classDef {_LOOKS[one][0]} fill:{_LOOKS[one][1]},color:#000" for one in sorted(set(statuses))
    ]
    lines += [f"    style n{index} stroke:{_HIGHLIGHT},stroke-width:3px" for index in path]
    return "\n".join(lines) + "\n"


def dagman_dot_text(
    names: Sequence[str], edges: Sequence[Edge], statuses: Sequence[NodeStatus], now: float, header: str = ""
) -> str:
    """The file of the DOT command. `header` is the text of its INCLUDE file."""
    quoted = [f'"{_dot_text(name)}"' for name in names]
    lines = ["digraph DAG {", f'    label="DAGMan Job status at {time.ctime(now)}";', ""]
    if header:
        lines += [header.rstrip(), ""]
    for name, status in zip(quoted, statuses, strict=True):
        _, _, mark, style = _LOOKS[status]
        shape = "box" if status == NodeStatus.ERROR else "ellipse"
        lines.append(f'    {name} [shape={shape} label={name[:-1]} ({mark})"{style}];')
    lines.append("")
    arrows: list[tuple[str, str]] = []
    for at, (parents, children) in enumerate(edges):
        if _needs_join((parents, children)) and len(parents) * len(children) > _MOST_ARROWS_WITHOUT_JOIN:
            join = f'"join {at}"'  # No node's name has a space.
            lines.append(f"    {join} [shape=point];")
            arrows += [(quoted[parent], join) for parent in parents]
            arrows += [(join, quoted[child]) for child in children]
        else:
            arrows += [(quoted[parent], quoted[child]) for parent in parents for child in children]
    lines += [f"    {tail} -> {head};" for tail, head in dict.fromkeys(arrows)]
    return "\n".join([*lines, "}\n"])


def _needs_join(edge: Edge) -> bool:
    return len(edge[0]) > 1 and len(edge[1]) > 1


def _arrows(edges: Sequence[Edge], path: Sequence[int]) -> Iterator[tuple[str, str, bool]]:
    following = dict(pairwise(path))
    drawn = set()
    for at, (parents, children) in enumerate(edges):
        if _needs_join((parents, children)):
            reached = {following.get(parent) for parent in parents}.intersection(children)
            yield from ((f"n{parent}", f"j{at}", following.get(parent) in reached) for parent in parents)
            yield from ((f"j{at}", f"n{child}", child in reached) for child in children)
            continue
        for pair in ((parent, child) for parent in parents for child in children):
            if pair not in drawn:
                drawn.add(pair)
                yield f"n{pair[0]}", f"n{pair[1]}", following.get(pair[0]) == pair[1]


def _dot_text(text: str) -> str:
    # Graphviz reads backslash sequences and HTML entities in a label.
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
