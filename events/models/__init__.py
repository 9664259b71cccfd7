"""Every kind of event in the log. A class in one of these modules is stored if its `type` has a default."""
# ruff: noqa: F403

import operator
from functools import reduce
from typing import TYPE_CHECKING

from roost.events.models.apps import *
from roost.events.models.base import *
from roost.events.models.base import Event as Event
from roost.events.models.clouds import *
from roost.events.models.executors import *
from roost.events.models.history import *
from roost.events.models.jobs import *
from roost.events.models.outputs import *
from roost.events.models.pool import *
from roost.events.models.pool import Unreadable as Unreadable
from roost.events.models.reports import *
from roost.events.models.runs import *
from roost.events.models.sharing import *
from roost.events.models.workflows import *

EVENT_TYPES: dict[str, type[Event]] = {
    kind.model_fields["type"].default: kind
    for kind in list(globals().values())
    if isinstance(kind, type) and issubclass(kind, Event)
    if not kind.model_fields["type"].is_required() and kind is not Unreadable
}

if TYPE_CHECKING:
    StoredEvent = Event
else:
    StoredEvent = reduce(operator.or_, EVENT_TYPES.values())


def kinds(*families: type[Event] | str) -> frozenset[type[Event]]:
    """The stored events that are of these classes, or that have these types."""
    classes = tuple(EVENT_TYPES[each] if isinstance(each, str) else each for each in families)
    return frozenset(kind for kind in EVENT_TYPES.values() if issubclass(kind, classes))
