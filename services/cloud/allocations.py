"""What it means for a worker that it runs in a Slurm allocation, which ends at its time limit."""

import math
from typing import Any

from roost.protocol.orders import ENDS_ATTRIBUTE
from roost.services.model.settings.clouds import CloudSettings

DEFAULT_LIMIT_S = 24 * 3600
MAX_MARGIN_S = 120
_STATED = "TARGET.MaxWallTime ?: TARGET.AllowedExecuteDuration ?: TARGET.AllowedJobDuration"
_CHECKPOINTS = "TARGET.SuccessCheckpointExitCode =!= undefined || TARGET.WantProcessCheckpoints =?= true"


def limit_s(settings: CloudSettings) -> int:
    """Slurm counts in minutes."""
    return math.ceil((settings.time_limit or DEFAULT_LIMIT_S) / 60) * 60


def margin_s(settings: CloudSettings) -> int:
    """The worker is told to stop this long before the limit. Slurm may tell it up to a minute sooner."""
    return min(MAX_MARGIN_S, limit_s(settings) // 8)


def worker_settings(settings: CloudSettings) -> dict[str, Any]:
    """They stand above the table `worker`, and take its `start` in."""
    assumed_s = round(settings.assumed_run_time or limit_s(settings) / 10)
    needs = f"ifThenElse({_CHECKPOINTS}, {assumed_s}, {_STATED} ?: {assumed_s})"
    # For one that has yet to boot. A job that it would find too long by then must start none.
    fresh_s = limit_s(settings) - 3 * margin_s(settings)
    in_time = f"{needs} <= ((MY.{ENDS_ATTRIBUTE} - time()) ?: {fresh_s})"
    own = settings.worker.get("start")
    defaults = {"trust_users": True, "shutdown_grace": max(1, margin_s(settings) * 3 // 4)}
    return defaults | settings.worker | {"start": in_time if own is None else f"({own}) && {in_time}"}
