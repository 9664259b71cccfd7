"""Python's values as the text of submit commands. A value with no meaning there is refused."""

import math
import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import datetime, timedelta
from enum import Enum

from roost.formats.classad import ClassAd, Expr, Stored, Value, quote, to_stored, unparse
from roost.formats.errors import FormatError
from roost.formats.submit import Description
from roost.formats.submit.commands import AMOUNTS, SPELLINGS
from roost.formats.submit.quoting import ESCAPES

Item = Mapping[str, object] | str

_WORD_LISTS = ("arguments", "java_vm_args", "environment")
_COMMA_LISTS = re.compile(
    r".*_files|getenv|concurrency_limits|host_ports|retry_request_memory|cron_(minute|hour|day_of_.*|month)"
)
_LINE_ENDS = str.maketrans({end: ESCAPES[end] for end in "\r\n"})


def describe(commands: Mapping[str, object], count: int, items: Iterable[Item] | None) -> Description:
    if isinstance(count, bool) or not isinstance(count, numbers.Integral):
        raise FormatError(f"count is {_kind(count)}. Give a whole number")
    texts = {name: command_text(name, value) for name, value in commands.items()}
    lists = [name for name in commands if _command(name) in _WORD_LISTS and _is_collection(commands[name])]
    in_words = {found.lower() for name in lists for found in re.findall(r"\$\(([\w.]+)", texts[name])}
    rows = None if items is None else item_texts(items, in_words)
    return Description.from_mapping(texts, count=int(count), items=rows)


def edits(attributes: Mapping[str, Value | Expr]) -> dict[str, Stored]:
    """For a request or a limit, the name of its submit command will do, and text is read as there."""
    stored = {}
    for given, value in attributes.items():
        name, read = AMOUNTS.get(given.lower(), (given, None))
        try:
            stored[name] = read(value.strip()) if read and isinstance(value, str) else to_stored(value)
        except FormatError as error:
            raise FormatError(f"{name}: {error}") from None
    return stored


def command_text(name: object, value: object) -> str:
    """Macros are left to expand, also inside the words of a list."""
    if not isinstance(name, str):
        raise FormatError(f"the name of a submit command is {_kind(name)}. Give a string")
    command = _command(name)
    if command.startswith(("+", "my.")) and not isinstance(value, str | bytes):
        return _expression(name, value)
    if isinstance(value, float) and not math.isfinite(value) and name.lower() in SPELLINGS:
        raise FormatError(f"{name} is {value}. Give a finite number")
    if isinstance(value, datetime) and command == "deferral_time":
        return str(int(value.timestamp()))
    if not _is_collection(value):
        return "" if value is None else _scalar(name, value)
    if isinstance(value, Mapping):
        pairs = [
            (_scalar(f"a name in {name}", key), _scalar(f"{name}[{key!r}]", value[key])) for key in value
        ]
        if command == "environment":
            if bad := [key for key, _ in pairs if "=" in key or not key]:
                raise FormatError(f"{bad[0]!r} cannot name a variable of the environment")
            return _words(f"{key}={text}" for key, text in pairs)
        if command == "transfer_output_remaps":
            sides = ([re.sub("[;=]", r"\\\g<0>", side) for side in pair] for pair in pairs)
            return '"' + ";".join(map("=".join, sides)) + '"'
    elif isinstance(value, Iterable):
        entries = (_scalar(f"an entry of {name}", entry) for entry in value)
        if command in _WORD_LISTS and not isinstance(value, Set):
            return _words(entries)
        if _COMMA_LISTS.fullmatch(command):
            return _with_commas(name, command, sorted(entries) if isinstance(value, Set) else list(entries))
    raise FormatError(f"{name} cannot be {_kind(value)}. Give the text that a submit file would have")


def item_texts(items: Iterable[Item], in_words: Set[str] = frozenset()) -> Iterator[Item]:
    """The variables `in_words` stand inside quotes, which their values must not close."""
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise FormatError(f"the items are {_kind(items)}. Give a list with a string or a dict for each")
    for number, item in enumerate(items):
        given = {"Item": item} if isinstance(item, str | os.PathLike) else item
        if not isinstance(given, Mapping):
            # The submit language refuses it, in its own words.
            yield item
            continue
        texts = {}
        for name, value in given.items():
            if not isinstance(name, str):
                raise FormatError(f"a name in item {number} is {_kind(name)}. Give a string")
            if type(value) is not str:
                is_attribute = name.lower().startswith(("+", "my."))
                where = f"{name} in item {number}"
                value = (
                    _expression(where, value)
                    if is_attribute
                    else ""
                    if value is None
                    else _scalar(where, value)
                )
            if in_words and name.lower() in in_words and ("'" in value or '"' in value):
                raise FormatError(
                    f"{name} in item {number} holds a quote, which would end its word in the list. "
                    "Give the command as a string, and double the quotes in the item"
                )
            texts[name] = value
        yield texts


def _command(name: str) -> str:
    return SPELLINGS.get(name.lower(), name.lower())


def _is_collection(value: object) -> bool:
    is_text = isinstance(value, str | bytes | os.PathLike | Enum | Expr | ClassAd)
    return isinstance(value, Iterable) and not is_text


def _scalar(where: str, value: object) -> str:
    match value:
        case Enum():
            return _scalar(where, value.value)
        case bool():
            return str(value).lower()
        case str():
            return str(value)
        case bytes() | os.PathLike():
            return os.fsdecode(value)
        case timedelta():
            return str(value.total_seconds()).removesuffix(".0")
        case numbers.Integral():
            return str(int(value))
        case numbers.Rational():
            return str(float(value))
        case Expr() | ClassAd():
            return unparse(value)
    # A float, a date or a UUID has a text of its own. Most objects have only Python's picture of them.
    has_text = isinstance(value, float) or type(value).__str__ is not object.__str__
    if not has_text or isinstance(value, Iterable | type):
        raise FormatError(f"{where} cannot be {_kind(value)}. Give a string, a number or a path")
    return str(value)


def _expression(where: str, value: object) -> str:
    if value is None:
        return "undefined"
    if isinstance(value, Expr | ClassAd):
        return unparse(value)
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) and key.isidentifier() for key in value):
            raise FormatError(f"the keys of {where} must be names of attributes")
        return "[" + "; ".join(f"{key} = {_expression(where, each)}" for key, each in value.items()) + "]"
    if isinstance(value, Iterable) and _is_collection(value):
        return "{" + ", ".join(_expression(where, each) for each in value) + "}"
    if isinstance(value, float):
        return unparse(float(value))
    plain = value.value if isinstance(value, Enum) else value
    text = _scalar(where, plain)
    return text if isinstance(plain, numbers.Number | timedelta) else quote(text)


def _words(words: Iterable[str]) -> str:
    """Each is quoted whole, so that it stays one word whatever its macros bring."""
    quoted = " ".join("'" + word.replace("'", "''") + "'" for word in words)
    return '"' + quoted.replace('"', '""').translate(_LINE_ENDS) + '"'


def _with_commas(name: str, command: str, entries: list[str]) -> str:
    for entry in entries:
        if "," in entry or "\n" in entry or entry != entry.strip():
            raise FormatError(
                f"{name} cannot name {entry!r}: it has a comma, a line end or a space at an end"
            )
    # With no value at all, every new file would be sent back.
    return '""' if not entries and command == "transfer_output_files" else ",".join(entries)


def _kind(value: object) -> str:
    return "None" if value is None else f"of type {type(value).__name__}"
