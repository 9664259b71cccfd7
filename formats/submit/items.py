"""Works out how many jobs a queue statement makes, and the values of its variables."""

import csv
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from roost.formats.errors import FormatError, check_text, show
from roost.formats.submit.context import Context, Sources
from roost.formats.submit.errors import Place, Warnings
from roost.formats.submit.limits import MAX_JOBS
from roost.formats.submit.mirror import as_seen_from
from roost.formats.submit.quoting import ESCAPES, SPACE
from roost.formats.submit.table import Table, table_options
from roost.formats.submit.values import integer
from roost.formats.text import split_lines

TOO_MANY_JOBS = (
    f"this comes to more than the limit of {MAX_JOBS:,} jobs in one submission. Submit them in parts"
)

_FORMS = "Write queue [COUNT] [NAMES] followed by in LIST, from FILE, from table FILE or matching PATTERN"
_KEYWORD = re.compile(r"(?<![^\s)])(in|from|matching)(?![^\s(\[])", re.IGNORECASE)
_NAME = re.compile(r"[^\W\d][\w.]*")
_OPTION = re.compile(r"\s*(?:(files|dirs|any)(?![^\s(\[])|\[([-+0-9:\s]*)\](?![^\s(]))", re.IGNORECASE)
# With nothing after it, the word names a file or a command.
_TABLE = re.compile(r"table(?:\(([^)]*)\))?+(?![^\s(\[])(?=\s*+[^|])", re.IGNORECASE)
_ITEM = re.compile(r"[^, \t\r\n]+")
_MAY_TEAR = re.compile(r'"|[^, \t][ \t]+[^, \t]')
_SEPARATOR = re.compile(r"[ \t]*+,[ \t]*|[ \t]+")


class Items(NamedTuple):
    steps: int  # Jobs for each item.
    indexes: Sequence[int]  # Where each item stood in its list before slicing.
    variables: dict[str, list[str]]  # By name as typed, with one value for each item.
    table: str | None = None  # What messages call the table whose columns the variables are.

    @property
    def jobs(self) -> int:
        return self.steps * len(self.indexes)


class Matching(NamedTuple):
    """The settings that steer `queue matching`."""

    warn_empty_matches: bool = True
    fail_empty_matches: bool = False
    allow_duplicate_matches: bool = False
    match_kind: str = "any"


def given_items(steps: int, items: Iterable[Mapping[str, object] | str] | None) -> Items:
    """Items that a program passes in. One that lacks a variable has it empty."""
    if steps < 0:
        raise FormatError(f"a count of {steps} is negative. Use 0 or more")
    if items is None:
        return Items(steps, (0,), {})
    variables: dict[str, list[str]] = {}
    spellings: dict[str, str] = {}
    seen = 0
    for item in items:
        if seen == MAX_JOBS:
            raise FormatError(TOO_MANY_JOBS)
        if not isinstance(item, str | Mapping):
            raise FormatError(
                f"item {seen} is of type {type(item).__name__}. Give a string or a dict for each item"
            )
        for name, value in ({"Item": item} if isinstance(item, str) else item).items():
            column = variables.setdefault(spellings.setdefault(name.lower(), name), [])
            column[seen:] = []
            column += [*[""] * (seen - len(column)), as_text(value)]
        seen += 1
    for name, column in variables.items():
        column += [""] * (seen - len(column))
        check_text("".join(column), f"the item variable {name}")
    return Items(
        steps, range(seen), {re.sub(r"^\+", "MY.", name): column for name, column in variables.items()}
    )


def as_text(value: object) -> str:
    if isinstance(value, bytes):
        return os.fsdecode(value)
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


def read_items(
    arguments: str,
    rows: tuple[str, ...] | None,
    place: Place,
    context: Context,
    sources: Sources,
    warnings: Warnings,
    matching: Matching,
) -> Items:
    """`arguments` is the text after `queue`, with its macros expanded."""
    found = _KEYWORD.search(arguments)
    if not found:
        return Items(_steps(arguments), (0,), {})
    keyword = found[1].lower()
    steps, names = _count_and_names(arguments[: found.start()])
    kind, chosen, rest = _options(arguments[found.end() :], keyword, slice(None))
    if table := keyword == "from" and _TABLE.match(rest):
        _, chosen, rest = _options(rest[table.end() :], keyword, chosen)
    source = place
    if rest.startswith("(") and (rows is not None or rest.endswith(")")):
        lines = [rest[1:-1]] if rows is None else [rest[1:], *rows]
    elif keyword != "from":
        lines = [rest]
    elif not rest:
        raise FormatError(f"queue from names no file. {_FORMS}")
    elif rest.endswith("|"):
        command = rest[:-1].strip()
        source, lines = Place(f"<output of {command}>"), split_lines(sources.output(command, context))
    else:
        source, lines = Place("<stdin>" if rest == "-" else rest), split_lines(sources.file(rest, context))

    if table and (options := table_options(table[1] or "")):
        columns = Table(lines, options, source, warnings).columns(names, chosen != slice(None))
        indexes = range(len(next(iter(columns.values()), ())))[chosen]
        variables = {name: column[chosen] for name, column in columns.items()}
        return Items(steps, indexes, variables, "the table" if source is place else source.source)
    names = names or ["Item"]
    if keyword == "from":
        # A spreadsheet saves an empty row as bare commas.
        items = [line.strip(SPACE) for line in lines if line.strip(SPACE + ",")]
    else:
        items = _ITEM.findall("\n".join(lines))
    if keyword == "matching":
        items = _matches(
            items, matching._replace(match_kind=kind) if kind else matching, context.cwd, place, warnings
        )
    indexes, items = range(len(items))[chosen], items[chosen]
    if steps * len(items) > MAX_JOBS:
        raise FormatError(TOO_MANY_JOBS)
    if keyword == "from" and items:
        if len(names) > 1 and source is not place and source.source.lower().endswith(".csv"):
            _refuse_torn_cells(items, names, lines, source)
        _doubt_rows(items, names, place, warnings)
    return Items(steps, indexes, _split(items, names, place, warnings))


