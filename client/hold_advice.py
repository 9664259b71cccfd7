"""For each kind of hold, what to change and how to release the job."""

import math
import re
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from roost.client import memory_guess
from roost.formats import holds
from roost.formats.amounts import size_text, time_text
from roost.protocol.diagnosis import UsageSample
from roost.protocol.rows import Job, Machine

if TYPE_CHECKING:
    from roost.formats.classad import ClassAd

# For each limit on time, words of its hold reason, its attribute and its submit command.
_TIME_LIMITS = (
    ("max_cpu_time", "MaxCpuTime", "max_cpu_time"),
    ("max_wall_time", "MaxWallTime", "max_wall_time"),
    ("max_stall_time", "MaxStallTime", "max_stall_time"),
    ("allowed job duration", "AllowedJobDuration", "allowed_job_duration"),
    ("allowed execute duration", "AllowedExecuteDuration", "allowed_execute_duration"),
)
_MEND_IMAGE = (
    "Correct the image's name or file, or choose machines that have its runtime with `requirements`."
)
_WHAT_TO_MEND = {
    holds.USER_REQUEST: "Nothing is wrong with it: a user held it.",
    holds.SUBMITTED_ON_HOLD: "Nothing is wrong with it: it was submitted with `hold = true`.",
    holds.FAILED_TO_CREATE_PROCESS: "Mend the executable as the reason says, or name another with "
    "`roost edit {job} 'Cmd=\"PATH\"'`. It is read anew at each start.",
    holds.UNABLE_TO_OPEN_OUTPUT: "Make that file's folder, and see that the job's owner may write there. "
    "Or name another file with `roost edit {job} 'Out=\"PATH\"'`, or `Err` for its errors.",
    holds.UNABLE_TO_OPEN_INPUT: "Make that file, and see that the job's owner may read it. "
    "Or name another with `roost edit {job} 'In=\"PATH\"'`.",
    holds.TRANSFER_INPUT_ERROR: "Put that input in place, and see that the job's owner may read it. "
    "Or change the list with `roost edit {job} 'TransferInput=\"FILES\"'`.",
    holds.TRANSFER_OUTPUT_ERROR: "Make room for the outputs, and see that the job's owner may write them. "
    "A release runs the job again.",
    holds.MAX_TRANSFER_INPUT_SIZE_EXCEEDED: "Send fewer or smaller inputs, or raise the limit "
    "with `roost edit {job} max_transfer_input_mb=MEGABYTES`.",
    holds.MAX_TRANSFER_OUTPUT_SIZE_EXCEEDED: "Bring its outputs with `roost fetch {job}`, or raise "
    "the limit with `roost edit {job} max_transfer_output_mb=MEGABYTES`. "
    "A release runs the job again.",
    holds.IWD_ERROR: "Make the job's folder, and see that its owner may enter it on that machine. "
    "If the machine does not see it, use `roost edit {job} 'ShouldTransferFiles=\"YES\"'`.",
    holds.HOOK_PREPARE_JOB_FAILURE: "The hook is that machine's, so ask its administrator. "
    "To keep the job off that machine, edit its `Requirements`.",
    holds.MISSED_DEFERRED_EXECUTION_TIME: "Give it a later `DeferralTime` or a longer `DeferralWindow`, "
    "or let it start at once with `roost edit {job} DeferralTime=undefined`.",
    holds.FAILED_TO_CHECKPOINT: "Have the program write every file of `transfer_checkpoint_files` before "
    "its checkpoint exit, or change the list with `roost edit {job} 'TransferCheckpoint=\"FILES\"'`.",
    holds.INVALID_DOCKER_IMAGE: _MEND_IMAGE,
    holds.SINGULARITY_TEST_FAILED: _MEND_IMAGE,
}
# These go before the code's own advice.
_BY_WORDS_OF_REASON = {
    "was revoked": "An administrator must first admit its owner again, with `roost users add`.",
    "It was to run after": "Mend and rerun the jobs that it was to wait for, or let it run without them.",
    "The outputs are kept": "Make room for the outputs, and see that the job's owner may write them. "
    "A release delivers them, and does not run the job again.",
    "which transfer_output_files lists": "Mend the program so that it makes those files, or change the list "
    "with `roost edit {job} 'TransferOutput=\"FILES\"'`. A release runs the job again.",
    "Cannot restore the job's processes": "Its checkpoint is kept, so put back what it lacks, and a release "
    "tries again. To start from the beginning, use `roost rm {job}` and then `roost rerun {job}`.",
    "Cannot upload the output": "Mend what the reason names, or bring the outputs with `roost fetch {job}`. "
    "To send them elsewhere, edit its `OutputDestination` or `TransferOutputRemaps`.",
    "Cannot restore the job's checkpoint": "Its checkpoint is lost, so a release starts it afresh.",
    "Cannot fetch the inherited environment": "The variables of its `getenv` are lost, so submit it again, "
    "and remove this one with `roost rm {job}`. A release helps only if the Object Store has been mended.",
    "Cannot submit the job to Slurm": "See that its owner can run `sbatch` there, with no question from ssh. "
    "Correct `GridResource`, `BatchQueue` or `BatchProject` with `roost edit`.",
    "The link to Slurm has lost": "Find its Slurm job with `squeue`: the name begins with roost-{job}. "
    "Cancel that or let it end before a release, which runs the job again.",
    "Slurm stopped the job at its time": "Give it more time, as with `roost edit {job} batch_runtime=2d`.",
    "The keeper of": "See whether the job kills processes that are not its own, or exhausts its machine.",
    "Object Store is full": "An administrator must raise the `object_store` setting, or let other jobs end.",
}


