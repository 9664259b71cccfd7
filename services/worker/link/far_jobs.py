"""A far job, and what a link's core and its far end tell each other about one."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from roost.events.models import Code, Count, Model, Seconds
from roost.services.worker.runs.records import Exceeded

Action = Literal["send", "release", "look", "signal", "withdraw", "cancel", "renew", "fetch", "discard"]
# A job's owner, and for Slurm the login through which it is reached. Each can fail on its own.
Route = tuple[str, str]


class State(Model):
    """What the far end says of a job. From `exited` on, none of its processes is left."""

    kind: Literal["held", "waiting", "running", "exited", "evicted", "failed", "recalled", "lost"]
    reason: str | None = None
    # None if it has not started.
    ran_s: Seconds | None = None
    ended_ago_s: Seconds = 0.0
    # Of an exit. Negative for a signal.
    status: Code = 0
    user_cpu_s: Seconds = 0.0
    system_cpu_s: Seconds = 0.0
    peak_memory_kb: Count = 0
    # Of a failure.
    code: Code = 0
    subcode: Code = 0
    exceeded: Exceeded | None = None

    @property
    def is_over(self) -> bool:
        return self.kind not in ("held", "waiting", "running")


class Delay(NamedTuple):
    """The far end was reached, and may do later what it cannot do for this job now."""

    reason: str


class Unreachable(NamedTuple):
    """The answer to a call that may have had all, some or none of its effect, or may yet have it."""

    reason: str


# By key. A `send` gives an id and a `look` a state. A `send` or a `fetch` that fails gives a final state.
Results = dict[str, str | State | Delay]


class Record(Model):
    """What the journal keeps of a far job."""

    # No other far job has it, of any pool.
    key: str
    tag: int
    attempt: int
    route: Route
    # Whether it comes back if it does not start soon.
    may_be_recalled: bool = False
    # Its first word is what people know it by there.
    id: str | None = None
    started_at: float | None = None
    # Set once it is over and its files are back.
    end: State | None = None
    ended_at: float = 0.0
    # It is of no more use: it is to be killed if it lives, and its files there deleted.
    is_abandoned: bool = False


@dataclass(eq=False)
class FarJob:
    """Times are by the monotonic clock."""

    record: Record
    queued_at: float
    # The latest end of a lease that the far end may have heard of, and the last that it is known to have.
    promised_until: float = -math.inf
    leased_until: float = -math.inf
    is_held: bool = False
    is_busy: bool = False
    retry_at: float = -math.inf
    signals: list[int] = field(default_factory=list)
    # The end that it is to be given once it is gone, and whether that has been asked since the last look.
    doom: State | None = None
    is_told_to_go: bool = False
    is_withdrawn: bool = False
    # It is over, and its files are yet to be fetched.
    outcome: State | None = None
    outcome_at: float = 0.0
    reason: str | None = None
    reason_told_at: float = -math.inf


class Call(NamedTuple):
    """Ask the far end, once the journal is on disk, and give the core the `Answer`."""

    action: Action
    route: Route
    jobs: list[Record]
    # The signal, or the end of the lease.
    number: float = 0


class Answer(NamedTuple):
    call: Call
    results: Results | Unreachable


class Pace(NamedTuple):
    """What a far end can bear."""

    jobs_per_transfer: int
    transfers_at_once: int
    least_look_s: float
    most_look_s: float
