"""The rules that turn what a submit file says into a complete job ad."""

import os
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from roost.formats.classad import Stored
from roost.formats.errors import FormatError, show
from roost.formats.submit import mirror
from roost.formats.submit.columns import combinations
from roost.formats.submit.commands import GRID, JAVA, LOCAL, PARALLEL, SCHEDULER, VANILLA
from roost.formats.submit.containers import add_container
from roost.formats.submit.context import Context
from roost.formats.submit.destinations import add_destinations
from roost.formats.submit.draft import PROCESS_CHECKPOINTS, Draft
from roost.formats.submit.errors import closest
from roost.formats.submit.paths import SEES_SPOOLS_ATTRIBUTE, absolute
from roost.formats.submit.process_checkpoints import add_process_checkpoints
from roost.formats.submit.quoting import join_words, new_arguments, old_arguments
from roost.formats.submit.requirements import add_requirements
from roost.formats.submit.resources import add_resources
from roost.formats.submit.values import TRUTHS, composed, source

DEFAULT_MAX_RETRIES = 2
MANAGER_COMMAND = "condor_dagman"
# As in HTCondor, a spooled job waits ten days for its owner to collect its outputs.
_AWAITS_COLLECTION = "JobStatus == 4 && time() - CompletionDate < 864000"

_DEFAULTS: dict[str, Stored] = {
    "In": os.devnull,
    "Out": os.devnull,
    "Err": os.devnull,
    "JobPrio": 0,
    "JobNotification": 0,
    "Rank": 0.0,
    "LeaveJobInQueue": False,
    "RequestCpus": 1,
    "RequestMemory": 128,
    "RequestDisk": 1024,
}
_UNIVERSES = {
    **dict.fromkeys(("vanilla", "standard", "docker", "container"), VANILLA),
    "scheduler": SCHEDULER,
    "grid": GRID,
    "java": JAVA,
    "parallel": PARALLEL,
    "local": LOCAL,
    **{str(number): number for number in (VANILLA, SCHEDULER, GRID, JAVA, PARALLEL, LOCAL)},
}
_START_TIMES = ("DeferralTime", "CronMinute", "CronHour", "CronDayOfMonth", "CronMonth", "CronDayOfWeek")


def complete(draft: Draft, context: Context) -> None:
    add_resources(draft)
    _spool(draft)
    for attribute, value in _DEFAULTS.items():
        draft.default(attribute, value)
    draft.default("JobUmask", context.umask)
    draft.default("FileSystemDomain", context.host)
    _universe(draft)
    add_container(draft)
    _grid(draft)
    _program(draft, context)
    _manager(draft)
    _proxy(draft, context)
    add_process_checkpoints(draft)
    _checkpoints(draft)
    add_destinations(draft)
    _transfer(draft)
    _unusual(draft)
    _retries(draft)
    _timing(draft)
    add_requirements(draft)
    if root := mirror.root_of(context.cwd):
        _move_into_mirror(draft, root)


def _move_into_mirror(draft: Draft, root: str) -> None:
    """For a node of a workflow whose files were spooled. It may run in place, where the spool is seen."""

    def requirements(own: Stored, should: str) -> Stored:
        clause = f"TARGET.{SEES_SPOOLS_ATTRIBUTE} =!= false"
        return composed(f"({source(own)}) && {clause}") if should == "NO" else own

    for attribute, rule, taken in mirror.moves(root):
        draft.derive(attribute, rule, *taken)
    draft.derive("Requirements", requirements, "Requirements", "ShouldTransferFiles")


