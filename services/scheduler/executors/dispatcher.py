"""The part of the scheduler's core that takes executors' requests, and lets their time pass."""

import math
import re
from collections.abc import Iterator

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.protocol import executors as requests
from roost.protocol.calls import Caller
from roost.protocol.commands import Describe
from roost.protocol.executors import ExecutorRequest
from roost.services.model.cluster import PARALLEL_UNIVERSE, SCHEDULER_UNIVERSE
from roost.services.model.executors import Executor, Executors, Worker
from roost.services.model.matching.admission import DURATION_LIMITS
from roost.services.model.run import Job, Run
from roost.services.model.world import World
from roost.services.runtime.core import answered
from roost.services.scheduler.commands import submissions
from roost.services.scheduler.executors import calls, nesting, workers
from roost.services.scheduler.executors.calls import about

# An executor without a name ends when its program has been silent for this long.
LEASE_S = 900
# A program that was heard this lately still wants its calls, whoever else cancels them.
LISTENING_S = 5
# A worker takes no call after its turn, so that its slot is shared fairly. Nor does it idle for long.
TURN_S = 300
IDLE_S, IDLE_IF_WANTED_S = 30, 1
MAX_EXECUTORS_OF_USER = 10_000
MAX_KEEP_S = 3650 * 86400
MAX_CLIENT_CHARS = 64
# These limit a run, and a call must not be stopped for the time that others took.
_LIMITS = (*DURATION_LIMITS, "MaxCpuTime")

COMMANDS = (ExecutorRequest, requests.DropExecutor)