def _refuse_torn_cells(items: list[str], names: list[str], lines: list[str], file: Place) -> None:
    """A row that has a cell for each name was meant as CSV, and its jobs would get other values."""
    for item in filter(_MAY_TEAR.search, items):
        cells: list[str] = []
        with suppress(csv.Error):
            cells = [cell.strip(SPACE) for cell in next(csv.reader([item], skipinitialspace=True))]
        if len(cells) == len(names) and (torn := next(filter(_SEPARATOR.search, cells[:-1]), None)):
            line = [line.strip(SPACE) for line in lines].index(item) + 1
            raise file._replace(line=line).error(
                f"queue from splits at spaces and ignores quotes, so it would tear {show(torn)} apart. "
                f"Write queue from table {file.source} if the file has a header, "
                f"or else queue {', '.join(names)} from table(header=none) {file.source}"
            )


def _doubt_rows(items: list[str], names: list[str], place: Place, warnings: Warnings) -> None:
    """HTCondor makes jobs of these rows, so Roost does too, but they are seldom meant as jobs."""
    if comment := next((item for item in items if item.startswith("#")), None):
        warnings.add(place, f"{show(comment)} is an item, as only a list in parentheses can have comments")
    if _ITEM.findall(items[0].lower()) == [name.lower() for name in names]:
        warnings.add(place, f"the item {show(items[0])} looks like a header. To skip it, write from [1:]")


def _steps(text: str) -> int:
    try:
        steps = integer(text.strip() or "1")
    except FormatError as fault:
        raise FormatError(f"the count {fault}. {_FORMS}") from None
    if steps < 0:
        raise FormatError(f"a count of {steps} is negative. Use 0 or more")
    return steps


def _count_and_names(text: str) -> tuple[int, list[str]]:
    names: list[str] = []
    for word in reversed(list(_ITEM.finditer(text))):
        if not _NAME.fullmatch(word[0]):
            break
        names.insert(0, word[0])
        text = text[: word.start()]
    if len({name.lower() for name in names}) < len(names):
        raise FormatError(f"the variables {', '.join(names)} repeat a name. Give each column its own")
    return _steps(text.rstrip(SPACE + ",")), names


def _options(text: str, keyword: str, chosen: slice) -> tuple[str, slice, str]:
    kind = ""
    while option := _OPTION.match(text):
        if option[1] is None:
            chosen = _slice(option[2])
        elif keyword == "matching":
            kind = option[1].lower()
        else:
            break
        text = text[option.end() :]
    if keyword != "matching" and re.match(r"\s*\[[^\]]*:", text):
        raise FormatError("the slice is not [start:stop:step] with whole numbers, followed by a space")
    return kind, chosen, text.strip(SPACE)


def _slice(text: str) -> slice:
    bounds = [integer(bound.strip()) if bound.strip() else None for bound in text.split(":")]
    start, stop, step = [*bounds, None, None][:3]
    if len(bounds) > 3 or (step is not None and step < 1):
        raise FormatError(f"[{text}] is not a slice. Write [start:stop:step] with a step of 1 or more")
    return slice(start, stop, step)


def _matches(
    patterns: list[str], matching: Matching, cwd: str, place: Place, warnings: Warnings
) -> list[str]:
    import glob

    kind, found = matching.match_kind, list[str]()
    for pattern in patterns:
        paths = [
            path.removesuffix("/") + "/" if os.path.isdir(os.path.join(cwd, path)) else path
            for path in glob.glob(as_seen_from(cwd, pattern), root_dir=cwd)
        ]
        paths = sorted(path for path in paths if kind == "any" or path.endswith("/") == (kind == "dirs"))
        if not paths and matching.fail_empty_matches:
            raise FormatError(f"{show(pattern)} matches nothing")
        if not paths and matching.warn_empty_matches:
            warnings.add(place, f"{show(pattern)} matches nothing")
        found += paths
    if not matching.allow_duplicate_matches:
        found = list(dict.fromkeys(found))
    return [
        check_text(path, f"the file name {show(path)}").replace("$(", ESCAPES["$"] + "(") for path in found
    ]


def _split(items: list[str], names: list[str], place: Place, warnings: Warnings) -> dict[str, list[str]]:
    """The last variable takes the rest of its line."""
    if len(names) == 1:
        return {names[0]: items}
    table = []
    for item in items:
        if "\x1f" in item:
            fields = [field.strip(SPACE) for field in item.split("\x1f")[: len(names)]]
        else:
            fields = _SEPARATOR.split(item, len(names) - 1)
        if len(fields) < len(names):
            warnings.add(
                place,
                f"the item {show(item)} has no value for {', '.join(names[len(fields) :])}. "
                "Values are separated by commas or spaces, and items of several values need queue from",
                topic="short item",
            )
            fields += [""] * (len(names) - len(fields))
        if '"' in item and any(field.startswith('"') for field in fields[:-1]):
            message = f"the quotes in the item {show(item)} group nothing and stay in the values. Remove them"
            warnings.add(place, message, topic="quoted item")
        table.append(fields)
    return {name: [fields[index] for fields in table] for index, name in enumerate(names)}