def advice(
    job: Job,
    ad: "ClassAd",
    alike: int = 1,
    samples: Sequence[UsageSample] = (),
    machines: Sequence[Machine] = (),
) -> str:
    """Lines of words and commands. With `alike` such jobs in its cluster, the commands name them all."""
    named = job.id
    if alike > 1:
        same = f"HoldReasonCode == {job.hold_code} && HoldReasonSubCode == {job.hold_subcode or 0}"
        named = f"{job.cluster} -c {shlex.quote(same)}"
    what, change = _limit(job, ad, samples, machines) or (
        _what_to_mend(job, ad).replace("{job}", job.id),
        None,
    )
    edit = f"  roost edit {named} {change}" if change else "To let it go on:"
    return "\n".join([*re.split(r"(?<=\.) (?=[A-Z])", what), edit, f"  roost release {named}"])


def _limit(
    job: Job, ad: "ClassAd", samples: Sequence[UsageSample], machines: Sequence[Machine]
) -> tuple[str, str] | None:
    """These are guesses, since a run that is killed does not show how much it would have needed."""
    if job.hold_code == holds.JOB_OUT_OF_RESOURCES and job.hold_subcode == holds.OUT_OF_MEMORY:
        more = size_text(1024 * memory_guess.after_kill(job.peak_memory_kb / 1024, samples, machines))
        return (
            f"Give it more memory, such as {more}. That is a guess, since it was stopped before it showed "
            f"what it needs. Once it has succeeded, `roost advise {job.cluster}` says what to request.",
            f"request_memory={more}",
        )
    if job.hold_code == holds.JOB_OUT_OF_RESOURCES and job.hold_subcode == holds.OUT_OF_DISK:
        more = size_text(math.ceil(2 * job.peak_disk_kb / 1024) * 1024)
        return f"Give it more disk, such as {more}.", f"request_disk={more}"
    if job.hold_code in (holds.JOB_OUT_OF_RESOURCES, holds.JOB_DURATION_EXCEEDED, holds.JOB_EXECUTE_EXCEEDED):
        for sign, attribute, command in _TIME_LIMITS:
            if sign in (job.hold_reason or "") and isinstance(limit_s := ad.evaluate(attribute), int | float):
                more = time_text(math.ceil(2 * limit_s))
                first = "Find what it waited for. If it was only slow, give" if "stall" in sign else "Give"
                return f"{first} it more time, such as {more}.", f"{command}={more}"
    return None


def _what_to_mend(job: Job, ad: "ClassAd") -> str:
    reason = job.hold_reason or ""
    for sign, text in _BY_WORDS_OF_REASON.items():
        if sign in reason and (job.hold_code != holds.USER_REQUEST or sign == "was revoked"):
            return text
    if job.hold_code != holds.JOB_POLICY:
        return _WHAT_TO_MEND.get(job.hold_code or 0, "Mend what the reason names.")
    if job.starts == 0 and "Cron" in reason:
        return "Correct its `cron_*` schedule with `roost edit`."
    rules = [name for name in ("PeriodicHold", "OnExitHold") if ad.lookup(name.lower()) not in (None, False)]
    if rules := [name for name in rules if name in reason] or rules:
        edits = " ".join(f"{name}=false" for name in rules)
        return (
            "Its own policy held it, and may do so again. Mend what that policy guards against, "
            f"or switch it off with `roost edit {{job}} {edits}`."
        )
    return "Mend what the reason names. If the machines are at fault, `roost status` shows their quarantines."
