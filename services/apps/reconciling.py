"""Bringing an app's instances to what is wanted. It follows from state alone, and is safe to repeat.

Updating and moving off a drained machine are one thing: some instances are *leaving*, and each goes once a
new one has proved itself. One goes sooner only if a new one needs its room, and the healthy minimum allows.
"""

import math
from collections import Counter
from collections.abc import Iterator

from roost.events import models as ev
from roost.services.apps import recording
from roost.services.apps.state import App, Instance

# A large app is started in waves, so that no one round of the scheduler's is long.
MAX_UNQUEUED = 50
# Of the instances that could be stopped, those that are of least use go first.
_USE = {"waiting": 0, "held": 1, "unreachable": 2, "unhealthy": 3, "starting": 4, "healthy": 5}


class Census:
    """An app's live instances, by what they are to it."""

    def __init__(self, app: App, now: float) -> None:
        self.current: list[Instance] = []
        self.leaving: list[Instance] = []
        self.lost: list[Instance] = []
        self.stopping: list[Instance] = []
        for each in app.instances.values():
            if each.state == "stopping":
                if not recording.is_lost(app, each, now):
                    self.stopping.append(each)
            elif each.state == "unreachable" and recording.is_lost(app, each, now):
                self.lost.append(each)
            else:
                (self.leaving if each.job.is_draining or _is_outdated(app, each) else self.current).append(
                    each
                )
        self.proven = [
            each for each in self.current if each.state == "healthy" and now >= _proof_time(app, each)
        ]
        self.serving = len(self.proven) + sum(each.state == "healthy" for each in self.leaving)


def advance(app: App, now: float, awake_since: float) -> Iterator[ev.Event]:
    """Each event must be applied before the next is asked for."""
    for instance in list(app.instances.values()):
        yield from recording.record(app, instance, now)
    yield from _judge_update(app, now, awake_since)
    for choose in (_unwanted, _replaced, _in_the_way):
        for instance, reason in choose(app, Census(app, now)):
            yield recording.retire(app, instance, reason, now)
            yield from recording.record(app, instance, now)
    yield from _start(app, Census(app, now), now)
    yield from _judge_update(app, now, awake_since)
    if app.is_deleting and not app.instances:
        yield ev.AppDeleted(occurred_at=now, app=app.name)


def next_due(app: App, now: float, awake_since: float) -> float:
    """When `advance` next has something to do, with no news; infinity if never."""
    times = [gap.retry_at for gap in app.gaps.values()]
    if _may_stall(app):
        times.append(_deadline(app, awake_since))
    for each in app.instances.values():
        if each.job.is_silent:
            times.append(recording.lost_time(app, each))
        if each.state == "stopping":
            times.append(recording.stop_time(app, each))
        elif each.state == "healthy":
            times.append(_proof_time(app, each))
    return min((time for time in times if time > now), default=math.inf)


