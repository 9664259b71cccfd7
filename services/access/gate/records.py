"""What a machine tells beside the log: its runs' tails and samples, its problems, its vitals and traces."""

import zlib
from dataclasses import replace

from nats.js.api import Header

from roost.events.errors import RefusedError
from roost.protocol.calls import encode
from roost.protocol.diagnosis import KeptTails, UsageSample
from roost.protocol.operations import Line, Vitals
from roost.protocol.orders import RunId
from roost.services.access.gate.reports import Lookup
from roost.services.access.gate.verdicts import Answer, Pass, Sent, Verdict, check_numbers, not_found, parse
from roost.services.access.matched_runs import MatchedRuns
from roost.services.runtime import problems, run_store
from roost.services.runtime.machine_subjects import token_of

MAX_RECORD_BYTES = 512 * 1024
MAX_TRACE_BYTES = 2**20
MAX_TIME = 1e11


def store_tails(runs: MatchedRuns, sent: Sent) -> Pass:
    run_id = _run_in(sent.subject, run_store.TAILS)
    owner = runs.owner(sent.machine, run_id)
    streams = parse(KeptTails, _unpacked(sent), MAX_RECORD_BYTES).streams
    check_numbers(list(streams.values()))
    if streams.keys() - {"stdout", "stderr"} or any(
        max(text, default="") > "\xff" for text, _ in streams.values()
    ):
        raise RefusedError("tails are the bytes of stdout and stderr")
    return Pass(zlib.compress(encode(KeptTails(run_id, owner, streams))))


def store_samples(runs: MatchedRuns, sent: Sent) -> Pass:
    runs.owner(sent.machine, _run_in(sent.subject, run_store.SAMPLES))
    check_numbers(samples := parse(list[UsageSample], _unpacked(sent), MAX_RECORD_BYTES))
    return Pass(zlib.compress(encode(samples)))


def get_samples(runs: MatchedRuns, sent: Sent) -> Verdict:
    subject = parse(Lookup, sent.body).last_by_subj or ""
    try:
        runs.live(sent.machine, _run_in(subject, run_store.SAMPLES))
    except RefusedError as error:
        return not_found(str(error))
    return Pass(encode({"last_by_subj": subject}))


def store_problem(runs: MatchedRuns, sent: Sent) -> Pass:
    line = _signed(parse(Line, sent.body, MAX_RECORD_BYTES), sent.machine)
    name = token_of(sent.headers.get(Header.MSG_ID, "")[:32])
    return Pass(encode(line), {Header.MSG_ID.value: f"{sent.machine} {name}"} if name else None)


def tell_trace(runs: MatchedRuns, sent: Sent) -> Pass:
    return Pass(
        encode([_signed(each, sent.machine) for each in parse(list[Line], sent.body, MAX_TRACE_BYTES)])
    )


def tell_vitals(runs: MatchedRuns, sent: Sent) -> Pass:
    check_numbers(vitals := parse(Vitals, sent.body))
    return Pass(encode(replace(vitals, service="worker", machine=sent.machine, broker_version=None)))


def dropped(refusal: str) -> Answer:
    """As if it were stored. A worker would send it for ever, and keep the next ones waiting."""
    return Answer(encode({"stream": "", "seq": 0}), refusal)


def _run_in(subject: str, shelf: run_store.Shelf) -> RunId:
    cluster, proc, run = map(int, subject.split(".")[1:])
    if subject != shelf.subject((cluster, proc, run)):
        raise RefusedError(f"{subject[:100]!r} names no run")
    return cluster, proc, run


def _unpacked(sent: Sent) -> bytes:
    try:
        return zlib.decompressobj().decompress(sent.body, MAX_RECORD_BYTES + 1)
    except zlib.error as error:
        raise RefusedError(str(error)) from None


def _signed(line: Line, machine: str) -> Line:
    if not 0 <= line.at < MAX_TIME:
        raise RefusedError("its time is out of range")
    text = line.text[: 2 * problems.MAX_TEXT_CHARS]
    return replace(line, service="worker", machine=machine, job=line.job and line.job[:32], text=text)
