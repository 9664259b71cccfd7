"""What the log says about a job's runs and holds beyond its row of `jobs`, and the attributes that follow.

The scheduler keeps these details for queued jobs. The projections work them out only for a query that reads
one of the attributes. Both add up runs and make attributes here.
"""

from typing import NamedTuple

from roost.events.actors import BY_POLICY, BY_POOL
from roost.formats import holds
from roost.formats.classad import Stored

# HTCondor's codes for why a run was vacated, besides those of holds.
_POLICY_VACATE = 1000
_USER_VACATE = 1004
_REQUEUED = 1005
_LOST = 1008
_MACHINE_VACATE = 1011
_PREEMPTED = 1019
_LABELS = {
    holds.USER_REQUEST: "UserRequest",
    holds.JOB_POLICY: "JobPolicy",
    holds.FAILED_TO_CREATE_PROCESS: "FailedToCreateProcess",
    holds.UNABLE_TO_OPEN_OUTPUT: "UnableToOpenOutput",
    holds.UNABLE_TO_OPEN_INPUT: "UnableToOpenInput",
    holds.TRANSFER_OUTPUT_ERROR: "TransferOutputError",
    holds.TRANSFER_INPUT_ERROR: "TransferInputError",
    holds.IWD_ERROR: "IwdError",
    holds.SUBMITTED_ON_HOLD: "SubmittedOnHold",
    16: "SpoolingInput",
    holds.HOOK_PREPARE_JOB_FAILURE: "HookPrepareJobFailure",
    holds.MISSED_DEFERRED_EXECUTION_TIME: "MissedDeferredExecutionTime",
    holds.MAX_TRANSFER_INPUT_SIZE_EXCEEDED: "MaxTransferInputSizeExceeded",
    holds.MAX_TRANSFER_OUTPUT_SIZE_EXCEEDED: "MaxTransferOutputSizeExceeded",
    holds.JOB_OUT_OF_RESOURCES: "JobOutOfResources",
    holds.INVALID_DOCKER_IMAGE: "InvalidDockerImage",
    holds.FAILED_TO_CHECKPOINT: "FailedToCheckpoint",
    holds.SINGULARITY_TEST_FAILED: "SingularityTestFailed",
    holds.JOB_DURATION_EXCEEDED: "JobDurationExceeded",
    holds.JOB_EXECUTE_EXCEEDED: "JobExecuteExceeded",
    _POLICY_VACATE: "JobPolicyVacate",
    _USER_VACATE: "UserVacateJob",
    _REQUEUED: "JobShouldRequeue",
    _LOST: "ReconnectFailed",
    _MACHINE_VACATE: "StartdPreemptExpression",
    _PREEMPTED: "StartdPreemptingClaimUserPrio",
}
# The fields of `RunFacts` that each step of a run fills in.
_REPORTED_AT = {
    "matched": (),
    "accepted": ("accepted_at",),
    "staged": ("staged_at", "input_bytes"),
    "started": ("started_at", "executed_s"),
    "ended": ("ended_at", "has_exited", "has_outputs", "code", "subcode"),
}

# Each code and how often it came, in the order of the codes.
Counts = tuple[tuple[int, int], ...]


class RunFacts(NamedTuple):
    """Times are seconds since 1970, and None until they come."""

    matched_at: float
    cpus: int
    memory_mb: int
    disk_kb: int
    gpus: float
    accepted_at: float | None = None
    staged_at: float | None = None
    input_bytes: int = 0
    started_at: float | None = None
    # From its start until its usage was last reported.
    executed_s: float = 0.0
    user_cpu_s: float = 0.0
    system_cpu_s: float = 0.0
    checkpointed_at: float | None = None
    suspensions: int = 0
    frozen_s: float = 0.0
    # Who last asked for it to stop.
    stopped_by: str | None = None
    # Of its final report. The codes are those of a run that failed.
    ended_at: float | None = None
    has_exited: bool = False
    has_outputs: bool = False
    code: int | None = None
    subcode: int | None = None
    landed_at: float | None = None
    output_bytes: int = 0
    closed_at: float | None = None
    outcome: str | None = None
    reason: str | None = None
    lasted_s: float = 0.0

    def until(self, status: str) -> "RunFacts":
        """Without what was reported of the steps after that one."""
        steps = list(_REPORTED_AT)
        later = [name for step in steps[steps.index(status) + 1 :] for name in _REPORTED_AT[step]]
        return self._replace(**{name: self._field_defaults[name] for name in later})


class Vacate(NamedTuple):
    at: float
    reason: str | None
    code: int
    subcode: int


