"""Printing. A pipe gets text as it is; a terminal is sent no control codes, whatever a job's text holds."""

import sys
import time
from typing import TYPE_CHECKING, TextIO

from roost.client import streams

if TYPE_CHECKING:
    from roost.formats.classad import ClassAd

_VISIBLE = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}
_LAST_DATE = 2**37


def write(text: str) -> None:
    sys.stdout.write(_for(sys.stdout, text))


def say(*lines: str) -> None:
    write("".join(f"{line}\n" for line in lines))


def confirm(*lines: str) -> None:
    """Say what a command did. It stands even if that cannot be written."""
    try:
        say(*lines)
        sys.stdout.flush()
    except OSError as error:
        streams.drop_unwritten(sys.stdout)
        complain(f"WARNING: cannot write to standard output: {error.strerror}. {lines[-1]}")


def complain(message: str) -> None:
    sys.stdout.flush()
    streams.to_stderr(_for(sys.stderr, f"{message}\n"))


def warn(*warnings: str) -> None:
    for warning in warnings:
        complain(f"WARNING: {warning}")


def one_line(text: object) -> str:
    """Text for a table's cell, where a line break would pass for another row."""
    return " ".join(str(text).splitlines())


def printable(text: object) -> str:
    """For a cell of a display that has control codes of its own, and so is written as it is."""
    return one_line(text).translate(_VISIBLE)


def number(ad: "ClassAd", name: str) -> float:
    """An attribute's value for a table: 0 unless it is a number that a table can show."""
    value = ad.evaluate(name)
    return value if isinstance(value, int | float) and abs(value) < 2**63 else 0


def date(seconds: float) -> str:
    moment = time.localtime(min(max(seconds, 0), _LAST_DATE))
    return f"{moment.tm_mon:2}/{moment.tm_mday:<2} {moment.tm_hour:02}:{moment.tm_min:02}"


def duration(seconds: float) -> str:
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours // 24}+{hours % 24:02}:{minute:02}:{second:02}"


def _for(stream: TextIO, text: str) -> str:
    return text.translate(_VISIBLE) if stream.isatty() else text
