"""A joblib backend that sends each task to an `Executor`. Only this module needs joblib."""

from collections import ChainMap, Counter
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib.parallel import ParallelBackendBase, SequentialBackend

from roost.client.executor.executor import Executor


class _LoopExecutor(Executor):
    """For one use of `Parallel`. Turns count on from the last, so an equal loop gets results of its own."""

    def __init__(self, turns: Counter[str], options: dict[str, Any]) -> None:
        super().__init__(**options)
        self.turns_taken: dict[str, int] = {}
        self._turns = ChainMap(self.turns_taken, turns)
        self.pool_cpus = self._opened.cpus or 1


class Backend(ParallelBackendBase):  # type: ignore[misc]
    """Each use of `Parallel` opens an executor. Tasks are not grouped here, so each keeps its identity."""

    default_n_jobs = -1
    supports_retrieve_callback = True
    uses_threads = supports_sharedmem = False

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        self._options = options
        self._turns: Counter[str] = Counter()
        self._executor: _LoopExecutor | None = None
        self._futures: set[Future[Any]] = set()
        self._pool_cpus = 0
        self._is_aborted = False

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        if not self._pool_cpus:
            with _LoopExecutor(self._turns, self._options | {"name": None}) as probe:
                self._pool_cpus = probe.pool_cpus
        # With 1, joblib would run the tasks itself.
        return max(2, self._options.get("max_workers") or self._pool_cpus)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **_: Any) -> int:
        self.parallel = parallel
        if n_jobs not in (0, 1):
            limit = {"max_workers": n_jobs if n_jobs > 0 else None}
            self._executor = _LoopExecutor(self._turns, limit | self._options)
            self._pool_cpus = self._executor.pool_cpus
        return self.effective_n_jobs(n_jobs)

    def submit(self, func: Any, callback: Callable[[Future[Any]], object] | None = None) -> Future[Any]:
        try:
            if self._executor is None:
                raise RuntimeError("the loop has ended")
            future: Future[Any] = self._executor.submit(func)
        except Exception as error:
            # joblib also submits from callbacks, where an exception would be lost and it would wait for ever.
            future = Future()
            future.set_exception(error)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        if callback:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def get_nested_backend(self) -> tuple[Any, None]:
        return SequentialBackend(nesting_level=(self.nesting_level or 0) + 1), None

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self._is_aborted = True
        for future in self._futures.copy():
            future.cancel()

    def terminate(self) -> None:
        if self._executor:
            self._executor.shutdown(wait=not self._futures)
            # A loop that failed or was interrupted is resumed when it is run again.
            if not self._is_aborted:
                for digest, turn in self._executor.turns_taken.items():
                    self._turns[digest] = turn
        self._executor, self._futures, self._is_aborted = None, set(), False
