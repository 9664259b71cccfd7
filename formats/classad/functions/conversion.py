"""Testing a value's type and converting it."""

import re
from functools import partial

from roost.formats.classad.core import ClassAd, Value, unparse
from roost.formats.classad.printer import Style, print_abstime, print_reltime
from roost.formats.classad.registry import builtin
from roost.formats.classad.values import ERROR, INT_MAX, INT_MIN, UNDEFINED, AbsTime, RelTime, Special

# What C's strtod takes from the start of a string.
_LEADING_NUMBER = re.compile(
    r"\s*+([+-]?(?:(0x[\da-f]{1,200}(?:\.[\da-f]*)?)|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|nan))",
    re.IGNORECASE | re.ASCII,
)
_TYPE_TESTS: dict[str, type] = {
    "isString": str,
    "isInteger": int,
    "isReal": float,
    "isBoolean": bool,
    "isList": list,
    "isClassAd": ClassAd,
    "isAbstime": AbsTime,
    "isReltime": RelTime,
}


def _is_of(kind: type, value: Value) -> bool:
    return type(value) is kind


for _name, _kind in _TYPE_TESTS.items():
    builtin(_name, object)(partial(_is_of, _kind))
builtin("isUndefined", object)(lambda value: value is UNDEFINED)
builtin("isError", object)(lambda value: value is ERROR)
builtin("debug", object)(lambda value: value)


def truncate(number: float) -> int:
    """As a cast in C on x86-64, which gives the least integer for anything out of range."""
    return int(number) if INT_MIN <= number <= INT_MAX else INT_MIN


@builtin("real", object)
def to_real(value: Value) -> float | Special:
    if isinstance(value, int | float):
        return float(value)
    if isinstance(value, AbsTime | RelTime):
        return float(int(value.seconds))
    if isinstance(value, str) and (number := _LEADING_NUMBER.match(value)):
        return float.fromhex(number[1]) if number[2] else float(number[1])
    return UNDEFINED if value is UNDEFINED else ERROR


@builtin("int", object)
def to_integer(value: Value) -> int | Special:
    if isinstance(value, int):
        return int(value)
    number = to_real(value)
    return number if isinstance(number, Special) else truncate(number)


@builtin("string", object)
def to_string(value: Value) -> str | Special:
    if isinstance(value, str | Special):
        return value
    if isinstance(value, AbsTime):
        return print_abstime(value)
    return (
        print_reltime(RelTime(int(value.seconds)))
        if isinstance(value, RelTime)
        else unparse(value, Style.NEW)
    )


@builtin("bool", object)
def _to_boolean(value: Value) -> Value:
    if isinstance(value, int | float):
        return value != 0
    if isinstance(value, RelTime):
        return int(value.seconds) != 0
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    return UNDEFINED if value is UNDEFINED or isinstance(value, str) else ERROR
