"""The events that start and end an executor's calls."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypedDict

from roost.events import models as ev
from roost.events.commits import encode_event
from roost.events.errors import RefusedError
from roost.protocol import executors as requests
from roost.protocol.commands import MAX_PART_BYTES, MAX_REASON_CHARS
from roost.protocol.executors import MAX_BATCH_CALLS, MAX_FUNCTION_CHARS
from roost.services.model.executors import Call, Executor, Worker
from roost.services.model.run import Run

MAX_CALLS_KEPT = 2_000_000
MAX_CALLS_IN_EVENT = 20_000
MAX_KEY_CHARS = 64


class _Fields(TypedDict):
    occurred_at: float
    executor: int
    owner: str


def about(executor: Executor, now: float) -> _Fields:
    return {"occurred_at": now, "executor": executor.number, "owner": executor.owner}


def submit(executor: Executor, request: requests.SubmitCalls, now: float) -> Iterator[ev.Event]:
    keys, client = request.keys, request.client
    if not len(set(keys)) == len(keys) == len(request.functions) <= MAX_BATCH_CALLS:
        raise RefusedError(
            f"a pack has up to {MAX_BATCH_CALLS:,} calls, each with a function and its own key"
        )
    if any(len(key) > MAX_KEY_CHARS for key in keys):
        raise RefusedError(f"a call's key has at most {MAX_KEY_CHARS} characters")
    items, attached = [], []
    for item, call in enumerate(map(executor.by_key.get, keys)):
        # A program never uses a key twice, so one that it has used marks a request that was sent again.
        if call is not None and client in call.clients:
            continue
        if call is None or (call.has_ended and call.status != "returned"):
            items.append(item)
        else:
            attached.append(call.number)
    if items and len(executor.calls) + len(items) > MAX_CALLS_KEPT:
        raise RefusedError(f"an executor keeps at most {MAX_CALLS_KEPT:,} calls; use another name")
    functions = [request.functions[item][:MAX_FUNCTION_CHARS] for item in items]
    submitted = ev.CallsSubmitted(
        **about(executor, now),
        client=client,
        first=executor.next_call,
        keys=[keys[item] for item in items],
        functions=functions[:1] if len(set(functions)) == 1 else functions,
        items=items,
        pack=request.pack,
        uses=request.uses if items else [],
        attached=attached,
    )
    if items or attached:
        yield within_limit(submitted)


def start(worker: Worker, run: Run, most: int, now: float) -> Iterator[ev.Event]:
    """Batches shrink towards the end, so that the workers finish together."""
    executor = worker.executor
    share = max(1, len(executor.waiting) // (2 * len(executor.workers)))
    count = max(1, min(most, share, MAX_BATCH_CALLS))
    batch: list[int] = []
    for call in islice((executor.wanted or executor.waiting).values(), count):
        if call.alone and batch:
            break
        batch.append(call.number)
        if call.alone:
            break
    if batch:
        yield ev.CallsStarted(**about(executor, now), calls=batch, worker=run.match.run_id)


def report(worker: Worker, request: requests.ReportCalls, now: float) -> Iterator[ev.Event]:
    executor, owed = worker.executor, dict(worker.calls) if request.batch == worker.batch else {}
    alike: dict[tuple[ev.CallOutcome, str | None, bool], list[int]] = {}
    for item, (number, outcome, reason, seconds) in enumerate(request.ended):
        if not 0 <= seconds < 1e11 or (outcome != "failed" and request.pack is None):
            raise RefusedError(f"call {number} needs a duration, and a pack unless it failed")
        if call := owed.pop(number, None):
            again = outcome != "returned" and call.retries < executor.opened.retries
            alike.setdefault((outcome, reason and reason[:MAX_REASON_CHARS], again), []).append(item)
    # All are made before the first is yielded, so that a refusal changes nothing.
    events: list[ev.Event] = []
    for (how, reason, again), items in alike.items():
        numbers = [request.ended[item][0] for item in items]
        if again:
            reason = f"it raised {reason}" if how == "raised" else reason
            events.append(
                ev.CallsRequeued(**about(executor, now), calls=numbers, reason=reason, is_retry=True)
            )
            continue
        ended = ev.CallsEnded(
            **about(executor, now),
            calls=numbers,
            outcome=how,
            reason=reason,
            seconds=[round(request.ended[item][3], 6) for item in items],
            items=items,
            pack=request.pack,
            uses=request.uses,
        )
        events.append(within_limit(ended))
    if given_back := [number for number in request.given_back if owed.pop(number, None)]:
        events.append(ev.CallsRequeued(**about(executor, now), calls=given_back))
    yield from events


def end(
    executor: Executor, calls: Iterable[Call], outcome: ev.CallOutcome, reason: str, now: float
) -> Iterator[ev.Event]:
    for numbers in _in_events(calls):
        yield ev.CallsEnded(
            **about(executor, now), calls=numbers, outcome=outcome, reason=reason[:MAX_REASON_CHARS]
        )


def forget(executor: Executor, calls: Iterable[Call], now: float) -> Iterator[ev.Event]:
    for numbers in _in_events(calls):
        yield ev.CallsForgotten(**about(executor, now), calls=numbers)


def within_limit(event: ev.Event) -> ev.Event:
    if len(encode_event(event)) > MAX_PART_BYTES:
        raise RefusedError(f"what the log would have of that request is over {MAX_PART_BYTES // 1024} KiB")
    return event


def _in_events(calls: Iterable[Call]) -> list[list[int]]:
    numbers = [call.number for call in calls]
    return [
        numbers[first : first + MAX_CALLS_IN_EVENT] for first in range(0, len(numbers), MAX_CALLS_IN_EVENT)
    ]
