"""Flattens commands into nodes and edges.

A file is a scope, and each splice in it is another. A scope's nodes and splices are defined first and its
other commands follow in order, so a line may name a node that comes later. The nodes of a scope are
consecutive, those of its splices included.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from roost.formats.dag.directives import DIRECTIVES
from roost.formats.dag.errors import DagError, Report
from roost.formats.dag.limits import MAX_EDGE_ENDS, MAX_VARS
from roost.formats.dag.model import Edge, Inline, Node, NodeKind, Settings
from roost.formats.dag.properties import PROPERTIES, VARIABLE
from roost.formats.dag.reading import NODE_KEYWORDS, Command, Source
from roost.formats.dag.rescue import save_point_path
from roost.formats.dag.words import Words, first_word, keyword, natural, path_in
from roost.formats.errors import FormatError, show
from roost.formats.submit.errors import Place, closest
from roost.formats.submit.mirror import as_seen_from

_KINDS: dict[str, NodeKind] = {"SUBDAG": "subdag", "FINAL": "final", "SERVICE": "service"}
_RESERVED = {"PARENT", "CHILD", "ALL-NODES"}
_NOT_FOR_FINAL = {"RETRY", "ABORT-DAG-ON", "PRIORITY", "CATEGORY", "DONE"}
_REFUSED = {
    "REJECT": "this line marks the file as one that must not run",
    "DATA": "HTCondor no longer has DATA nodes. Use a JOB",
    "PROVISIONER": "Roost has no provisioner nodes. Use a SERVICE node, or a parent of the others",
}
_DEFINITIONS = {*NODE_KEYWORDS, "SPLICE", "SUBMIT-DESCRIPTION"}
_MOST_NAMES_COMPARED = 20_000


@dataclass
class _Scope:
    directory: str
    prefix: str  # Of the names of its nodes.
    category_prefix: str  # Empty outside a splice.
    file_prefix: str  # Tells several DAG files apart. It comes again after each splice's name.
    first_node: int
    first_edge: int
    all_nodes: list[int] = field(default_factory=list)  # Those that ALL_NODES means.
    descriptions: dict[str, Inline] = field(default_factory=dict)
    pins: dict[str, dict[int, list[int]]] = field(default_factory=lambda: {"PIN-IN": {}, "PIN-OUT": {}})
    # The last line to set a property wins. Kept by property, so that ALL_NODES need not visit each node.
    shared: dict[str, Any] = field(default_factory=dict)
    own: dict[str, dict[int, Any]] = field(default_factory=dict)


@dataclass
class _Splice:
    nodes: list[int]
    edges: list[Edge]
    pins: dict[str, dict[int, list[int]]]

    @cached_property
    def first(self) -> list[int]:
        inner = {child for _, children in self.edges for child in children}
        return [node for node in self.nodes if node not in inner]

    @cached_property
    def last(self) -> list[int]:
        inner = {parent for parents, _ in self.edges for parent in parents}
        return [node for node in self.nodes if node not in inner]


class Builder:
    """`known` names the nodes of a live workflow. Edges may name them, and new nodes come after them."""

    def __init__(
        self, settings: Settings, report: Report, save_folder: str, known: Sequence[str] = ()
    ) -> None:
        self.indexes = {name: index for index, name in enumerate(known)}
        self.places: dict[int, Place] = {}
        self.drafts: dict[int, dict[str, Any]] = {}
        self.edges: list[Edge] = []
        self.edge_places: list[Place] = []
        self.weak: list[int] = []
        self.category_limits: dict[str, int] = {}
        self._settings = settings
        self._report = report
        self._save_folder = save_folder
        self._splices: dict[str, _Splice] = {}
        self._final: Place | None = None
        self._edge_ends = 0
        self._shared_properties = 0
        self._handlers = {
            "PARENT": self._parent,
            "WEAK": self._weak,
            "CONNECT": self._connect,
            "PIN-IN": self._pin,
            "PIN-OUT": self._pin,
            "MAXJOBS": self._max_jobs,
            "SAVE-POINT-FILE": self._save_point,
            **dict.fromkeys(PROPERTIES, self._properties),
        }

    def add(
        self, source: Source, file_prefix: str = "", prefix: str = "", category_prefix: str = ""
    ) -> _Scope:
        scope = _Scope(
            source.directory,
            prefix + file_prefix,
            category_prefix,
            file_prefix,
            len(self.indexes),
            len(self.edges),
        )
        commands = sorted(
            source.commands,
            key=lambda one: (one.keyword != "SUBMIT-DESCRIPTION", one.keyword not in _DEFINITIONS),
        )
        for command in commands:
            if command.splice:
                self._splice(command, command.splice, scope)
            elif fault := self._follow(command, scope):
                self._report.fault(command.place, fault)
        self._shared_properties += len(scope.shared) * len(scope.all_nodes)
        if self._shared_properties > MAX_VARS:
            raise self._report.give_up(
                commands[-1].place,
                f"ALL_NODES sets more than the limit of {MAX_VARS:,} values over all nodes",
            )
        if scope.shared:
            for index in scope.all_nodes:
                self.drafts[index] |= scope.shared
        for name, values in scope.own.items():
            for index, value in values.items():
                self.drafts[index][name] = value
        return scope

    def nodes(self) -> list[Node]:
        return [self._node(draft) for draft in self.drafts.values()]

    def _node(self, draft: dict[str, Any]) -> Node:
        fields: dict[str, Any] = {"vars": {}, "append_vars": {}}
        for key, value in draft.items():
            if key.startswith(VARIABLE):
                is_appended = self._settings.append_vars if value.is_appended is None else value.is_appended
                fields["append_vars" if is_appended else "vars"][value.name] = value.value
            else:
                fields[key] = value
        fields["priority"] = fields.get("priority", 0) + self._settings.priority
        return Node(**fields)

    def _follow(self, command: Command, scope: _Scope) -> str | None:
        """The fault that stopped the command, if one did."""
        word = command.keyword
        try:
            if word in self._handlers:
                self._handlers[word](command, scope)
            elif word in _REFUSED:
                raise FormatError(_REFUSED[word])
            elif word in NODE_KEYWORDS:
                self._define(command, scope)
            elif word == "SUBMIT-DESCRIPTION":
                self._description(command, scope)
            elif word not in DIRECTIVES:
                return self._unknown(command)
            elif scope.category_prefix:
                self._report.warn(command.place, f"{word} has no effect inside a splice")
        except DagError:
            raise
        except FormatError as fault:
            return f"{word}: {fault}"
        return None

    def _unknown(self, command: Command) -> str:
        if command.rest.startswith("=") or "=" in command.keyword:
            advice = ". This looks like a submit file; a DAG names one on a JOB line"
        else:
            meant = closest(command.keyword, [*self._handlers, *_DEFINITIONS, *DIRECTIVES, "INCLUDE"], 0.65)
            advice = f". Did you mean {meant}?" if meant else ""
        return f"{show(command.keyword)} is not a DAG command{advice}"

    def _description(self, command: Command, scope: _Scope) -> None:
        words = Words(command.rest)
        name = words.take("the description's name")
        if command.inline is None:
            raise FormatError("end the line with {, and put the description on the lines that follow")
        if name in scope.descriptions:
            raise FormatError(f"there is already a description named {show(name)}")
        scope.descriptions[name] = command.inline
        words.end()

    def _new_name(self, name: str, scope: _Scope) -> str:
        if keyword(name) in _RESERVED:
            raise FormatError(f"{show(name)} is a keyword, so it cannot be a name")
        if " " in name or not name.isprintable():
            raise FormatError(f"the name {show(name)} has a space or an invisible character")
        name = scope.prefix + name
        if name in self._splices:
            raise FormatError(f"there is already a splice named {show(name)}")
        if name in self.indexes:
            earlier = self.places.get(self.indexes[name])
            where = f"at {earlier.source}:{earlier.line}" if earlier else "in the workflow"
            raise FormatError(f"duplicate node name {show(name)}, first defined {where}")
        return name

    def _define(self, command: Command, scope: _Scope) -> None:
        words, kind = Words(command.rest), _KINDS.get(command.keyword, "job")
        if kind == "subdag" and not words.accept("EXTERNAL"):
            raise FormatError("write SUBDAG EXTERNAL, then the node's name, then the DAG file")
        name = self._new_name(words.take("the node's name"), scope)
        # The node exists even if the rest of its line is wrong, so that lines naming it are not blamed too.
        index = self.indexes[name] = len(self.indexes)
        draft: dict[str, Any] = {"name": name, "directory": scope.directory, "kind": kind, "noop": True}
        self.drafts[index], self.places[index] = draft, command.place
        if kind in ("job", "subdag"):
            scope.all_nodes.append(index)
        file = "" if command.inline else words.path("the DAG file" if kind == "subdag" else "the submit file")
        inline = command.inline or (None if kind == "subdag" else scope.descriptions.get(file))
        draft |= {
            "submit_file": "" if inline else as_seen_from(scope.directory, file),
            "inline": inline,
            "noop": False,
        }
        while words:
            if words.accept("DIR"):
                draft["directory"] = path_in(scope.directory, words.path("the folder after DIR"))
            elif words.accept("NOOP"):
                draft["noop"] = True
            elif kind != "final" and words.accept("DONE"):
                draft["done"] = True
            else:
                words.end()
        if kind == "final":
            if scope.category_prefix:
                raise FormatError("a splice cannot have a FINAL node. Use SUBDAG EXTERNAL")
            if self._final:
                raise FormatError(
                    f"there is already a FINAL node, at {self._final.source}:{self._final.line}"
                )
            self._final = command.place

    def _splice(self, command: Command, source: Source, scope: _Scope) -> None:
        try:
            name = self._new_name(command.rest, scope)
        except FormatError as fault:
            self._report.fault(command.place, f"SPLICE: {fault}")
            return
        inner = self.add(source, scope.file_prefix, f"{name}+", f"{scope.category_prefix}{command.rest}+")
        indexes = range(inner.first_node, len(self.indexes))
        nodes = [index for index in indexes if self.drafts[index]["kind"] in ("job", "subdag")]
        self._splices[name] = _Splice(nodes, self.edges[inner.first_edge :], inner.pins)
        if not nodes:
            self._report.warn(command.place, f"splice {show(name)} has no nodes, so nothing waits through it")

    def _index(self, name: str, scope: _Scope) -> int:
        index = self.indexes.get(scope.prefix + name)
        if index is not None:
            return index
        if scope.prefix + name in self._splices:
            raise FormatError(f"{show(name)} is a splice, and this needs a node")
        if name.startswith("#"):
            raise FormatError(f"unknown node {show(name)}. A comment needs a line of its own")
        is_cheap = len(self.indexes) * (self._report.fault_count + 1) < _MOST_NAMES_COMPARED
        meant = closest(scope.prefix + name, self.indexes) if is_cheap else None
        advice = f". Did you mean {meant.removeprefix(scope.prefix)}?" if meant else ""
        raise FormatError(f"unknown node {show(name)}{advice}")

    def _new_index(self, name: str, scope: _Scope) -> int:
        index = self._index(name, scope)
        if index not in self.drafts:
            raise FormatError(f"{show(name)} is already in the workflow, so only PARENT lines can name it")
        return index

    def _properties(self, command: Command, scope: _Scope) -> None:
        name, properties = PROPERTIES[command.keyword](command.rest)
        if "category" in properties:
            properties["category"] = _category(properties["category"], scope)
        if keyword(name) == "ALL-NODES":
            scope.shared |= properties
            for key in properties:
                scope.own.pop(key, None)
            return
        index = self._new_index(name, scope)
        draft = self.drafts[index]
        if draft["kind"] == "final" and command.keyword in _NOT_FOR_FINAL:
            raise FormatError(f"{show(name)} is the FINAL node, which cannot have this")
        if draft["kind"] in ("final", "service"):
            draft |= properties
        else:
            for key, value in properties.items():
                scope.own.setdefault(key, {})[index] = value

    def _parent(self, command: Command, scope: _Scope) -> None:
        names = command.rest.split()
        middle = next((at for at, name in enumerate(names) if name.upper() == "CHILD"), 0)
        if not 0 < middle < len(names) - 1:
            raise FormatError("write PARENT, one or more nodes, CHILD, and one or more nodes")
        parents = self._ends(names[:middle], command, scope, are_parents=True)
        children = self._ends(names[middle + 1 :], command, scope, are_parents=False)
        self._join(parents, children, command.place)

    def _weak(self, command: Command, scope: _Scope) -> None:
        word, rest = first_word(command.rest)
        if keyword(word) != "PARENT":
            raise FormatError("write WEAK PARENT, one or more nodes, CHILD, and one or more nodes")
        first = len(self.edges)
        self._parent(command._replace(rest=rest), scope)
        self.weak += range(first, len(self.edges))

    def _ends(self, names: list[str], command: Command, scope: _Scope, *, are_parents: bool) -> list[int]:
        ends: list[int] = []
        for name in dict.fromkeys(names):
            if splice := self._splices.get(scope.prefix + name):
                ends += splice.last if are_parents else splice.first
                continue
            try:
                ends.append(self._dependent(name, scope))
            except FormatError as fault:
                self._report.fault(command.place, f"PARENT: {fault}")
                if name.startswith("#"):
                    break
        return ends

    def _dependent(self, name: str, scope: _Scope) -> int:
        index = self._index(name, scope)
        if index in self.drafts and (kind := self.drafts[index]["kind"]) in ("final", "service"):
            raise FormatError(f"{show(name)} is a {kind.upper()} node, which has no parents or children")
        return index

    def _join(self, parents: list[int], children: list[int], place: Place) -> None:
        self._edge_ends += len(parents) + len(children)
        if self._edge_ends > MAX_EDGE_ENDS:
            raise self._report.give_up(
                place, f"PARENT lines name more than the limit of {MAX_EDGE_ENDS:,} nodes"
            )
        if parents and children:
            self.edges.append((list(dict.fromkeys(parents)), list(dict.fromkeys(children))))
            self.edge_places.append(place)

    def _pin(self, command: Command, scope: _Scope) -> None:
        words = Words(command.rest)
        index = self._dependent(words.take("the node's name"), scope)
        number = natural(words.take("the pin's number"))
        words.end()
        scope.pins[command.keyword].setdefault(number, []).append(index)

    def _connect(self, command: Command, scope: _Scope) -> None:
        words = Words(command.rest)
        names = words.take("the first splice"), words.take("the second splice")
        words.end()
        for name in names:
            if scope.prefix + name not in self._splices:
                raise FormatError(f"{show(name)} is not a splice")
        before, after = (self._splices[scope.prefix + name] for name in names)
        outs, ins = before.pins["PIN-OUT"], after.pins["PIN-IN"]
        if not sorted(outs) == sorted(ins) == list(range(1, len(ins) + 1)):
            raise FormatError(
                f"{names[0]} has PIN_OUT {sorted(outs)} and {names[1]} has PIN_IN {sorted(ins)}. "
                "They must match, and count from 1"
            )
        if loose := set(after.first).difference(*ins.values()):
            raise FormatError(f"{show(self.drafts[min(loose)]['name'])} has neither a parent nor a PIN_IN")
        for number in sorted(ins):
            self._join(outs[number], ins[number], command.place)

    def _max_jobs(self, command: Command, scope: _Scope) -> None:
        words = Words(command.rest)
        category = _category(words.take("the category"), scope)
        self.category_limits[category] = natural(words.take("the limit"))
        words.end()

    def _save_point(self, command: Command, scope: _Scope) -> None:
        words = Words(command.rest)
        node = words.take("the node's name")
        draft = self.drafts[self._new_index(node, scope)]
        default = f"{node}-{os.path.basename(command.place.source)}.save".replace("/", "_")
        name = words.path("the file") if words else default
        words.end()
        draft["save_point_file"] = save_point_path(name, self._save_folder, scope.directory)


def _category(name: str, scope: _Scope) -> str:
    return name if name.startswith("+") else scope.category_prefix + name