class Totals(NamedTuple):
    """Over some of a job's runs."""

    last_matched_at: float | None = None
    last_closed: RunFacts | None = None
    slot_s: float = 0.0
    committed_s: float = 0.0
    committed_slot_s: float = 0.0
    committed_frozen_s: float = 0.0
    suspensions: int = 0
    inputs_sent: int = 0
    outputs_sent: int = 0
    input_bytes: int = 0
    output_bytes: int = 0
    transfer_s: float = 0.0
    vacates: Counts = ()
    vacates_before_start: Counts = ()
    last_vacate: Vacate | None = None


class Hold(NamedTuple):
    reason: str | None
    code: int | None
    subcode: int | None


class Details(NamedTuple):
    # The last run is kept apart, so that a job which runs once costs no sums.
    last_run: RunFacts | None = None
    earlier_runs: Totals = Totals()
    holds: Counts = ()
    hold_before_last: Hold | None = None

    def with_run(self, run: RunFacts) -> "Details":
        earlier = _added(self.earlier_runs, self.last_run) if self.last_run else self.earlier_runs
        return Details(run, earlier, self.holds, self.hold_before_last)

    def with_hold(self, code: int, before: Hold | None) -> "Details":
        return self._replace(holds=_one_more(self.holds, code), hold_before_last=before)

    def attributes(self, is_held: bool) -> dict[str, Stored | None]:
        """None stands for one that the job does not have."""
        found: dict[str, Stored | None] = {}
        if self.holds:
            found["NumHoldsByReason"] = _by_label(self.holds)
        if is_held and (hold := self.hold_before_last):
            found |= zip(("LastHoldReason", "LastHoldReasonCode", "LastHoldReasonSubCode"), hold, strict=True)
        if run := self.last_run:
            found["JobLastStartDate"] = date(self.earlier_runs.last_matched_at)
            totals = _added(self.earlier_runs, run)
            found |= _of_last_run(run) | _of_transfers(run) | _of_totals(totals) | _of_vacates(totals)
            if totals.last_closed:
                found |= _of_closed_run(totals.last_closed)
        return found


NO_DETAILS = Details()


def provisioned(cpus: int, memory_mb: int, disk_kb: int, gpus: float) -> dict[str, Stored]:
    """What a run was given. A job that takes no slot has none of these."""
    if not cpus:
        return {}
    return {
        "CpusProvisioned": cpus,
        "MemoryProvisioned": memory_mb,
        "DiskProvisioned": disk_kb,
        "GPUsProvisioned": gpus if gpus % 1 else int(gpus),
    }


def date(time: float | None) -> int | None:
    return None if time is None else int(time)


def _added(totals: Totals, run: RunFacts) -> Totals:
    is_kept = run.outcome == "completed"
    kept_s = run.lasted_s if is_kept else _between(run.matched_at, run.checkpointed_at)
    transfer_s = _between(run.accepted_at, run.staged_at) if run.input_bytes else 0.0
    vacate = _vacate(run)
    return Totals(
        last_matched_at=run.matched_at,
        last_closed=run if run.outcome else totals.last_closed,
        slot_s=totals.slot_s + run.lasted_s * run.cpus,
        committed_s=totals.committed_s + kept_s,
        committed_slot_s=totals.committed_slot_s + kept_s * run.cpus,
        committed_frozen_s=totals.committed_frozen_s + (min(run.frozen_s, kept_s) if is_kept else 0.0),
        suspensions=totals.suspensions + run.suspensions,
        inputs_sent=totals.inputs_sent + (run.input_bytes > 0 or run.code == holds.TRANSFER_INPUT_ERROR),
        outputs_sent=totals.outputs_sent + run.has_outputs,
        input_bytes=totals.input_bytes + run.input_bytes,
        output_bytes=totals.output_bytes + run.output_bytes,
        transfer_s=totals.transfer_s + transfer_s + _between(run.ended_at, run.landed_at),
        vacates=_one_more(totals.vacates, vacate.code) if vacate else totals.vacates,
        vacates_before_start=_one_more(totals.vacates_before_start, vacate.code)
        if vacate and run.started_at is None
        else totals.vacates_before_start,
        last_vacate=vacate or totals.last_vacate,
    )


