"""An executor's unfinished calls. One thread sends them to the pool, and another brings what came of them."""

import atexit
import concurrent.futures
import contextlib
import json
import logging
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, Literal

from roost.client.executor.futures import BrokenExecutorError, CallFuture, WorkerEnd
from roost.client.executor.link import Link
from roost.client.executor.outcomes import Outcome, OutcomeReader
from roost.client.executor.packing import Packed
from roost.client.executor.runner import values
from roost.client.executor.runner.relay import RefusalError
from roost.client.progress import DRAW_EVERY_S, ProgressBar
from roost.events.errors import RefusedError, RoostError
from roost.protocol.executors import MAX_BATCH_CALLS, MAX_FUNCTION_CHARS, Change, Changes, Opened

# Of one request, so that its event fits in a commit.
MAX_PIECES_TOGETHER = 1000
MAX_CANCELLED_TOGETHER = 100_000

logger = logging.getLogger("roost")


class _Call:
    """Several threads may learn at once that it runs or is cancelled. The first decides."""

    def __init__(self, future: CallFuture[Any], key: str) -> None:
        self.future, self.key = future, key
        self.number: int | None = None
        self._fate: Literal["run", "cancelled"] | None = None
        self._lock = threading.Lock()

    def set_running(self) -> bool:
        """False if it has been cancelled."""
        with self._lock:
            if self._fate is None:
                self._fate = "run"
                self.future.set_running_or_notify_cancel()
        return self._fate == "run"

    def set_cancelled(self) -> bool:
        """False if it has run."""
        with self._lock:
            if self._fate == "run":
                return False
            is_first = self._fate is None
            self._fate = "cancelled"
        concurrent.futures.Future.cancel(self.future)
        if is_first:
            # Only this wakes `wait` and `as_completed`.
            self.future.set_running_or_notify_cancel()
        return True


