"""Numbers, times and states as people read them. A log that does not record something gives None."""

import signal
from collections.abc import Iterable, Mapping
from datetime import datetime

from roost.cli.output import Styled
from roost.events.rows import Job

UNKNOWN = "?"
COLOURS = {
    "idle": "dim",
    "running": "cyan",
    "suspended": "magenta",
    "held": "yellow",
    "completed": "green",
    "removed": "magenta",
    # Of workflows and nodes.
    **dict.fromkeys(("waiting", "ready", "futile", "loading"), "dim"),
    **dict.fromkeys(("pre", "queued", "post"), "cyan"),
    **dict.fromkeys(("paused", "stopping", "stopped"), "yellow"),
    **dict.fromkeys(("done", "succeeded"), "green"),
    **dict.fromkeys(("failed", "aborted"), "red"),
}


def known(value: object) -> str:
    return UNKNOWN if value is None else str(value)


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


def clock(moment: datetime | None) -> str:
    return UNKNOWN if moment is None else f"{moment.astimezone():%m-%d %H:%M}"


def timestamp(moment: datetime) -> str:
    """Local time, in a form that `--at` reads."""
    return moment.astimezone().replace(tzinfo=None).isoformat(" ", "milliseconds")


def counts(counted: Mapping[str, int]) -> str:
    return ", ".join(f"{number} {name}" for name, number in counted.items() if number)


def totals(rows: Iterable[object], *names: str) -> dict[str, int]:
    listed = list(rows)
    return {name: sum(getattr(row, name) or 0 for row in listed) for name in names}


def signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def scope(owner: str | None, cluster: int | None) -> str:
    """Whose jobs a quarantine keeps off a machine."""
    return f"cluster {cluster}" if cluster else owner or "everyone"


def gauge(share: float, width: int) -> str:
    return ("█" * round(share * width)).ljust(width, "░")


def status(name: str) -> Styled:
    return Styled(name, COLOURS[name])


def state(job: Job) -> Styled:
    """The job's status or, once it has completed, how that went."""
    if job.status != "completed":
        return status(job.status)
    if job.succeeded:
        return Styled("ok" + (f" (exit {job.exit_code})" if job.exit_code else ""), "green")
    if job.exit_signal is not None:
        return Styled(f"FAILED ({signal_name(job.exit_signal)})", "red")
    if job.exit_code is not None:
        return Styled(f"FAILED (exit {job.exit_code})", "red")
    return Styled(f"completed (exit {UNKNOWN})", "dim")


def reason(job: Job) -> str | None:
    """Why a job is held or was removed."""
    return {"held": job.hold_reason, "removed": job.remove_reason}.get(job.status)
