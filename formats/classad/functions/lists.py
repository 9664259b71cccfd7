"""Functions of lists, and of strings that hold lists."""

import re
from collections.abc import Callable
from functools import partial, reduce

from roost.formats.classad.core import ClassAd, Value
from roost.formats.classad.functions.conversion import to_integer, to_real, truncate
from roost.formats.classad.operators import BINARY, COMPARISONS, NUMBERS
from roost.formats.classad.registry import builtin
from roost.formats.classad.values import ERROR, UNDEFINED, Special, fold_case, to_bytes

_BLANKS = " \t\n\v\f\r"
_COMPARISONS = {symbol: BINARY[symbol] for symbol in COMPARISONS} | {
    "is": BINARY["=?="],
    "isnt": BINARY["=!="],
}


@builtin("size", object)
def _size(value: Value) -> Value:
    if isinstance(value, str):
        return len(to_bytes(value))
    if isinstance(value, list | ClassAd):
        return len(value)
    return UNDEFINED if value is UNDEFINED else ERROR


@builtin("member", object, object)
def _member(value: Value, items: Value) -> Value:
    if isinstance(value, Special):
        return UNDEFINED if value is UNDEFINED or items is UNDEFINED else ERROR
    return _contains("==", value, items)


def _contains(symbol: str, value: Value, items: Value) -> Value:
    if items is UNDEFINED:
        return UNDEFINED
    if not isinstance(items, list) or type(value) in (list, ClassAd):
        return ERROR
    same = BINARY[symbol]
    return any(same(item, value) is True for item in items)


builtin("identicalMember", object, object)(partial(_contains, "=?="))


def _compare_each(decisive: bool, symbol: Value, items: Value, value: Value) -> Value:
    if not isinstance(symbol, str) or symbol not in _COMPARISONS:
        return UNDEFINED if symbol is UNDEFINED else ERROR
    if not isinstance(items, list):
        return UNDEFINED if items is UNDEFINED else ERROR
    for item in items:
        result = _COMPARISONS[symbol](item, value)
        if result is decisive or result is ERROR:
            return result
        if result is UNDEFINED:
            return False
    return not decisive


builtin("anyCompare", object, object, object)(partial(_compare_each, True))
builtin("allCompare", object, object, object)(partial(_compare_each, False))


def _sum(numbers: list[Value]) -> Value:
    return reduce(BINARY["+"], numbers) if numbers else 0


def _average(numbers: list[Value]) -> Value:
    return BINARY["/"](_sum(numbers), float(len(numbers))) if numbers else 0


def _extreme(symbol: str, numbers: list[Value]) -> Value:
    beats = BINARY[symbol]
    best = reduce(lambda best, each: each if beats(each, best) else best, numbers) if numbers else UNDEFINED
    if float in map(type, numbers):
        return to_real(best)
    return to_integer(best) if len(numbers) > 1 else best


def _summarize_list(summary: Callable[[list[Value]], Value], items: list[Value]) -> Value:
    numbers: list[Value] = [item for item in items if item is not UNDEFINED]
    return summary(numbers) if all(type(number) in NUMBERS for number in numbers) else ERROR


def _summarize_string(
    summary: Callable[[list[Value]], Value], empty: Value, text: str, delimiters: str = ", "
) -> Value:
    words = split_list(text, delimiters)
    numbers: list[Value] = [to_real(word) for word in words]
    if ERROR in numbers:
        return ERROR
    if not numbers:
        return empty
    result = summary(numbers)
    whole = not any(word.strip("+-0123456789") for word in words)
    return truncate(result) if whole and isinstance(result, float) else result


_SUMMARIES: list[tuple[str, Callable[[list[Value]], Value], Value]] = [
    ("sum", _sum, 0.0),
    ("avg", _average, 0.0),
    ("min", partial(_extreme, "<"), UNDEFINED),
    ("max", partial(_extreme, ">"), UNDEFINED),
]
for _name, _summary, _empty in _SUMMARIES:
    builtin(_name, list)(partial(_summarize_list, _summary))
    builtin(f"stringList{_name}", str, str, optional=1, undefined=ERROR)(
        partial(_summarize_string, _summary, _empty)
    )


def _cut(text: str, delimiters: str) -> list[str]:
    return re.split(f"[{re.escape(delimiters)}]", text) if delimiters else [text]


def split_list(text: str, delimiters: str) -> list[str]:
    return [word for piece in _cut(text, delimiters) if (word := piece.strip(_BLANKS))]


@builtin("stringListSize", str, str, optional=1, undefined=ERROR)
def _string_list_size(text: str, delimiters: str = ", ") -> Value:
    return len(split_list(text, delimiters))


def _string_list_has(subset: bool, fold: Callable[[str], str], *arguments: Value) -> Value:
    """Here UNDEFINED counts as an empty string, unless both strings are UNDEFINED."""
    if not all(isinstance(value, str) or value is UNDEFINED for value in arguments):
        return ERROR
    if arguments[0] is UNDEFINED and arguments[1] is UNDEFINED:
        return UNDEFINED
    wanted, text = (value if isinstance(value, str) else "" for value in arguments[:2])
    delimiters = arguments[2] if len(arguments) > 2 and isinstance(arguments[2], str) else ", \t\r\n"
    present = set(map(fold, split_list(text, delimiters)))
    if not subset:
        return fold(wanted) in present
    words = split_list(wanted, delimiters)
    return present.issuperset(map(fold, words)) if words else not wanted


_CASES: dict[str, Callable[[str], str]] = {"": str, "I": fold_case}
for _letter, _fold in _CASES.items():
    for _name, _subset in (("Member", False), ("SubsetMatch", True)):
        builtin(f"stringList{_letter}{_name}", object, object, object, optional=1)(
            partial(_string_list_has, _subset, _fold)
        )


@builtin("stringListsIntersect", str, str, str, optional=1)
def _string_lists_intersect(first: str, second: str, delimiters: str = "") -> Value:
    return any(set(_cut(first, delimiters or ", ")).intersection(_cut(second, delimiters or ", ")))


@builtin("split", str, str, optional=1, undefined=ERROR)
def _split(text: str, delimiters: str = ", \t") -> Value:
    """Delimiters in a row count as one, but a repeat of one that is not a blank marks an empty item."""
    items: list[Value] = []
    position, previous = 0, None
    for piece in _cut(text, delimiters):
        position += len(piece) + 1
        delimiter = text[position - 1 : position]
        if piece or delimiter == previous:
            items.append(piece)
        if delimiter not in _BLANKS:
            previous = delimiter
    return items


@builtin("splitUserName", str, undefined=ERROR)
def _split_user_name(name: str) -> Value:
    user, _, domain = name.partition("@")
    return [user, domain]


@builtin("splitSlotName", str, undefined=ERROR)
def _split_slot_name(name: str) -> Value:
    return _split_user_name(name if "@" in name else "@" + name)
