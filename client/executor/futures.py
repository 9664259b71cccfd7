"""An executor's futures, and the two threads that send their calls and bring what came of them."""

import concurrent.futures
import contextlib
import json
import linecache
import logging
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeVar

from roost.client.executor.link import Link
from roost.client.executor.packing import Packed
from roost.client.executor.runner import values
from roost.client.executor.runner.relay import RefusalError
from roost.events.errors import RefusedError, RoostError
from roost.protocol.executors import MAX_BATCH_CALLS, MAX_FUNCTION_CHARS, Changes, Opened

T = TypeVar("T")

# Of one request, so that its event fits in a commit.
MAX_PIECES_TOGETHER = 1000

logger = logging.getLogger("roost")


class CallError(RoostError):
    """A call ended without a result or an exception of its own: by a crash, a hold or a removal."""


class BrokenExecutorError(RoostError, concurrent.futures.BrokenExecutor):
    """The executor has been dropped, or its pool has gone."""


class RemoteTracebackError(Exception):
    """The cause of an exception that a call raised. Its text is the traceback in the worker."""


class WorkerEnd(NamedTuple):
    """The end of one of an executor's workers."""

    job: str
    reason: str | None
    """None if it was no longer needed."""


class CallFuture(concurrent.futures.Future[T]):
    id: str | None = None
    """As `roost why` takes it, such as `fits:12`. None until the pool has the call."""

    def __init__(self, calls: "Calls") -> None:
        super().__init__()
        self._calls, self._number = calls, -1
        self._fate: Literal["run", "cancelled"] | None = None

    def cancel(self) -> bool:
        """Only the pool knows whether a worker has taken the call, so this asks it."""
        self._calls.cancel([self])
        return self.cancelled()

    def _set_running(self) -> bool:
        """False if it has been cancelled."""
        with self._condition:
            if self._fate is None:
                self._fate = "run"
                self.set_running_or_notify_cancel()
            return self._fate == "run"

    def _set_cancelled(self) -> bool:
        """False if it has run. Several threads may learn of a cancellation at once."""
        with self._condition:
            is_first, self._fate = self._fate is None, self._fate or "cancelled"
        if self._fate == "cancelled":
            super().cancel()
        if is_first:
            # Only this wakes `wait` and `as_completed`.
            self.set_running_or_notify_cancel()
        return self._fate == "cancelled"


class _Unsent(NamedTuple):
    future: CallFuture[Any]
    key: str
    packed: Packed


