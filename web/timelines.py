"""A job's statuses and a run's phases as bars. Places and widths are in per cent."""

from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from roost.web.look import Row
from roost.web.rendering import as_time

# The time at which each phase begins. A restart begins at F if it follows a checkpoint.
LETTERS = {"dispatch": "A", "transfer_in": "B", "restart": "C", "work": "D", "checkpoint": "E"}
# The room that a letter needs, in a wide window and in a narrow one.
LETTER_WIDTHS = {"broad": 1.3, "narrow": 3.6}
# By how many letters' room one may be pushed from its place.
MAX_PUSH = 3.1


class Piece(NamedTuple):
    kind: str
    left: float
    width: float
    duration_s: float


def of_job(statuses: list[Row], now: datetime) -> list[Piece]:
    times = [*(as_time(row["at"]) for row in statuses), now]
    return _pieces(
        [
            (row["status"], max(0, (end - begin).total_seconds()))
            for row, (begin, end) in zip(statuses, pairwise(times), strict=True)
            if row["status"] not in ("completed", "removed")
        ]
    )


def of_run(phases: list[Row]) -> Row:
    pieces = _pieces([(phase["counts_as"], phase["duration_s"]) for phase in phases])
    letters = {window: _letters(phases, pieces, width) for window, width in LETTER_WIDTHS.items()}
    return {"pieces": pieces, "letters": letters}


def _pieces(intervals: list[tuple[str, float]]) -> list[Piece]:
    whole_s, left, pieces = sum(duration_s for _, duration_s in intervals) or 1, 0.0, []
    for kind, duration_s in intervals:
        pieces.append(Piece(kind, round(left, 3), round(100 * duration_s / whole_s, 3), duration_s))
        left += 100 * duration_s / whole_s
    return pieces


def _letters(phases: list[Row], pieces: list[Piece], width: float) -> list[tuple[str, float]]:
    letters: list[tuple[str, float]] = []
    free, previous = 0.0, None
    for phase, piece in zip(phases, pieces, strict=True):
        # A run that goes on after a suspension begins nothing anew.
        if phase["phase"] in ("suspended", previous):
            continue
        letter = "F" if previous == "checkpoint" else LETTERS.get(phase["phase"])
        previous, left = phase["phase"], max(free, piece.left)
        if letter and left - piece.left <= MAX_PUSH * width and left <= 100:
            letters.append((letter, round(left, 3)))
            free = left + width
    return letters
