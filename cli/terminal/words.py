"""Numbers, times and states as people read them. A log that does not record something gives None."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from roost.cli.terminal.output import Styled
from roost.client import words
from roost.client.words import UNKNOWN as UNKNOWN
from roost.client.words import command as command
from roost.client.words import drain_state as drain_state
from roost.client.words import duration as duration
from roost.client.words import outcome as outcome
from roost.client.words import program as program
from roost.client.words import reason as reason
from roost.client.words import run_reason as run_reason
from roost.client.words import run_time_s as run_time_s
from roost.client.words import scope as scope
from roost.client.words import signal_name as signal_name
from roost.client.words import size as size
from roost.client.words import use as use
from roost.protocol.rows import Job

COLOURS = {
    "idle": "dim",
    "running": "cyan",
    "suspended": "magenta",
    "held": "yellow",
    "completed": "green",
    "removed": "magenta",
    "unknown": "dim",
    # Of workflows and nodes.
    **dict.fromkeys(("waiting", "ready", "futile", "loading"), "dim"),
    **dict.fromkeys(("pre", "queued", "post"), "cyan"),
    **dict.fromkeys(("paused", "stopping", "stopped"), "yellow"),
    **dict.fromkeys(("done", "succeeded"), "green"),
    **dict.fromkeys(("failed", "aborted"), "red"),
    # Of apps and instances.
    **dict.fromkeys(("off", "deleted"), "dim"),
    **dict.fromkeys(("starting", "updating"), "cyan"),
    **dict.fromkeys(("degraded", "unhealthy", "unreachable", "deleting"), "yellow"),
    **dict.fromkeys(("stalled", "lost"), "red"),
    "healthy": "green",
    # Of calls.
    "returned": "green",
    "raised": "red",
    "cancelled": "yellow",
}


def known(value: object) -> str:
    return UNKNOWN if value is None else str(value)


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


def gauge(share: float, width: int) -> str:
    return ("█" * round(share * width)).ljust(width, "░")


def status(name: str) -> Styled:
    return Styled(name, COLOURS[name])


def state(job: Job) -> Styled:
    return Styled(words.state(job), COLOURS[words.verdict(job)])