def min_healthy(app: App) -> int:
    stated = app.spec.update.min_healthy
    return min(app.wanted, max(1, app.wanted * 3 // 4) if stated is None else _count(stated, app.wanted))


def max_extra(app: App) -> int:
    # With no room above and none below, nothing could ever be replaced.
    return max(_count(app.spec.update.max_extra, app.wanted), int(min_healthy(app) == app.wanted))


def _count(portion: int | str, wanted: int) -> int:
    return portion if isinstance(portion, int) else -(-int(portion.removesuffix("%")) * wanted // 100)


def _is_outdated(app: App, instance: Instance) -> bool:
    if app.version_to_start == app.version:
        return instance.version != app.version
    # A stalled update leaves things as they are, but for the attempts that came to nothing.
    return instance.version == app.version and instance.first_healthy_at is None


def _proof_time(app: App, instance: Instance) -> float:
    return instance.since + app.versions[instance.version].update.healthy_for_s


def _least_useful(app: App, among: list[Instance], count: int) -> list[Instance]:
    """After their state: those on drained machines, on the most crowded, and the youngest."""
    if count <= 0:
        return []
    crowd = Counter(each.job.machine for each in app.instances.values() if each.state != "stopping")
    places: dict[Instance, int] = {}
    for each in sorted(among, key=lambda each: (_USE[each.state], -each.number)):
        places[each] = crowd[each.job.machine]
        crowd[each.job.machine] -= 1
    order = sorted(
        places, key=lambda each: (_USE[each.state], not each.job.is_draining, -places[each], -each.number)
    )
    return order[:count]


def _unwanted(app: App, census: Census) -> list[tuple[Instance, str]]:
    reason = "its app was deleted" if app.is_deleting else f"its app needs {app.wanted} instance(s)"
    if not app.wanted:
        return [(each, reason) for each in (*census.current, *census.leaving, *census.lost)]
    surplus = _least_useful(app, census.current, len(census.current) - app.wanted)
    useless = [
        each
        for each in census.leaving
        if each.state in ("waiting", "held") or (each.first_healthy_at is None and each.state == "starting")
    ]
    # One that comes back before it has been made up for is as good as new.
    healthy = sum(each.state == "healthy" for each in (*census.current, *census.leaving))
    made_up_for = census.lost[max(0, app.wanted - healthy) :]
    return [
        *((each, reason) for each in surplus),
        *((each, _why_leaving(app, each)) for each in useless),
        *((each, f"{each.job.machine} fell silent, and it was replaced") for each in made_up_for),
    ]


def _replaced(app: App, census: Census) -> list[tuple[Instance, str]]:
    return _as_far_as_allowed(app, census, len(census.proven) + len(census.leaving) - app.wanted)


def _in_the_way(app: App, census: Census) -> list[tuple[Instance, str]]:
    if not max_extra(app):
        return _as_far_as_allowed(app, census, len(census.leaving))
    # The scheduler matches a job as it queues it, so one that is queued and waits has found no room.
    crowded_out = sum(
        each.state == "waiting" and each.job.cluster is not None and not each.job.fits_nowhere
        for each in census.current
    )
    return _as_far_as_allowed(app, census, crowded_out - len(census.stopping))


def _as_far_as_allowed(app: App, census: Census, count: int) -> list[tuple[Instance, str]]:
    spare, chosen = census.serving - min_healthy(app), []
    for each in _least_useful(app, [each for each in census.leaving if each.state != "unreachable"], count):
        spare -= each.state == "healthy"
        if spare >= 0 or each.state != "healthy":
            chosen.append((each, _why_leaving(app, each)))
    return chosen


def _why_leaving(app: App, instance: Instance) -> str:
    if not _is_outdated(app, instance):
        return f"{instance.job.machine} is drained"
    if instance.version == app.version:
        return f"the update to version {app.version} stalled"
    return f"version {app.version} takes its place"


def _start(app: App, census: Census, now: float) -> Iterator[ev.Event]:
    due = [number for number, gap in app.gaps.items() if gap.retry_at <= now]
    taken = len(census.current) + len(app.gaps) - len(due)
    room = max_extra(app) - len(census.leaving) - len(census.stopping)
    unqueued = sum(each.job.cluster is None for each in app.instances.values())
    for _ in range(min(app.wanted - taken + min(0, room), MAX_UNQUEUED - unqueued)):
        number, version, spec = app.last_instance + 1, app.version_to_start, app.spec
        job = dict(spec.job, RoostApp=app.name, RoostAppVersion=version, RoostAppInstance=number)
        if spec.logs:
            job["Out"] = job["Err"] = f"{spec.logs}/{number}.log"
        yield ev.InstanceAsked(
            occurred_at=now,
            app=app.name,
            instance=number,
            version=version,
            replaces=due.pop(0) if due else None,
            owner=app.owner,
            submit_host=spec.submit_host,
            job=job,
            health=spec.health,
            placement=spec.placement,
        )


def _may_stall(app: App) -> bool:
    return app.is_updating and not app.is_stalled and app.wanted > 0


def _deadline(app: App, awake_since: float) -> float:
    # Time in which the pool was down is not the version's fault.
    return max(app.progress_at, awake_since) + app.spec.update.timeout_s


def _judge_update(app: App, now: float, awake_since: float) -> Iterator[ev.Event]:
    if not app.is_updating or not app.wanted:
        return
    census = Census(app, now)
    moving = [each for each in census.leaving if each.version == app.version]
    proven = len(census.proven) + sum(
        each.state == "healthy" and now >= _proof_time(app, each) for each in moving
    )
    if proven >= app.wanted:
        yield ev.AppUpdateDone(occurred_at=now, app=app.name, version=app.version)
    elif _may_stall(app) and (reason := _why_stalled(app, census, now >= _deadline(app, awake_since))):
        yield ev.AppUpdateStalled(occurred_at=now, app=app.name, version=app.version, reason=reason)


def _why_stalled(app: App, census: Census, is_late: bool) -> str | None:
    rules = app.spec.update
    for gap in app.gaps.values():
        if gap.failures >= rules.max_failures:
            return (
                f"version {app.version} failed {gap.failures} time(s) in a row. The last time, {gap.reason}"
            )
    if not is_late:
        return None
    reason = f"no further instance of version {app.version} turned healthy in {rules.timeout_s:g} s"
    for each in census.current:
        if each.state == "waiting" and census.leaving and not each.job.fits_nowhere:
            return f"{reason}: there was no room for one, and update.min_healthy lets no more old ones go"
        if each.state != "healthy":
            said = each.recorded and each.recorded.reason
            return f"{reason}: instance {each.number} was {each.state}" + (f" ({said})" if said else "")
    return reason
