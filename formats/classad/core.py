"""Expressions and ads, which are defined in terms of each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import cached_property, lru_cache
from typing import Any, ClassVar, TypeAlias

from roost.formats.classad import analysis, syntax
from roost.formats.classad.parser import TOO_LONG, parse_tree
from roost.formats.classad.printer import Style, print_scalar, print_tree
from roost.formats.classad.run import LimitExceeded, Run
from roost.formats.classad.syntax import Node
from roost.formats.classad.values import ERROR, MAX_CHARACTERS, UNDEFINED, ClassAdError, Scalar

Stored: TypeAlias = bool | int | float | str | dict[str, str]

# Longer texts are rare, and a cache full of them would hold gigabytes.
_LONGEST_CACHED = 2_000


class Expr:
    """An immutable expression, made by `parse`. It is compiled when first evaluated."""

    # The compiler is written in terms of expressions and ads, so the package's `__init__` supplies it.
    compile: ClassVar[Callable[[Node], Code]]

    def __init__(self, tree: Node) -> None:
        self.tree = tree

    def evaluate(
        self, my: ClassAd | None = None, target: ClassAd | None = None, now: float | None = None
    ) -> Value:
        """The value with `my` matched against `target`. `now` stands in for the clock. Never raises."""
        run = Run()
        run.now = now
        try:
            return self.code(NO_AD if my is None else my, NO_AD if target is None else target, run)
        except (LimitExceeded, RecursionError):
            return ERROR

    def holds(
        self, my: ClassAd | None = None, target: ClassAd | None = None, now: float | None = None
    ) -> bool:
        """Whether the value is true or a number other than zero."""
        value = self.evaluate(my, target, now)
        return value is True or (type(value) in (int, float) and value != 0)

    def references(self) -> frozenset[tuple[str, str]]:
        """The scope ("my", "target" or "") and lower-case name of each attribute named directly."""
        return self._references

    @cached_property
    def volatile(self) -> bool:
        """Whether the value can change while the attributes in `references` stay the same."""
        return analysis.is_volatile(self.tree)

    def clauses(self) -> list[Expr]:
        """The operands of the outermost `&&`s, through parentheses."""
        return list(self._clauses)

    def required_values(self, name: str) -> set[Scalar] | None:
        """Values of which MY's attribute `name` must equal one for this to be true; None if any might do.

        "Equal" is ClassAd's `==`: 5.0 stands for 5, and a string for itself in any case.
        """
        return analysis.required_values(self.tree, name.lower())

    @cached_property
    def code(self) -> Code:
        return Expr.compile(self.tree)

    @cached_property
    def size(self) -> int:
        """The number of nodes, which is what one evaluation is charged."""
        nodes = [self.tree]
        for node in nodes:
            nodes.extend(syntax.children(node))
        return len(nodes)

    @cached_property
    def _references(self) -> frozenset[tuple[str, str]]:
        return frozenset(analysis.references(self.tree))

    @cached_property
    def _clauses(self) -> tuple[Expr, ...]:
        return tuple(map(Expr, analysis.conjuncts(self.tree)))

    @cached_property
    def _text(self) -> str:
        return print_tree(self.tree, Style.NORMAL)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"parse({self._text!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self._text,)


class ClassAd(MutableMapping[str, "Value | Expr"]):
    """Attributes by name, in any case. A `str` is a string; anything to be evaluated is an `Expr`.

    An ad shows its parent's attributes beneath its own, and never changes the parent.
    """

    __slots__ = ("by_key", "enclosing", "parent", "spellings")

    def __init__(
        self, mapping: Mapping[str, Value | Expr] | None = None, parent: ClassAd | None = None
    ) -> None:
        self.parent = parent
        # The ad in whose text this one is nested, where names not found here are looked up.
        self.enclosing: ClassAd | None = None
        self.by_key: dict[str, Value | Expr] = {}
        self.spellings: dict[str, str] = {}
        if mapping:
            keys = list(map(str.lower, mapping))
            self.by_key = dict(zip(keys, mapping.values(), strict=True))
            self.spellings = dict(zip(keys, mapping, strict=True))

    @classmethod
    def from_stored(cls, mapping: Mapping[str, Stored], parent: ClassAd | None = None) -> ClassAd:
        values = {name: parse(v["expr"]) if isinstance(v, dict) else v for name, v in mapping.items()}
        return cls(values, parent)

    def to_stored(self) -> dict[str, Stored]:
        return {name: to_stored(value) for name, value in self.items()}

    def evaluate(self, name: str, target: ClassAd | None = None, now: float | None = None) -> Value:
        """The value of one of this ad's attributes; UNDEFINED if it has none of that name."""
        value = self.lookup(name.lower())
        if isinstance(value, Expr):
            return value.evaluate(self, target, now)
        return UNDEFINED if value is None else value

    def lookup(self, key: str) -> Value | Expr | None:
        """As `get`, for a name that is already in lower case."""
        value = self.by_key.get(key)
        if value is None and self.parent is not None:
            return self.parent.lookup(key)
        return value

    def __getitem__(self, name: str) -> Value | Expr:
        value = self.lookup(name.lower())
        if value is None:
            raise KeyError(name)
        return value

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.lookup(name.lower()) is not None

    def __setitem__(self, name: str, value: Value | Expr) -> None:
        key = name.lower()
        self.by_key[key] = value
        self.spellings.setdefault(key, name)

    def __delitem__(self, name: str) -> None:
        key = name.lower()
        del self.by_key[key], self.spellings[key]

    def _all_spellings(self) -> dict[str, str]:
        return self.spellings if self.parent is None else self.parent._all_spellings() | self.spellings

    def _all_values(self) -> dict[str, Value | Expr]:
        return self.by_key if self.parent is None else self.parent._all_values() | self.by_key

    def pairs(self) -> Iterator[tuple[str, Value | Expr]]:
        """As `items`, without a look-up for each."""
        return zip(self._all_spellings().values(), self._all_values().values(), strict=True)

    def __iter__(self) -> Iterator[str]:
        return iter(self._all_spellings().values())

    def __len__(self) -> int:
        return len(self._all_spellings())

    def __repr__(self) -> str:
        return f"ClassAd({dict(self)!r})"