def inherited(getenv: str, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that a value of `getenv` takes from the submitter."""
    truth = {**TRUTHS, "1": True, "0": False, "": False}.get(getenv.lower())
    if truth is not None:
        return dict(environ) if truth else {}
    words = re.findall(r"[^,;\s]+", getenv.lower())
    wanted = [word for word in words if not word.startswith("!")] or ["*"]
    unwanted = [word[1:] for word in words if word.startswith("!")]

    return {
        name: value
        for name, value in environ.items()
        if any(fnmatchcase(name.lower(), word) for word in wanted)
        and not any(fnmatchcase(name.lower(), word) for word in unwanted)
    }


def _universe(draft: Draft) -> None:
    def number(forced: int | None, name: str | None) -> int:
        found = _UNIVERSES.get(name or "vanilla") if forced is None else forced
        if found is None or found not in _UNIVERSES.values():
            raise FormatError(
                f"Roost does not run the universe {show(str(name if forced is None else forced))}. "
                "It runs vanilla, standard, container, docker, parallel, local, scheduler, java and grid"
            )
        return found

    draft.derive("JobUniverse", number, "JobUniverse", "universe")


def _grid(draft: Draft) -> None:
    if draft["JobUniverse"] == GRID or isinstance(draft["JobUniverse"], list):
        # Imported late, since most jobs are not, and a submit must start quickly.
        from roost.formats.submit.grid_checks import check_grid

        check_grid(draft)


def _program(draft: Draft, context: Context) -> None:
    def command(
        path: str | None, shell: str | None, is_sent: Stored | None, *containers: Stored | None
    ) -> str:
        if shell:
            return "/bin/sh"
        if not path and not any(containers):
            raise _no_executable(draft)
        # A program that is not sent is found from the folder that the job runs in.
        return absolute(context.cwd, path) if path and is_sent is not False else path or ""

    def quoted(text: str | None, shell: str | None) -> str | None:
        return join_words(["-c", shell]) if shell else new_arguments(text) if text else ""

    draft.derive("Iwd", lambda path: absolute(context.cwd, path or "."), "Iwd")
    draft.derive("UserLog", _in_folder, "UserLog", "Iwd")
    draft.derive("Cmd", command, "Cmd", "shell", "TransferExecutable", "WantDocker", "WantContainer")
    if draft["shell"] is not None:
        draft.derive(
            "TransferExecutable", lambda sent, shell: not shell and sent, "TransferExecutable", "shell"
        )
    if not draft.forced & {"Args", "Arguments"}:
        draft.derive(
            "Args",
            lambda text, shell: old_arguments(text) if text and not shell else None,
            "arguments",
            "shell",
        )
        draft.derive("Arguments", quoted, "arguments", "shell")
    if draft["JobUniverse"] != VANILLA:
        draft.compute(_check_java, "JobUniverse", "Args", "Arguments")
    if "Env" not in draft.forced:
        draft.default("Environment", "")


def _no_executable(draft: Draft) -> FormatError:
    places = {assignment.name: assignment.place for assignment in draft.given}
    typed = closest("executable", places)
    if typed is None:
        return FormatError("no executable is set before this queue statement. Add executable = PROGRAM")
    if typed.lower() == "executable":
        return places[typed].error(
            "executable is empty. Name a program, and check that its macros are defined"
        )
    return places[typed].error(f"no executable is set. Did you mean executable instead of {typed}?")


def _in_folder(path: str | None, folder: str) -> str | None:
    return absolute(folder, path) if path else None


def _check_java(universe: int, old: str | None, new: str | None) -> None:
    if universe == JAVA and not (old or new):
        raise FormatError("a java job needs the class to run as its first argument. Add arguments = CLASS")


def _spool(draft: Draft) -> None:
    def transfers(is_spooled: bool | None, should: str | None) -> str | None:
        return "YES" if is_spooled else should

    def stays(is_spooled: bool | None, own: Stored | None) -> Stored | None:
        return composed(_AWAITS_COLLECTION) if is_spooled and own is None else own

    if draft["SpoolFiles"]:
        draft.derive("ShouldTransferFiles", transfers, "SpoolFiles", "ShouldTransferFiles")
        draft.derive("LeaveJobInQueue", stays, "SpoolFiles", "LeaveJobInQueue")


def _unusual(draft: Draft) -> None:
    def check(is_spooled: bool | None, universe: int) -> None:
        if is_spooled and universe in (LOCAL, SCHEDULER):
            raise FormatError("a local or scheduler job runs in its own folder. Submit it without -spool")

    if draft["SpoolFiles"]:
        draft.compute(check, "SpoolFiles", "JobUniverse")
    if draft["SkipIfDataflow"]:
        draft.default("DataflowJobSkipped", False)


def _manager(draft: Draft) -> None:
    """Wherever a file says that DAGMan is, the pool does its work, and no such program need exist."""
    if not any(program.rpartition("/")[2] == MANAGER_COMMAND for (program,) in combinations(draft["Cmd"])):
        return
    if draft["JobUniverse"] not in (SCHEDULER, LOCAL):
        raise draft.place("Cmd").error(f"{MANAGER_COMMAND} runs only with universe = scheduler")
    draft.attributes |= {"JobUniverse": SCHEDULER, "TransferExecutable": False}
    draft.settings["manages_workflow"] = True


def _proxy(draft: Draft, context: Context) -> None:
    def path(given: str | None, is_wanted: bool | None, folder: str) -> str | None:
        usual = context.environ.get("X509_USER_PROXY") or f"/tmp/x509up_u{os.getuid()}"
        return absolute(folder, given or usual) if given or is_wanted else None

    if draft["X509UserProxy"] is not None or draft["use_x509userproxy"]:
        draft.derive("X509UserProxy", path, "X509UserProxy", "use_x509userproxy", "Iwd")


def _checkpoints(draft: Draft) -> None:
    def check(signal: Stored | None, interval: Stored | None, code: Stored | None, process: bool) -> None:
        if interval == 0:
            raise FormatError("checkpoint_interval is 0. Give the time between checkpoints, such as 30m")
        if interval is not None and signal is None and not process:
            raise FormatError(
                "checkpoint_interval needs a signal to send. "
                "Add checkpoint_signal = SIGUSR1, or checkpoint = process"
            )
        if signal is not None and code is None:
            raise FormatError(
                "checkpoint_signal needs checkpoint_exit_code, with which the job exits once it has saved"
            )

    def transfers(file: str | None, should: str | None, universe: int) -> str | None:
        if file and universe in (LOCAL, SCHEDULER):
            raise FormatError("a local or scheduler job cannot start from a checkpoint. Remove the universe")
        if file and should and should.upper() == "NO":
            raise FormatError("start_from_checkpoint needs file transfer. Set should_transfer_files to YES")
        return "YES" if file else should

    draft.compute(
        check, "CheckpointSig", "CheckpointInterval", "SuccessCheckpointExitCode", PROCESS_CHECKPOINTS
    )
    if draft["SuccessCheckpointExitCode"] is not None:
        draft.default("WantFTOnCheckpoint", True)
    if draft["StartFromCheckpoint"] is not None:
        draft.derive("StartFromCheckpoint", _in_folder, "StartFromCheckpoint", "Iwd")
        draft.derive(
            "ShouldTransferFiles", transfers, "StartFromCheckpoint", "ShouldTransferFiles", "JobUniverse"
        )


def _transfer(draft: Draft) -> None:
    lists = ("TransferInput", "PublicInputFiles", "CommonInputFiles")
    draft.derive("TransferInput", lambda *names: ",".join(filter(None, names)) or None, *lists)
    draft.derive("ShouldTransferFiles", _should, "ShouldTransferFiles", "WhenToTransferOutput")
    draft.derive("WhenToTransferOutput", _when, "WhenToTransferOutput", "ShouldTransferFiles")
    if draft["ShouldTransferFiles"] not in ("YES", "IF_NEEDED"):
        draft.compute(_check_unused_lists, "TransferInput", "TransferOutput", "ShouldTransferFiles")


def _should(should: str | None, when: str | None) -> str:
    should = should.upper() if should else "YES" if when == "ON_EXIT_OR_EVICT" else "IF_NEEDED"
    if should not in ("YES", "NO", "IF_NEEDED"):
        raise FormatError("ShouldTransferFiles is not one of YES, NO, IF_NEEDED")
    return should


def _when(when: str | None, should: str) -> str | None:
    when = when.upper() if when else "NEVER" if should == "NO" else "ON_EXIT"
    if (when == "NEVER") != (should == "NO") or (when, should) == ("ON_EXIT_OR_EVICT", "IF_NEEDED"):
        raise FormatError(
            f"when_to_transfer_output = {when} contradicts should_transfer_files = {should}. "
            "Remove one of them"
        )
    return None if should == "NO" else when


def _check_unused_lists(inputs: str | None, outputs: str | None, should: str) -> None:
    if should == "NO" and (inputs or outputs is not None):
        raise FormatError("files are listed for transfer, but should_transfer_files is NO. Set it to YES")


def _retries(draft: Draft) -> None:
    commands = ("JobMaxRetries", "JobSuccessExitCode", "retry_until")
    if all(draft[name] is None or name in draft.forced for name in commands):
        return
    draft.derive("JobMaxRetries", _max_retries, *commands)
    draft.default("OnExitHold", False)
    if "OnExitRemove" not in draft.forced:
        draft.derive("OnExitRemove", _on_exit_remove, "OnExitRemove", *commands)


def _max_retries(given: Stored | None, code: Stored | None, until: Stored | None) -> Stored | None:
    return DEFAULT_MAX_RETRIES if given is None and (code, until) != (None, None) else given


def _on_exit_remove(
    given: Stored | None, retries: Stored | None, code: Stored | None, until: Stored | None
) -> Stored | None:
    if retries is None:
        return given
    reasons = [
        f"NumJobCompletions > JobMaxRetries || ExitCode =?= {0 if code is None else 'JobSuccessExitCode'}"
    ]
    if type(until) is int:
        until = {"expr": f"ExitCode =?= {until}"}
    for reason in (until, given):
        if reason is not None:
            text = source(reason)
            # Only the conditional operators bind less tightly than ||.
            reasons.append(f"({text})" if "?" in text.replace("=?=", "") else text)
    return composed(" || ".join(reasons))


def _timing(draft: Draft) -> None:
    if draft["KillSigTimeout"] is not None:
        draft.derive(
            "JobMaxVacateTime",
            lambda own, old: old if own is None else own,
            "JobMaxVacateTime",
            "KillSigTimeout",
        )
    if any(draft[name] is not None for name in _START_TIMES):
        draft.default("DeferralWindow", 0)
        draft.default("DeferralPrepTime", 300)