class Dispatcher:
    def __init__(self, world: World, executors: Executors) -> None:
        self._world, self.executors = world, executors
        # What is not in the log. A new scheduler gives every program a whole lease.
        self._began_at = math.inf
        self._heard_at: dict[int, dict[str, float]] = {}
        self._closed: set[str] = set()
        self._leaving: dict[int, set[Job]] = {}
        self._with_parents: set[int] = set()

    def carry_out(
        self, request: ExecutorRequest | requests.DropExecutor, caller: Caller, now: float
    ) -> Iterator[ev.Event]:
        if isinstance(request, requests.DropExecutor):
            return self._drop(request, caller, now)
        if isinstance(request, requests.OpenExecutor):
            return self._open(request, caller, now)
        if isinstance(request, requests.TakeCalls):
            return self._take(request, caller, now)
        if isinstance(request, requests.ReportCalls):
            return self._report(request, caller, now)
        return self._for_program(self.executor_of(request, caller, now, of_worker=False), request, now)

    def executor_of(
        self, request: ExecutorRequest, caller: Caller, now: float, of_worker: bool = True
    ) -> Executor:
        """The one that the caller may use. A job may use those that it opened, or works for."""
        if of_worker and not request.client and (worker := self.worker_of(request, caller)):
            return worker.executor
        run, executor = self._run_of(request, caller), self.executors.live.get(request.executor)
        if executor is None or executor.owner != caller.user or request.client not in executor.clients:
            raise RefusedError("the executor has been dropped")
        if run and executor.clients[request.client] != run.match.run_id:
            raise RefusedError(f"job {run.id} did not open that executor")
        self._heard_at.setdefault(executor.number, {})[request.client] = self._world.pool.steady(now)
        return executor

    def worker_of(self, request: ExecutorRequest, caller: Caller) -> Worker | None:
        run = self._run_of(request, caller)
        return self.executors.workers.get(run.job) if run else None

    def is_to_leave(self, worker: Worker) -> bool:
        return worker.job in self._leaving.get(worker.executor.number, ())

    def tend(self, now: float) -> Iterator[ev.Event]:
        """Before matching. Each event must be applied before the next is asked for."""
        executors = self.executors
        while executors.with_news:
            executors.with_news.remove(number := min(executors.with_news))
            if executor := executors.live.get(number):
                if leaving := self._leaving.get(number):
                    leaving -= executor.troubled
                if executor.opened.parent:
                    self._with_parents.add(number)
                yield from workers.tend(self._world, executor, now)

    def lend(self, now: float) -> Iterator[ev.Event]:
        """After matching, for the workers that found no room."""
        while self._with_parents:
            self._with_parents.remove(number := min(self._with_parents))
            if executor := self.executors.live.get(number):
                yield from nesting.lend(self._world, executor, now)

    def tick(self, now: float) -> Iterator[ev.Event]:
        live = self.executors.live
        for gone in (self._heard_at.keys() | self._leaving.keys()) - live.keys():
            self._heard_at.pop(gone, None)
            self._leaving.pop(gone, None)
        self._began_at = min(self._began_at, self._world.pool.steady(now))
        for executor in list(live.values()):
            if executor.waiting:
                self.executors.with_news.add(executor.number)
            yield from self._expire(executor, now)
        self._closed &= {executor.opened.client for executor in live.values()}
        yield from nesting.break_deadlock(self._world, self.executors, now)

    def _expire(self, executor: Executor, now: float) -> Iterator[ev.Event]:
        pool, keep_s = self._world.pool, executor.opened.keep_s
        steady = pool.steady(now)
        silent_s = steady - max(self._heard_at.get(executor.number, {}).values(), default=self._began_at)
        if keep_s is None:
            if silent_s > LEASE_S:
                yield from workers.drop(pool, executor, f"its program was silent for {LEASE_S} s", now)
        elif silent_s > LISTENING_S and not executor.unfinished:
            if steady - executor.used_at > keep_s:
                yield from workers.drop(pool, executor, "it was not used for as long as it is kept", now)
            else:
                yield from calls.forget(executor, executor.unused_since(steady - keep_s), now)

    def _run_of(self, request: ExecutorRequest, caller: Caller) -> Run | None:
        if request.run is None and not caller.is_service:
            return None
        run = self._world.pool.runs.get(request.run[:2]) if request.run and caller.is_service else None
        if run is None or run.match.run_id != request.run or run.owner != caller.user:
            raise RefusedError("only its machine may speak for a run, and only while the run lasts")
        return run

    def _open(self, request: requests.OpenExecutor, caller: Caller, now: float) -> Iterator[ev.Event]:
        executors, user, run = self.executors, caller.user, self._run_of(request, caller)
        _check_not_removed(run)
        _check_opening(request)
        submissions.described(
            self._world.pool, Describe(0, 0, 1, request.job, {}), 0, self._world.settings, user, now
        )
        if self.opened_by(request.client, user):
            return
        known = executors.by_name.get((user, request.name or ""))
        if not known and sum(each.owner == user for each in executors.live.values()) >= MAX_EXECUTORS_OF_USER:
            raise RefusedError(f"a user has at most {MAX_EXECUTORS_OF_USER:,} executors; drop some")
        number = known.number if known else executors.next_number
        yield calls.within_limit(
            ev.ExecutorOpened(
                occurred_at=now,
                executor=number,
                owner=user,
                name=request.name or f"executor-{number}",
                client=request.client,
                parent=request.run,
                submit_host=request.submit_host[: submissions.MAX_HOST_CHARS],
                job=request.job,
                inherited=request.variables,
                max_workers=request.max_workers,
                retries=request.retries,
                keep_s=request.keep_s if request.name else None,
            )
        )
        self._heard_at.setdefault(number, {})[request.client] = self._world.pool.steady(now)

    def opened_by(self, client: str, user: str) -> Executor | None:
        found = (each for each in reversed(self.executors.live.values()) if client in each.clients)
        return next((each for each in found if each.owner == user), None)

    def _drop(self, request: requests.DropExecutor, caller: Caller, now: float) -> Iterator[ev.Event]:
        owner = request.owner or caller.user
        if owner != caller.user:
            caller.require_administrator()
        if (executor := self.executors.by_name.get((owner, request.name))) is None:
            raise RefusedError(f"{owner} has no executor called {request.name[:80]}")
        yield from workers.drop(self._world.pool, executor, f"dropped by user {caller.user}", now)
        yield answered(caller, "drop", {}, now)

    def _for_program(self, executor: Executor, request: ExecutorRequest, now: float) -> Iterator[ev.Event]:
        match request:
            case requests.SubmitCalls():
                _check_pieces([request.pack, *request.uses])
                if request.run:
                    _check_not_removed(self._world.pool.runs.get(request.run[:2]))
                yield from calls.submit(executor, request, now)
            case requests.CancelCalls():
                yield from self._cancel(executor, request, now)
            case requests.WatchCalls():
                _check_version(executor, request.version)
                if not executor.is_named:
                    yield from calls.forget(executor, executor.ended_up_to(request.version), now)
            case requests.ResizeExecutor():
                _check_size(request.max_workers)
                yield ev.ExecutorResized(**about(executor, now), max_workers=request.max_workers)
            case requests.CloseExecutor() if executor.is_named:
                self._closed.add(request.client)
                del self._heard_at[executor.number][request.client]
            case requests.CloseExecutor():
                yield from workers.drop(self._world.pool, executor, "its program shut it down", now)

    def _cancel(self, executor: Executor, request: requests.CancelCalls, now: float) -> Iterator[ev.Event]:
        since = self._world.pool.steady(now) - LISTENING_S
        listening = {client for client, at in self._heard_at[executor.number].items() if at > since}
        others = listening - {request.client}
        waiting = filter(None, map(executor.waiting.get, dict.fromkeys(request.calls)))
        unwanted = (call for call in waiting if others.isdisjoint(call.clients))
        yield from calls.end(executor, unwanted, "cancelled", "Its program cancelled it", now)

    def _report(self, request: requests.ReportCalls, caller: Caller, now: float) -> Iterator[ev.Event]:
        if worker := self.worker_of(request, caller):
            _check_pieces([request.pack, *request.uses] if request.pack else request.uses)
            yield from calls.report(worker, request, now)

    def _take(self, request: requests.TakeCalls, caller: Caller, now: float) -> Iterator[ev.Event]:
        if (worker := self.worker_of(request, caller)) is None:
            return
        run, executor = self._world.pool.runs[worker.job], worker.executor
        if worker.calls or run.eviction or self.is_to_leave(worker):
            return
        is_limited = any(name in executor.opened.job for name in _LIMITS)
        if self._has_served(worker, run, request.idle_s, now) or (is_limited and worker.batch):
            self._leaving.setdefault(executor.number, set()).add(worker.job)
        else:
            yield from calls.start(worker, run, 1 if is_limited else request.most, now)

    def _has_served(self, worker: Worker, run: Run, idle_s: float, now: float) -> bool:
        pool, executor = self._world.pool, worker.executor
        staying = len(executor.workers) - len(executor.idle) - len(self._leaving.get(executor.number, ()))
        if worker.client != executor.opened.client:
            return True
        if executor.max_workers is not None and staying > executor.max_workers:
            return True
        if executor.waiting:
            is_over = now - (run.started_at or now) > TURN_S or pool.machines[run.match.machine].drain_reason
            # One that has its parent's cpus keeps nobody waiting, and after a fault none would follow it.
            return bool(is_over and worker.batch and not run.lenders and not executor.fault)
        is_wanted = pool.jobs_by_owner.total() > len(pool.runs)
        return worker.client in self._closed or idle_s > (IDLE_IF_WANTED_S if is_wanted else IDLE_S)


