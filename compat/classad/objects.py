"""`ClassAd`, `ExprTree` and `Value` as `classad2` has them, and their conversions to and from Python."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from datetime import UTC, datetime
from numbers import Integral
from typing import Any, ClassVar, Self

from roost.compat.classad.errors import ClassAdParseError, ClassAdValueError
from roost.formats import classad as language
from roost.formats.classad import ERROR, UNDEFINED, AbsTime, Expr, RelTime, Style, syntax, unparse
from roost.formats.classad.core import simplest, tree_of
from roost.formats.classad.partial import flatten, split_references
from roost.formats.classad.printer import library_order
from roost.formats.classad.run import Run
from roost.formats.classad.values import INT_MAX, INT_MIN


class Value(enum.IntEnum):
    Error = 1
    Undefined = 2


def parse_expression(text: str) -> Expr:
    try:
        return language.parse(text)
    except language.ClassAdError as error:
        raise ClassAdParseError(f"Unable to parse string into a ClassAd: {error}") from None


def from_python(value: object) -> language.Value | Expr:
    """What an ad holds for a Python object. A `str` is a string, not an expression."""
    match value:
        case None:
            return UNDEFINED
        case enum.Enum() if type(value).__name__ == "Value":  # Each version has its own.
            return UNDEFINED if value.name == "Undefined" else ERROR
        case bool():
            return value
        case Integral():
            if not INT_MIN <= int(value) <= INT_MAX:
                raise OverflowError(f"{value} does not fit in a ClassAd's 64-bit integer")
            return int(value)
        case float():
            return float(value)
        case str():
            return str(value)
        case bytes():
            return value.decode()
        case datetime():
            return AbsTime(int(value.timestamp()), 0)
        case ExprTree():
            return simplest(value.unwrap())
        case ClassAd():
            return Expr(tree_of(value.unwrap()))
        case Mapping():
            return from_python(ClassAd(value))
        case Iterable():
            return Expr(syntax.ListOf(tuple([tree_of(from_python(item)) for item in value])))
    raise ClassAdValueError(f"Unable to convert a Python {type(value).__name__} to a ClassAd expression.")


class ExprTree:
    """An expression in the ClassAd language."""

    _ad_type: ClassVar[type[ClassAd]]

    def __init__(self, expr: str | ExprTree | None = None) -> None:
        self._scope: ClassAd | None = None
        if isinstance(expr, ExprTree):
            self._expr: Expr = expr._expr
        else:
            self._expr = parse_expression("undefined" if expr is None else str(expr))

    @classmethod
    def wrap(cls, expr: Expr, scope: ClassAd | None = None) -> Self:
        """Roost's own expression as an `ExprTree`, to be evaluated in `scope` unless told otherwise."""
        tree = cls.__new__(cls)
        tree._expr, tree._scope = expr, scope
        return tree

    def unwrap(self) -> Expr:
        return self._expr

    def eval(self, scope: ClassAd | None = None, target: ClassAd | None = None) -> Any:
        """The value as a Python object, with `scope` as MY and `target` as TARGET."""
        return self._ad_type._to_python(self._evaluate(scope, target), None)

    def simplify(self, scope: ClassAd | None = None, target: ClassAd | None = None) -> Self:
        """The value as an expression."""
        return self.wrap(Expr(tree_of(self._evaluate(scope, target))))

    def _evaluate(self, scope: ClassAd | None = None, target: ClassAd | None = None) -> language.Value:
        scope = self._scope if scope is None else scope
        return self._expr.evaluate(
            None if scope is None else _unwrap_ad(scope, "scope"),
            None if target is None else _unwrap_ad(target, "target"),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExprTree) and self._expr == other._expr

    def __str__(self) -> str:
        return unparse(self._expr, Style.PRETTY)

    def __repr__(self) -> str:
        return unparse(self._expr, Style.NEW)


