"""Where an app's instance may go, and should, given where the others are."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from roost.events import models as ev
from roost.services.model.matching.fit import Fit, Obstacle
from roost.services.model.pool import Pool
from roost.services.model.run import Machine

MAX_NAMED = 3


def obstacle(pool: Pool, instance: ev.InstanceAsked, machine: Machine) -> Obstacle | None:
    for attribute, most in instance.placement.max_per.items():
        is_by_host = attribute.lower() == "machine"
        test = "one_per_host" if is_by_host and most == 1 else f"max_per {attribute}"
        if (value := pool.instances.value_on(machine, attribute)) is None:
            reason = f"it has no {attribute}, by which {instance.app} is placed"
            return Obstacle(f"has a {attribute}", reason, fix=f"drop placement.max_per.{attribute}")
        there = pool.instances.by_value(instance.app, attribute).get(value, {})
        if len(there) >= most:
            first = islice(there.items(), MAX_NAMED)
            named = ", ".join(f"{each.app}:{each.instance} (job {run.id})" for run, each in first)
            named += f" and {len(there) - MAX_NAMED} more" if len(there) > MAX_NAMED else ""
            place, kind = ("it", "host") if is_by_host else (f"its {attribute}, {value[:80]},", attribute)
            reason = f"{instance.app} may have {most} per {kind}, and {place} has {named}"
            return Obstacle(test, reason, True, fix=f"allow {len(there) + 1} instances per {kind}")
    return None


def emptiest_first(
    pool: Pool, instance: ev.InstanceAsked, places: Iterable[tuple[Machine, Fit]]
) -> Iterator[tuple[Machine, Fit]]:
    """By the first attribute to spread over, then by the next. Ties stay in the order of the job's rank."""
    counts = [(name, _crowding(pool, instance, name)) for name in instance.placement.spread]
    value_on, crowded = pool.instances.value_on, []
    for place in places:
        # In a large pool most machines have none, and then the rest need not be looked at.
        if any(crowd := [each.get(value_on(place[0], name), 0) for name, each in counts]):
            crowded.append((crowd, place))
        else:
            yield place
    yield from (place for _, place in sorted(crowded, key=lambda pair: pair[0]))


def _crowding(pool: Pool, like: ev.InstanceAsked, attribute: str) -> Counter[str | None]:
    """How many of the same version stay at each value. Older ones leave, so they must not skew it."""
    return Counter(
        value
        for value, group in pool.instances.by_value(like.app, attribute).items()
        for run, instance in group.items()
        if instance.version == like.version and not run.eviction
    )
