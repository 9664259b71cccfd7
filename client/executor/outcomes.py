"""Turning the pool's news of a call's end into its future's result or exception."""

import linecache
import re
from typing import Any, NamedTuple

from roost.client.executor.futures import CallError, RemoteTracebackError
from roost.client.executor.runner import values
from roost.client.executor.runner.relay import RefusalError
from roost.events.errors import NoPoolError
from roost.protocol.executors import Change

_FRAME_WITHOUT_SOURCE = re.compile(r'  File "(.*)", line (\d+), in .*\n(?!    )')


class Outcome(NamedTuple):
    result: Any = None
    error: BaseException | None = None


class OutcomeReader:
    """For one batch of news, whose calls share packs."""

    def __init__(self, store: values.Store, executor: str) -> None:
        self._store, self._executor = store, executor
        self._packs: dict[str, list[values.Item]] = {}

    def read(self, change: Change) -> Outcome:
        """It raises only if the pool has gone, since each later call would wait for it as long again."""
        call = f"call {self._executor}:{change.call}"
        item: values.Item = {"values": []}
        try:
            if change.pack:
                item = self._pack(change.pack)[change.place]
            if change.status == "returned":
                return Outcome(values.load(item["values"][0], self._store.get))
            error = self._error(call, change, item)
        except NoPoolError:
            raise
        except Exception as fault:
            error = self._unreadable(call, change, fault)
        if trace := item.get("traceback"):
            # The exception may be of a frozen dataclass.
            object.__setattr__(error, "__cause__", RemoteTracebackError(f"in {call}\n{_with_source(trace)}"))
        return Outcome(error=error)

    def _pack(self, piece: str) -> list[values.Item]:
        if piece not in self._packs:
            self._packs[piece] = self._store.get_pack(piece)
        return self._packs[piece]

    def _error(self, call: str, change: Change, item: values.Item) -> BaseException:
        if change.status != "raised":
            return CallError(f"{call} {change.status}. {change.reason}")
        if not item["values"]:
            return CallError(f"{call} raised {change.reason}, which could not be pickled")
        raised: BaseException = values.load(item["values"][0], self._store.get)
        return raised

    def _unreadable(self, call: str, change: Change, fault: Exception) -> CallError:
        if change.status == "failed":
            return CallError(f"{call} failed. {change.reason}")
        what = f"the {change.reason} that {call} raised" if change.status == "raised" else f"{call}'s result"
        error = CallError(f"cannot read {what}: {fault}")
        if change.status == "returned" and isinstance(fault, RefusalError):
            error.add_note(f"After `roost executor drop {self._executor}`, its calls run afresh.")
        error.__cause__ = fault
        return error


def _with_source(trace: str) -> str:
    """A worker does not have the lines of a notebook's cell, nor a far one those of a script."""

    def add_line(frame: re.Match[str]) -> str:
        line = linecache.getline(frame[1], int(frame[2])).strip()
        return f"{frame[0]}    {line}\n" if line else frame[0]

    return _FRAME_WITHOUT_SOURCE.sub(add_line, trace).rstrip()