class ClassAd(MutableMapping[str, Any]):
    """A mapping from attribute names, in any case, to values and expressions."""

    # What version 1 replaces.
    _tree_type: ClassVar[type[ExprTree]] = ExprTree
    _undefined: ClassVar[enum.IntEnum] = Value.Undefined
    _error: ClassVar[enum.IntEnum] = Value.Error
    _zone: ClassVar[Any] = UTC
    _lends_scope: ClassVar[bool] = False

    def __init__(self, input: str | Mapping[str, Any] | None = None) -> None:
        self._ad = language.ClassAd()
        if isinstance(input, str):
            record = parse_expression(input).tree
            if not isinstance(record, syntax.Record):
                raise ClassAdParseError(
                    "Unable to parse string into a ClassAd: expected [ name = value; ... ]"
                )
            self._ad = _ad_of(record)
        elif isinstance(input, Mapping):
            self.update(input)
        elif input is not None:
            raise TypeError("input must be None, str, or dict")

    @classmethod
    def wrap(cls, ad: language.ClassAd) -> Self:
        """Roost's own ad behind this interface. Nothing is copied, so a change shows in both."""
        wrapped = cls.__new__(cls)
        wrapped._ad = ad
        return wrapped

    def unwrap(self) -> language.ClassAd:
        return self._ad

    @classmethod
    def _to_python(cls, value: language.Value | Expr, scope: ClassAd | None) -> Any:
        match value:
            case int() | float() | str():
                return value
            case AbsTime(seconds):
                return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=cls._zone)
            case RelTime(span):
                return span
            case list():
                return [cls._to_python(item, scope) for item in value]
            case Expr(tree=syntax.Literal() | syntax.Call("absTime" | "relTime", (syntax.Literal(str()),))):
                return cls._to_python(value.evaluate(), scope)
            case Expr(tree=syntax.ListOf(items)):
                return [cls._to_python(Expr(item), scope) for item in items]
            case Expr(tree=syntax.Record() as record):
                return cls.wrap(_ad_of(record))
            case Expr():
                return cls._tree_type.wrap(value, scope if cls._lends_scope else None)
            case language.ClassAd():
                return cls.wrap(language.ClassAd(value))
        return cls._undefined if value is UNDEFINED else cls._error

    def lookup(self, attr: str) -> ExprTree:
        """The attribute as an expression, even if it is a literal."""
        return self._tree_type.wrap(Expr(tree_of(self._ad[_name(attr)])), self if self._lends_scope else None)

    def eval(self, attr: str) -> Any:
        """The attribute's value in this ad."""
        if _name(attr) not in self._ad:
            raise KeyError(attr)
        return self._to_python(self._ad.evaluate(attr), None)

    def matches(self, ad: ClassAd) -> bool:
        """Whether this ad meets the Requirements of `ad`."""
        return language.parse("MY.Requirements").holds(_unwrap_ad(ad, "ad"), self._ad)

    def symmetricMatch(self, ad: ClassAd) -> bool:
        return self.matches(ad) and ad.matches(self)

    def flatten(self, expr: ExprTree) -> Any:
        """`expr` with each part that this ad settles replaced by its value."""
        return self._to_python(Expr(flatten(_unwrap_tree(expr), self._ad)), None)

    def internalRefs(self, expr: ExprTree) -> list[str]:
        """The attributes that `expr` needs and this ad defines."""
        return split_references(_unwrap_tree(expr), self._ad, Run())[0]

    def externalRefs(self, expr: ExprTree) -> list[str]:
        """The attributes that `expr` needs and this ad does not define."""
        return split_references(_unwrap_tree(expr), self._ad, Run())[1]

    def printOld(self) -> str:
        return language.format_long(language.ClassAd({name: self._ad[name] for name in self})) or "\n"

    def printJson(self) -> str:
        return language.format_json(self._ad)

    formatOld = printOld
    formatJson = printJson

    def __getitem__(self, key: str) -> Any:
        return self._to_python(self._ad[_name(key)], self)

    def __setitem__(self, key: str, value: Any) -> None:
        self._ad[_name(key)] = from_python(value)

    def __delitem__(self, key: str) -> None:
        if self._ad.parent is not None:
            # An attribute of the parent can only be left out of a copy.
            self._ad = language.ClassAd(self._ad)
        del self._ad[_name(key)]

    def __contains__(self, key: object) -> bool:
        return key in self._ad

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._ad, key=library_order))

    def __len__(self) -> int:
        return len(self._ad)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ClassAd):
            return NotImplemented
        return self._texts() == other._texts()

    def _texts(self) -> dict[str, str]:
        return {name.lower(): unparse(value, Style.NEW) for name, value in self._ad.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return self.wrap, (language.ClassAd(self._ad),)

    def __str__(self) -> str:
        return unparse(self._ad, Style.PRETTY)

    def __repr__(self) -> str:
        return unparse(self._ad, Style.NEW)


ExprTree._ad_type = ClassAd


def _ad_of(record: syntax.Record) -> language.ClassAd:
    return language.ClassAd({name: simplest(Expr(node)) for name, node in record.attributes})


def _name(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError("ClassAd keys are strings")
    return key


def _unwrap_ad(ad: object, parameter: str) -> language.ClassAd:
    if not isinstance(ad, ClassAd):
        raise TypeError(f"{parameter} must be a ClassAd")
    return ad.unwrap()


def _unwrap_tree(expr: object) -> syntax.Node:
    if not isinstance(expr, ExprTree):
        raise TypeError("expr must be an ExprTree")
    return expr.unwrap().tree
