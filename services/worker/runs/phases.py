"""The phases of a run on its worker, and the moves between them.

A phase says what the run awaits. The journal holds none: a restarted worker takes each run up again, and its
reports and the keeper's notices lead it to where it was. All work can therefore be repeated.

Being frozen and being told to stop are not phases, since either can go with several of these.
"""

from typing import Literal, get_args

# Entering one of these asks the shell for the work of that name.
WorkingPhase = Literal[
    "staging",  # Its scratch folder, its inputs and the `before_run` hook.
    "restoring",  # Its checkpoint.
    "deferred",  # Until its deferral time.
    "starting",  # The order for the keeper.
    "explaining",  # Why the keeper could not start it.
    "reaping",  # What its cgroup says of an exit, and its container's removal.
    "finding_state",  # Whether an evicted job left files from which to resume.
    "checkpointing",
    "keeping_tails",  # The ends of the streams of a run that did not succeed.
    "sending",  # The outputs of an exit.
    "salvaging",  # Whatever can be sent or kept of any other end.
    "syncing",  # All that it wrote goes to disk before its final report.
    "after_run",  # The hook.
    "abandoned",  # It was closed with processes, a hook or files still to see to.
    "closed",  # Its scratch folder is deleted, pruned or handed on.
]
Phase = WorkingPhase | Literal["taken_up", "awaiting_ranks", "executing", "awaiting_eviction_hook", "ended"]
# Work that goes on beside a phase's.
SideWork = Literal[
    "kill_timer",
    "removal_timer",
    "health_timer",
    "health_check",
    "eviction_hook",
    "image",  # A process checkpoint, after which the job goes on.
    "last_image",  # One after which it stays frozen, to be killed.
    "relay",
    "scratch_walk",
    "stream_look",
    "series_recall",
]
Work = WorkingPhase | SideWork

WORKING = frozenset(get_args(WorkingPhase))
# A stop ends these at once.
PREPARING: set[Phase] = {"taken_up", "staging", "restoring", "deferred", "awaiting_ranks", "starting"}

_CLOSING: set[Phase] = {"abandoned", "closed"}
_FINISHING: set[Phase] = {"awaiting_eviction_hook", "after_run", "ended", *_CLOSING}
_CONCLUDING: set[Phase] = {"keeping_tails", "salvaging", "syncing", *_FINISHING}
# The keeper may tell a restarted worker at any time that the process has been started.
_PREPARED: set[Phase] = {"starting", "executing", *_CONCLUDING}
_EXITED: set[Phase] = {"finding_state", "checkpointing", "sending", *_CONCLUDING}

MOVES: dict[Phase, set[Phase]] = {
    "taken_up": {"staging", *_PREPARED},
    "staging": {"restoring", "deferred", "awaiting_ranks", *_PREPARED},
    "restoring": {"deferred", "awaiting_ranks", *_PREPARED},
    "deferred": {"deferred", "awaiting_ranks", *_PREPARED},
    "awaiting_ranks": _PREPARED,
    "starting": {"executing", *_CONCLUDING},
    "executing": {"explaining", "reaping", *_EXITED},
    "explaining": _CONCLUDING,
    "reaping": _EXITED,
    "finding_state": {"checkpointing", *_CONCLUDING},
    "checkpointing": {"starting", *_CONCLUDING},
    "keeping_tails": {"sending", "salvaging", "syncing", *_FINISHING},
    "sending": _CONCLUDING,
    "salvaging": {"syncing", *_FINISHING},
    "syncing": _FINISHING,
    "awaiting_eviction_hook": {"after_run", "ended", *_CLOSING},
    "after_run": {"ended", *_CLOSING},
    "ended": _CLOSING,
    "abandoned": {"closed"},
    "closed": set(),
}


class IllegalMoveError(AssertionError):
    """A fault of ours. The worker ends, and the next one takes its runs up from the journal."""
