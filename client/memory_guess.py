"""How much memory to try for a job that was killed at its limit, which shows only that it needs more."""

import math
from collections.abc import Sequence

from roost.protocol.diagnosis import UsageSample
from roost.protocol.rows import Machine

STEP_MB = 1024
# A run is still growing if its memory rose by this factor in the second half of its time.
GROWING = 1.25


def after_kill(peak_mb: float, samples: Sequence[UsageSample], machines: Sequence[Machine]) -> int:
    """It is generous, since too little costs another run, and `advise` lowers too much."""
    half_s = samples[-1].running_s / 2 if samples else 0
    halfway_mb = max((each.memory_mb for each in samples if each.running_s <= half_s), default=0)
    factor = 4 if peak_mb >= halfway_mb * GROWING else 2
    guess_mb = max(1, math.ceil(factor * peak_mb / STEP_MB)) * STEP_MB
    largest_mb = max((each.memory_mb for each in machines if each.present), default=0)
    return largest_mb if peak_mb < largest_mb < guess_mb else guess_mb
