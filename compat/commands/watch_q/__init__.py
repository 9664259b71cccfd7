"""`condor_watch_q`: the progress of some jobs, until a condition holds."""

import os
import re
import select
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from roost.compat.commands.options import REFUSED, Options, command
from roost.compat.commands.terminal import say, warn
from roost.compat.commands.watch_q.display import Display
from roost.compat.commands.watch_q.tracking import ACTIVE, Batch, InLogs, InPool
from roost.compat.in_step import Client
from roost.events.errors import RoostError

_SWITCHES = {
    "table": "the table",
    "progress": "the bar of all jobs",
    "row-progress": "a bar in each row",
    "summary": "the line of totals",
    "updated-at": "the time",
    "display-exited": "rows whose jobs have all ended",
    "abbreviate": "short paths (off by default)",
    "color": "colour (in a terminal)",
    "refresh": "draw over the last display (in a terminal)",
    "exit-on-key-press": "end when a key is pressed (in a terminal)",
}
_OPTIONS = {
    "u|sers OWNER...": "the jobs of these owners; by default your own",
    "cl|usters CLUSTER...": "these clusters; a DAG's takes in its nodes",
    "l|arger-than CLUSTER": "this cluster and all after it",
    "f|iles LOG...": "the jobs of these user logs; it then needs no pool",
    "b|atches NAME...": "the jobs with these batch names",
    "e|xit CONDITION": "all, any or none, then active, done, idle or held, then a status: any,held,1",
    "g|roupby WHAT": "a row for each batch (the default), log or cluster",
    "summary-|type WHAT": "totals (the default) or percentages",
    "i|nterval SECONDS": "how often to look (1)",
    **{name: f"{text}; -no-{name} turns it off" for name, text in _SWITCHES.items()},
    **{f"no-{name}": "" for name in _SWITCHES},
    **dict.fromkeys(["coll|ector", "sc|hedd", "exited-row-decay", "decay-start-at-read"], REFUSED),
}
_CONDITION = re.compile(r"(all|any|none),(active|done|idle|held)(?:,([0-9]{1,3}))?")
_MEANS = {"active": ACTIVE, "done": ("completed",), "idle": ("idle",), "held": ("held",)}


class _Condition(NamedTuple):
    how_many: str
    state: str
    exit_status: int

    def holds(self, counts: Counter[str]) -> bool:
        fitting = sum(counts[status] for status in _MEANS[self.state])
        return {"all": fitting == counts.total(), "any": fitting > 0, "none": not fitting}[self.how_many]


@command("condor_watch_q [options]", _OPTIONS)
def condor_watch_q(options: Options) -> int:
    if options.words:
        raise RoostError(f"unrecognized argument {options.words[0]}; name clusters after -clusters")
    conditions, interval_s = list(map(_condition, options.all("exit"))), _interval(options)
    display = Display(options)
    try:
        with ExitStack() as stack:
            sources: list[InLogs | InPool] = [InLogs(options.all("files"))] if options.has("files") else []
            if not sources or options.has("users", "clusters", "larger-than", "batches"):
                sources.append(InPool(stack.enter_context(Client()), options))
            batches = _look(sources)
            if not batches and not options.has("files", "larger-than"):
                warn("No jobs found, exiting...")
                return 0
            keys = stack.enter_context(_keyboard(options))
            while True:
                display.show(batches)
                counts = sum((batch.counts for batch in batches), Counter[str]())
                # A log that has no job yet says nothing of how its jobs fare.
                if met := next((each for each in conditions if batches and each.holds(counts)), None):
                    cause = f'condition "{met.how_many} {met.state}"'
                    say(f"Exiting with code {met.exit_status} because of {cause} at {time.strftime('%F %T')}")
                    return met.exit_status
                sys.stdout.flush()
                if select.select(keys, [], [], interval_s)[0]:
                    return 0
                batches = _look(sources)
    except KeyboardInterrupt:
        return 0


def _look(sources: list[InLogs | InPool]) -> list[Batch]:
    """Where both know a cluster, the pool is believed."""
    by_cluster: dict[int, list[Batch]] = {}
    for source in sources:
        found: dict[int, list[Batch]] = {}
        for batch in source.look():
            found.setdefault(batch.cluster, []).append(batch)
        by_cluster |= found
    return [batch for cluster in sorted(by_cluster) for batch in by_cluster[cluster]]


def _condition(text: str) -> _Condition:
    found = _CONDITION.fullmatch(text.lower())
    if not found or int(found[3] or 0) > 255:
        raise RoostError(f"-exit needs {_OPTIONS['e|xit CONDITION']}, not {text!r}")
    return _Condition(found[1], found[2], int(found[3] or 0))


def _interval(options: Options) -> float:
    text = options.last("interval") or "1"
    if not re.fullmatch(r"[0-9]{0,6}\.?[0-9]{1,6}", text) or not float(text):
        raise RoostError(f"-interval needs a number of seconds above 0, not {text!r}")
    return float(text)


@contextmanager
def _keyboard(options: Options) -> Iterator[list[int]]:
    """What to wait on for a key, if anything. Ctrl-C ends the command too, with the status 0."""
    import signal

    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    is_wanted = options.choice("exit-on-key-press", "no-exit-on-key-press") != "no-exit-on-key-press"
    if not (is_wanted and sys.stdout.isatty() and _is_in_foreground()):
        yield []
        return
    import termios
    import tty

    before = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield [0]
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _is_in_foreground() -> bool:
    """A background process that set up the terminal would be stopped."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
