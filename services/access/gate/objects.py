"""A machine and the Object Store: it reads what its live runs start from, and writes what they send back."""

import base64
import re
from dataclasses import dataclass

from nats.js.api import Header

from roost.events.errors import RefusedError
from roost.protocol.calls import encode
from roost.protocol.object_names import checkpoint_name, outputs_name, parse_name, sources_name
from roost.services.access.gate.reports import Lookup
from roost.services.access.gate.verdicts import Pass, Sent, Verdict, check_numbers, not_found, parse
from roost.services.access.matched_runs import MatchedRuns
from roost.services.model.run import Run
from roost.services.runtime.bulk_link import CHUNK_BYTES
from roost.services.runtime.machine_subjects import OBJECT_PREFIX
from roost.services.runtime.objects import BUCKET, CONSUMER_IDLE_S, STREAM

# Access reads a run's list of inputs into memory.
MAX_SOURCES_BYTES = 64 * 2**20
_TOKEN, _UPLOAD = "[A-Za-z0-9_=-]{1,400}", "[0-9a-f]{16}"
_DESCRIPTION = re.compile(rf"{re.escape(OBJECT_PREFIX)}M\.({_TOKEN})")
_CHUNKS = re.compile(rf"{re.escape(OBJECT_PREFIX)}C\.({_TOKEN})\.{_UPLOAD}")
_ALL_CHUNKS = re.compile(rf"{re.escape(OBJECT_PREFIX)}C\.({_TOKEN})\.\*")


@dataclass
class _Description:
    nuid: str
    digest: str
    size: int
    chunks: int


@dataclass
class _Purge:
    filter: str


@dataclass
class _Consumer:
    filter_subject: str
    opt_start_seq: int


@dataclass
class _Download:
    config: _Consumer


def put_part(runs: MatchedRuns, sent: Sent) -> Pass:
    name = _name_in(sent.subject, _CHUNKS, _DESCRIPTION)
    _require_writable(runs, sent.machine, name)
    if _DESCRIPTION.fullmatch(sent.subject):
        return Pass(_description(name, sent), {Header.ROLLUP.value: "sub"})
    chunk_id, upload = sent.headers.get(Header.MSG_ID, ""), sent.subject.removeprefix(f"{OBJECT_PREFIX}C.")
    if not re.fullmatch(rf"{re.escape(upload)}\.[0-9]{{1,12}}", chunk_id) or len(sent.body) > CHUNK_BYTES:
        raise RefusedError(f"a chunk needs its number, and has at most {CHUNK_BYTES:,} bytes")
    return Pass(sent.body, {Header.MSG_ID.value: chunk_id})


def purge_chunks(runs: MatchedRuns, sent: Sent) -> Pass:
    asked = parse(_Purge, sent.body)
    _require_writable(runs, sent.machine, _name_in(asked.filter, _ALL_CHUNKS))
    return Pass(encode(asked))


def get_part(runs: MatchedRuns, sent: Sent) -> Verdict:
    subject = parse(Lookup, sent.body).last_by_subj or ""
    if not _may_read(runs, sent.machine, name := _name_in(subject, _CHUNKS, _DESCRIPTION)):
        return not_found(f"no live run of this machine needs {name!r}")
    return Pass(encode({"last_by_subj": subject}))


def describe_store(runs: MatchedRuns, sent: Sent) -> Pass:
    """It asks how much room there is, or how many chunks of one object."""
    if (subject := parse(Lookup, sent.body).subjects_filter) is None:
        return Pass(b"")
    name = _name_in(subject, _CHUNKS, _DESCRIPTION)
    _require_readable(runs, sent.machine, name)
    return Pass(encode({"subjects_filter": subject}))


def begin_download(runs: MatchedRuns, sent: Sent) -> Pass:
    """The broker picks the consumer's name, which is then the key to this one object's chunks."""
    asked = parse(_Download, sent.body).config
    _require_readable(runs, sent.machine, _name_in(asked.filter_subject, _CHUNKS))
    config = vars(asked) | {"deliver_policy": "by_start_sequence", "ack_policy": "none", "mem_storage": True}
    config["inactive_threshold"] = CONSUMER_IDLE_S * 10**9
    return Pass(encode({"stream_name": STREAM, "config": config}))


def _name_in(subject: str, *forms: re.Pattern[str]) -> str:
    for form in forms:
        if found := form.fullmatch(subject):
            name = base64.urlsafe_b64decode(found[1])
            if base64.urlsafe_b64encode(name).decode() == found[1]:
                return name.decode()
    raise RefusedError(f"{subject[:100]!r} is not part of one object")


def _description(name: str, sent: Sent) -> bytes:
    """Its `nuid` says which chunks are read with the object, and deleted with it."""
    given = parse(_Description, sent.body)
    check_numbers(given)
    if not re.fullmatch(rf"{sent.subject.rpartition('.')[2]}\.{_UPLOAD}", given.nuid):
        raise RefusedError("an object must be made of its own chunks")
    if given.size < 0 or given.chunks != -(-given.size // CHUNK_BYTES):
        raise RefusedError("an object's size and its number of chunks must agree")
    if parse_name(name)[0] == "sources" and given.size > MAX_SOURCES_BYTES:
        raise RefusedError(f"a list of inputs has at most {MAX_SOURCES_BYTES:,} bytes")
    return encode(vars(given) | {"name": name, "bucket": BUCKET, "options": {"max_chunk_size": CHUNK_BYTES}})


def _require_writable(runs: MatchedRuns, machine: str, name: str) -> None:
    if not _may_write(runs, machine, name):
        raise RefusedError(f"no live run of this machine may store {name!r}")


def _require_readable(runs: MatchedRuns, machine: str, name: str) -> None:
    if not _may_read(runs, machine, name):
        raise RefusedError(f"no live run of this machine needs {name!r}")


def _may_write(runs: MatchedRuns, machine: str, name: str) -> bool:
    numbers = parse_name(name)[1]
    run = runs.pool.runs.get((numbers[0], numbers[1])) if len(numbers) > 2 else None
    if run is None or run.match.machine != machine or run.final_report:
        return False
    run_id = run.match.run_id
    return name in (outputs_name(*run_id), sources_name(*run_id), checkpoint_name(*run_id, numbers[-1]))


def _may_read(runs: MatchedRuns, machine: str, name: str) -> bool:
    """An upload that was interrupted reads how far it had come."""
    return _may_write(runs, machine, name) or any(
        _starts_from(runs, run, name) for run in runs.all_live(machine) if not run.final_report
    )


def _starts_from(runs: MatchedRuns, run: Run, name: str) -> bool:
    match = run.match
    if name in run.inputs or (match.checkpoint and match.checkpoint.object == name):
        return True
    return runs.pool.clusters[match.cluster].part(match.proc).environment == name
