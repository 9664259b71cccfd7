"""A machine and the log: it appends reports on its own runs, and reads only its own last commit.

Each commit is written anew from what was understood of it, so that every reader finds the same events in it.
"""

import json
import re
from dataclasses import dataclass

from nats.js.api import Header

from roost.events import models as ev
from roost.events.commits import MAX_COMMIT_BYTES, Cursor, Message, decode, encode_commit, encode_event
from roost.events.errors import RefusedError
from roost.events.log import SUBJECT_PREFIX
from roost.formats.submit import urls
from roost.protocol.calls import encode
from roost.protocol.commands import MAX_REASON_CHARS
from roost.protocol.object_names import checkpoint_name, outputs_name, parse_name
from roost.services.access.gate.verdicts import MAX_REFUSAL_CHARS, Pass, Sent, check_numbers, parse
from roost.services.access.matched_runs import MatchedRuns
from roost.services.runtime.machine_subjects import log_subject

# The scheduler quotes reports in events of its own, which must each fit in a commit.
MAX_REPORT_BYTES = 64 * 1024
MAX_ELAPSED_S = 1e9
# A true report has 70 bytes or more.
MAX_REPORTS = MAX_COMMIT_BYTES // 64
# The broker drops a commit whose id it has seen lately, and those of renewals can be foreseen.
_COMMIT_ID = r"(?!renewal-)[A-Za-z0-9_-]{16}"
_ID, _FENCE = Header.MSG_ID.value, Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value


@dataclass
class _Outline:
    epoch: int
    events: list[object]


@dataclass
class Lookup:
    """A request to JetStream for one message, or for what a stream holds."""

    seq: int | None = None
    last_by_subj: str | None = None
    subjects_filter: str | None = None


def append(runs: MatchedRuns, sent: Sent) -> Pass:
    commit_id, fence = sent.headers.get(_ID, ""), sent.headers.get(_FENCE, "")
    if not re.fullmatch(_COMMIT_ID, commit_id) or not re.fullmatch(r"[0-9]{1,18}", fence):
        raise RefusedError("a commit needs an id, and the sequence of the one before")
    outline = parse(_Outline, sent.body, MAX_COMMIT_BYTES)
    if not 0 <= outline.epoch < 2**31 or not 0 < len(outline.events) <= MAX_REPORTS:
        raise RefusedError(f"a commit needs an epoch, and from 1 to {MAX_REPORTS:,} reports")
    writer = sent.subject.removeprefix(SUBJECT_PREFIX)
    events = decode(Message(0, 0.0, writer, sent.body), Cursor()).events
    kept, refusals = [], []
    for event in events:
        try:
            kept.append(_checked(runs, sent.machine, event))
        except RefusedError as error:
            refusals.append(str(error)[:MAX_REFUSAL_CHARS])
    if refusals:
        # A restarted worker finds its place by the time of its last event.
        at = events[-1].occurred_at
        refused = ev.ReportsRefused(occurred_at=at, count=len(refusals), problem=refusals[0])
        kept.append(encode_event(refused))
    body = encode_commit(commit_id, writer, outline.epoch, kept)
    return Pass(body, {_ID: commit_id, _FENCE: fence}, refusal=refusals[0] if refusals else None)


def describe_log(runs: MatchedRuns, sent: Sent) -> Pass:
    subject = parse(Lookup, sent.body).subjects_filter
    if subject not in (None, log_subject(sent.machine)):
        raise RefusedError("a machine may ask only about its own part of the log")
    return Pass(encode({"subjects_filter": subject}) if subject else b"")


def get_commit(runs: MatchedRuns, sent: Sent) -> Pass:
    """Of any commit but its own last, a worker needs only the id, to tell that this is its pool's log."""
    asked = parse(Lookup, sent.body)
    if asked.last_by_subj is None:
        return Pass(encode({"seq": asked.seq}), trim_answer=_without_events)
    if asked.last_by_subj != log_subject(sent.machine):
        raise RefusedError("a machine may read only its own part of the log")
    return Pass(encode({"last_by_subj": asked.last_by_subj}))


def _without_events(answer: bytes) -> bytes:
    found = json.loads(answer)
    found.get("message", {}).pop("data", None)
    return encode(found)


def _checked(runs: MatchedRuns, machine: str, event: ev.Event) -> bytes:
    if not isinstance(event, ev.Report):
        is_unreadable = isinstance(event, ev.Unreadable)
        raise RefusedError(vars(event)["problem"] if is_unreadable else f"{event.type} is not a report")
    runs.owner(machine, event.run_id)
    check_numbers(event)
    if event.elapsed_s > MAX_ELAPSED_S:
        raise RefusedError(f"no run lasts for {event.elapsed_s:g} s")
    if isinstance(event, ev.CheckpointSaved):
        _check_checkpoint(runs, event)
    changes: dict[str, object] = {}
    if isinstance(event, ev.FinalReport):
        if event.outbox not in (None, outputs_name(*event.run_id)):
            raise RefusedError("a joined machine's outputs must be an object of the run's own")
        changes["joined"] = True
    # Refused for its words, a last report would leave its run open.
    if len(reason := vars(event).get("reason") or "") > MAX_REASON_CHARS:
        changes["reason"] = reason[:MAX_REASON_CHARS]
    if len(text := encode_event(event.model_copy(update=changes) if changes else event)) > MAX_REPORT_BYTES:
        raise RefusedError(f"a report has {len(text):,} bytes; the limit is {MAX_REPORT_BYTES:,}")
    return text


def _check_checkpoint(runs: MatchedRuns, saved: ev.CheckpointSaved) -> None:
    checkpoint = saved.checkpoint
    if checkpoint.object is not None or checkpoint.process:
        numbers = parse_name((checkpoint.object or "")[:100])[1]
        if not numbers or checkpoint.object != checkpoint_name(*saved.run_id, numbers[-1]):
            raise RefusedError("a checkpoint must be an object of the run's own")
    # It could replace the job's program on the next machine. That of a closed run is never used.
    if run := runs.pool.live_run(saved):
        job = runs.ad_at_match(run)
        on_eviction = str(job.evaluate("WhenToTransferOutput")).upper() == "ON_EXIT_OR_EVICT"
        takes_files = on_eviction or "SuccessCheckpointExitCode" in job
        takes_files |= checkpoint.exit_status is not None and urls.has_uploads(job)
        if not ("WantProcessCheckpoints" in job or (takes_files and not checkpoint.process)):
            raise RefusedError("the job takes no such checkpoints")
