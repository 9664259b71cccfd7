"""HTCondor's `htcondor2` module. `version1` is its `htcondor`. See docs/bindings.md."""

from roost.compat.bindings.collector import Collector
from roost.compat.bindings.daemons import DAGMan, Negotiator, RemoteParam, Startd, ping
from roost.compat.bindings.enums import (
    AdType,
    CompletionType,
    DaemonType,
    DrainType,
    JobAction,
    JobStatus,
    LogLevel,
    QueryOpt,
    SubmitMethod,
    SubsystemType,
    TransactionFlag,
)
from roost.compat.bindings.errors import HTCondorException
from roost.compat.bindings.event_log import JobEvent, JobEventLog
from roost.compat.bindings.schedd import Schedd
from roost.compat.bindings.submit import Submit, SubmitResult
from roost.compat.config import (
    disable_debug,
    enable_debug,
    enable_log,
    log,
    param,
    platform,
    reload_config,
    set_subsystem,
    version,
)
from roost.formats.userlog.kinds import FileTransferEventType, JobEventType

AdTypes, DaemonTypes, QueryOpts, TransactionFlags = AdType, DaemonType, QueryOpt, TransactionFlag
DrainTypes = DrainType

__all__ = [
    "AdType",
    "AdTypes",
    "Collector",
    "CompletionType",
    "DAGMan",
    "DaemonType",
    "DaemonTypes",
    "DrainType",
    "DrainTypes",
    "FileTransferEventType",
    "HTCondorException",
    "JobAction",
    "JobEvent",
    "JobEventLog",
    "JobEventType",
    "JobStatus",
    "LogLevel",
    "Negotiator",
    "QueryOpt",
    "QueryOpts",
    "RemoteParam",
    "Schedd",
    "Startd",
    "Submit",
    "SubmitMethod",
    "SubmitResult",
    "SubsystemType",
    "TransactionFlag",
    "TransactionFlags",
    "disable_debug",
    "enable_debug",
    "enable_log",
    "log",
    "param",
    "ping",
    "platform",
    "reload_config",
    "set_subsystem",
    "version",
]
