"""What `condor_watch_q` shows."""

import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator

from roost.compat.commands.options import Options
from roost.compat.commands.terminal import printable
from roost.compat.commands.watch_q.tracking import Batch
from roost.events.errors import RoostError

_COLUMNS = {
    "removed": "REMOVED",
    "held": "HELD",
    "suspended": "SUSPENDED",
    "idle": "IDLE",
    "running": "RUN",
    "completed": "DONE",
}
_ALWAYS_SHOWN = ("idle", "running", "completed")
_SUMMED = ("completed", "removed", "idle", "running", "held", "suspended")
_GREEN, _CYAN, _YELLOW, _RED = 32, 36, 33, 31
# Each stretch of a bar: its character, its colour and what it counts.
_STRETCHES = (
    ("#", _GREEN, ("completed",)),
    ("=", _CYAN, ("running",)),
    ("-", _YELLOW, ("idle", "unready")),
    ("!", _RED, ("held", "suspended", "removed")),
)
_NARROWEST_BAR, _WIDEST = 10, 79


class Display:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._group_by = _one_of(options, "groupby", ("batch", "log", "cluster"))
        self._in_percent = _one_of(options, "summary-type", ("totals", "percentages")) == "percentages"
        self._has_colour = self._is_on("color", sys.stdout.isatty())
        self._refreshes = self._is_on("refresh", sys.stdout.isatty())
        self._last: list[Batch] | None = None
        self._height = 0

    def show(self, batches: list[Batch]) -> None:
        """Where it cannot draw over the last display, it prints only changes."""
        if batches == self._last and not self._refreshes:
            return
        self._last, lines = batches, "\n\n".join(self._parts(batches)).split("\n")
        if self._refreshes:
            # Only what is on the screen can be drawn over, so nothing may wrap or scroll.
            room = max(shutil.get_terminal_size().lines - 1, 8)
            lines = lines if len(lines) <= room else [*lines[: room - 7], "...", *lines[-6:]]
            back = f"\x1b[{self._height}F\x1b[J" if self._height else ""
            sys.stdout.write(f"{back}\x1b[?7l" + "\n".join(lines) + "\x1b[?7h\n")
            self._height = len(lines)
        else:
            sys.stdout.write("\n".join([*lines, "...\n"]))

    def _is_on(self, switch: str, default: bool = True) -> bool:
        chosen = self._options.choice(switch, f"no-{switch}")
        return default if chosen is None else chosen == switch

    def _parts(self, batches: list[Batch]) -> Iterator[str]:
        counts, width = _sum(batches), min(shutil.get_terminal_size().columns - 1, _WIDEST)
        if self._is_on("table"):
            yield "\n".join(self._table(batches, counts, width))
        if self._is_on("progress"):
            yield self._bar(counts, width)
        if self._is_on("summary"):
            total = counts.total()
            if self._in_percent:
                each = [f"{counts[status] / max(total, 1):.0%} {status}" for status in _SUMMED]
            else:
                each = [f"{counts[status]} {status}" for status in _SUMMED if counts[status]]
            yield f"Total: {total} jobs; {', '.join(each)}"
        if self._is_on("updated-at"):
            yield time.strftime("Updated at %F %T")

    def _table(self, batches: list[Batch], everything: Counter[str], width: int) -> Iterator[str]:
        groups: dict[str, list[Batch]] = {}
        for batch in batches:
            groups.setdefault(self._label(batch), []).append(batch)
        statuses = [status for status in _COLUMNS if everything[status] or status in _ALWAYS_SHOWN]
        rows = [[self._group_by.upper(), *(_COLUMNS[status] for status in statuses), "TOTAL", "JOB_IDS"]]
        sums = []
        # Rows whose jobs have all ended come last.
        for label, own in sorted(groups.items(), key=lambda group: not _ids(group[1])):
            if (counts := _sum(own)) and (_ids(own) or self._is_on("display-exited")):
                rows.append(
                    [label, *(str(counts[each] or "-") for each in statuses), str(counts.total()), _ids(own)]
                )
                sums.append(counts)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for (label, *numbers, ids), own_counts in zip(rows, [None, *sums], strict=True):
            line = "  ".join(
                [label.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), ids.ljust(widths[-1])]
            )
            if own_counts and self._is_on("row-progress"):
                line += " " + self._bar(own_counts, max(width - len(line) - 1, _NARROWEST_BAR))
            yield line.rstrip()

    def _label(self, batch: Batch) -> str:
        if self._group_by != "log":
            return printable(batch.name) if self._group_by == "batch" else str(batch.cluster)
        *folders, name = batch.log.removeprefix(os.path.join(os.getcwd(), "")).split("/")
        if self._is_on("abbreviate", False):
            folders = [folder[:2] for folder in folders]
        return printable("/".join([*folders, name]))

    def _bar(self, counts: Counter[str], width: int) -> str:
        inside, total = width - 2, max(counts.total(), 1)
        text, so_far, drawn = "", 0, 0
        for character, colour, statuses in _STRETCHES:
            so_far += sum(counts[status] for status in statuses)
            stretch = character * (inside * so_far // total - drawn)
            drawn += len(stretch)
            text += f"\x1b[{colour}m{stretch}\x1b[0m" if self._has_colour and stretch else stretch
        return f"[{text}{' ' * (inside - drawn)}]"


def _one_of(options: Options, name: str, choices: tuple[str, ...]) -> str:
    chosen = options.last(name) or choices[0]
    if chosen not in choices:
        raise RoostError(f"-{name} needs one of {', '.join(choices)}, not {chosen!r}")
    return chosen


def _sum(batches: list[Batch]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for batch in batches:
        counts.update(batch.counts)
    del counts["manager"]
    return counts


def _ids(batches: list[Batch]) -> str:
    ids = [f"{batch.cluster}.{proc}" for batch in batches for proc in batch.active_procs]
    active = sum(
        batch.counts.total() - batch.counts["completed"] - batch.counts["removed"] for batch in batches
    )
    return ", ".join(ids) if len(ids) < 2 or active <= 2 else f"{ids[0]} ... {ids[-1]}"
