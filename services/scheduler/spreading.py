"""Where an app's instance may go, and should, given where the others are."""

from collections.abc import Iterable

from roost.events import models as ev
from roost.services.scheduler.fit import Fit, Obstacle
from roost.services.state.instances import value_on
from roost.services.state.pool import Pool
from roost.services.state.run import Machine

MAX_NAMED = 3


def obstacle(pool: Pool, instance: ev.InstanceAsked, machine: Machine) -> Obstacle | None:
    for attribute, most in instance.placement.max_per.items():
        is_by_host = attribute.lower() == "machine"
        test = "one_per_host" if is_by_host and most == 1 else f"max_per {attribute}"
        if (value := value_on(machine, attribute)) is None:
            reason = f"it has no {attribute}, by which {instance.app} is placed"
            return Obstacle(f"has a {attribute}", reason, fix=f"drop placement.max_per.{attribute}")
        there = pool.instances.by_value(instance.app, attribute, pool.machines).get(value, [])
        if len(there) >= most:
            named = ", ".join(f"{each.app}:{each.instance} (job {run.id})" for run, each in there[:MAX_NAMED])
            named += f" and {len(there) - MAX_NAMED} more" if len(there) > MAX_NAMED else ""
            place, kind = ("it", "host") if is_by_host else (f"its {attribute}, {value[:80]},", attribute)
            reason = f"{instance.app} may have {most} per {kind}, and {place} has {named}"
            return Obstacle(test, reason, True, fix=f"allow {len(there) + 1} instances per {kind}")
    return None


def emptiest_first(
    pool: Pool, instance: ev.InstanceAsked, places: Iterable[tuple[Machine, Fit]]
) -> list[tuple[Machine, Fit]]:
    """By the first attribute to spread over, then by the next. Ties stay in the order of the job's rank."""
    counts = {
        name: pool.instances.crowding(instance, name, pool.machines) for name in instance.placement.spread
    }
    return sorted(places, key=lambda place: [each[value_on(place[0], name)] for name, each in counts.items()])
