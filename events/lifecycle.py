"""The lifecycles of a job and of a run: which event moves which status to which.

Every fold takes its statuses from these two tables, and so does the manual's diagram. Events are named by
their stored type, so that reading the tables costs no import of their models.
"""

import warnings
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from roost.events.facts import JobStatus as JobStatus

RunStatus = Literal["matched", "accepted", "staged", "started", "ended", "closed"]
Status = TypeVar("Status", bound=str)


class IllegalMove(RuntimeWarning):
    """Tests make this an error. A pool only logs it and makes the move, since what the log says stands."""


class _Event(Protocol):
    @property
    def type(self) -> str: ...


class Move(NamedTuple, Generic[Status]):
    sources: tuple[Status, ...]
    """Empty for the event that begins a life."""
    target: Status
    unless: str | None = None
    """A flag of the event. If it is set, the status stays as it is."""


class Lifecycle(Generic[Status]):
    def __init__(self, name: str, moves: dict[str, Move[Status]]) -> None:
        self.name = name
        self.moves = moves
        [self.first] = [move.target for move in moves.values() if not move.sources]

    def move(self, event: _Event) -> Move[Status] | None:
        """None for an event that leaves the status alone."""
        move = self.moves.get(event.type)
        return None if move is None or (move.unless and getattr(event, move.unless)) else move

    def after(self, status: Status, event: _Event) -> Status:
        if (move := self.move(event)) is None:
            return status
        if status not in (move.sources or (self.first,)):
            text = f"illegal move: {event.type} happened to a {self.name} that was {status}"
            warnings.warn(text, IllegalMove, stacklevel=2)
        return move.target


ACTIVE: tuple[JobStatus, ...] = ("running", "suspended")
UNFINISHED: tuple[JobStatus, ...] = ("idle", *ACTIVE, "held")

JOB: Lifecycle[JobStatus] = Lifecycle(
    "job",
    {
        "jobs_submitted": Move((), "idle"),
        "job_matched": Move(("idle",), "running", unless="early"),
        "slot_taken": Move(("idle",), "running", unless="stopping"),
        "manager_started": Move(("idle",), "running"),
        # A user's suspension takes over a machine's, and a user's hold any other.
        "job_suspended": Move(ACTIVE, "suspended"),
        "job_continued": Move(("suspended",), "running"),
        "jobs_held": Move(UNFINISHED, "held"),
        "jobs_released": Move(("held",), "idle"),
        # An idle job's exit is judged if the job was held and released before its outputs had landed.
        "job_requeued": Move(("idle", *ACTIVE), "idle"),
        "job_completed": Move(("idle", *ACTIVE), "completed"),
        # A completed job can be removed for as long as it stays in the queue.
        "jobs_removed": Move((*UNFINISHED, "completed"), "removed"),
    },
)

LIVE: tuple[RunStatus, ...] = ("matched", "accepted", "staged", "started")

# Being frozen and waiting for a slot are not statuses, since either can go with several of these.
RUN: Lifecycle[RunStatus] = Lifecycle(
    "run",
    {
        "job_matched": Move((), "matched"),
        "run_accepted": Move(("matched",), "accepted"),
        "run_staged": Move(("accepted", "staged"), "staged"),
        # A user log need not record the staging.
        "run_started": Move(("accepted", "staged"), "started"),
        "run_restarted": Move(("started",), "started"),
        "run_declined": Move(LIVE, "ended"),
        "run_failed": Move(LIVE, "ended"),
        "run_evicted": Move(LIVE, "ended"),
        "run_lost": Move(LIVE, "ended"),
        "run_exited": Move(LIVE, "ended"),
        # The scheduler also closes a run that it gives up.
        "run_closed": Move((*LIVE, "ended"), "closed"),
    },
)
