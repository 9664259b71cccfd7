"""Reads the text of one command as the value of a job attribute."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar

from roost.formats import cron
from roost.formats.classad import (
    ClassAd,
    ClassAdError,
    Expr,
    Stored,
    Value,
    parse,
    parse_old,
    to_stored,
    unparse,
)
from roost.formats.errors import FormatError, show
from roost.formats.submit.quoting import SPACE

T = TypeVar("T")

TRUTHS = {"true": True, "yes": True, "t": True, "false": False, "no": False, "f": False}

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_PLAIN_STRING = re.compile(r'"[^"\\]*"')
_ARITHMETIC = re.compile(r"[0-9 +\-*/%().]{1,200}")
_OPERAND = re.compile(r"(?<![0-9.])(?:0|[1-9][0-9]{0,17})(?![0-9.])")
_QUANTITY = re.compile(
    r"([+-]?)([0-9]{0,18})(?:\.([0-9]{0,30}))?\s*(?:([KMGTP])(?:i?B)?|(B))?", re.IGNORECASE
)
_DURATION = re.compile(
    r"([0-9]{1,12}(?:\.[0-9]{0,9})?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?)",
    re.IGNORECASE,
)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MOST_SIZES = 32


def _parsed(text: str) -> Expr:
    try:
        return parse_old(text)
    except ClassAdError as fault:
        raise FormatError(f"{show(text)} is not a valid expression: {fault}{_advice(text)}") from None


def _advice(text: str) -> str:
    if re.search("[\u201c\u201d\u2018\u2019]", text):
        return '. Replace the curly quotes with plain " ones'
    if "#" in text:
        return ". A comment needs a line of its own"
    if re.search(r"(?<![=!<>?])=(?![=?!])", text):
        return ". To compare, write =="
    if re.fullmatch(r"[A-Za-z/][\w ./:@-]*", text):
        return ". Put text in double quotes"
    return ""


def expression(text: str) -> Stored:
    if _PLAIN_STRING.fullmatch(text):
        return text[1:-1]
    return int(text) if _INTEGER.fullmatch(text) else _stored(text or "undefined")


@lru_cache(maxsize=256)
def _stored(text: str) -> Stored:
    return to_stored(_parsed(text))


@lru_cache(maxsize=256)
def composed(text: str) -> Stored:
    """An expression that was put together from the sources of others."""
    return to_stored(parse(text))


def source(value: Stored) -> str:
    """A stored value as the text of an expression."""
    return value["expr"] if isinstance(value, dict) else unparse(value)


def evaluate(text: str) -> Value:
    """The value of an expression that stands alone."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if _ARITHMETIC.fullmatch(text):
        # "$(Process) + 1" is a new text for every job but has one shape, which is then compiled only once.
        with suppress(ClassAdError):
            shape, names = _shape(tuple(_OPERAND.split(text)))
            return shape.evaluate(ClassAd(dict(zip(names, map(int, _OPERAND.findall(text)), strict=True))))
    return _parsed(text).evaluate()


@lru_cache(maxsize=16)
def _shape(between_operands: tuple[str, ...]) -> tuple[Expr, list[str]]:
    names = [f"n{index}" for index in range(len(between_operands) - 1)]
    return parse_old("".join(map(str.__add__, between_operands, [*names, ""]))), names


def number(text: str) -> int | float:
    try:
        value = evaluate(text)
    except FormatError:
        value = None
    if not isinstance(value, int | float) or not abs(value) < 2**63:
        raise FormatError(f"{show(text)} is not a number{_comment_advice(text)}")
    return value


def integer(text: str) -> int:
    return int(number(text))


def count(text: str) -> int:
    if (value := integer(text)) < 0:
        raise FormatError(f"{show(text)} is negative. Use 0 or more")
    return value


def amount(text: str) -> Stored:
    """A number that cannot be negative, or an expression that will give one."""
    value = expression(text)
    if isinstance(value, str | bool) or (not isinstance(value, dict) and value < 0):
        raise FormatError(f"{show(text)} is not a number of 0 or more, nor an expression for one")
    return value


def boolean(text: str) -> bool:
    if text.lower() in TRUTHS:
        return TRUTHS[text.lower()]
    try:
        return bool(number(text))
    except FormatError:
        raise FormatError(f"{show(text)} is neither true nor false{_comment_advice(text)}") from None


