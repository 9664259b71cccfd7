"""Which jobs are to have their processes saved, and which cannot."""

from roost.formats.classad import Stored
from roost.formats.errors import FormatError
from roost.formats.submit.commands import JAVA, VANILLA
from roost.formats.submit.draft import PROCESS_CHECKPOINTS, Draft

_OWN_CHECKPOINTS = {
    "SuccessCheckpointExitCode": "checkpoint_exit_code",
    "CheckpointSig": "checkpoint_signal",
    "TransferCheckpoint": "transfer_checkpoint_files",
}


def add_process_checkpoints(draft: Draft) -> None:
    if draft[PROCESS_CHECKPOINTS] is None and draft["universe"] is None:
        return
    draft.derive(
        PROCESS_CHECKPOINTS,
        lambda asked, name: True if name == "standard" else asked,
        PROCESS_CHECKPOINTS,
        "universe",
    )
    inputs = ("JobUniverse", "runtime_clause", "WhenToTransferOutput", *_OWN_CHECKPOINTS)
    draft.compute(_check, PROCESS_CHECKPOINTS, *inputs)


def _check(
    wanted: Stored | None, universe: int, runtime: str | None, when: str | None, *own: Stored | None
) -> None:
    if not wanted:
        return
    if wanted is not True:
        raise FormatError(f"{PROCESS_CHECKPOINTS} must be true or false. Write checkpoint = process")
    if runtime:
        raise FormatError("a job in a container cannot have process checkpoints. Remove one or the other")
    if universe not in (VANILLA, JAVA):
        raise FormatError("a parallel, local or scheduler job cannot have process checkpoints")
    commands = [
        command for command, value in zip(_OWN_CHECKPOINTS.values(), own, strict=True) if value is not None
    ]
    if when and when.upper() == "ON_EXIT_OR_EVICT":
        commands.append("when_to_transfer_output = ON_EXIT_OR_EVICT")
    if commands:
        raise FormatError(
            f"{commands[0]} is for a program that saves its own state, and checkpoint = process for one that "
            "does not. Remove one of them"
        )