def _vacate(run: RunFacts) -> Vacate | None:
    """None unless the run was cut short, and its job stayed in the queue."""
    if run.closed_at is None or run.outcome in ("completed", "removed", "declined"):
        return None
    if run.outcome == "lost":
        code = _LOST
    elif run.has_exited:
        return None
    elif run.code is not None:
        code = run.code
    elif run.outcome == "held":
        code = holds.JOB_POLICY if run.stopped_by in (None, BY_POLICY, BY_POOL) else holds.USER_REQUEST
    elif run.outcome == "retried":
        code = _REQUEUED
    else:
        by_whom = {None: _MACHINE_VACATE, BY_POLICY: _POLICY_VACATE, BY_POOL: _PREEMPTED}
        code = by_whom.get(run.stopped_by, _USER_VACATE)
    return Vacate(run.closed_at, run.reason, code, run.subcode or 0)


def _of_last_run(run: RunFacts) -> dict[str, Stored | None]:
    cpu_s = run.user_cpu_s + run.system_cpu_s
    return {
        **provisioned(run.cpus, run.memory_mb, run.disk_kb, run.gpus),
        "MachineAttrCpus0": run.cpus or None,
        "MachineAttrSlotWeight0": run.cpus or None,
        "RemoteUserCpu": run.user_cpu_s,
        "RemoteSysCpu": run.system_cpu_s,
        "CpusUsage": round(cpu_s / run.executed_s, 3) if run.executed_s > 0 else None,
    }


def _of_transfers(run: RunFacts) -> dict[str, Stored | None]:
    found: dict[str, Stored | None] = {}
    if run.outcome is None:
        found["TransferringInput"] = bool(run.accepted_at and not run.staged_at and not run.ended_at)
        found["TransferringOutput"] = run.has_outputs and run.landed_at is None
    if run.input_bytes:
        found["JobCurrentStartTransferInputDate"] = found["TransferInStarted"] = date(run.accepted_at)
        found["JobCurrentFinishTransferInputDate"] = found["TransferInFinished"] = date(run.staged_at)
    if run.has_outputs:
        found["JobCurrentStartTransferOutputDate"] = found["TransferOutStarted"] = date(run.ended_at)
        found["JobCurrentFinishTransferOutputDate"] = found["TransferOutFinished"] = date(run.landed_at)
    return found


def _of_closed_run(run: RunFacts) -> dict[str, Stored | None]:
    has_started = run.started_at is not None
    return {
        "LastRemoteWallClockTime": float(round(run.lasted_s)),
        "ActivationDuration": round(run.lasted_s),
        "ActivationSetupDuration": round(_between(run.matched_at, run.started_at)) if has_started else None,
        "ActivationExecutionDuration": round(run.executed_s) if has_started else None,
        "ActivationTeardownDuration": round(_between(run.ended_at, run.closed_at)) if has_started else None,
    }


def _of_totals(totals: Totals) -> dict[str, Stored | None]:
    return {
        "CumulativeSlotTime": float(round(totals.slot_s)),
        "CommittedTime": round(totals.committed_s),
        "CommittedSlotTime": float(round(totals.committed_slot_s)),
        "CommittedSuspensionTime": round(totals.committed_frozen_s),
        "TotalSuspensions": totals.suspensions,
        "BytesRecvd": float(totals.input_bytes),
        "BytesSent": float(totals.output_bytes),
        "NumInputTransferStarts": totals.inputs_sent or None,
        "NumOutputTransferStarts": totals.outputs_sent or None,
        "CumulativeTransferTime": round(totals.transfer_s),
    }


def _of_vacates(totals: Totals) -> dict[str, Stored | None]:
    if (last := totals.last_vacate) is None:
        return {}
    early = totals.vacates_before_start
    return {
        "NumVacates": sum(count for _, count in totals.vacates),
        "NumVacatesByReason": _by_label(totals.vacates),
        "NumVacatesPreExecution": sum(count for _, count in early) or None,
        "NumVacatesByReasonPreExecution": _by_label(early) if early else None,
        "LastVacateTime": int(last.at),
        "VacateReason": last.reason,
        "VacateReasonCode": last.code,
        "VacateReasonSubCode": last.subcode,
    }


def _between(start: float | None, end: float | None) -> float:
    return 0.0 if start is None or end is None else max(0.0, end - start)


def _one_more(counts: Counts, code: int) -> Counts:
    found = dict(counts)
    found[code] = found.get(code, 0) + 1
    return tuple(sorted(found.items()))


def _by_label(counts: Counts) -> Stored:
    by_label: dict[str, int] = {}
    for code, count in counts:
        label = _LABELS.get(code, "Unspecified")
        by_label[label] = by_label.get(label, 0) + count
    return {"expr": f"[ {'; '.join(f'{label} = {count}' for label, count in by_label.items())} ]"}
