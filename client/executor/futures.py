"""What an executor gives its program: futures, and the errors that they may hold."""

import concurrent.futures
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from roost.events.errors import RoostError

T = TypeVar("T")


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

    def __init__(self, ask_to_cancel: Callable[[list["CallFuture[Any]"]], None]) -> None:
        super().__init__()
        self._ask_to_cancel = ask_to_cancel

    def cancel(self) -> bool:
        """Only the pool knows whether a worker has taken the call, so this asks it."""
        self._ask_to_cancel([self])
        return self.cancelled()
