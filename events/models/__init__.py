"""Every kind of event in the log."""

from typing import get_args

from roost.events.models.apps import (
    AppCreated,
    AppDeleted,
    AppDeletionAsked,
    AppEvent,
    AppScaled,
    AppSpec,
    AppUpdateBegun,
    AppUpdateDone,
    AppUpdateStalled,
    AppVersionAdded,
    HealthCheck,
    InstanceAsked,
    InstanceChanged,
    InstanceEvent,
    InstanceFailed,
    InstanceFitsNowhere,
    InstanceState,
    InstanceStopAsked,
    Placement,
    RestartRules,
    RunHealthy,
    RunUnhealthy,
    UpdateRules,
)
from roost.events.models.base import (
    Checkpoint,
    ClusterEvent,
    Event,
    JobEvent,
    JobsEvent,
    Model,
    ProcRanges,
    RunEvent,
    Usage,
)
from roost.events.models.clouds import (
    CloudBackedOff,
    CloudConfigured,
    CloudDisabled,
    CloudEnabled,
    CloudEvent,
    CloudPriced,
    CloudQuotaSet,
    CloudRemoved,
    StrayDestroyed,
    VmDestroying,
    VmEnd,
    VmEnded,
    VmEvent,
    VmJoined,
    VmRequested,
    VmRetiring,
    VmStarted,
    VmType,
)
from roost.events.models.jobs import (
    AttributeExtended,
    ClusterReserved,
    InstanceOf,
    JobCompleted,
    JobRequeued,
    JobsDescribed,
    JobsEdited,
    JobsHeld,
    JobsLeftQueue,
    JobsReleased,
    JobsRemoved,
    JobsSubmitted,
    NodeStep,
    SubmissionAbandoned,
)
from roost.events.models.outputs import DeliveryAsked, FilesKept
from roost.events.models.pool import (
    ClockChecked,
    CommandAnswered,
    MachineAbsent,
    MachineJoined,
    MachineLeft,
    Offer,
    Readmitted,
    Revoked,
    SchedulerTookOver,
    Unreadable,
)
from roost.events.models.reports import (
    CheckpointBegun,
    CheckpointFailed,
    CheckpointSaved,
    FinalReport,
    InputsStored,
    LeftoversKilled,
    NotificationSent,
    OutputsFailed,
    OutputsLanded,
    Report,
    RunAccepted,
    RunContinued,
    RunDeclined,
    RunEvicted,
    RunExited,
    RunFailed,
    RunLost,
    RunMeasured,
    RunRestarted,
    RunStaged,
    RunStarted,
    RunSuspended,
    TransferDelayed,
    UserLogsWritten,
    WorkBegun,
)
from roost.events.models.runs import (
    CheckpointAccepted,
    CheckpointDiscarded,
    EvictionAsked,
    EvictionCause,
    ExitAccepted,
    JobContinued,
    JobMatched,
    JobSuspended,
    Outcome,
    RunClosed,
    SignalAsked,
    SlotTaken,
)
from roost.events.models.sharing import (
    FactorSet,
    MachineDrained,
    MachineQuarantined,
    MachinesReserved,
    MachineTrusted,
    MachineUndrained,
    QuarantineLifted,
    RanksEnded,
    ReservationEnded,
    Room,
    RoomHeld,
    RoomReleased,
    RunCleared,
    RunDoubted,
    Scope,
    UsageReset,
)
from roost.events.models.workflows import (
    DependenciesEnded,
    FromAccess,
    GraphExtended,
    ManagerStarted,
    NodeEvent,
    NodeFailed,
    NodeInterrupted,
    NodeJobsEnded,
    NodePrepared,
    NodeRetried,
    NodesBlocked,
    NodesEvent,
    NodesReadied,
    NodesReset,
    NodeStopped,
    NodeSucceeded,
    RemovalAsked,
    SavePointWritten,
    ScriptAsked,
    ScriptDeferred,
    ScriptEnded,
    ScriptKind,
    StopCause,
    SubmissionAsked,
    SubmissionFailed,
    ThrottlesChanged,
    WorkflowCounted,
    WorkflowEnded,
    WorkflowEvent,
    WorkflowFilesWritten,
    WorkflowLoaded,
    WorkflowLoading,
    WorkflowPaused,
    WorkflowRefused,
    WorkflowResumed,
    WorkflowStopping,
    WorkflowWarned,
)

