"""What the nouns have in common."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from roost.compat.commands.terminal import complain, one_line

# By their flags, what `add_argument` takes.
Arguments = dict[str, dict[str, Any]]
Verbs = dict[str, tuple[Callable[[Namespace], None], Arguments]]

HISTOGRAM: Arguments = {
    "-i --instant": {"action": "store_true", "help": "count the changes in each interval"},
    "-c --cumulative": {
        "action": "store_false",
        "dest": "instant",
        "help": "count the jobs at its end (default)",
    },
}
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


def tell(chosen: Namespace, *lines: str) -> None:
    """As in HTCondor, only tables and files go to standard output."""
    if lines and not chosen.quiet:
        complain("\n".join(lines))


def counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'' if count == 1 else 's'}"


def span(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("second", 1))
    return counted(int(max(seconds, 0) // size), unit)


def table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
