"""GPUs are counted in thousandths, so that shares of one add up exactly."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from roost.events.models import JobMatched

# The name of the amount, and how much of it one GPU has.
MILLIGPUS, WHOLE = "milligpus", 1000
# A run that the release before whole UUIDs matched names its GPUs by this many characters.
_SHORT_ID_CHARS = len("GPU-6a96bd13")


def asked(request: float, can_share: bool) -> int:
    """Only a single GPU is shared. A share is rounded down, so that six sixths fit."""
    if can_share and 0 < request < 1:
        return max(1, int(round(request * WHOLE, 6)))
    return max(0, math.ceil(request)) * WHOLE


def in_gpus(amount: int) -> int | float:
    return amount / WHOLE if amount % WHOLE else amount // WHOLE


def of_each(match: JobMatched) -> int:
    """What a run holds of each of its GPUs."""
    return round((match.gpu_share or 1) * WHOLE)


def held(match: JobMatched) -> int:
    return len(match.gpus) * of_each(match) if match.gpus else 0


def free(gpus: Sequence[str], matches: Iterable[JobMatched]) -> dict[str, int]:
    """What these runs leave of each GPU."""
    taken: Counter[str] = Counter()
    for match in matches:
        for gpu in match.gpus or ():
            taken[gpu] += of_each(match)
    return {gpu: WHOLE - sum(taken[name] for name in {gpu, gpu[:_SHORT_ID_CHARS]}) for gpu in gpus}


def usable(left: dict[str, int], part: int) -> int:
    """How much of what is left can be given out in such parts, none of which spans two GPUs."""
    return sum(amount - amount % part for amount in left.values() if amount > 0)


def pick(left: dict[str, int], amount: int) -> list[str]:
    """The fullest that have room, so that the others stay whole."""
    part = min(amount, WHOLE)
    return sorted((gpu for gpu in left if left[gpu] >= part), key=left.__getitem__)[: amount // part]
