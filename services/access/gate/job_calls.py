"""What a machine may ask in the name of a live run's owner: no more than that job's ad allows the job."""

import hashlib

from roost.events.errors import RefusedError
from roost.formats.classad import ClassAd
from roost.formats.submit.attributes import WELL_KNOWN
from roost.protocol import calls, executors
from roost.protocol.calls import Request, Status
from roost.protocol.commands import Edit
from roost.protocol.job_requests import AddNote
from roost.protocol.queries import ListAds
from roost.protocol.selection import JobRange, Selection
from roost.services.access.gate.verdicts import Answer, Pass, Sent, parse
from roost.services.access.matched_runs import MatchedRuns
from roost.services.access.transfers.job_paths import flag
from roost.services.model.run import Run
from roost.services.runtime.answering import MAX_REPLY_BYTES
from roost.services.runtime.machine_subjects import JOB_CALLS

KINDS: dict[str, type[Request]] = {kind.subject: kind for kind in JOB_CALLS}
EXECUTORS_ATTRIBUTE = "WantExecutors"
# How names begin, in lower case. The first say what a job may do, or which files it has.
_POOLS_OWN = ("want", "roost", "submit_", "transfer")
_REQUESTS_AND_POLICY = ("request", "periodic", "onexit", "jobprio")


def pass_on(runs: MatchedRuns, sent: Sent) -> Pass:
    request = parse(KINDS[sent.subject], sent.body, MAX_REPLY_BYTES)
    if isinstance(request, Edit | ListAds):
        run = _only_run(runs, sent.machine, request.selection)
    elif isinstance(request, AddNote):
        run = runs.live(sent.machine, request.run_id)
    elif isinstance(request, executors.ExecutorRequest) and request.run:
        run = runs.live(sent.machine, request.run)
    else:
        raise RefusedError("a machine may ask only for one of its runs")
    if isinstance(request, executors.OpenExecutor):
        _check_may_open(runs.ad_at_match(run))
    elif not isinstance(request, executors.ExecutorRequest):
        _check_chirp(request, runs.ad_at_match(run), is_parallel=bool(run.match.hosts))
    return Pass(sent.body, _headers(sent, run.owner))


def ask_if_scheduler_answers(runs: MatchedRuns, sent: Sent) -> Pass:
    """A worker that doubts the log asks for the reservations, and needs only to be answered."""
    return Pass(b"{}", _headers(sent, f"machine:{sent.machine}"), lambda _: b"[]")


def refused(refusal: str) -> Answer:
    return Answer(refusal.encode(), refusal, {calls.STATUS_HEADER: Status.REFUSED.value})


def _headers(sent: Sent, user: str) -> dict[str, str]:
    # With an id of its choice, it could be given the answer to somebody else's call.
    call_id = hashlib.sha256(ascii((sent.machine, sent.headers.get(calls.ID_HEADER))).encode()).hexdigest()
    page = int(sent.headers.get(calls.PAGE_HEADER, "0")[:9])
    return {calls.ID_HEADER: call_id[:24], calls.PAGE_HEADER: str(page), calls.BEHALF_HEADER: user}


def _only_run(runs: MatchedRuns, machine: str, selection: Selection) -> Run:
    for cluster, _, proc, _ in selection.ranges[:1]:
        run = runs.pool.runs.get((cluster, proc))
        if run and selection == Selection((JobRange(cluster, cluster, proc, proc),)):
            return runs.live(machine, run.match.run_id)
    raise RefusedError("a machine may ask only about one job that runs on it")


def _check_may_open(job: ClassAd) -> None:
    """An executor's workers are any program, on any machine. Its own workers are trusted that far already."""
    if not flag(job, EXECUTORS_ATTRIBUTE, False) and executors.VERSION_ATTRIBUTE not in job:
        raise RefusedError(
            f"on a joined machine, a job needs +{EXECUTORS_ATTRIBUTE} = true to open an executor, "
            "since that lets the machine run any program as the job's owner"
        )


def _check_chirp(request: Request, job: ClassAd, is_parallel: bool) -> None:
    has_updates = flag(job, "WantRemoteUpdates", flag(job, "WantIOProxy", is_parallel))
    names = request.attributes if isinstance(request, Edit) else {}
    are_delayed = bool(names) and all(name.lower().startswith("chirp") for name in names)
    if not has_updates and not (are_delayed and flag(job, "WantDelayedUpdates", True)):
        raise RefusedError("the job needs want_io_proxy = true, or +WantRemoteUpdates = true")
    for name in names:
        if _says_what_runs(name.lower()) and not flag(job, "WantIOProxy", False):
            raise RefusedError(f"on a joined machine, a job needs want_io_proxy = true to set {name[:80]}")


def _says_what_runs(name: str) -> bool:
    """Or where, or with which files. By one of these, a machine could have the next run do anything."""
    return (name in WELL_KNOWN or name.startswith(_POOLS_OWN)) and not name.startswith(_REQUESTS_AND_POLICY)