def quantity(unit_bytes: int) -> Callable[[str], Stored]:
    """A size in the given unit, rounded up, or an expression for one."""

    @lru_cache(maxsize=256)
    def convert(text: str) -> Stored:
        match = _QUANTITY.fullmatch(text)
        if not match or not (match[2] or match[3]):
            try:
                return amount(text)
            except FormatError as fault:
                raise FormatError(f"{fault}. A size reads like 512MB or 1.5GB") from None
        sign, whole, fraction, prefix, in_bytes = match.groups("")
        scale = 1024 ** ("KMGTP".index(prefix.upper()) + 1) if prefix else 1 if in_bytes else unit_bytes
        size: int = -(-int(whole + fraction) * scale // (10 ** len(fraction) * unit_bytes))
        if sign == "-" or size >= 2**63:
            raise FormatError(f"{show(text)} is not a possible size")
        return size

    return convert


def growing_sizes(unit_bytes: int) -> Callable[[str], str]:
    """A list of sizes, in the given unit and between commas."""
    size_of = quantity(unit_bytes)

    def convert(text: str) -> str:
        entries = file_list(text)
        if len(entries) > _MOST_SIZES:
            raise FormatError(f"there are more than {_MOST_SIZES} sizes. List fewer")
        sizes = [size for size in map(size_of, entries) if isinstance(size, int)]
        if not sizes or len(sizes) < len(entries) or sizes != sorted(set(sizes)):
            raise FormatError(f"{show(text)} is not a list of growing sizes, such as 2GB, 8GB")
        return ",".join(map(str, sizes))

    return convert


def first_and_further_sizes(text: str) -> tuple[str, str]:
    """A request such as "1GB, 4GB" also gives those of its reruns. "1,024" and "1,5GB" are mistakes."""
    first, _, further = text.partition(",")
    is_list = (
        further and _QUANTITY.fullmatch(first.strip()) and not re.fullmatch(r"[0-9]+,[0-9]{1,3}\D*", text)
    )
    return (first.strip(), text) if is_list else (text, "")


def mount_points(text: str) -> str:
    for path in (paths := _words(text)):
        if not path.startswith("/") or not path.strip("/") or ":" in path:
            raise FormatError(
                f"{show(path)} is not a folder of the container. Give a full path, such as /data"
            )
    return ",".join(paths)


def duration(text: str) -> Stored:
    """Seconds, or an expression for them."""
    if match := _DURATION.fullmatch(text):
        seconds = round(float(match[1]) * _SECONDS[match[2][0].lower()], 6)
        return int(seconds) if seconds.is_integer() else seconds
    try:
        return amount(text)
    except FormatError as fault:
        raise FormatError(f"{fault}. A time reads like 90, 90s, 15m, 1.5h or 2d") from None


def cuda_version(text: str) -> Stored:
    """As the CUDA driver numbers them: 12.1 is 12010."""
    if match := re.fullmatch(r"([0-9]{1,3})(?:\.([0-9]{1,2})(?:\.[0-9]+)?)?", unquoted(text)):
        return int(match[1]) * 1000 + int(match[2] or 0) * 10
    return amount(text)


def port_list(text: str) -> str:
    ports = _words(text)
    if not ports or not all(re.fullmatch(r"[1-9][0-9]{0,4}", port) and int(port) < 2**16 for port in ports):
        raise FormatError(f"{show(text)} is not a list of ports from 1 to 65535, such as 8080, 9090")
    if len(set(ports)) < len(ports):
        raise FormatError(f"{show(text)} names a port twice")
    return ",".join(ports)


def concurrency_limits(text: str) -> str:
    limits = _words(re.sub(r" ?: ?", ":", " ".join(text.lower().split())))
    for limit in limits:
        match = re.fullmatch(r"[a-z_][a-z0-9_.]*(?::([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12}))?", limit)
        if not match or not float(match[1] or 1):
            raise FormatError(f"{show(limit)} is not a limit. Write NAME or NAME:AMOUNT, as in db, matlab:2")
    # The scheduler reads an amount only with digits on both sides of its point.
    return ",".join(sorted(re.sub(r"(:[0-9]+)\.$", r"\1", limit).replace(":.", ":0.") for limit in limits))


def account_name(text: str) -> str:
    if not re.fullmatch(r"[\w.@+-]+", name := unquoted(text)):
        raise FormatError(f"{show(text)} cannot name an account. Use letters, digits and . _ - + @")
    return name


def _words(text: str) -> list[str]:
    return unquoted(text).replace(",", " ").split()


def one_of(choices: Mapping[str, T]) -> Callable[[str], T]:
    by_name = {name.lower(): value for name, value in choices.items()}

    def convert(text: str) -> T:
        if text.lower() not in by_name:
            raise FormatError(f"{show(text)} is not one of {', '.join(choices)}{_comment_advice(text)}")
        return by_name[text.lower()]

    return convert


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def file_list(text: str) -> list[str]:
    """The names in an attribute such as TransferInput. They may hold spaces."""
    return [name for entry in text.replace("\n", ",").split(",") if (name := entry.strip(SPACE))]


def files(text: str) -> str:
    return ",".join(file_list(unquoted(text)))


def remaps(text: str) -> dict[str, str]:
    """Each output's new name, from TransferOutputRemaps."""
    found = {}
    for entry in re.findall(r"(?:\\[;=]|[^;])+", text):
        if not entry.strip(SPACE):
            continue
        sides = [
            re.sub(r"\\([;=])", r"\1", side).strip(SPACE) for side in re.split(r"(?<!\\)=", entry, maxsplit=1)
        ]
        if len(sides) != 2 or not all(sides):
            raise FormatError(
                f"the remap {show(entry.strip())} is not name = newname. Separate remaps with ';'"
            )
        found[sides[0]] = sides[1]
    return found


def remap_list(text: str) -> str:
    inner = unquoted(text)
    remaps(inner)
    return inner


def signal_number(value: int | str) -> int:
    """The number of a signal given as 15, "15", "TERM" or "SIGTERM"."""
    import signal

    text = str(value).strip().upper()
    name = "SIG" + text.removeprefix("SIG")
    if name in signal.Signals.__members__:
        return int(signal.Signals[name])
    if _INTEGER.fullmatch(text) and 0 < int(text) < signal.NSIG:
        return int(text)
    raise FormatError(f"{show(str(value))} is not a signal. Use a name such as SIGTERM, or its number")


def signal_name(text: str) -> str:
    import signal

    found = signal_number(text)
    return next((known.name for known in signal.Signals if known == found), str(found))


def cron_field(attribute: str) -> Callable[[str], str]:
    def convert(text: str) -> str:
        cron.values(attribute, text)
        return text

    return convert


def _comment_advice(text: str) -> str:
    return ". A comment needs a line of its own" if "#" in text else ""
