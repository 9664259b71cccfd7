"""Printing. All text passes through `safe`, so nothing that a job wrote can steer a terminal.

Tables are laid out here and not by rich, which needs every row before it prints the first, cuts cells to fit,
and takes as long to load as the rest of `roost q`.
"""

import contextlib
import json
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TextIO, TypeVar

import typer

from roost.client import streams

if TYPE_CHECKING:
    from rich.progress import Progress


class Styled(NamedTuple):
    text: str
    style: str
    """A colour, `bold` or `dim`."""


Text = str | Styled
Row = TypeVar("Row")


def safe(text: str, keep: str = "") -> str:
    """The text with each character that does not print, other than those to `keep`, spelled as an escape."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else ascii(char)[1:-1] for char in text)


def say(*parts: Text) -> None:
    """One line on standard output."""
    write(_line(parts, sys.stdout))


def say_secret(text: str) -> None:
    """A file that standard output goes to is first closed to other accounts."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.fstat(descriptor := sys.stdout.fileno()).st_mode):
            os.fchmod(descriptor, 0o600)
    say(text)


def confirm(done: str, row: object = None) -> None:
    """Say what a command did, or give `row` as JSON. It stands even if that cannot be written."""
    with confirming(done):
        if row is None:
            say(done)
        else:
            json_array([[row]])


@contextlib.contextmanager
def confirming(done: str) -> Iterator[None]:
    """Around the printing of what has taken effect, which `done` sums up."""
    try:
        yield
    except OSError as error:
        drop_unwritten()
        warn(f"cannot write to standard output: {error.strerror}. {done}")


def drop_unwritten() -> None:
    streams.drop_unwritten(sys.stdout)


def note(*parts: Text) -> None:
    """One line on standard error."""
    streams.to_stderr(_line(parts, sys.stderr))


def warn(*warnings: str) -> None:
    for warning in warnings:
        note(Styled("warning: ", "yellow"), warning)


def complain(message: str) -> None:
    first, *rest = message.split("\n")
    note(Styled("error: ", "red"), first)
    for line in rest:
        note(line)


def fail(message: str, status: int = 1) -> NoReturn:
    complain(message)
    raise typer.Exit(status)


def write(text: str) -> None:
    """Text that is already safe."""
    print(text, end="", flush=True)


def write_bytes(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def to_json(row: object) -> str:
    return json.dumps(row, default=_as_json)


def json_array(batches: Iterable[Iterable[object]]) -> None:
    """One array, a row to a line, written as the batches arrive."""
    begun = False
    for batch in batches:
        if rows := ",\n".join(map(to_json, batch)):
            write((",\n" if begun else "[\n") + rows)
            begun = True
    write("\n]\n" if begun else "[]\n")


def each_line(rows: Iterable[Row], as_json: bool, show: Callable[[Row], None]) -> bool:
    """Print rows as they arrive, as JSON lines or by `show`. Returns whether there were any."""
    row = None
    for row in rows:
        if as_json:
            write(to_json(row) + "\n")
        else:
            show(row)
    return row is not None


def needs_table(rows: Sequence[object], as_json: bool, if_empty: str) -> bool:
    """If not, the rows have been printed as JSON, or `if_empty` has been said."""
    if as_json:
        json_array([rows])
    elif not rows:
        say(if_empty)
    return bool(rows) and not as_json


class Table:
    """Columns that are as wide as their widest cell so far. `right` numbers those that align right."""

    def __init__(self, *headings: str, right: Iterable[int] = (), indent: str = "") -> None:
        self._headings = [Styled(heading, "bold") for heading in headings]
        self._right = set(right)
        self._indent = indent
        self._widths: dict[int, int] = {}

    def show(self, rows: Iterable[Sequence[Text]]) -> None:
        """Print more rows, under the headings if they are the first."""
        pending = list(rows)
        if pending and self._headings and not self._widths:
            pending.insert(0, self._headings)
        coloured = _takes_colour(sys.stdout)
        cells = [[_render(cell, coloured) for cell in row] for row in pending]
        for row in cells:
            for number, (_, width) in enumerate(row):
                self._widths[number] = max(width, self._widths.get(number, 0))
        write("".join(map(self._join, cells)))

    def _join(self, row: list[tuple[str, int]]) -> str:
        padded = []
        for number, (text, width) in enumerate(row):
            if number in self._right:
                text = " " * (self._widths[number] - width) + text
            elif number < len(row) - 1:
                text += " " * (self._widths[number] - width)
            padded.append(text)
        return (self._indent + "  ".join(padded)).rstrip(" ") + "\n"


def progress_bar() -> "Progress":
    """A bar on standard error that is gone when it is done."""
    from roost.client.progress import terminal_bars

    return terminal_bars()


def _line(parts: Iterable[Text], stream: TextIO) -> str:
    coloured = _takes_colour(stream)
    return "".join(_render(part, coloured)[0] for part in parts) + "\n"


def _takes_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _render(part: Text, coloured: bool) -> tuple[str, int]:
    """What to print, and how many columns it fills."""
    text = safe(part if isinstance(part, str) else part.text)
    width = len(text) if text.isascii() else _width(text)
    if isinstance(part, str) or not coloured or not text:
        return text, width
    if part.style in ("bold", "dim"):
        return typer.style(text, bold=part.style == "bold" or None, dim=part.style == "dim" or None), width
    return typer.style(text, fg=part.style), width


def _width(text: str) -> int:
    from rich.cells import cell_len

    return cell_len(text)


def _as_json(value: object) -> Any:
    return value.isoformat(timespec="microseconds") if isinstance(value, datetime) else vars(value)
