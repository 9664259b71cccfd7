"""What each operator does to values. Types are told apart with `type`, since to Python a bool is an int."""

import math
import operator
from collections.abc import Callable
from typing import Any

from roost.formats.classad.core import ClassAd, Value
from roost.formats.classad.values import ERROR, INT_MAX, UNDEFINED, AbsTime, RelTime, Special, fold_case, wrap

Binary = Callable[[Any, Any], Value]

NUMBERS = frozenset({bool, int, float})
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

# Years 1 to 9999 with a day's margin for the time zone: what every calendar routine can print.
_FIRST_SECOND, _LAST_SECOND = -62135510400, 253402214399


def truth(value: Value) -> bool | Special:
    if type(value) in NUMBERS:
        return value != 0
    return UNDEFINED if value is UNDEFINED else ERROR


def abstime(seconds: int, offset: int) -> Value:
    if _FIRST_SECOND <= seconds <= _LAST_SECOND and abs(offset) <= 86400:
        return AbsTime(seconds, offset)
    return ERROR


def reltime(seconds: float) -> Value:
    return RelTime(float(seconds)) if abs(seconds) < INT_MAX else ERROR


def _mismatch(left: Value, right: Value) -> Value:
    """The result for operands that an operator cannot take."""
    if left is ERROR or right is ERROR:
        return ERROR
    return UNDEFINED if left is UNDEFINED or right is UNDEFINED else ERROR


def _comparison(compare: Callable[[Any, Any], bool]) -> Binary:
    def apply(left: Any, right: Any) -> Value:
        kind, other = type(left), type(right)
        if kind is other:
            if kind in NUMBERS:
                return compare(left, right)
            if kind is str:
                return compare(fold_case(left), fold_case(right))
            if kind is AbsTime or kind is RelTime:
                return compare(left.seconds, right.seconds)
        elif kind in NUMBERS and other in NUMBERS:
            return compare(float(left), float(right))
        return _mismatch(left, right)

    return apply


def _identical(left: Value, right: Value) -> Value:
    if type(left) is not type(right):
        return False
    return ERROR if type(left) in (list, ClassAd) else left == right


def _not_identical(left: Value, right: Value) -> Value:
    same = _identical(left, right)
    return ERROR if same is ERROR else not same


def _arithmetic(symbol: str, on_integers: Binary, on_reals: Binary) -> Binary:
    def apply(left: Any, right: Any) -> Value:
        kind, other = type(left), type(right)
        if kind not in NUMBERS or other not in NUMBERS:
            return _time_arithmetic(symbol, left, right)
        if kind is float or other is float:
            result = on_reals(float(left), float(right))
            # HTCondor takes +INF for an overflow, and lets -INF and NaN through.
            return ERROR if result == math.inf else result
        return on_integers(left, right)

    return apply


def _time_arithmetic(symbol: str, left: Value, right: Value) -> Value:
    sign = -1 if symbol == "-" else 1
    match left, symbol, right:
        case (AbsTime(at, zone), "+" | "-", RelTime(span)) | (RelTime(span), "+", AbsTime(at, zone)):
            return abstime(at + sign * int(span), zone)
        case (RelTime(first), "+" | "-", RelTime(second)) | (AbsTime(first), "-", AbsTime(second)):
            return reltime(first + sign * second)
        case (RelTime(span), "*", int() | float() as factor) | (
            int() | float() as factor,
            "*",
            RelTime(span),
        ):
            return reltime(span * factor)
        case RelTime(span), "/", int() | float() as divisor if divisor:
            return reltime(span / divisor)
    return _mismatch(left, right)


def _divide_integers(left: int, right: int) -> Value:
    if not right:
        return ERROR
    quotient = abs(left) // abs(right)
    return min(quotient, INT_MAX) if (left < 0) == (right < 0) else -quotient


def _remainder(left: int, right: int) -> Value:
    if not right:
        return ERROR
    remainder = abs(left) % abs(right)
    return -remainder if left < 0 else remainder


def _divide_reals(left: float, right: float) -> Value:
    return left / right if right else left * math.copysign(math.inf, right)


def _bitwise(on_integers: Binary) -> Binary:
    def apply(left: Any, right: Any) -> Value:
        return on_integers(left, right) if type(left) is type(right) is int else _mismatch(left, right)

    return apply


def _shift_right(number: int, count: int) -> int:
    return number >> (count & 63) if number >= 0 else number >> max(0, min(count, 64))


def _shift_right_unsigned(number: int, count: int) -> int:
    return number >> (count & 63) if number >= 0 else (number >> 1 & INT_MAX) >> ((count - 1) & 63)


BINARY: dict[str, Binary] = {
    **{symbol: _comparison(compare) for symbol, compare in COMPARISONS.items()},
    "=?=": _identical,
    "=!=": _not_identical,
    "+": _arithmetic("+", lambda left, right: wrap(left + right), operator.add),
    "-": _arithmetic("-", lambda left, right: wrap(left - right), operator.sub),
    "*": _arithmetic("*", lambda left, right: wrap(left * right), operator.mul),
    "/": _arithmetic("/", _divide_integers, _divide_reals),
    "%": _arithmetic("%", _remainder, lambda left, right: ERROR),
    "&": _bitwise(operator.and_),
    "|": _bitwise(operator.or_),
    "^": _bitwise(operator.xor),
    "<<": _bitwise(lambda number, count: wrap(number << (count & 63))),
    ">>": _bitwise(_shift_right),
    ">>>": _bitwise(_shift_right_unsigned),
}


def _negate(value: Value) -> Value:
    if type(value) is int:
        return wrap(-value)
    if type(value) is float:
        return -value
    return RelTime(-value.seconds) if type(value) is RelTime else _mismatch(value, value)


def _not(value: Value) -> Value:
    known = truth(value)
    return known if isinstance(known, Special) else not known


UNARY: dict[str, Callable[[Value], Value]] = {
    "-": _negate,
    "+": lambda value: value if type(value) in (int, float, RelTime) else _mismatch(value, value),
    "~": lambda value: ~value if type(value) is int else _mismatch(value, value),
    "!": _not,
}