StoredEvent = (
    SchedulerTookOver
    | ClockChecked
    | Revoked
    | Readmitted
    | CommandAnswered
    | MachineJoined
    | MachineAbsent
    | MachineLeft
    | ClusterReserved
    | JobsDescribed
    | AttributeExtended
    | JobsSubmitted
    | SubmissionAbandoned
    | JobsHeld
    | JobsReleased
    | JobsEdited
    | JobsRemoved
    | JobRequeued
    | JobCompleted
    | JobsLeftQueue
    | JobMatched
    | EvictionAsked
    | JobSuspended
    | JobContinued
    | SignalAsked
    | SlotTaken
    | CheckpointAccepted
    | CheckpointDiscarded
    | ExitAccepted
    | RunClosed
    | FactorSet
    | UsageReset
    | RoomHeld
    | RoomReleased
    | MachineDrained
    | MachineUndrained
    | MachinesReserved
    | ReservationEnded
    | RunDoubted
    | MachineQuarantined
    | QuarantineLifted
    | MachineTrusted
    | RunCleared
    | RanksEnded
    | RunAccepted
    | RunStaged
    | RunStarted
    | RunRestarted
    | WorkBegun
    | CheckpointBegun
    | CheckpointSaved
    | CheckpointFailed
    | RunSuspended
    | RunContinued
    | RunMeasured
    | LeftoversKilled
    | RunDeclined
    | RunFailed
    | RunEvicted
    | RunLost
    | RunExited
    | FilesKept
    | DeliveryAsked
    | InputsStored
    | TransferDelayed
    | OutputsLanded
    | OutputsFailed
    | NotificationSent
    | UserLogsWritten
    | ManagerStarted
    | DependenciesEnded
    | WorkflowLoading
    | GraphExtended
    | WorkflowLoaded
    | WorkflowRefused
    | WorkflowWarned
    | ScriptEnded
    | SubmissionFailed
    | SavePointWritten
    | WorkflowFilesWritten
    | NodesReadied
    | NodesBlocked
    | NodesReset
    | ScriptAsked
    | ScriptDeferred
    | NodePrepared
    | SubmissionAsked
    | RemovalAsked
    | NodeJobsEnded
    | NodeInterrupted
    | NodeSucceeded
    | NodeRetried
    | NodeFailed
    | NodeStopped
    | WorkflowPaused
    | WorkflowResumed
    | ThrottlesChanged
    | WorkflowCounted
    | WorkflowStopping
    | WorkflowEnded
    | AppCreated
    | AppVersionAdded
    | AppScaled
    | AppUpdateBegun
    | AppUpdateStalled
    | AppUpdateDone
    | AppDeletionAsked
    | AppDeleted
    | InstanceAsked
    | InstanceChanged
    | InstanceFailed
    | InstanceStopAsked
    | InstanceFitsNowhere
    | RunHealthy
    | RunUnhealthy
    | CloudConfigured
    | CloudRemoved
    | CloudDisabled
    | CloudEnabled
    | CloudQuotaSet
    | CloudBackedOff
    | CloudPriced
    | StrayDestroyed
    | VmRequested
    | VmStarted
    | VmJoined
    | VmRetiring
    | VmDestroying
    | VmEnded
)
EVENT_TYPES: dict[str, type[Event]] = {
    kind.model_fields["type"].default: kind for kind in get_args(StoredEvent)
}

