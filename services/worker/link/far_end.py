"""What a link needs of another pool or of Slurm."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple

from roost.events.errors import RoostError
from roost.events.models import Link
from roost.formats.classad import Stored
from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.link.far_jobs import Delay, Pace, Record, Results, Route, State


class UnreachableError(RoostError):
    """Any call may raise it. Its text is told to the jobs' owners."""


class Cargo(NamedTuple):
    """A far job, with its run. The run's scratch folder is as its program is to find it, or has left it."""

    job: Record
    plan: LocalPlan
    # The job as it is in the queue, where the plan's is what the link itself is to carry out.
    ad: dict[str, Stored]
    inherited: dict[str, str]


class Survey(NamedTuple):
    link: Link
    # Cpus that are free there, and how many more are worth keeping in its queue.
    free_cpus: int
    queued_cpus: int


def trouble(what: str, code: int, error: Exception) -> State | Delay:
    """What comes of an error here with one job's files. It must not take down the link."""
    number = getattr(error, "errno", None)
    if number in (errno.ENOSPC, errno.EDQUOT, errno.ECONNABORTED):
        return Delay(f"{what}: {error}")
    return State(kind="failed", reason=f"{what}: {error}", code=code, subcode=number or 0)


class FarEnd(ABC):
    """Each call is about jobs of one route, and may be repeated."""

    pace: Pace

    @abstractmethod
    async def survey(self) -> Survey: ...

    @abstractmethod
    async def send(self, route: Route, cargoes: list[Cargo], lease_ends: float) -> Results:
        """Queue them on hold, and give each its id, a `Delay` or a final state."""

    @abstractmethod
    async def release(self, route: Route, jobs: list[Record]) -> None: ...

    @abstractmethod
    async def look(self, route: Route, jobs: list[Record]) -> dict[str, State]: ...

    @abstractmethod
    async def signal(self, route: Route, jobs: list[Record], number: int) -> None: ...

    @abstractmethod
    async def cancel(self, route: Route, jobs: list[Record], only_waiting: bool) -> None:
        """One that has exited is left as it is."""

    @abstractmethod
    async def renew(self, route: Route, jobs: list[Record], lease_ends: float) -> None:
        """`lease_ends` is by the monotonic clock."""

    @abstractmethod
    async def fetch(self, route: Route, cargoes: list[Cargo]) -> dict[str, State | Delay]:
        """Put what they made in their scratch folders. Only those for which that fails are named."""

    @abstractmethod
    async def discard(self, route: Route, jobs: list[Record], others: Collection[Record]) -> None:
        """Leave nothing of them there, but for what they share with the link's other jobs."""
