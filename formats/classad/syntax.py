"""The tree that the parser builds.

A run of operators of one precedence is one node, and so is a ladder of conditionals. A tree is therefore
only as deep as its brackets, and code that walks it may recurse.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from roost.formats.classad.values import Scalar

_LEVELS = ("||", "&&", "|", "^", "&", "== != =?= =!=", "< <= > >=", "<< >> >>>", "+ -", "* / %")
PRECEDENCE = {operator: level for level, group in enumerate(_LEVELS, 1) for operator in group.split()}


class Literal(NamedTuple):
    value: Scalar


class Name(NamedTuple):
    name: str


class RootName(NamedTuple):
    """`.name`, looked up in the outermost ad."""

    name: str


class Select(NamedTuple):
    base: Node
    name: str


class Subscript(NamedTuple):
    base: Node
    key: Node


class Unary(NamedTuple):
    operator: str
    operand: Node


class Chain(NamedTuple):
    """`a + b - c`, with one operand more than it has operators."""

    operators: tuple[str, ...]
    operands: tuple[Node, ...]


class Fallback(NamedTuple):
    """`value ?: default`"""

    value: Node
    default: Node


class Conditional(NamedTuple):
    """`a ? b : c ? d : otherwise`"""

    branches: tuple[tuple[Node, Node], ...]
    otherwise: Node


class Parens(NamedTuple):
    inner: Node


class Call(NamedTuple):
    name: str
    arguments: tuple[Node, ...]


class ListOf(NamedTuple):
    items: tuple[Node, ...]


class Record(NamedTuple):
    attributes: tuple[tuple[str, Node], ...]


Node = (
    Literal | Name | RootName | Select | Subscript | Unary | Chain | Fallback | Conditional | Parens | Call
) | (ListOf | Record)


def children(node: Node) -> Iterable[Node]:
    match node:
        case Select(inner, _) | Unary(_, inner) | Parens(inner):
            return (inner,)
        case Subscript(left, right) | Fallback(left, right):
            return (left, right)
        case Chain(_, nodes) | Call(_, nodes) | ListOf(nodes):
            return nodes
        case Conditional(branches, otherwise):
            return [*(part for branch in branches for part in branch), otherwise]
        case Record(attributes):
            return [value for _, value in attributes]
    return ()


def height(node: Node) -> int:
    levels, nodes = 0, [node]
    while nodes := [child for parent in nodes for child in children(parent)]:
        levels += 1
    return levels


def without_parens(node: Node) -> Node:
    while isinstance(node, Parens):
        node = node.inner
    return node


def scoped_name(node: Node) -> tuple[str, str] | None:
    """The scope ("my", "target" or "") and lower-case name of a plain reference to an attribute."""
    match node:
        case Name(name):
            return "", name.lower()
        case Select(Name(scope), name) if scope.lower() in _SCOPES:
            return _SCOPES[scope.lower()], name.lower()
    return None


_SCOPES = {"my": "my", "self": "my", "target": "target", "other": "target"}
