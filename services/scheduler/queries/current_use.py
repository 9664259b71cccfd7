"""What live runs use, as their machines' last heartbeats have it."""

from collections.abc import Iterator

from roost.protocol.diagnosis import CurrentUse
from roost.protocol.selection import Selection
from roost.services.model.pool import Pool


def current_use(pool: Pool, selection: Selection) -> Iterator[CurrentUse]:
    selected = {cluster.number: ranges for cluster, ranges in pool.selected(selection).items()}
    for (cluster, proc), run in pool.runs.items():
        machine = pool.machines[run.match.machine]
        used = machine.used.get(run.match.run_id, {})
        is_current = "stalled_s" in used and not (machine.is_silent or run.final_report)
        if is_current and any(first <= proc <= last for first, last in selected.get(cluster, ())):
            yield CurrentUse(
                cluster,
                proc,
                run.match.run,
                machine.name,
                used["cpus"],
                used["memory_mb"],
                used.get("gpus"),
                used.get("gpu_memory_mb"),
                used["stalled_s"] or None,
            )
