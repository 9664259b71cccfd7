"""Amounts, states, commands and reasons as people read them, in a terminal or a page."""

import os
import re
import signal
from datetime import datetime
from typing import TYPE_CHECKING

from roost.protocol.commands import MANAGER_COMMAND
from roost.protocol.rows import Job, Run

if TYPE_CHECKING:
    from roost.protocol.diagnosis import CurrentUse, Explanation

UNKNOWN = "?"
# DuckDB reads this pattern too.
DAG_FILE = r"(?i)(?:^| )-Dag ((?:[^ ']|'[^']*')+)"

# An ad quotes only the spaces and quotes of an argument, as in `a' 'b`.
_QUOTED = r"'((?:\s|'')++)'"
_WITH_QUOTES = rf"(?<![^ ])(?=[^ ']*+')(?:[^ ']|{_QUOTED})++(?![^ ])"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 59.95:
        return f"{seconds:.2f}s" if seconds < 9.995 else f"{seconds:.1f}s"
    minutes, whole = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{whole:02}s"


def size(amount: float | None, unit: str) -> str:
    """An amount of KB or MB, in the unit that suits it."""
    if amount is None:
        return UNKNOWN
    units = ["KB", "MB", "GB", "TB", "PB"]
    index = units.index(unit)
    while amount >= 1024 and index < len(units) - 1:
        amount, index = amount / 1024, index + 1
    return f"{amount:.{0 if amount >= 100 else 1}f}".removesuffix(".0") + units[index]


def byte_size(size_bytes: int) -> str:
    return f"{size_bytes}B" if size_bytes < 1024 else size(size_bytes / 1024, "KB")


def signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def scope(owner: str | None, cluster: int | None) -> str:
    """Whose jobs a quarantine keeps off a machine."""
    return f"cluster {cluster}" if cluster else owner or "everyone"


def exit_status(code: int | None, number: int | None) -> str:
    """An exit code, or else the signal of that number."""
    return signal_name(number) if number is not None else f"exit {UNKNOWN if code is None else code}"


def how_it_ended(exit_code: int | None, exit_signal: int | None) -> str:
    if exit_signal is None:
        return f"exited with code {exit_code}"
    name = signal_name(exit_signal)
    return f"was killed by signal {exit_signal}" + (f" ({name})" if name.startswith("SIG") else "")


def verdict(job: Job) -> str:
    """Its status or, once it has completed, `succeeded`, `failed` or, by a user log with a gap, `unknown`."""
    if job.status != "completed":
        return job.status
    if job.succeeded:
        return "succeeded"
    return "unknown" if job.exit_code is None and job.exit_signal is None else "failed"


def state(job: Job) -> str:
    """The job's status or, once it has completed, how that went."""
    if job.status != "completed":
        return job.status
    if job.succeeded and not job.exit_code:
        return "ok"
    word = {"succeeded": "ok", "failed": "FAILED", "unknown": "completed"}[verdict(job)]
    return f"{word} ({exit_status(job.exit_code, job.exit_signal)})"


def program(path: str | None) -> str:
    return os.path.basename(path or UNKNOWN)


def command(job: Job) -> str:
    """The program's name, and its arguments as people would type them."""
    name, arguments = program(job.command), job.arguments or ""
    if "'" in arguments:
        arguments = re.sub(_WITH_QUOTES, _requoted, arguments)
    if name == MANAGER_COMMAND:
        return " ".join(["workflow", *re.findall(DAG_FILE, arguments)])
    return f"{name} {arguments}" if arguments else name


def _requoted(word: re.Match[str]) -> str:
    text = re.sub(_QUOTED, lambda group: group[1].replace("''", "'"), word[0])
    if "'" in text and not set(text) & set('"$`\\!'):
        return f'"{text}"'
    return "'{}'".format(text.replace("'", r"'\''"))


def reason(job: Job) -> str | None:
    """Why a job is held or was removed."""
    return {"held": job.hold_reason, "removed": job.remove_reason}.get(job.status)


def after_status(status: str, reason: str) -> str:
    """An explanation as it goes on from the word for its status, which it does not repeat."""
    said = re.match(rf"It (is |was )?{re.escape(status)}\b", reason)
    rest = reason[said.end() :] if said else f": {reason}"
    # A user who gives no reason is recorded with the bare word, as in `removed (by user ada)`.
    return rest.replace(f": {status} (by user ", " (by user ", 1)


def explained(why: "Explanation") -> str:
    """As `roost why` begins: `12.0 held (code 34): ...`."""
    return f"{why.job} {why.status}{after_status(why.status, why.reason)}"


def outcome(run: Run) -> str:
    """How a run ended, or what it is doing."""
    if run.outcome is None:
        doing = f"live: {(run.phase or UNKNOWN).replace('_', ' ')}"
        if run.eviction_reason:
            return f"{doing}, stopping"
        return doing if run.started else f"{doing}, before user code"
    if not run.started:
        return f"{run.outcome}, NEVER REACHED USER CODE"
    return f"resumed, {run.outcome}" if run.resumed else run.outcome


def run_reason(run: Run) -> str | None:
    """Why it ended as it did, or is being stopped."""
    return run.reason if run.outcome else run.eviction_reason


def use(now: "CurrentUse") -> str:
    amounts = f"{now.cpus:.2f} cpus, {size(now.memory_mb, 'MB')}"
    if now.gpus is not None:
        amounts += f", {now.gpus:.2f} GPUs"
    return f"STALLED for {duration(now.stalled_s)}: {amounts}" if now.stalled_s else f"uses {amounts}"


def run_time_s(job: Job, now: datetime) -> float | None:
    """That of all its runs, the live one included."""
    if job.status in ("running", "suspended") and job.matched_at:
        return (job.run_time_s or 0) + max(0, (now - job.matched_at).total_seconds())
    return job.run_time_s


def drain_state(live_runs: int) -> str:
    return "draining" if live_runs else "drained"
