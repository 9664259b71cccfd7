"""A worker's main process. It takes batches of calls, and has a child run them one at a time.

So it knows which call a crash belongs to, and still has the results before it. A batch is sized to last
`BATCH_S`. One that lasts much longer is cut short, so that no result or call waits behind a slow one.
"""

import contextlib
import json
import os
import pickle
import select
import shutil
import signal
import tempfile
import time
import traceback
from collections import deque
from typing import NamedTuple

from . import calling, relay, values
from .calling import Outcome
from .values import Item

BATCH_S, CUT_SHORT_S = 0.1, 0.3
MAX_BATCH_CALLS, MAX_GROWTH = 1000, 8
LOOK_S = 0.5


def main(folder: str) -> None:
    """`folder` is the worker's own, and is deleted at the end."""
    os.mkdir(cache := os.path.join(folder, "pieces"))
    worker, most, idle_since = _Worker(cache), 1, time.monotonic()
    while True:
        taken = json.loads(relay.ask("take", most=most, idle_s=time.monotonic() - idle_since))
        if taken["calls"]:
            most = worker.run(taken["batch"], deque(taken["calls"]))
            idle_since = time.monotonic()
        elif taken["leave"]:
            worker.end_child()
            shutil.rmtree(folder, ignore_errors=True)
            return


class _Ended(NamedTuple):
    call: int
    outcome: Outcome
    seconds: float


class _Worker:
    def __init__(self, cache: str) -> None:
        self._cache, self._store = cache, values.Store(relay.ask)
        self._child: _Child | None = None
        self._pack: tuple[str, list[Item]] = "", []
        self._batch = 0
        self._ended: list[_Ended] = []

    def run(self, batch: int, calls: deque[tuple[int, str, int]]) -> int:
        """Returns how many calls to ask for next."""
        self._batch = batch
        began = time.monotonic()
        done = size = pieces = 0
        while calls:
            number, pack, place = calls.popleft()
            call_began = time.monotonic()
            outcome = self._call(pack, place, began + CUT_SHORT_S, calls)
            pieces += len(values.pieces_of(outcome.item))
            if self._ended and pieces > values.MAX_PIECES:
                self._report(calls)
            self._ended.append(_Ended(number, outcome, time.monotonic() - call_began))
            done += 1
            size += values.inline_bytes(outcome.item) + len(outcome.item.get("traceback", ""))
            if time.monotonic() > began + CUT_SHORT_S or size > values.PACK_INLINE_BYTES:
                break
        took_s = max(1e-6, time.monotonic() - began)
        self._report(calls)
        return max(1, min(int(done * BATCH_S / took_s), done * MAX_GROWTH, MAX_BATCH_CALLS))

    def end_child(self) -> None:
        if self._child:
            self._child.end()
        self._child = None

    def _call(self, pack: str, place: int, cut_at: float, rest: deque[tuple[int, str, int]]) -> Outcome:
        try:
            if self._pack[0] != pack:
                self._pack = pack, self._store.get_pack(pack)
        except relay.RefusalError as error:
            return calling.failure(f"Its arguments could not be fetched: {error}")
        item = self._pack[1][place]
        if self._child and not self._child.accepts(item):
            self.end_child()
        if self._child is None:
            self._child = _Child(self._cache)
        child = self._child
        child.begin(item)
        if (outcome := child.outcome(max(0, cut_at - time.monotonic()))) is None:
            self._report(rest)
        while outcome is None:
            outcome = child.outcome(LOOK_S)
        return outcome

    def _report(self, unbegun: deque[tuple[int, str, int]]) -> None:
        """Tell of the calls that have ended, and give back the rest."""
        ended, self._ended = self._ended, []
        given_back = [number for number, _, _ in unbegun]
        unbegun.clear()
        pack: str | None = None
        uses: list[str] = []
        try:
            if ended:
                pack, uses = self._store.put_pack([each.outcome.item for each in ended])
        except relay.RefusalError as error:
            failure = calling.failure(f"Its result could not be stored: {error}")
            ended = [each._replace(outcome=failure) for each in ended]
        rows = [(call, outcome.status, outcome.reason, seconds) for call, outcome, seconds in ended]
        if rows or given_back:
            relay.ask("report", batch=self._batch, ended=rows, pack=pack, uses=uses, given_back=given_back)


def _modules_of(item: Item) -> dict[str, list[values.Parts]]:
    return {name: [item["values"][place] for place in places] for name, places in item["modules"].items()}


class _Child:
    def __init__(self, cache: str) -> None:
        self._modules: dict[str, list[values.Parts]] = {}
        self._status: int | None = None
        self._crash_file = tempfile.TemporaryFile()  # noqa: SIM115
        (their_orders, orders), (outcomes, their_outcomes) = os.pipe(), os.pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                os.close(orders)
                os.close(outcomes)
                calling.serve(open(their_orders, "rb"), open(their_outcomes, "wb"), cache, self._crash_file)  # noqa: SIM115
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        os.close(their_orders)
        os.close(their_outcomes)
        self._orders, self._outcomes = open(orders, "wb"), open(outcomes, "rb")  # noqa: SIM115

    def accepts(self, item: Item) -> bool:
        """Not if it has died, or has imported another version of one of the call's modules."""
        sent = _modules_of(item).items()
        return self._is_alive() and all(self._modules.get(name, parts) == parts for name, parts in sent)

    def begin(self, item: Item) -> None:
        self._modules |= _modules_of(item)
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(item, self._orders)
            self._orders.flush()

    def outcome(self, patience_s: float) -> Outcome | None:
        # What the call started may keep the pipe open after a crash.
        if select.select([self._outcomes], [], [], patience_s)[0]:
            with contextlib.suppress(EOFError, pickle.UnpicklingError):
                found: Outcome = pickle.load(self._outcomes)
                return found
            self._status = os.waitpid(self._pid, 0)[1]
        elif self._is_alive():
            return None
        return self._crash()

    def _crash(self) -> Outcome:
        code = os.waitstatus_to_exitcode(self._status or 0)
        self._crash_file.seek(0)
        trace = self._crash_file.read(calling.MAX_TRACEBACK_CHARS).decode(errors="replace")
        if code >= 0:
            return calling.failure(f"Its process exited with code {code}", trace)
        return calling.failure(f"Its process was killed by signal {-code} ({signal.strsignal(-code)})", trace)

    def end(self) -> None:
        if self._is_alive():
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        for file in (self._orders, self._outcomes, self._crash_file):
            with contextlib.suppress(OSError):
                file.close()

    def _is_alive(self) -> bool:
        if self._status is None and (ended := os.waitpid(self._pid, os.WNOHANG))[0]:
            self._status = ended[1]
        return self._status is None
