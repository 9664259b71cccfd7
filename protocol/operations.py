"""What is asked of a supervisor about the pool's health. Times are seconds since 1970."""

from typing import Literal

from roost.formats.lazy_dataclasses import dataclass
from roost.protocol.calls import Request
from roost.protocol.commands import ServiceInfo
from roost.protocol.selection import JobRange

Level = Literal["info", "warning", "error", "alert", "recovered"]


@dataclass(frozen=True)
class Line:
    """Something that one process logged."""

    at: float
    level: Level
    service: str
    machine: str
    job: str | None
    text: str


@dataclass(frozen=True)
class ReadProblems(Request):
    """For administrators. The answer has `lines`, read `through` a number, and the number of the `end`."""

    subject = "roost.supervisor.problems"
    after: int | None
    """With none, the `last` so many are read at once. With one, the answer waits for a newer one."""
    last: int = 0


@dataclass(frozen=True)
class Trace(Request):
    """For the jobs' owner. The answer has no end: each page is a list of `Line`, the first of the past."""

    subject = "roost.supervisor.trace"
    jobs: JobRange


@dataclass(frozen=True)
class ReadMetrics(Request):
    """The answer is in Prometheus's text format."""

    subject = "roost.supervisor.metrics"


@dataclass(frozen=True)
class Examine(Request):
    """The answer is an `Examination`."""

    subject = "roost.supervisor.examine"


@dataclass(frozen=True)
class Vitals:
    """What one process says of itself and its host."""

    service: str
    machine: str
    version: str
    at: float
    free_mb: int
    reserve_mb: int
    broker_version: str | None = None
    ahead_s: float = 0.0
    """The least by which its clock differs from that of the head that asked."""


@dataclass(frozen=True)
class Examination:
    at: float
    log_answers: bool
    services: list[ServiceInfo]
    vitals: list[Vitals]
    missing_machines: list[str]


def clock_ahead_s(its_time: float, asked_at: float, answered_at: float) -> float:
    """A clock read between these two moments of ours is off by at least this much."""
    return its_time - min(max(its_time, asked_at), answered_at)
