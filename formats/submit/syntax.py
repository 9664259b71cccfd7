"""Turns the text of a submit file into statements. Nothing is expanded or looked up here."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from roost.formats.errors import show
from roost.formats.submit.errors import Place, closest
from roost.formats.submit.quoting import SPACE
from roost.formats.text import split_lines


class Assignment(NamedTuple):
    place: Place
    name: str  # As typed, except that +Name has become MY.Name.
    value: str


class Queue(NamedTuple):
    place: Place
    arguments: str
    rows: tuple[str, ...] | None  # The lines of a list that the statement left open.


class Branch(NamedTuple):
    place: Place
    keyword: str  # if, elif, else or endif.
    condition: str


class Include(NamedTuple):
    place: Place
    target: str
    is_command: bool
    is_optional: bool


class Message(NamedTuple):
    place: Place
    is_error: bool
    text: str


Statement: TypeAlias = Assignment | Queue | Branch | Include | Message
_Lines: TypeAlias = Iterator[tuple[int, str]]

COMMENT = "#"
_ASSIGNMENT = re.compile(r"(\+?[\w.]+)\s*(@?=)(.*)", re.DOTALL)
_KEYWORD = re.compile(r"(queue|if|elif|else|endif)(?![\w.])\s*(.*)", re.IGNORECASE | re.DOTALL)
_DIRECTIVE = re.compile(r"(include|error|warning)((?:\s+(?:ifexists?|command))*)\s*:\s*(.*)", re.IGNORECASE)
_OPEN_LIST = re.compile(
    r"(?<![^\s)])(?:in|from|matching)(?:\s+(?:files|dirs|any|table(?:\([^)]*\))?+)|\s*\[[^\]]*\])*\s*\(",
    re.IGNORECASE,
)
_DAG_KEYWORDS = {"job", "parent", "vars", "subdag", "splice", "script", "retry", "final"}


def parse(text: str, source: str, first_line: int = 1) -> list[Statement]:
    statements = []
    lines = enumerate(split_lines(text.removeprefix("\ufeff")), first_line)
    for number, line in lines:
        line = line.lstrip()
        if line and not line.startswith("#"):
            statements.append(_statement(Place(source, number), _continued(line, lines), lines))
    _check_nesting(statements)
    return statements


def assignment(place: Place, line: str) -> Assignment:
    """A single `name = value`, as a command line or a mapping gives it. The value may span lines."""
    match = _ASSIGNMENT.fullmatch(line.lstrip())
    if not match or match[2] != "=":
        raise place.error(f"{show(line)} is not of the form name = value")
    return _named(place, match[1], match[3].strip(SPACE))


def _statement(place: Place, line: str, lines: _Lines) -> Statement:
    if match := _ASSIGNMENT.fullmatch(line):
        value = match[3].strip(SPACE)
        return _named(place, match[1], value if match[2] == "=" else _block(place, value, lines))
    if match := _KEYWORD.fullmatch(line):
        keyword, rest = match[1].lower(), match[2]
        return _queue(place, rest, lines) if keyword == "queue" else _branch(place, keyword, rest)
    if match := re.fullmatch(r"use\s+strict\s*:\s*(true|false|harsh)", line, re.IGNORECASE):
        return Assignment(place, "submit_fail_empty_matches", str(match[1].lower() != "false"))
    if match := _DIRECTIVE.fullmatch(line):
        keyword, options, rest = match[1].lower(), match[2].lower(), match[3]
        if keyword != "include":
            return Message(place, keyword == "error", rest)
        is_command = "command" in options or rest.endswith("|")
        return Include(place, rest.removesuffix("|").rstrip(), is_command, "ifexist" in options)
    raise place.error(f"cannot understand {show(line)}. {_advice(line)}")


def _named(place: Place, name: str, value: str) -> Assignment:
    if name.lower() == "queue":
        raise place.error("queue takes no '='. Write, for example, queue 3")
    return Assignment(place, f"MY.{name[1:]}" if name.startswith("+") else name, value)


def _continued(line: str, lines: _Lines) -> str:
    pieces = []
    line = line.rstrip(SPACE)
    while line.endswith("\\"):
        pieces.append(line[:-1])
        line = next(lines, (0, ""))[1].strip(SPACE)
        if line.startswith("#"):
            line = "\\" if line.endswith("\\") else ""
    return ("".join(pieces) + line).rstrip(SPACE)


def _block(place: Place, tag: str, lines: _Lines) -> str:
    body: list[str] = []
    for _, line in lines:
        line = line.strip(SPACE)
        if line == f"@{tag}":
            return "\n".join(body).strip(SPACE)
        if not line.startswith("#"):
            body.append(_continued(line, lines))
    raise place.error(f"this multi-line value never ends. Close it with a line that reads @{tag}")


def _queue(place: Place, arguments: str, lines: _Lines) -> Queue:
    opening = _OPEN_LIST.search(arguments)
    if not opening or arguments.endswith(")"):
        return Queue(place, arguments, None)
    rows: list[str] = []
    for _, line in lines:
        line = line.strip(SPACE)
        if line.startswith(")"):
            return Queue(place, arguments, tuple(rows))
        if line and not line.startswith("#"):
            rows.append(_continued(line, lines))
    raise place.error("the list of items never ends. Close it with ')' on a line of its own")


def _branch(place: Place, keyword: str, rest: str) -> Branch:
    if keyword in ("if", "elif") and not rest:
        raise place.error(f"{keyword} needs a condition, such as: {keyword} defined NAME")
    if keyword in ("else", "endif") and rest and not rest.startswith("#"):
        raise place.error(f"{keyword} takes nothing after it. For a further condition, write elif")
    return Branch(place, keyword, rest)


def _check_nesting(statements: list[Statement]) -> None:
    open_branches: list[Branch] = []
    for branch in statements:
        if not isinstance(branch, Branch):
            continue
        if branch.keyword != "if":
            if not open_branches:
                raise branch.place.error(f"{branch.keyword} has no if before it")
            if open_branches.pop().keyword == "else" and branch.keyword != "endif":
                raise branch.place.error(f"{branch.keyword} comes after else. Put else last")
        if branch.keyword != "endif":
            open_branches.append(branch)
    if open_branches:
        raise open_branches[-1].place.error(f"this {open_branches[-1].keyword} is never closed. Add endif")


def _advice(line: str) -> str:
    word = re.split(r"[\s:]", line, maxsplit=1)[0].lower()
    if word in _DAG_KEYWORDS:
        return "This looks like a DAG file; submit it with roost dag submit"
    if word == "use":
        return "Roost has no site's templates; put the template's lines in a file and include it"
    if word == "include":
        return "Write include : FILE"
    if keyword := closest(word, ("queue", "elif", "else", "endif")):
        return f"Did you mean {keyword}?"
    if "=" in line:
        return "A name before '=' has only letters, digits, '_' and '.'"
    return "Write name = value, or start a comment with #"
