"""The state of one evaluation."""

import time
from typing import Any

from roost.formats.classad.values import MAX_STEPS


class LimitExceeded(Exception):
    """Ends the whole evaluation, which then gives ERROR."""


class Run:
    # Most evaluations touch none of these, and defaults on the class cost nothing to set up.
    now: float | None = None
    steps = 0
    depth = 0
    # Counts cycles and random draws. A value computed while this rose cannot be used a second time.
    unrepeatable = 0
    known: dict[tuple[int, str], Any] | None = None

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise LimitExceeded

    def clock(self) -> int:
        if self.now is None:
            self.now = time.time()
        return int(self.now)
