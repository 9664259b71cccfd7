"""For how long an expression that reads the clock will keep its value.

Policies compare a time that has passed with a limit. So a number that moves with the clock is followed
through sums, and products with constants, up to the comparison that it will tip.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from roost.formats.classad import analysis, syntax
from roost.formats.classad.core import ClassAd, Expr
from roost.formats.classad.operators import BINARY, COMPARISONS, UNARY, truth
from roost.formats.classad.syntax import Node
from roost.formats.classad.values import Special

MAX_NODES = 500
# Numbers beyond this may be rounded, or overflow.
_LARGEST = 2**53
_WITH_OTHER_ADS = ("evalineachcontext", "countmatches")


class _UnforeseeableError(Exception):
    pass


class _Course(NamedTuple):
    """For so many seconds, the value changes by `rate` in each."""

    value: Any
    rate: float = 0
    for_s: float = math.inf


def steady_s(ad: ClassAd, names: Iterable[str], now: float) -> float:
    """None of these attributes changes before `int(now)` plus so many seconds. 0 if there is no telling."""
    forecast = _Forecast(ad, now)
    try:
        return forecast.steady_s(syntax.Name(name) for name in names)
    except (_UnforeseeableError, RecursionError):
        return 0


class _Forecast:
    def __init__(self, ad: ClassAd, now: float) -> None:
        self._ad, self._now, self._nodes_left = ad, now, MAX_NODES

    def steady_s(self, nodes: Iterable[Node]) -> float:
        return min((_unmoving(self._course(node, False)).for_s for node in nodes), default=math.inf)

    def _course(self, node: Node, needs_value: bool = True) -> _Course:
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise _UnforeseeableError
        if reference := syntax.scoped_name(node):
            return self._attribute(node, *reference, needs_value)
        match node:
            case syntax.Literal(value):
                return _Course(value)
            case syntax.Parens(inner):
                return self._course(inner, needs_value)
            case syntax.Call(name, ()) if name.lower() == "time":
                return _Course(int(self._now), 1)
            case syntax.Unary("-", inner):
                course = self._course(inner)
                return _Course(UNARY["-"](course.value), -course.rate, course.for_s)
            case syntax.Chain(symbols, (first, *others)) if symbols[0] in BINARY:
                course = self._course(first)
                for symbol, operand in zip(symbols, others, strict=True):
                    course = _combined(symbol, course, self._course(operand))
                return course
            case syntax.Call(name, (test, then, otherwise)) if name.lower() == "ifthenelse":
                return self._chosen([(test, then)], otherwise)
            case syntax.Conditional(branches, otherwise):
                return self._chosen(branches, otherwise)
            case syntax.Call() if analysis.is_volatile_call(node) or node.name.lower() in _WITH_OTHER_ADS:
                raise _UnforeseeableError
            case syntax.Record() | syntax.RootName() | syntax.Select():
                raise _UnforeseeableError
        for_s = self.steady_s(syntax.children(node))
        return _Course(Expr(node).evaluate(self._ad, now=self._now) if needs_value else None, 0, for_s)

    def _attribute(self, node: Node, scope: str, key: str, needs_value: bool) -> _Course:
        value = None if scope == "target" else self._ad.lookup(key)
        if isinstance(value, Expr):
            return self._course(value.tree, needs_value)
        if value is not None:
            return _Course(value)
        if key == "currenttime" and scope != "target":
            return _Course(int(self._now), 1)
        if analysis.is_volatile(node):
            raise _UnforeseeableError
        return _Course(Special.UNDEFINED)

    def _chosen(self, branches: Iterable[tuple[Node, Node]], otherwise: Node) -> _Course:
        for_s = math.inf
        for test, then in branches:
            course = _unmoving(self._course(test))
            for_s, is_chosen = min(for_s, course.for_s), truth(course.value)
            if is_chosen is True:
                otherwise = then
                break
            if is_chosen is not False:
                return _Course(is_chosen, 0, for_s)
        course = self._course(otherwise)
        return course._replace(for_s=min(for_s, course.for_s))


def _unmoving(course: _Course) -> _Course:
    if course.rate:
        raise _UnforeseeableError
    return course


def _combined(symbol: str, left: _Course, right: _Course) -> _Course:
    value, for_s = BINARY[symbol](left.value, right.value), min(left.for_s, right.for_s)
    if not (left.rate or right.rate) or isinstance(left.value, Special) or isinstance(right.value, Special):
        return _Course(value, 0, for_s)
    numbers = left.value, right.value, value, left.rate, right.rate
    if not all(isinstance(number, int | float) and abs(number) < _LARGEST for number in numbers):
        raise _UnforeseeableError
    if symbol in COMPARISONS or symbol in ("=?=", "=!="):
        gap, closing = right.value - left.value, left.rate - right.rate
        return _Course(value, 0, min(for_s, _until(gap, closing)))
    if symbol in ("+", "-"):
        return _Course(value, left.rate + (right.rate if symbol == "+" else -right.rate), for_s)
    if symbol == "*" and not (left.rate and right.rate):
        return _Course(value, left.rate * right.value + right.rate * left.value, for_s)
    if symbol not in ("/", "%") or right.rate:
        raise _UnforeseeableError
    if isinstance(value, float):
        return _Course(value, left.rate / right.value, for_s)
    # The quotient of integers stays, and the remainder moves, until the next multiple.
    gap = -left.value % abs(right.value) if left.rate > 0 else left.value % abs(right.value)
    return _Course(value, left.rate if symbol == "%" else 0, min(for_s, _until(gap, abs(left.rate))))


def _until(gap: float, closing: float) -> float:
    """The whole seconds in which a gap closes, and at least one."""
    if not closing or gap * closing < 0:
        return math.inf
    return max(1, int(min(gap / closing, _LARGEST)))
