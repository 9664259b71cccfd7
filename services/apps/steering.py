"""Users' commands on apps. Each is checked in full first, so a refusal changes nothing."""

import re
from collections import Counter

from pydantic import ValidationError

from roost.events import models as ev
from roost.events.commits import first_fault
from roost.events.errors import RefusedError
from roost.formats.units import APP_NAME_PATTERN
from roost.protocol import attributes, commands
from roost.protocol.apps import MAX_APPS_PER_USER, MAX_INSTANCES, MAX_SPEC_BYTES, ChangeApp
from roost.protocol.calls import Caller, encode
from roost.services.apps.state import App, State
from roost.services.model.matching import entitlements
from roost.services.model.settings.scheduler import SchedulerSettings

# A user may not give these, in any spelling, since placement and `roost wait` go by them.
_SET_FOR_EACH = frozenset(["roostapp", "roostappversion", "roostappinstance"])


def plan(
    state: State, request: ChangeApp, caller: Caller, accounts: SchedulerSettings | None, now: float
) -> list[ev.Event]:
    """`accounts` is given where users may not name just any account."""
    name, by = request.name, caller.user
    app, events = state.apps.get(name), list[ev.Event]()
    if request.instances is not None and not 0 <= request.instances <= MAX_INSTANCES:
        raise RefusedError(f"an app has from 0 to {MAX_INSTANCES:,} instances")
    if app is None:
        app = _new_app(state, request, by)
        events.append(ev.AppCreated(occurred_at=now, app=name, owner=by))
    if by != app.owner and not caller.is_administrator:
        raise RefusedError(f"the app {name} belongs to {app.owner}")
    if request.action == "delete":
        return [] if app.is_deleting else [ev.AppDeletionAsked(occurred_at=now, app=name, by=by)]
    if app.is_deleting:
        raise RefusedError(f"{name} is being deleted; `roost app wait {name}` waits until it is gone")
    instances = 1 if request.instances is None and not app.versions else request.instances
    if instances is not None and (instances != app.wanted or not app.versions):
        events.append(ev.AppScaled(occurred_at=now, app=name, instances=instances, by=by))
    if request.action == "scale":
        return events
    if request.action == "roll back":
        version = _earlier_version(app, request.version)
    else:
        spec = (
            app.versions[app.version]
            if request.action == "restart"
            else _checked(request, app.owner, accounts)
        )
        alike = [
            number for number, each in app.versions.items() if each == spec and request.action == "apply"
        ]
        version = app.version if app.version in alike else max(alike, default=len(app.versions) + 1)
        if not alike:
            events.append(ev.AppVersionAdded(occurred_at=now, app=name, version=version, spec=spec, by=by))
    if version != app.version or app.is_stalled:
        events.append(
            ev.AppUpdateBegun(
                occurred_at=now,
                app=name,
                version=version,
                fallback=_fallback(app),
                cause=request.action,
                by=by,
            )
        )
    return events


def _new_app(state: State, request: ChangeApp, owner: str) -> App:
    if request.action != "apply":
        raise RefusedError(f"there is no app {request.name[:80]}; `roost app list` lists them")
    if not re.fullmatch(APP_NAME_PATTERN, request.name):
        raise RefusedError(f"{request.name[:80]!r} is not a name like web or cache-2")
    if sum(each.owner == owner for each in state.apps.values()) >= MAX_APPS_PER_USER:
        raise RefusedError(f"a user may have {MAX_APPS_PER_USER} apps")
    return App(request.name, owner)


def _checked(request: ChangeApp, owner: str, accounts: SchedulerSettings | None) -> ev.AppSpec:
    try:
        if len(text := encode(request.spec)) > MAX_SPEC_BYTES:
            raise RefusedError(f"an app's description may have {MAX_SPEC_BYTES // 1024} KiB at most")
        spec = ev.AppSpec.model_validate_json(text)
    except ValidationError as error:
        raise RefusedError(f"bad app: {first_fault(error)}") from None
    attributes.check_names(spec.job, attributes.IDENTITY | _SET_FOR_EACH)
    for name, value in spec.job.items():
        attributes.check_values(name, [value])
    if accounts:
        entitlements.check_account(commands.Describe(0, 0, 1, spec.job, {}), owner, accounts)
    return spec


def _earlier_version(app: App, asked: int | None) -> int:
    if asked is None:
        others = [each for each in (_fallback(app), *reversed(app.done)) if each and each != app.version]
        if not others:
            raise RefusedError(f"{app.name} has no earlier version that was healthy; name one with --to")
        return others[0]
    if asked not in app.versions:
        raise RefusedError(f"{app.name} has no version {asked}; `roost app versions {app.name}` lists them")
    return asked


def _fallback(app: App) -> int | None:
    """The last version that was wholly healthy or, if none ever was, the one that serves most."""
    serving = Counter(each.version for each in app.instances.values() if each.state == "healthy")
    return app.done[-1] if app.done else max(serving, key=serving.__getitem__, default=None)
