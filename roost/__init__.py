"""Roost: a high-throughput job system whose one truth is a log of events.

The names in `__all__` are the public Python API; docs/python.md describes it.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from roost.client.pool import AsyncClient, Client
    from roost.client.replay import AsyncReplay, Replay, State
    from roost.client.submitting import Submitted
    from roost.client.views import AsyncViews, Views
    from roost.events.commands import ActionResult, Explanation, Progress, ServiceInfo
    from roost.events.errors import NoPoolError, RefusedError, RoostError, WaitTimeoutError
    from roost.events.queries import Goodput, Job, LoggedEvent, Machine, Run, SqlResult, Step, Summary
    from roost.formats.errors import FormatError

# Loaded at first use: every command and the keeper import this package, and most need few of these.
_MODULES = {
    "client.pool": ("AsyncClient", "Client"),
    "client.replay": ("AsyncReplay", "Replay", "State"),
    "client.submitting": ("Submitted",),
    "client.views": ("AsyncViews", "Views"),
    "events.commands": ("ActionResult", "Explanation", "Progress", "ServiceInfo"),
    "events.errors": ("NoPoolError", "RefusedError", "RoostError", "WaitTimeoutError"),
    "events.queries": ("Goodput", "Job", "LoggedEvent", "Machine", "Run", "SqlResult", "Step", "Summary"),
    "formats.errors": ("FormatError",),
}

__all__ = [
    "ActionResult",
    "AsyncClient",
    "AsyncReplay",
    "AsyncViews",
    "Client",
    "Explanation",
    "FormatError",
    "Goodput",
    "Job",
    "LoggedEvent",
    "Machine",
    "NoPoolError",
    "Progress",
    "RefusedError",
    "Replay",
    "RoostError",
    "Run",
    "ServiceInfo",
    "SqlResult",
    "State",
    "Step",
    "Submitted",
    "Summary",
    "Views",
    "WaitTimeoutError",
    "open_log",
    "open_log_async",
]


def open_log(path: str | os.PathLike[str]) -> "Views":
    """The views of an exported log, or of an HTCondor user log. It needs no pool."""
    from roost.client.views import Views

    return Views(open_log_async(path))


def open_log_async(path: str | os.PathLike[str]) -> "AsyncViews":
    """As `open_log`, for asynchronous code."""
    from roost.client.views import AsyncViews
    from roost.projections.offline import LogFile

    return AsyncViews(LogFile(path))


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"roost.{module}"), name)
    raise AttributeError(f"module 'roost' has no attribute {name!r}")