__all__ = [
    "EVENT_TYPES",
    "AppCreated",
    "AppDeleted",
    "AppDeletionAsked",
    "AppEvent",
    "AppScaled",
    "AppSpec",
    "AppUpdateBegun",
    "AppUpdateDone",
    "AppUpdateStalled",
    "AppVersionAdded",
    "AttributeExtended",
    "Checkpoint",
    "CheckpointAccepted",
    "CheckpointBegun",
    "CheckpointDiscarded",
    "CheckpointFailed",
    "CheckpointSaved",
    "ClockChecked",
    "CloudBackedOff",
    "CloudConfigured",
    "CloudDisabled",
    "CloudEnabled",
    "CloudEvent",
    "CloudPriced",
    "CloudQuotaSet",
    "CloudRemoved",
    "ClusterEvent",
    "ClusterReserved",
    "CommandAnswered",
    "DeliveryAsked",
    "DependenciesEnded",
    "Event",
    "EvictionAsked",
    "EvictionCause",
    "ExitAccepted",
    "FactorSet",
    "FilesKept",
    "FinalReport",
    "FromAccess",
    "GraphExtended",
    "HealthCheck",
    "InputsStored",
    "InstanceAsked",
    "InstanceChanged",
    "InstanceEvent",
    "InstanceFailed",
    "InstanceFitsNowhere",
    "InstanceOf",
    "InstanceState",
    "InstanceStopAsked",
    "JobCompleted",
    "JobContinued",
    "JobEvent",
    "JobMatched",
    "JobRequeued",
    "JobSuspended",
    "JobsDescribed",
    "JobsEdited",
    "JobsEvent",
    "JobsHeld",
    "JobsLeftQueue",
    "JobsReleased",
    "JobsRemoved",
    "JobsSubmitted",
    "LeftoversKilled",
    "MachineAbsent",
    "MachineDrained",
    "MachineJoined",
    "MachineLeft",
    "MachineQuarantined",
    "MachineTrusted",
    "MachineUndrained",
    "MachinesReserved",
    "ManagerStarted",
    "Model",
    "NodeEvent",
    "NodeFailed",
    "NodeInterrupted",
    "NodeJobsEnded",
    "NodePrepared",
    "NodeRetried",
    "NodeStep",
    "NodeStopped",
    "NodeSucceeded",
    "NodesBlocked",
    "NodesEvent",
    "NodesReadied",
    "NodesReset",
    "NotificationSent",
    "Offer",
    "Outcome",
    "OutputsFailed",
    "OutputsLanded",
    "Placement",
    "ProcRanges",
    "QuarantineLifted",
    "RanksEnded",
    "Readmitted",
    "RemovalAsked",
    "Report",
    "ReservationEnded",
    "RestartRules",
    "Revoked",
    "Room",
    "RoomHeld",
    "RoomReleased",
    "RunAccepted",
    "RunCleared",
    "RunClosed",
    "RunContinued",
    "RunDeclined",
    "RunDoubted",
    "RunEvent",
    "RunEvicted",
    "RunExited",
    "RunFailed",
    "RunHealthy",
    "RunLost",
    "RunMeasured",
    "RunRestarted",
    "RunStaged",
    "RunStarted",
    "RunSuspended",
    "RunUnhealthy",
    "SavePointWritten",
    "SchedulerTookOver",
    "Scope",
    "ScriptAsked",
    "ScriptDeferred",
    "ScriptEnded",
    "ScriptKind",
    "SignalAsked",
    "SlotTaken",
    "StopCause",
    "StoredEvent",
    "StrayDestroyed",
    "SubmissionAbandoned",
    "SubmissionAsked",
    "SubmissionFailed",
    "ThrottlesChanged",
    "TransferDelayed",
    "Unreadable",
    "UpdateRules",
    "Usage",
    "UsageReset",
    "UserLogsWritten",
    "VmDestroying",
    "VmEnd",
    "VmEnded",
    "VmEvent",
    "VmJoined",
    "VmRequested",
    "VmRetiring",
    "VmStarted",
    "VmType",
    "WorkBegun",
    "WorkflowCounted",
    "WorkflowEnded",
    "WorkflowEvent",
    "WorkflowFilesWritten",
    "WorkflowLoaded",
    "WorkflowLoading",
    "WorkflowPaused",
    "WorkflowRefused",
    "WorkflowResumed",
    "WorkflowStopping",
    "WorkflowWarned",
]