class Calls:
    def __init__(
        self, link: Link, opened: Opened, on_worker_end: Callable[[WorkerEnd], object] | None
    ) -> None:
        self._link, self._name, self._version, self._on_worker_end = (
            link,
            opened.name,
            opened.version,
            on_worker_end,
        )
        self.store = values.Store(link.ask_as_runner)
        self.workers: list[str] = []
        self.submitted = self.failed = 0
        self.ended = threading.Event()
        self._unsent: deque[_Unsent] = deque()
        self._sent: dict[int, CallFuture[Any]] = {}
        self.unfinished: set[CallFuture[Any]] = set()
        self._changed = threading.Condition()
        # Held while a pack is on its way, so that no news of a call is looked at before its number is known.
        self._sending = threading.RLock()
        self._is_closing = self._is_over = False
        self._fault: str | None = None
        self._receiver = threading.Thread(target=self._guarded, args=[self._receive], daemon=True)
        self._receiver.start()
        threading.Thread(target=self._guarded, args=[self._send], daemon=True).start()

    @property
    def is_own_thread(self) -> bool:
        return threading.current_thread() is self._receiver

    def require_open(self) -> None:
        if self._fault:
            raise BrokenExecutorError(self._fault)
        if self._is_closing:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def add(self, key: str, packed: Packed) -> CallFuture[Any]:
        future = CallFuture[Any](self)
        with self._changed:
            self.require_open()
            self._unsent.append(_Unsent(future, key, packed))
            self.unfinished.add(future)
            self.submitted += 1
            self._changed.notify_all()
        return future

    def cancel(self, futures: Iterable[CallFuture[Any]]) -> None:
        if not (wanted := {future for future in futures if future._fate != "run" and not future.done()}):
            return
        with self._sending, self._changed:
            unsent = [future for future in wanted if future._number < 0]
            if unsent:
                self._unsent = deque(each for each in self._unsent if each.future not in wanted)
        sent = {future._number: future for future in wanted if future._number >= 0}
        numbers = sorted(sent, reverse=True)
        for first in range(0, len(numbers), 100 * MAX_BATCH_CALLS):
            # If the executor is broken, its futures are about to be told.
            with contextlib.suppress(RoostError):
                given_up = json.loads(
                    self._link.ask("cancel", calls=numbers[first : first + 100 * MAX_BATCH_CALLS])
                )
                unsent += [sent.pop(number) for number in given_up]
        for future in unsent:
            if future._set_cancelled():
                self._finished(future)
        for future in sent.values():
            future._set_running()

    def close(self) -> None:
        """The threads end once every future is done."""
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()

    def detach(self) -> None:
        """Stop listening, once the pool has every call."""
        with self._changed:
            self._is_closing = True
            self._changed.wait_for(lambda: not self._unsent)
        with self._sending:
            self._break(f"the program has detached from the executor {self._name}")

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            # No future may be left waiting for a thread that has gone.
            if not self._is_over:
                text = str(error) if isinstance(error, RoostError) else repr(error)
                self._break(f"the executor {self._name} cannot go on: {text}")

    def _break(self, fault: str) -> None:
        with self._changed:
            self._fault = self._fault or fault
            self._unsent.clear()
            futures = list(self.unfinished)
            self._changed.notify_all()
        for future in futures:
            self._settle(future, None, BrokenExecutorError(self._fault))

    def _send(self) -> None:
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(
                        lambda: self._unsent or self._fault or (self._is_closing and not self.unfinished)
                    )
                    if not self._unsent:
                        break
                self._send_pack()
            self._is_over = True
            with contextlib.suppress(RoostError):
                self._link.ask("close", patient=False)
        finally:
            self._link.close()
            self.ended.set()

    def _send_pack(self) -> None:
        with self._sending:
            if not (batch := self._next_batch()):
                return
            try:
                pack, uses = self.store.put_pack([each.packed.item for each in batch])
                functions = [each.packed.function[:MAX_FUNCTION_CHARS] for each in batch]
                keys = [each.key for each in batch]
                answer = self._link.ask("submit", keys=keys, functions=functions, pack=pack, uses=uses)
            except (RefusedError, RefusalError) as error:
                refusal = f"the pool did not take the call: {error}"
            else:
                for (future, _, _), number in zip(batch, json.loads(answer), strict=True):
                    future._number, future.id, self._sent[number] = number, f"{self._name}:{number}", future
                return
        for each in batch:
            self._settle(each.future, None, RefusedError(refusal))

    def _next_batch(self) -> list[_Unsent]:
        batch: list[_Unsent] = []
        parts: set[str] = set()
        size = pieces = 0
        with self._changed:
            while self._unsent and len(batch) < MAX_BATCH_CALLS:
                new = {part for value in self._unsent[0].packed.item["values"] for part in value} - parts
                size, pieces = size + sum(map(len, new)), pieces + sum(part[0] != "=" for part in new)
                if batch and (size > values.PACK_INLINE_BYTES or pieces > MAX_PIECES_TOGETHER):
                    break
                parts |= new
                batch.append(self._unsent.popleft())
            self._changed.notify_all()
        return batch

    def _receive(self) -> None:
        while not self._is_over:
            changes = Changes(**json.loads(self._link.ask("watch", version=self._version)))
            self.workers = changes.workers
            with self._sending:
                known = [(self._sent.get(change[0]), change) for change in changes.calls]
            packs: dict[str, list[values.Item]] = {}
            for future, (_, status, pack, place, reason) in known:
                if future is None or status == "waiting":
                    continue
                if status == "running":
                    future._set_running()
                elif status == "cancelled" and future._set_cancelled():
                    self._finished(future)
                else:
                    self._settle(future, *self._outcome(future, status, pack, place, reason, packs))
            for ending in changes.ended_workers if self._on_worker_end else ():
                try:
                    self._on_worker_end(WorkerEnd(*ending))  # type: ignore[misc]
                except Exception:
                    logger.exception("on_worker_end failed")
            self._version = changes.version

    def _outcome(
        self,
        future: CallFuture[Any],
        status: str,
        pack: str | None,
        place: int,
        reason: str | None,
        packs: dict[str, list[values.Item]],
    ) -> tuple[Any, BaseException | None]:
        error: BaseException = CallError(f"call {future.id} {status}. {reason}")
        item: values.Item = {"values": []}
        try:
            if pack:
                item = (packs.get(pack) or packs.setdefault(pack, self.store.get_pack(pack)))[place]
            if status == "raised":
                error = CallError(f"call {future.id} raised {reason}, which could not be pickled")
            for parts in item["values"]:
                value = values.load(parts, self.store.get)
                if status == "returned":
                    return value, None
                error = value
        except Exception as fault:
            what = (
                f"the {reason} that call {future.id} raised"
                if status == "raised"
                else f"call {future.id}'s result"
            )
            if status != "failed":
                error = CallError(f"cannot read {what}: {fault}")
                error.__cause__ = fault
        if text := item.get("traceback"):
            object.__setattr__(
                error, "__cause__", RemoteTracebackError(f"in call {future.id}\n{_with_source(text)}")
            )
        return None, error

    def _settle(self, future: CallFuture[Any], result: Any, error: BaseException | None) -> None:
        if not future._set_running():
            return
        # The executor may have broken at the same moment.
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            if error is None:
                future.set_result(result)
            else:
                self.failed += not future.done()
                future.set_exception(error)
        self._finished(future)

    def _finished(self, future: CallFuture[Any]) -> None:
        with self._changed:
            self._sent.pop(future._number, None)
            self.unfinished.discard(future)
            if not self.unfinished:
                self._changed.notify_all()


def _with_source(trace: str) -> str:
    """A worker does not have the lines of a notebook's cell, nor a far one those of a script."""

    def add_line(frame: re.Match[str]) -> str:
        line = linecache.getline(frame[1], int(frame[2])).strip()
        return f"{frame[0]}    {line}\n" if line else frame[0]

    return re.sub(r'  File "(.*)", line (\d+), in .*\n(?!    )', add_line, trace).rstrip()
