"""Spot prices as a bar chart."""

import bisect
import itertools
from datetime import datetime

from roost.cli.terminal import words
from roost.client.clouds import SpotPrice

PLOT_WIDTH, PLOT_HEIGHT = 60, 6
_EIGHTHS = " ▁▂▃▄▅▆▇█"


def plot(history: list[SpotPrice], start: datetime, end: datetime) -> list[str]:
    """Each column is the highest price in force during its interval, so that no spike is missed."""
    times, step = [each.at for each in history], (end - start) / PLOT_WIDTH
    known = [bisect.bisect_right(times, start + column * step) for column in range(PLOT_WIDTH)] + [len(times)]
    columns = [
        max((each.price for each in history[max(0, first - 1) : last]), default=None)
        for first, last in itertools.pairwise(known)
    ]
    shown = [price for price in columns if price is not None]
    low, high = min(shown), max(shown)
    rows = PLOT_HEIGHT if high > low else 1
    eighths = [
        0 if each is None else 1 + round((each - low) / (high - low or 1) * (8 * rows - 1))
        for each in columns
    ]
    labels = {0: f"{low:g}", rows - 1: f"{high:g}"}
    lines = [
        f"{labels.get(row, ''):>10} │" + "".join(_EIGHTHS[min(8, max(0, each - 8 * row))] for each in eighths)
        for row in reversed(range(rows))
    ]
    return [*lines, f"{'':>12}{words.clock(start):<{PLOT_WIDTH // 2}}{words.clock(end):>{PLOT_WIDTH // 2}}"]