Value: TypeAlias = Scalar | list["Value"] | ClassAd
Code: TypeAlias = Callable[[ClassAd, ClassAd, Run], Value]

NO_AD = ClassAd()


def parse(text: str) -> Expr:
    """Read an expression in the new syntax, where strings have C's escapes."""
    return _parse_cached(text, False) if len(text) <= _LONGEST_CACHED else _parse_long_cached(text, False)


def parse_old(text: str) -> Expr:
    """Read an expression as submit files and `condor_q -long` write it, where a backslash is itself."""
    return _parse_cached(text, True) if len(text) <= _LONGEST_CACHED else _parse_long_cached(text, True)


def _parse(text: str, old: bool) -> Expr:
    expr = Expr(parse_tree(text, old=old))
    # Escapes and spacing lengthen the text, and what is stored must be readable again.
    if len(text) > _LONGEST_CACHED and len(str(expr)) > MAX_CHARACTERS:
        raise ClassAdError(TOO_LONG)
    return expr


_parse_cached = lru_cache(maxsize=4096)(_parse)
_parse_long_cached = lru_cache(maxsize=8)(_parse)


def tree_of(value: Value | Expr) -> Node:
    if isinstance(value, Expr):
        return value.tree
    if isinstance(value, list):
        return syntax.ListOf(tuple([tree_of(item) for item in value]))
    if type(value) is ClassAd:
        return syntax.Record(tuple([(name, tree_of(item)) for name, item in value.items()]))
    return syntax.Literal(value)  # type: ignore[arg-type]


def simplest(expr: Expr) -> Value | Expr:
    """The number, string or boolean that a literal stands for; any other expression as it is."""
    match expr.tree:
        case syntax.Literal(int() | float() | str() as value):
            return value
        case syntax.Unary("-", syntax.Literal(int() | float() as number)) if not isinstance(number, bool):
            return expr.evaluate()
    return expr


def unparse(value: Value | Expr, style: Style = Style.NORMAL) -> str:
    """A value or an expression in ClassAd syntax."""
    if isinstance(value, Expr) and style is Style.NORMAL:
        return str(value)
    if isinstance(value, int | float | str):
        return print_scalar(value, style)
    return print_tree(tree_of(value), style)


def to_stored(value: Value | Expr) -> Stored:
    """The form kept in events and SQL: a literal's JSON value, or else `{"expr": text}`."""
    if isinstance(value, Expr):
        value = simplest(value)
    if isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return {"expr": unparse(value)}


def from_stored(stored: Stored) -> Value | Expr:
    return parse(stored["expr"]) if isinstance(stored, dict) else stored
