"""Which runs must go when a machine is short of disk."""

from collections.abc import Iterable

from roost.services.worker.runs import stopping
from roost.services.worker.runs.memory import Use, victims
from roost.services.worker.runs.run import Run


def relieve(all_runs: Iterable[Run], offered_kb: int, spare_kb: int) -> None:
    """Kill those furthest over their requests. A request is mostly a guess, so until now it is no limit."""
    runs = [run for run in all_runs if run.is_executing and run.match.slot]
    uses = [Use(run.meter.scratch_kb, run.match.disk_kb, _is_being_killed(run)) for run in runs]
    why = "its disk was nearly full"
    if sum(run.meter.scratch_kb for run in runs) > offered_kb:
        why = f"its runs used more than the {offered_kb:,} KB it offers"
    for run in (runs[place] for place in victims(uses, offered_kb, spare_kb)):
        if run.disk_limit_kb:
            reason = (
                f"The job used {run.meter.scratch_kb:,} KB of scratch space, more than its disk limit of "
                f"{run.disk_limit_kb:,} KB, and the machine ran short: {why}. Raise request_disk."
            )
            stopping.kill_for(run, "disk", reason)


def _is_being_killed(run: Run) -> bool:
    return run.stopping is not None and run.stopping.exceeded is not None
