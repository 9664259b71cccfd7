"""Which runs must go when a machine is short of memory."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import psutil

from roost.services.worker.runner import Runner

# For a job that can save its state. Any other is killed at once.
GRACE_S = 5.0
# The host is about to run out when it has less than this share available, and less than this much.
HOST_RESERVE_SHARE, MAX_HOST_RESERVE_MB = 0.05, 1024


class Use(NamedTuple):
    used_mb: int
    share_mb: int
    is_leaving: bool = False


def victims(uses: Sequence[Use], offered_mb: int, host_spare_mb: int) -> list[int]:
    """Their places in `uses`: those furthest over their shares, and no more than it takes."""
    short_mb = max(sum(use.used_mb for use in uses) - offered_mb, -host_spare_mb)
    short_mb -= sum(use.used_mb for use in uses if use.is_leaving)
    chosen = []
    for place, use in sorted(enumerate(uses), key=lambda each: each[1].share_mb - each[1].used_mb):
        if short_mb > 0 and use.used_mb > use.share_mb and not use.is_leaving:
            chosen.append(place)
            short_mb -= use.used_mb
    return chosen


def host_spare_mb() -> int:
    """What the host has available beyond its reserve. Less than 0 if it is about to run out."""
    memory = psutil.virtual_memory()
    reserve_mb = min(memory.total * HOST_RESERVE_SHARE / 2**20, MAX_HOST_RESERVE_MB)
    return int(memory.available / 2**20 - reserve_mb)


def relieve(runners: Sequence[Runner], offered_mb: int) -> None:
    """Evict the victims, by the latest samples."""
    runners = [each for each in runners if each.live.is_executing and each.live.match.slot]
    spare_mb = host_spare_mb()
    # The samples count a page once for each process that has it. Counting it once is slow.
    if not victims([_use(each, each.live.meter.memory_kb) for each in runners], offered_mb, spare_mb):
        return
    uses = [_use(each, each.live.meter.memory_counted_once_kb()) for each in runners]
    is_over_offer = sum(use.used_mb for use in uses) > offered_mb
    why = (
        f"its runs used more than the {offered_mb:,} MB it offers"
        if is_over_offer
        else "its host had little left"
    )
    for place in victims(uses, offered_mb, spare_mb):
        runner, used_mb = runners[place], uses[place].used_mb
        reason = (
            f"the job used {used_mb:,} MB of memory, with a share of {runner.live.match.memory_mb:,} MB, "
            f"and the machine ran short: {why}"
        )
        runner.steering.evict_for_memory(reason, used_mb, GRACE_S)


def _use(runner: Runner, used_kb: int) -> Use:
    stopping = runner.live.story.stopping
    return Use(
        used_mb=math.ceil(used_kb / 1024),
        share_mb=max(runner.live.match.memory_mb, runner.limits.memory_mb),
        is_leaving=stopping is not None and stopping.kill_at <= time.monotonic() + GRACE_S,
    )
