"""Amounts and reasons as people read them, in a terminal or a page."""

import signal

from roost.protocol.rows import Job

UNKNOWN = "?"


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


def reason(job: Job) -> str | None:
    """Why a job is held or was removed."""
    return {"held": job.hold_reason, "removed": job.remove_reason}.get(job.status)
