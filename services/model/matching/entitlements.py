"""What a client's request may claim. In a shared pool, an account is more than a label: it is a share."""

import json
from collections.abc import Iterator

from roost.events.errors import RefusedError
from roost.protocol import commands
from roost.protocol.calls import Request
from roost.services.model.settings.scheduler import SchedulerSettings


def check_account(request: Request, user: str, settings: SchedulerSettings) -> None:
    """Another's name would spend their share, and a made-up one would start afresh."""
    for name, value in _attributes(request):
        if name.lower() == "acctgroupuser" and value != user:
            raise RefusedError(f"in this pool, your accounting_group_user can only be {user}")
        if name.lower() == "acctgroup":
            own = [name for name, group in settings.groups.items() if user in (group.members or [user])]
            if value not in own:
                choice = f"one of {', '.join(own)}" if own else "a group of the pool's, and you are in none"
                raise RefusedError(f"in this pool, accounting_group must be {choice}")


def check_environment(variables: str) -> None:
    try:
        found = json.loads(variables)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict) or not all(isinstance(value, str) for value in found.values()):
        raise RefusedError("an inherited environment must be a JSON object of strings")


def _attributes(request: Request) -> Iterator[tuple[str, object]]:
    match request:
        case commands.Describe():
            yield from request.shared.items()
            for name, column in request.columns.items():
                if name.lower().startswith("acctgroup"):
                    yield from ((name, value) for value in column if value is not None)
        case commands.BulkSubmit():
            for small in request.submissions:
                yield from _attributes(small.describe)
        case commands.AddJobs():
            for part in request.parts:
                yield from _attributes(part)
        case commands.Edit():
            yield from request.attributes.items()
        case commands.Extend():
            yield request.name, None
