"""Functions of strings, versions, arguments and environments."""

import re
from collections.abc import Callable
from functools import partial

from roost.formats.classad.core import Value
from roost.formats.classad.functions.conversion import to_string
from roost.formats.classad.operators import COMPARISONS
from roost.formats.classad.registry import builtin
from roost.formats.classad.run import Run
from roost.formats.classad.values import CHARACTERS_PER_STEP, ERROR, UNDEFINED, Special, from_bytes, to_bytes


@builtin("strcat", variadic=True)
def _strcat(*values: Value) -> Value:
    pieces = []
    for piece in map(to_string, values):
        if isinstance(piece, Special):
            return piece
        pieces.append(piece)
    return "".join(pieces)


@builtin("join", variadic=True, uses_run=True)
def _join(run: Run, *values: Value) -> Value:
    match values:
        case (list() as items,):
            values = ("", *items)
        case (first, list() as items):
            values = (first, *items)
    texts = [to_string(value) for value in values]
    if ERROR in texts:
        return ERROR
    separator = texts[0] if texts and isinstance(texts[0], str) else ""
    pieces = [text for text in texts[1:] if isinstance(text, str)]
    if not pieces and UNDEFINED in texts:
        return UNDEFINED
    run.spend(len(separator) * len(pieces) // CHARACTERS_PER_STEP)
    # HTCondor writes no separator until it has written something else.
    return separator.join(pieces[next((index for index, piece in enumerate(pieces) if piece), len(pieces)) :])


def _change_case(change: Callable[[bytes], bytes], value: Value) -> Value:
    text = to_string(value)
    return text if isinstance(text, Special) else from_bytes(change(to_bytes(text)))


builtin("toUpper", object)(partial(_change_case, bytes.upper))
builtin("toLower", object)(partial(_change_case, bytes.lower))


@builtin("substr", object, object, object, optional=1)
def _substr(text: Value, offset: Value, length: Value | None = None) -> Value:
    if UNDEFINED in (text, offset, length):
        return UNDEFINED
    if not (isinstance(text, str) and type(offset) is int and (length is None or type(length) is int)):
        return ERROR
    return from_bytes(to_bytes(text)[offset:][:length])


def _on_strings(body: Callable[..., Value], *values: Value) -> Value:
    if UNDEFINED in values:
        return UNDEFINED
    texts = [to_bytes(text) for text in map(to_string, values) if isinstance(text, str)]
    return body(*texts) if len(texts) == len(values) else ERROR


def _order(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


def _version_order(left: bytes, right: bytes) -> int:
    """Byte order, except where the strings part inside a number: more zeros first, then fewer digits."""
    pairs = enumerate(zip(left, right, strict=False))
    shared = left[: next((index for index, (one, other) in pairs if one != other), len(right))]
    start = len(shared.rstrip(b"0123456789"))
    numbers = [text[start:].removesuffix(text[start:].lstrip(b"0123456789")) for text in (left, right)]
    first, second = (text[len(shared)] if len(text) > len(shared) else 0 for text in (left, right))
    if not all(numbers):
        return first - second
    zeros = [len(number) - max(len(number.lstrip(b"0")), 1) for number in numbers]
    if any(zeros):
        return zeros[1] - zeros[0] or first - second
    return len(numbers[0]) - len(numbers[1]) or first - second


def _compare_versions(symbol: str, left: bytes, right: bytes) -> bool:
    return COMPARISONS[symbol](_version_order(left, right), 0)


_ORDERS: dict[str, Callable[[bytes, bytes], Value]] = {
    "strcmp": _order,
    "stricmp": lambda left, right: _order(left.lower(), right.lower()),
    "versioncmp": _version_order,
    "versionLT": partial(_compare_versions, "<"),
    "versionLE": partial(_compare_versions, "<="),
    "versionEQ": partial(_compare_versions, "=="),
    "versionGE": partial(_compare_versions, ">="),
    "versionGT": partial(_compare_versions, ">"),
}
for _name, _body in _ORDERS.items():
    builtin(_name, object, object)(partial(_on_strings, _body))


@builtin("version_in_range", object, object, object)
def _version_in_range(version: Value, low: Value, high: Value) -> Value:
    def in_range(version: bytes, low: bytes, high: bytes) -> bool:
        return _version_order(low, version) <= 0 and _version_order(version, high) <= 0

    return _on_strings(in_range, ERROR if version is UNDEFINED else version, low, high)


def _split_quoted(text: str) -> list[str] | None:
    """The words of the Arguments or Environment attribute; None if a quote is left open."""
    if text.count("'") % 2:
        return None
    words = re.findall(r"(?:[^ \t\r\n']|'[^']*')+", text)
    return [re.sub(r"'((?:[^']|'')*+)'", lambda quoted: quoted[1].replace("''", "'"), word) for word in words]


def _join_quoted(words: list[str]) -> str:
    quoted = (
        re.sub(r"[ \t\r\n']+", lambda run: "'" + run[0].replace("'", "''") + "'", word) for word in words
    )
    return " ".join(word or "''" for word in quoted)


@builtin("argsToList", str, int, optional=1, undefined=ERROR)
def _args_to_list(text: str, version: int = 2) -> Value:
    words = re.findall(r"[^ \t\r\n]+", text) if version == 1 else _split_quoted(text)
    return ERROR if words is None or version not in (1, 2) else list(words)


@builtin("listToArgs", list, int, optional=1, undefined=ERROR)
def _list_to_args(items: list[Value], version: int = 2) -> Value:
    words = [item for item in items if isinstance(item, str)]
    if len(words) < len(items) or version not in (1, 2):
        return ERROR
    if version == 2:
        return _join_quoted(words)
    return ERROR if re.search(r"\s", "".join(words)) else " ".join(words)


def _environment(settings: list[str]) -> Value:
    if any(setting.find("=") < 1 for setting in settings):
        return ERROR
    last = {setting.partition("=")[0]: setting for setting in settings}
    return _join_quoted([last[name] for name in sorted(last)])


@builtin("envV1ToV2", str)
def _env_v1_to_v2(text: str) -> Value:
    return _environment([setting for piece in re.split(r"[;\n]", text) if (setting := piece.lstrip(" \t\r"))])


@builtin("mergeEnvironment", variadic=True)
def _merge_environment(*values: Value) -> Value:
    settings = []
    for value in values:
        if value is not UNDEFINED:
            words = _split_quoted(value) if isinstance(value, str) else None
            if words is None:
                return ERROR
            settings += words
    return _environment(settings)


@builtin("userHome", object, object, optional=1)
def _user_home(user: Value, default: Value = UNDEFINED) -> Value:
    """As in HTCondor's default configuration, which does not look users up."""
    if isinstance(default, str) and default:
        return default
    return UNDEFINED if user is UNDEFINED or isinstance(user, str) else ERROR


@builtin("userMap", object, object, object, object, optional=2)
def _user_map(
    map_name: Value, user: Value, preferred: Value = UNDEFINED, default: Value = UNDEFINED
) -> Value:
    """As in HTCondor's default configuration, which has no maps."""
    return ERROR if ERROR in (map_name, user) else default
