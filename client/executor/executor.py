"""`Executor`."""

import atexit
import concurrent.futures
import itertools
import json
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any, ParamSpec, TypeVar

from roost.client import answers
from roost.client.executor import worker_job
from roost.client.executor.futures import CallFuture, Calls, WorkerEnd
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

# Iterating over one of these runs none of the caller's code, which might change an argument meanwhile.
_INERT = (list, tuple, range, itertools.repeat)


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
        gpus: int | None = None,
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
        wishes = {"request_cpus": cpus, "request_memory": memory, "request_disk": disk, "request_gpus": gpus}
        asked = {**wishes, "max_wall_time": time, "container_image": container}
        given = {key: value for key, value in asked.items() if value is not None}
        self._link = link = Link(home)
        job, host, warnings = worker_job.describe(
            {**given, **(commands or {}), **more_commands}, python, link.home, link.is_relayed
        )
        answer = link.ask(
            "open",
            name=name,
            submit_host=host,
            job=job.shared,
            variables=json.dumps(job.inherited),
            max_workers=max_workers,
            retries=retries,
            keep_s=_seconds(keep),
        )
        opened = Opened(**json.loads(answer))
        answers.warn(*warnings, *opened.warnings)
        link.executor, self._name, self._pool_cpus = opened.executor, opened.name, opened.cpus
        self._interpreter, self._is_named = job.inherited[worker_job.INTERPRETER_VARIABLE], name is not None
        self._modules, self._progress, self._pid = OwnModules(), progress, os.getpid()
        self._repeats: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._calls = Calls(link, opened, on_worker_end)
        atexit.register(self._at_exit)

    @property
    def name(self) -> str:
        """The one that was given, or one that the pool made up. `roost why` takes it."""
        return self._name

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
        rows: Iterable[tuple[Any, ...]] = zip(*iterables, strict=False)
        # A generator may change what it gave before, or what the function uses.
        packer = None
        if buffersize is None and all(type(each) in _INERT for each in iterables):
            rows = list(rows)
            uses = Counter(id(value) for row in rows for value in row)
            packer = self._packer({id(fn), *(key for key, count in uses.items() if count > 1)})
        more = (self._add((packer or self._packer()).pack(fn, row, {})) for row in rows)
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
        calls = self._calls
        calls.close()
        if cancel_futures:
            calls.cancel(calls.unfinished.copy())
        if wait and not calls.is_own_thread:
            with ProgressBar(self._name, enabled=self._progress) as bar:
                while not calls.ended.wait(DRAW_EVERY_S):
                    self._show(bar)
                self._show(bar)
            atexit.unregister(self._at_exit)

    def _at_exit(self) -> None:
        if os.getpid() == self._pid:
            self.shutdown()

    def _packer(self, steady: Iterable[int] = ()) -> Packer:
        self._calls.require_open()
        return Packer(self._calls.store, self._modules, self._interpreter, self._is_named, set(steady))

    def _add(self, packed: Packed) -> CallFuture[Any]:
        # The same call twice runs twice, as a simulation needs, and each is known again by its turn.
        with self._lock:
            self._repeats[packed.digest] += 1
            return self._calls.add(f"{packed.digest}.{self._repeats[packed.digest]}", packed)

    def _results(
        self, futures: deque[CallFuture[T]], more: Iterator[CallFuture[T]], deadline: float | None
    ) -> Iterator[T]:
        try:
            with ProgressBar(self._name, enabled=self._progress) as bar:
                while futures:
                    while not futures[0].done():
                        left_s = DRAW_EVERY_S if deadline is None else deadline - time.monotonic()
                        if left_s <= 0:
                            raise TimeoutError
                        concurrent.futures.wait([futures[0]], min(left_s, DRAW_EVERY_S))
                        self._show(bar)
                    futures.extend(itertools.islice(more, 1))
                    self._show(bar) if len(futures) == 1 else None
                    yield futures.popleft().result()
        finally:
            self._calls.cancel(futures)

    def _show(self, bar: ProgressBar) -> None:
        calls = self._calls
        note = f"{len(calls.workers)} worker(s)" + (f", {calls.failed} failed" if calls.failed else "")
        bar.update(calls.submitted - len(calls.unfinished), calls.submitted, note)


def _seconds(keep: float | str | timedelta) -> float:
    seconds = (
        keep.total_seconds()
        if isinstance(keep, timedelta)
        else duration(keep)
        if isinstance(keep, str)
        else keep
    )
    if not isinstance(seconds, int | float):
        raise FormatError(f"keep is {keep!r}. A time reads like 90, 90s, 15m, 1.5h or 2d")
    return float(seconds)
