"""The state of one evaluation."""

import time
from typing import Any

from roost.formats.classad.values import CHARACTERS_PER_STEP, MAX_STEPS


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

    def spend_on(self, values: list[Any]) -> None:
        """Charge for these values written out in full, however much of them is shared in memory."""
        steps = len(values)
        for value in values:
            if type(value) is str:
                steps += len(value) // CHARACTERS_PER_STEP
            elif type(value) is list:
                self.spend_on(value)
        self.spend(steps)

    def clock(self) -> int:
        if self.now is None:
            self.now = time.time()
        return int(self.now)
