"""The macro functions, each on the already expanded arguments of one job."""

import os
import re

from roost.formats.classad import unparse
from roost.formats.errors import FormatError, show
from roost.formats.submit.values import evaluate, integer, number, unquoted

_CONVERSIONS = {"INT": "diuxXo", "REAL": "eEfFgG", "STRING": "s"}


def path_parts(options: str, path: str, cwd: str) -> str:
    """$F: the letters choose parts of the path, and how to quote them."""
    path = path[1:-1] if len(path) > 1 and path[0] == path[-1] == "'" else unquoted(path)
    if "f" in options:
        path = os.path.join(cwd, path.removeprefix("./"))
    if "u" in options:
        path = path.replace("\\", "/")
    folder, slash, leaf = path.rpartition("/")
    stem, extension = os.path.splitext(leaf)
    if "d" in options:
        folder = "/".join(folder.split("/")[-options.count("d") :])
    if "d" in options or "p" in options:
        tail = leaf if "x" in options else stem if "n" in options else None
        path = folder if tail is None and "b" in options else folder + slash + (tail or "")
    elif "n" in options:
        path = leaf if "x" in options else stem
    elif "x" in options:
        path = extension[1:] if "b" in options else extension
    if "w" in options:
        path = path.replace("/", "\\")
    mark = "" if "q" not in options else "'" if "a" in options else '"'
    return mark + path + mark


def without_suffix(path: str, suffix: str) -> str:
    """$BASENAME with a suffix, which may be in any letter case."""
    name = path_parts("nx", path, "")
    return name[: len(name) - len(suffix)] if name.lower().endswith(suffix.lower()) else name


def checked_format(function: str, form: str) -> str:
    """A C format with one conversion of the function's type, as Python's % takes it."""
    pieces = form.split("%%")
    conversion = re.compile(
        rf"(%[-+ #0]*[0-9]{{0,3}}(?:\.[0-9]{{0,3}})?)(?:ll?|h)?([{_CONVERSIONS[function]}])"
    )
    if "".join(pieces).count("%") != 1 or not any(map(conversion.search, pieces)):
        raise FormatError(
            f"{show(form)} is not a format for ${function}. Use one such as %{_CONVERSIONS[function][0]}"
        )
    return "%%".join(conversion.sub(r"\1\2", piece) for piece in pieces)


def as_integer(text: str, form: str) -> str:
    return (form or "%d") % integer(text)


def as_real(text: str, form: str) -> str:
    written = (form or "%.16G") % number(text)
    return f"{written}.0" if form and "." not in written else written


def as_string(text: str, form: str) -> str:
    try:
        value = evaluate(text)
    except FormatError:
        value = text
    return (form or "%s") % (value if isinstance(value, str) else text)


def evaluated(text: str) -> str:
    value = evaluate(text)
    return value if isinstance(value, str) else unparse(value)


def substring(text: str, start: str, length: str | None = None) -> str:
    rest = text[integer(start) :]
    return rest if length is None else rest[: integer(length)]


def choice(index: str, listed: str) -> str:
    items = listed.split(",")
    if not 0 <= (position := integer(index)) < len(items):
        raise FormatError(
            f"$CHOICE has no item {position} in {show(listed)}. Its items count from 0 to {len(items) - 1}"
        )
    return items[position].strip()


def integer_range(arguments: list[str]) -> range:
    if len(arguments) in (2, 3):
        lowest, highest, step = map(integer, [*arguments, "1"][:3])
        if step > 0 and 0 <= highest - lowest < 2**62:
            return range(lowest, highest + 1, step)
    raise FormatError(
        "$RANDOM_INTEGER takes a minimum, a maximum no lower than it, and optionally a positive step"
    )