class Calls:
    def __init__(
        self, link: Link, opened: Opened, on_worker_end: Callable[[WorkerEnd], object] | None, progress: bool
    ) -> None:
        self.store = values.Store(link.ask_as_runner)
        self.workers: list[str] = []
        self._link, self._opened = link, opened
        self._on_worker_end, self._shows_progress = on_worker_end, progress
        self._pid = os.getpid()
        self._submitted = self._failed = 0
        self._unfinished: dict[CallFuture[Any], _Call] = {}
        self._unsent: OrderedDict[_Call, Packed] = OrderedDict()
        self._sent: dict[int, _Call] = {}
        self._changed = threading.Condition()
        # Held while a pack is on its way, so that no news of a call is looked at before its number is known.
        self._sending = threading.RLock()
        self._is_closing = self._is_over = False
        self._fault: str | None = None
        self._ended = threading.Event()
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._send, self._receive)]
        _open.add(self)
        for thread in self._threads:
            thread.start()

    def require_open(self) -> None:
        if self._is_in_fork():
            raise RuntimeError("an executor cannot be used after a fork; open another in the new process")
        if self._fault:
            raise BrokenExecutorError(self._fault)
        if self._is_closing:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def add(self, key: str, packed: Packed) -> CallFuture[Any]:
        call = _Call(CallFuture(self.cancel), key)
        with self._changed:
            self.require_open()
            self._unsent[call] = packed
            self._unfinished[call.future] = call
            self._submitted += 1
            self._changed.notify_all()
        return call.future

    def cancel(self, futures: Iterable[CallFuture[Any]]) -> None:
        """Those that no worker has taken."""
        wanted = [call for each in futures if (call := self._unfinished.get(each)) and not each.running()]
        if not wanted or self._is_in_fork():
            return
        with self._sending, self._changed:
            cancelled = [call for call in wanted if call.number is None]
            sent = {call.number: call for call in wanted if call.number is not None}
            for call in cancelled:
                self._unsent.pop(call, None)
            self._changed.notify_all()
        # The last go first, since workers are taking the others meanwhile.
        numbers = sorted(sent, reverse=True)
        for first in range(0, len(numbers), MAX_CANCELLED_TOGETHER):
            # If the executor is broken, its futures are about to be told.
            with contextlib.suppress(RoostError):
                answer = self._link.ask("cancel", calls=numbers[first : first + MAX_CANCELLED_TOGETHER])
                cancelled += [sent.pop(number) for number in json.loads(answer)]
        for call in cancelled:
            if call.set_cancelled():
                self._forget(call)
        for call in sent.values():
            call.set_running()

    def cancel_all(self) -> None:
        self.cancel(self._unfinished.copy())

    def close(self) -> None:
        """Take no more. The threads end once every future is done."""
        if not self._is_in_fork():
            with self._changed:
                self._is_closing = True
                self._changed.notify_all()

    def wait(self) -> None:
        """For the end that `close` began. A callback cannot wait for the thread that runs it."""
        if self._is_in_fork() or threading.current_thread() in self._threads:
            return
        with self.progress_bar() as bar:
            while not self._ended.wait(DRAW_EVERY_S):
                self.show(bar)
            self.show(bar)

    def detach(self) -> None:
        """Stop listening, once the pool has every call."""
        with self._changed:
            self._is_closing = True
            self._changed.wait_for(lambda: not self._unsent)
        with self._sending:
            self._break(f"the program has detached from the executor {self._opened.name}")

    def progress_bar(self) -> ProgressBar:
        return ProgressBar(self._opened.name, enabled=self._shows_progress)

    def show(self, bar: ProgressBar) -> None:
        note = f"{len(self.workers)} worker(s)"
        if self._failed:
            note += f", {self._failed} failed"
        bar.update(self._submitted - len(self._unfinished), self._submitted, note)

    def _is_in_fork(self) -> bool:
        """A forked process has none of the threads."""
        return os.getpid() != self._pid

    def _send(self) -> None:
        try:
            while self._wait_for_unsent():
                self._send_pack()
        except BaseException as error:
            self._break_by(error)
        self._is_over = True
        try:
            with contextlib.suppress(RoostError):
                self._link.ask("close", patient=False)
            self._link.close()
        finally:
            _open.discard(self)
            self._ended.set()

    def _wait_for_unsent(self) -> bool:
        """False once all is over."""
        with self._changed:
            self._changed.wait_for(lambda: self._unsent or (self._is_closing and not self._unfinished))
            return bool(self._unsent)

    def _send_pack(self) -> None:
        try:
            with self._sending:
                if batch := self._next_batch():
                    self._submit(batch)
        except (RefusedError, RefusalError) as error:
            for call in batch:
                self._settle(call, Outcome(error=RefusedError(f"the pool did not take the call: {error}")))

    def _next_batch(self) -> dict[_Call, Packed]:
        batch: dict[_Call, Packed] = {}
        parts: set[str] = set()
        size = pieces = 0
        with self._changed:
            while self._unsent and len(batch) < MAX_BATCH_CALLS:
                call, packed = next(iter(self._unsent.items()))
                new = {part for value in packed.item["values"] for part in value} - parts
                size += sum(map(len, new))
                pieces += sum(map(values.is_piece, new))
                if batch and (size > values.PACK_INLINE_BYTES or pieces > MAX_PIECES_TOGETHER):
                    break
                parts |= new
                batch[call] = self._unsent.pop(call)
            self._changed.notify_all()
        return batch

    def _submit(self, batch: dict[_Call, Packed]) -> None:
        pack, uses = self.store.put_pack([packed.item for packed in batch.values()])
        keys = [call.key for call in batch]
        functions = [packed.function[:MAX_FUNCTION_CHARS] for packed in batch.values()]
        answer = self._link.ask("submit", keys=keys, functions=functions, pack=pack, uses=uses)
        for call, number in zip(batch, json.loads(answer), strict=True):
            call.number = number
            call.future.id = f"{self._opened.name}:{number}"
            self._sent[number] = call

    def _receive(self) -> None:
        version = self._opened.version
        try:
            while not self._is_over:
                changes = Changes(**json.loads(self._link.ask("watch", version=version)))
                self.workers = changes.workers
                self._take_news([Change(*each) for each in changes.calls])
                for job, reason in changes.ended_workers:
                    self._tell_of(WorkerEnd(job, reason))
                version = changes.version
        except BaseException as error:
            self._break_by(error)

    def _take_news(self, changes: list[Change]) -> None:
        with self._sending:
            calls = [self._sent.get(change.call) for change in changes]
        outcomes = OutcomeReader(self.store, self._opened.name)
        for call, change in zip(calls, changes, strict=True):
            if call is None or change.status == "waiting":
                continue
            if change.status == "running":
                call.set_running()
            elif change.status == "cancelled" and call.set_cancelled():
                self._forget(call)
            else:
                self._settle(call, outcomes.read(change))

    def _tell_of(self, end: WorkerEnd) -> None:
        if self._on_worker_end:
            try:
                self._on_worker_end(end)
            except Exception:
                logger.exception("on_worker_end failed")

    def _break_by(self, error: BaseException) -> None:
        """No future may be left waiting for a thread that has gone."""
        if not self._is_over:
            text = str(error) if isinstance(error, RoostError) else repr(error)
            self._break(f"the executor {self._opened.name} cannot go on: {text}")

    def _break(self, fault: str) -> None:
        with self._changed:
            self._fault = self._fault or fault
            self._is_closing = True
            self._unsent.clear()
            unfinished = list(self._unfinished.values())
            self._changed.notify_all()
        for call in unfinished:
            self._settle(call, Outcome(error=BrokenExecutorError(self._fault)))

    def _settle(self, call: _Call, outcome: Outcome) -> None:
        try:
            # The executor may have broken at the same moment.
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                if not call.set_running() or call.future.done():
                    return
                if outcome.error is None:
                    call.future.set_result(outcome.result)
                else:
                    self._failed += 1
                    call.future.set_exception(outcome.error)
        finally:
            self._forget(call)

    def _forget(self, call: _Call) -> None:
        with self._changed:
            if call.number is not None:
                self._sent.pop(call.number, None)
            self._unfinished.pop(call.future, None)
            if not self._unfinished:
                self._changed.notify_all()


_open: set[Calls] = set()


@atexit.register
def _wait_for_all() -> None:
    """As with Python's own executors, a program does not exit before its futures are done."""
    for calls in _open.copy():
        calls.close()
        calls.wait()
