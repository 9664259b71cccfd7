"""`Executor`."""

import concurrent.futures
import itertools
import json
import os
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping
from datetime import timedelta
from typing import Any, ParamSpec, TypeVar

from roost.client import answers
from roost.client.executor import worker_job
from roost.client.executor.calls import Calls
from roost.client.executor.futures import CallFuture, WorkerEnd
from roost.client.executor.link import Link
from roost.client.executor.own_modules import OwnModules
from roost.client.executor.packing import Packed, Packer
from roost.client.progress import DRAW_EVERY_S, ProgressBar
from roost.events.errors import RefusedError
from roost.formats.errors import FormatError
from roost.formats.submit.values import duration
from roost.protocol.executors import Opened

T = TypeVar("T")
Arguments = ParamSpec("Arguments")

# Unlike a generator, one of these does not change what it gave before, or what the function uses.
_INERT = (Collection, itertools.repeat, itertools.product, itertools.combinations, itertools.permutations)


class Executor(concurrent.futures.Executor):
    """Runs Python calls on a pool, in worker jobs that each have the resources given here.

    With a `name` the calls outlive the program, and running it again attaches to them. Their results stay
    for `keep` after they were last asked for. A call that raises or crashes runs up to `retries` more times.
    `time` limits each call. Further keywords, and `commands`, are submit commands for the workers.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        name: str | None = None,
        cpus: int | None = None,
        memory: int | str | None = None,
        disk: int | str | None = None,
        gpus: float | None = None,
        time: float | str | timedelta | None = None,
        retries: int = 0,
        container: str | os.PathLike[str] | None = None,
        python: str | os.PathLike[str] | None = None,
        keep: float | str | timedelta = "7d",
        on_worker_end: Callable[[WorkerEnd], object] | None = None,
        progress: bool = True,
        home: str | os.PathLike[str] | None = None,
        commands: Mapping[str, object] | None = None,
        **more_commands: object,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if retries < 0:
            raise ValueError("retries must not be negative")
        resources = {
            "request_cpus": cpus,
            "request_memory": memory,
            "request_disk": disk,
            "request_gpus": gpus,
            "max_wall_time": time,
            "container_image": container,
        }
        given = {key: value for key, value in resources.items() if value is not None}
        self._link = Link(home)
        job, host, warnings = worker_job.describe(
            {**given, **(commands or {}), **more_commands}, python, self._link.home, self._link.is_relayed
        )
        job = self._link.spooled(job)
        answer = self._link.ask(
            "open",
            name=name,
            submit_host=host,
            job=job.shared,
            variables=json.dumps(job.inherited),
            max_workers=max_workers,
            retries=retries,
            keep_s=_seconds(keep),
        )
        self._opened = Opened(**json.loads(answer))
        self._link.executor = self._opened.executor
        answers.warn(*warnings, *self._opened.warnings)
        self._is_named = name is not None
        self._interpreter = job.inherited[worker_job.INTERPRETER_VARIABLE]
        self._modules = OwnModules()
        self._turns: MutableMapping[str, int] = Counter()
        self._lock = threading.Lock()
        self._calls = Calls(self._link, self._opened, on_worker_end, progress)
        # One that a notebook has let go of ends with its last call.
        weakref.finalize(self, self._calls.close)

    @property
    def name(self) -> str:
        """The one that was given, or one that the pool made up. `roost why` takes it."""
        return self._opened.name

    @property
    def workers(self) -> list[str]:
        """The jobs of the workers that run, as last heard."""
        return list(self._calls.workers)

    def submit(
        self, fn: Callable[Arguments, T], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> CallFuture[T]:
        """Queue `fn(*args, **kwargs)`, as they are now. What cannot be pickled raises `PicklingError`."""
        return self._add(self._packer().pack(fn, args, kwargs))

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """As the standard `map`. Batches size themselves, so `chunksize` has no effect."""
        if chunksize < 1 or (buffersize is not None and buffersize < 1):
            raise ValueError("chunksize and buffersize must be at least 1")
        self._calls.require_open()
        deadline = None if timeout is None else time.monotonic() + timeout
        rows = zip(*iterables, strict=False)
        if buffersize is None and all(isinstance(each, _INERT) for each in iterables):
            packed = self._pack_together(fn, list(rows))
        else:
            packed = (self._packer().pack(fn, row, {}) for row in rows)
        more = (self._add(each) for each in packed)
        futures: deque[CallFuture[T]] = deque()
        try:
            futures.extend(itertools.islice(more, buffersize))
        except BaseException:
            self._calls.cancel(futures)
            raise
        return self._results(futures, more, deadline)

    def resize(self, max_workers: int | None) -> None:
        """Change how many workers there may be. Those over the limit leave after their current call."""
        if max_workers is not None and max_workers < 0:
            raise ValueError("max_workers must not be negative")
        self._calls.require_open()
        self._link.ask("resize", max_workers=max_workers)

    def detach(self) -> None:
        """Leave a named executor's calls to go on without this program. Its unfinished futures fail."""
        if not self._is_named:
            raise RefusedError("only an executor with a name can go on without its program")
        self._calls.detach()
        self.shutdown()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. Even without `wait`, the program does not exit before the futures are done."""
        self._calls.close()
        if cancel_futures:
            self._calls.cancel_all()
        if wait:
            self._calls.wait()

    def _pack_together(self, fn: Callable[..., Any], rows: list[tuple[Any, ...]]) -> Iterator[Packed]:
        """The function, and each value that several calls share, is pickled once."""
        uses = Counter(id(value) for row in rows for value in row)
        packer = self._packer(steady=[id(fn), *(key for key, count in uses.items() if count > 1)])
        return (packer.pack(fn, row, {}) for row in rows)

    def _packer(self, steady: Iterable[int] = ()) -> Packer:
        self._calls.require_open()
        return Packer(self._calls.store, self._modules, self._interpreter, self._is_named, set(steady))

    def _add(self, packed: Packed) -> CallFuture[Any]:
        # The same call twice runs twice, as a simulation needs, and each is known again by its turn.
        with self._lock:
            self._turns[packed.digest] += 1
            return self._calls.add(f"{packed.digest}.{self._turns[packed.digest]}", packed)

    def _results(
        self, futures: deque[CallFuture[T]], more: Iterator[CallFuture[T]], deadline: float | None
    ) -> Iterator[T]:
        try:
            with self._calls.progress_bar() as bar:
                while futures:
                    self._wait_for(futures[0], deadline, bar)
                    futures.extend(itertools.islice(more, 1))
                    if len(futures) == 1:
                        # A notebook keeps the bar as it was last drawn.
                        self._calls.show(bar)
                    yield futures.popleft().result()
        finally:
            self._calls.cancel(futures)

    def _wait_for(self, future: CallFuture[Any], deadline: float | None, bar: ProgressBar) -> None:
        while not future.done():
            left_s = DRAW_EVERY_S if deadline is None else deadline - time.monotonic()
            if left_s <= 0:
                raise TimeoutError
            concurrent.futures.wait([future], min(left_s, DRAW_EVERY_S))
            self._calls.show(bar)


def _seconds(keep: float | str | timedelta) -> float:
    if isinstance(keep, timedelta):
        return keep.total_seconds()
    seconds = duration(keep) if isinstance(keep, str) else keep
    if not isinstance(seconds, int | float):
        raise FormatError(f"keep is {keep!r}. A time reads like 90, 90s, 15m, 1.5h or 2d")
    return float(seconds)
