"""Which runs must go when a machine is short of memory."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from roost.services.worker.runs import stopping
from roost.services.worker.runs.run import Run

# For a job that can save its state. Any other is killed at once.
GRACE_S = 5.0


class Use(NamedTuple):
    used: int
    share: int
    is_leaving: bool = False


def victims(uses: Sequence[Use], offered: int, host_spare: int) -> list[int]:
    """Their places in `uses`: those furthest over their shares, and no more than it takes."""
    short = max(sum(use.used for use in uses) - offered, -host_spare)
    short -= sum(use.used for use in uses if use.is_leaving)
    chosen = []
    for place, use in sorted(enumerate(uses), key=lambda each: each[1].share - each[1].used):
        if short > 0 and use.used > use.share and not use.is_leaving:
            chosen.append(place)
            short -= use.used
    return chosen


def relieve(all_runs: Iterable[Run], offered_mb: int, spare_mb: int) -> None:
    """Evict the victims, by the latest samples."""
    runs = [run for run in all_runs if run.is_executing and run.match.slot]
    # Unless the rough figures show a shortage, pages have not been counted once.
    if not victims([_use(run, run.meter.memory_kb) for run in runs], offered_mb, spare_mb):
        return
    uses = [_use(run, run.meter.memory_counted_once_kb) for run in runs]
    why = "its host had little left"
    if sum(use.used for use in uses) > offered_mb:
        why = f"its runs used more than the {offered_mb:,} MB it offers"
    for place in victims(uses, offered_mb, spare_mb):
        run, used_mb = runs[place], uses[place].used
        reason = (
            f"the job used {used_mb:,} MB of memory, with a share of {run.match.memory_mb:,} MB, "
            f"and the machine ran short: {why}"
        )
        stopping.evict_for_memory(run, reason, used_mb, GRACE_S)


def _use(run: Run, used_kb: int) -> Use:
    is_leaving = run.stopping is not None and run.stopping.kill_at <= run.worker.now.monotonic + GRACE_S
    return Use(math.ceil(used_kb / 1024), max(run.match.memory_mb, run.memory_limit_mb), is_leaving)
