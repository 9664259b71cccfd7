"""The well-known attributes of a job ad."""

from roost.formats.submit.commands import COMMANDS

# The value of a job's `getenv`.
GETENV_ATTRIBUTE = "InheritedVariables"
# The id of the job of which this one is a later attempt.
RERUN_OF_ATTRIBUTE = "RerunOf"
# How the names begin of what a job remembers of its machines, in lower case.
FROM_MATCHES = ("match_", "machineattr", "lastmatchname")

# A job's identity, state, counters and usage, which only the pool may set.
_POOL_OWNED = """
    ClusterId ProcId GlobalJobId Owner User OsUser QDate JobStatus LastJobStatus EnteredCurrentStatus
    CompletionDate ExitCode ExitSignal ExitBySignal ExitStatus HoldReason HoldReasonCode HoldReasonSubCode
    LastHoldReason LastHoldReasonCode LastHoldReasonSubCode ReleaseReason RemoveReason RemoteHost
    LastRemoteHost NumJobStarts NumJobCompletions NumJobMatches NumShadowStarts NumShadowExceptions
    NumRestarts NumCkpts NumHolds NumHoldsByReason NumSystemHolds NumVacates NumVacatesByReason
    NumJobReconnects JobRunCount JobStartDate JobCurrentStartDate JobCurrentStartExecutingDate
    JobLastStartDate LastMatchTime LastVacateTime LastSuspensionTime TotalSuspensions
    CumulativeSuspensionTime CommittedSuspensionTime CommittedTime CommittedSlotTime CumulativeSlotTime
    RemoteWallClockTime LastRemoteWallClockTime RemoteUserCpu RemoteSysCpu CumulativeRemoteUserCpu
    CumulativeRemoteSysCpu CpusUsage MemoryUsage ResidentSetSize BytesSent BytesRecvd
    CpusProvisioned MemoryProvisioned DiskProvisioned GPUsProvisioned LastCheckpointPlatform
"""

_OTHERS = """
    Args Arguments Env JobUniverse JobUmask FileSystemDomain JobSubmitFile JobSubmitMethod MyType TargetType
    AccountingGroup WantDocker WantContainer WantFTOnCheckpoint SuccessCheckpointExitBySignal
    SuccessCheckpointExitSignal MinHosts MaxHosts CurrentHosts TotalSubmitProcs CurrentTime ServerTime
    ExecutableSize TransferInputSizeMB ResidentSetSize_RAW ImageSize_RAW DiskUsage_RAW ProportionalSetSizeKb
    ScratchDirFileCount ShadowBday VacateReason VacateReasonCode VacateReasonSubCode ExitReason
    JobCoreDumped JobCurrentStartTransferInputDate JobCurrentFinishTransferInputDate
    JobCurrentStartTransferOutputDate JobCurrentFinishTransferOutputDate CumulativeTransferTime
    TransferringInput TransferringOutput TransferQueued LastRejMatchTime LastRejMatchReason
    ActivationDuration ActivationExecutionDuration ActivationSetupDuration ActivationTeardownDuration
    CondorVersion CondorPlatform OtherJobRemoveRequirements DAGNodeName DAGParentNodeNames DAGManNodeRetry
    DAGManNodesMask SingularityImage DefaultRequests RetryRequestMemory WantDockerImage WantSIF
    WantSandboxImage ParallelShutdownPolicy InheritedVariables RerunOf ImageSize DiskUsage
    ExecutableSize_RAW InitialWaitDuration JobFinishedHookDone NumInputTransferStarts NumOutputTransferStarts
    NumVacatesPreExecution NumVacatesByReasonPreExecution TransferInStarted TransferInFinished
    TransferOutStarted TransferOutFinished MachineAttrCpus0 MachineAttrSlotWeight0
    WantRemoteUpdates WantDelayedUpdates WantIOProxy StageOutFinish GridJobId WantProcessCheckpoints
    WantTransferPluginMethods HasHiddenCredentials
"""

# HTCondor's daemons set these and Roost does not, so a policy that names one would never fire.
_NEVER_SET = """
    NumJobReconnects ScratchDirFileCount ExitReason JobCoreDumped TransferQueued LastRejMatchTime
    LastRejMatchReason BlockReadKbytes BlockWriteKbytes IOWait NumPids TransferInputStats TransferOutputStats
    FirstJobMatchDate NumJobCoolDowns JobDisconnectedDate StdoutMtime StderrMtime CondorPlatform
    OtherJobRemoveRequirements SuccessCheckpointExitBySignal SuccessCheckpointExitSignal
"""
_STAND_INS = {
    "OsUser": "Owner",
    "NumShadowExceptions": "NumberOfExceptions",
    "ProportionalSetSizeKb": "ResidentSetSize",
}
# By lower-case name, with what to use instead.
NEVER_SET = {name.lower(): _STAND_INS.get(name) for name in (*_NEVER_SET.split(), *_STAND_INS)}

POOL_OWNED = frozenset(_POOL_OWNED.split())

WELL_KNOWN = {
    name.lower(): name
    for name in (*POOL_OWNED, *_OTHERS.split(), *(command.attribute for command in COMMANDS.values()))
    if name and name[0].isupper()
}


def canonical_name(name: str) -> str:
    """A well-known attribute's usual spelling. Any other name comes back as it is."""
    return WELL_KNOWN.get(name.lower(), name)
