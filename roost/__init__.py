"""Roost: a high-throughput job system whose one truth is a log of events.

The names in `__all__` are the public Python API; docs/python.md describes it.
"""

import atexit
import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from roost.client.advising import Advice, ResourceAdvice
    from roost.client.apps import AppClient, AsyncAppClient
    from roost.client.clouds import AsyncClouds, Cloud, CloudImage, Clouds, SpotPrice, Vm
    from roost.client.credentials import AsyncCredentials, Credential, Credentials
    from roost.client.executor.executor import Executor
    from roost.client.executor.futures import BrokenExecutorError, CallError, WorkerEnd
    from roost.client.fetching import LeftBehind
    from roost.client.laptop.results import Spool
    from roost.client.job_output import OutputEnd
    from roost.client.job_reruns import RerunResult
    from roost.client.listings import Rows, SqlResult
    from roost.client.operations import AsyncOperations, LogLine, Operations
    from roost.client.pool import AsyncClient, Client
    from roost.client.replay import AsyncReplay, Replay, State
    from roost.client.reporting import report
    from roost.client.sharing import Reservation
    from roost.client.submitting import Submitted
    from roost.client.views import AsyncViews, Views
    from roost.client.workflows import (
        AsyncDagClient,
        CheckedDag,
        DagClient,
        SubmittedDag,
        WorkflowResult,
        check_dag,
    )
    from roost.events.errors import (
        NoPoolError,
        OutcomeUnknownError,
        RefusedError,
        RoostError,
        WaitTimeoutError,
    )
    from roost.formats.errors import FormatError
    from roost.protocol.apps import App, AppChange, AppVersion, Endpoint, Instance
    from roost.protocol.commands import ActionResult, Progress, ServiceInfo
    from roost.protocol.diagnosis import CurrentUse, Explanation, Failure, FunnelStep, UsageSample
    from roost.protocol.executors import Call, ExecutorInfo
    from roost.protocol.rows import (
        Edges,
        Goodput,
        Job,
        LoggedEvent,
        Machine,
        Node,
        PathNode,
        Run,
        Step,
        Summary,
        Workflow,
    )
    from roost.protocol.sharing import Account, MachineDetail, RunDetail, ShortReason
    from roost.protocol.usage import Usage

# Loaded at first use: every command and the keeper import this package, and most need few of these.
_MODULES = {
    "client.clouds": ("AsyncClouds", "Cloud", "CloudImage", "Clouds", "SpotPrice", "Vm"),
    "client.advising": ("Advice", "ResourceAdvice"),
    "client.apps": ("AppClient", "AsyncAppClient"),
    "client.credentials": ("AsyncCredentials", "Credential", "Credentials"),
    "client.executor.executor": ("Executor",),
    "client.executor.futures": ("BrokenExecutorError", "CallError", "WorkerEnd"),
    "protocol.executors": ("Call", "ExecutorInfo"),
    "client.fetching": ("LeftBehind",),
    "client.job_reruns": ("RerunResult",),
    "client.listings": ("Rows", "SqlResult"),
    "client.job_output": ("OutputEnd",),
    "client.operations": ("AsyncOperations", "LogLine", "Operations"),
    "client.pool": ("AsyncClient", "Client"),
    "client.replay": ("AsyncReplay", "Replay", "State"),
    "client.reporting": ("report",),
    "client.sharing": ("Reservation",),
    "client.laptop.results": ("Spool",),
    "client.submitting": ("Submitted",),
    "client.views": ("AsyncViews", "Views"),
    "client.workflows": (
        "AsyncDagClient",
        "CheckedDag",
        "DagClient",
        "SubmittedDag",
        "WorkflowResult",
        "check_dag",
    ),
    "protocol.apps": ("App", "AppChange", "AppVersion", "Endpoint", "Instance"),
    "protocol.commands": ("ActionResult", "Progress", "ServiceInfo"),
    "protocol.diagnosis": ("CurrentUse", "Explanation", "Failure", "FunnelStep", "UsageSample"),
    "events.errors": ("NoPoolError", "OutcomeUnknownError", "RefusedError", "RoostError", "WaitTimeoutError"),
    "protocol.rows": (
        "Edges",
        "Goodput",
        "Job",
        "LoggedEvent",
        "Machine",
        "Node",
        "PathNode",
        "Run",
        "Step",
        "Summary",
        "Workflow",
    ),
    "protocol.sharing": ("Account", "MachineDetail", "RunDetail", "ShortReason"),
    "protocol.usage": ("Usage",),
    "formats.errors": ("FormatError",),
}

__all__ = [
    "Account",
    "ActionResult",
    "Advice",
    "App",
    "AppChange",
    "AppClient",
    "AppVersion",
    "AsyncAppClient",
    "AsyncClient",
    "AsyncClouds",
    "AsyncCredentials",
    "AsyncDagClient",
    "AsyncOperations",
    "AsyncReplay",
    "AsyncViews",
    "BrokenExecutorError",
    "Call",
    "CallError",
    "Executor",
    "ExecutorInfo",
    "WorkerEnd",
    "joblib_backend",
    "CheckedDag",
    "Client",
    "Cloud",
    "CloudImage",
    "Clouds",
    "Credential",
    "Credentials",
    "CurrentUse",
    "DagClient",
    "Edges",
    "Endpoint",
    "Explanation",
    "Failure",
    "FormatError",
    "FunnelStep",
    "Goodput",
    "Instance",
    "Job",
    "LeftBehind",
    "LogLine",
    "LoggedEvent",
    "Machine",
    "MachineDetail",
    "NoPoolError",
    "Node",
    "Operations",
    "OutcomeUnknownError",
    "OutputEnd",
    "PathNode",
    "Progress",
    "RefusedError",
    "Replay",
    "RerunResult",
    "Reservation",
    "ResourceAdvice",
    "RoostError",
    "Rows",
    "Run",
    "RunDetail",
    "ServiceInfo",
    "ShortReason",
    "SpotPrice",
    "SqlResult",
    "State",
    "Step",
    "Spool",
    "Submitted",
    "SubmittedDag",
    "Summary",
    "Usage",
    "UsageSample",
    "Views",
    "Vm",
    "WaitTimeoutError",
    "Workflow",
    "WorkflowResult",
    "check_dag",
    "open_log",
    "open_log_async",
    "report",
]


def open_log(path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> "Views":
    """The views of an exported log, or of HTCondor's user logs, history or folders of them. It needs no pool."""
    from roost.client.loop_thread import LoopThread
    from roost.client.views import Views

    views = Views(open_log_async(path, *more), loop := LoopThread())
    # Python kills a daemon thread as it exits, and the process aborts if that thread is inside DuckDB.
    atexit.register(loop.settle)
    return views


def open_log_async(path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> "AsyncViews":
    """As `open_log`, for asynchronous code."""
    from roost.client.views import AsyncViews
    from roost.projections.processor import require_duckdb_runs

    require_duckdb_runs()
    from roost.projections.offline import LogFile

    return AsyncViews(LogFile(path, *more))


def joblib_backend(**options: Any) -> Any:
    """For `joblib.parallel_config`: a backend that runs tasks on a pool. The options are `Executor`'s."""
    from roost.client.executor.joblib_backend import Backend

    return Backend(options)


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"roost.{module}"), name)
    raise AttributeError(f"module 'roost' has no attribute {name!r}")
