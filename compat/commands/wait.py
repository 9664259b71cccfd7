"""`condor_wait`. It reads the user log, and so needs no pool unless the log has to be fetched."""

import re
import sys
import time
from collections.abc import Callable

from roost.compat.commands.options import Options, command
from roost.compat.commands.terminal import say, write
from roost.events.errors import RoostError
from roost.formats.userlog.reading import LogFollower, LogRecord
from roost.protocol.home import Home

_OPTIONS = {
    "w|ait SECONDS": "give up after this long",
    "n|um COUNT": "wait for this many jobs to end, not for all",
    "s|tatus": "report each job's submission, start and end",
    "e|cho": "print each event",
    "a|llevents": "accepted; the whole log is always read",
}
_SUBMITTED, _EXECUTING = 0, 1
_ENDINGS = {5: "completed", 9: "aborted"}
_PAUSE_S = 0.05


@command("condor_wait LOG [CLUSTER | CLUSTER.PROC] [options]", _OPTIONS)
def condor_wait(options: Options) -> int:
    if len(options.words) not in (1, 2):
        raise RoostError("name a user log, and at most one cluster or job")
    if forms := {option.letters for option in options.given if option.name == "echo"} - {"", "ISO_DATE"}:
        raise RoostError(f"-echo:{min(forms)} is an HTCondor option that Roost does not honour")
    bring_log = _bringer(options.words[0])
    bring_log()
    log, awaited = LogFollower(options.words[0]), _numbers(options.words[1:])
    enough, patience_s = options.number("num", least=1), options.number("wait", least=0)
    deadline = time.monotonic() + (float("inf") if patience_s is None else patience_s)
    unfinished: set[str] = set()
    ended = 0
    while True:
        bring_log()
        for record in log.records():
            numbers = (record.cluster, record.proc, record.subproc)
            if numbers[: len(awaited)] != awaited:
                continue
            job = ".".join(map(str, numbers))
            _report(options, job, record)
            if record.code == _SUBMITTED:
                unfinished.add(job)
            elif record.code in _ENDINGS:
                unfinished.discard(job)
                ended += 1
            if ended == enough:
                say(f"Specifed number of jobs ({enough}) done.")  # HTCondor's spelling.
                return 0
        if not enough and not unfinished:
            if not ended:
                raise RoostError(
                    f"{options.words[0]} does not mention {'that job' if awaited else 'any jobs'}"
                )
            say("All jobs done.")
            return 0
        if time.monotonic() >= deadline:
            say("Time expired.")
            return 1
        sys.stdout.flush()
        time.sleep(_PAUSE_S)


def _bringer(log: str) -> Callable[[], None]:
    """What keeps the log up to date, if its jobs' files were sent to a pool that does not see them."""
    if not Home().is_logged_in():
        return lambda: None
    from roost.client.laptop.results import LogKeeper

    return LogKeeper(log).catch_up


def _numbers(words: list[str]) -> tuple[int, ...]:
    if words and not re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,10}){0,2}", words[0]):
        raise RoostError(f"{words[0]!r} is not a job: write 12 for a cluster or 12.3 for a job")
    return tuple(int(part) for word in words for part in word.split("."))


def _report(options: Options, job: str, record: LogRecord) -> None:
    if options.has("echo"):
        write(f"{record}...\n")
    if options.has("status"):
        if record.code == _SUBMITTED:
            say(f"{job} submitted")
        elif record.code == _EXECUTING:
            say(f"{job} executing on host {record.attributes.get('ExecuteHost')}")
        elif record.code in _ENDINGS:
            say(f"{job} {_ENDINGS[record.code]}")