def _check_opening(request: requests.OpenExecutor) -> None:
    if request.name is not None and not re.fullmatch(requests.NAME_PATTERN, request.name):
        raise RefusedError(
            f"{request.name[:80]!r} cannot name an executor: begin with a letter, and use up to 63 letters, "
            "digits, dots, dashes and underscores. Names such as executor-1 are the pool's"
        )
    if not 0 < len(request.client) <= MAX_CLIENT_CHARS or not 0 <= request.retries < 2**31:
        raise RefusedError("an executor needs a client's id, and retries that are not negative")
    if not 0 < request.keep_s <= MAX_KEEP_S:
        raise RefusedError("results are kept for more than 0 seconds, and at most ten years")
    if request.job.get("JobUniverse") in (SCHEDULER_UNIVERSE, PARALLEL_UNIVERSE):
        raise RefusedError("an executor's workers cannot be of the scheduler or the parallel universe")
    _check_size(request.max_workers)


def _check_not_removed(run: Run | None) -> None:
    if run and run.eviction and run.eviction.cause == "removed":
        raise RefusedError(f"job {run.id} has been removed")


def _check_version(executor: Executor, version: int) -> None:
    """A program that cannot be told all that it has missed would wait for ever."""
    if version > executor.version:
        raise RefusedError("the pool has been restored from a backup that lacks some of its calls")
    if version < executor.forgotten_version:
        raise RefusedError("results were deleted while this program was away for longer than they are kept")


def _check_size(max_workers: int | None) -> None:
    if not 0 <= (max_workers or 0) < 2**31:
        raise RefusedError("max_workers must be from 0 to 2,147,483,647")


def _check_pieces(pieces: list[str]) -> None:
    if len(pieces) > requests.MAX_PIECES + 1 or not all(
        re.fullmatch(requests.PIECE_PATTERN, each) for each in pieces
    ):
        raise RefusedError(f"a pack refers to at most {requests.MAX_PIECES:,} pieces, each by its name")
