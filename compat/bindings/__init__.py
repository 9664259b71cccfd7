"""HTCondor's `htcondor2` module. `version1` is its `htcondor`. See docs/bindings.md."""

from roost.compat.bindings.collector import Collector
from roost.compat.bindings.enums import (
    AdType,
    DaemonType,
    JobAction,
    JobStatus,
    QueryOpt,
    SubmitMethod,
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
    param,
    platform,
    reload_config,
    version,
)
from roost.formats.userlog.kinds import FileTransferEventType, JobEventType

AdTypes, DaemonTypes, QueryOpts, TransactionFlags = AdType, DaemonType, QueryOpt, TransactionFlag

__all__ = [
    "AdType",
    "AdTypes",
    "Collector",
    "DaemonType",
    "DaemonTypes",
    "FileTransferEventType",
    "HTCondorException",
    "JobAction",
    "JobEvent",
    "JobEventLog",
    "JobEventType",
    "JobStatus",
    "QueryOpt",
    "QueryOpts",
    "Schedd",
    "Submit",
    "SubmitMethod",
    "SubmitResult",
    "TransactionFlag",
    "TransactionFlags",
    "disable_debug",
    "enable_debug",
    "enable_log",
    "param",
    "platform",
    "reload_config",
    "version",
]
