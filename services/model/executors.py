"""Executors, their calls and their workers, as the scheduler's events leave them.

Each change to a call takes the executor's next *version*. So a program that watches from a version is told
what it has missed, whoever has restarted meanwhile.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from roost.events import models as ev
from roost.protocol.executors import CallStatus
from roost.protocol.selection import from_ranges
from roost.services.model.pool import Pool
from roost.services.model.run import Job

MAX_ENDINGS_KEPT = 10_000
_OWN = ev.kinds(ev.ExecutorEvent)
_OF_ALL = _OWN | ev.kinds(ev.JobMatched, ev.RunClosed, ev.JobsHeld, ev.JobsRemoved)


@dataclass(eq=False, slots=True)
class Pack:
    pieces: list[str]
    """Its own comes first."""
    holders: int


@dataclass(eq=False, slots=True)
class Call:
    number: int
    key: str
    pack: Pack | None
    """Of its arguments and, once it has ended, of its result."""
    item: int
    clients: tuple[str, ...]
    status: CallStatus = "waiting"
    worker: Job | None = None
    reason: str | None = None
    retries: int = 0
    alone: bool = False
    version: int = 0
    changed_at: float = 0.0

    @property
    def has_ended(self) -> bool:
        return self.status not in ("waiting", "running")


class RunEnd(NamedTuple):
    outcome: ev.Outcome
    reason: str | None
    machine: str
    exit: ev.ExitAccepted | None


@dataclass(eq=False)
class Worker:
    executor: "Executor"
    job: Job
    client: str
    """The opening that described it."""
    calls: dict[int, Call] = field(default_factory=dict)
    batch: int = 0
    """The version at which it took them; 0 until it has taken any."""
    run_end: RunEnd | None = None
    stopped: ev.JobsHeld | ev.JobsRemoved | None = None

    @property
    def id(self) -> str:
        return "{}.{}".format(*self.job)


class Executor:
    def __init__(self, opened: ev.ExecutorOpened) -> None:
        self.number, self.owner, self.name = opened.executor, opened.owner, opened.name
        self.opened = opened
        self.max_workers = opened.max_workers
        self.was_opened_by_person = False
        # Each opening, and the run that made it.
        self.clients: dict[str, tuple[int, int, int] | None] = {}
        self.version = self.next_call = self.unfinished = 0
        self.used_at = 0.0
        self.calls: dict[int, Call] = {}
        self._by_version: dict[int, Call] = {}
        # The version of the last call to be forgotten. A program that is further behind has missed its end.
        self.forgotten_version = 0
        # In the order of their versions.
        self.ended: OrderedDict[int, Call] = OrderedDict()
        self.waiting: OrderedDict[int, Call] = OrderedDict()
        # Those of them that the last program to open it has asked for. They go first.
        self.wanted: OrderedDict[int, Call] = OrderedDict()
        self.by_key: dict[str, Call] = {}
        self.pieces: Counter[str] = Counter()
        self.workers: dict[Job, Worker] = {}
        # The workers that have no run, and those of which there is news to be looked into.
        self.idle: set[Job] = set()
        self.troubled: set[Job] = set()
        self.endings: deque[tuple[int, ev.ExecutorWorkerEnded]] = deque(maxlen=MAX_ENDINGS_KEPT)
        self.fault: str | None = None
        self.avoided: set[str] = set()
        # What became of the job that opened it, if that ends its calls.
        self.orphaned: str | None = None

    @property
    def is_named(self) -> bool:
        return self.opened.keep_s is not None

    def changed_after(self, version: int, most: int) -> tuple[list[Call], int]:
        """The first calls that have changed since, and the version that they bring a program to."""
        found: list[Call] = []
        while version < self.version and len(found) < most:
            version += 1
            if call := self._by_version.get(version):
                found.append(call)
        return found, version

    def ended_up_to(self, version: int) -> Iterator[Call]:
        return takewhile(lambda call: call.version <= version, self.ended.values())

    def unused_since(self, at: float) -> Iterator[Call]:
        return takewhile(lambda call: call.changed_at < at, self.ended.values())

    def move(self, call: Call, status: CallStatus, at: float) -> None:
        if call.worker:
            del self.workers[call.worker].calls[call.number]
        self.waiting.pop(call.number, None)
        self.wanted.pop(call.number, None)
        call.status, call.worker = status, None
        if status == "waiting":
            self.waiting[call.number] = call
        self.touch(call, at)

    def touch(self, call: Call, at: float) -> None:
        self._by_version.pop(call.version, None)
        self.version += 1
        self._by_version[self.version] = call
        call.version = self.version
        call.changed_at = self.used_at = at
        if call.has_ended:
            self.ended[call.number] = call
            self.ended.move_to_end(call.number)
        elif call.status == "waiting" and self.opened.client in call.clients:
            self.wanted[call.number] = call

    def forget(self, call: Call) -> None:
        self.release(call)
        del self.calls[call.number], self.ended[call.number], self._by_version[call.version]
        if self.by_key.get(call.key) is call:
            del self.by_key[call.key]
        self.forgotten_version = max(self.forgotten_version, call.version)

    def hold(self, pieces: list[str], holders: int) -> Pack:
        if holders:
            self.pieces.update(pieces)
        return Pack(pieces, holders)

    def release(self, call: Call) -> None:
        pack, call.pack = call.pack, None
        if pack is None:
            return
        pack.holders -= 1
        if not pack.holders:
            for piece in pack.pieces:
                self.pieces[piece] -= 1
                if not self.pieces[piece]:
                    del self.pieces[piece]


class Executors:
    def __init__(self) -> None:
        self.live: dict[int, Executor] = {}
        self.by_name: dict[tuple[str, str], Executor] = {}
        self.workers: dict[Job, Worker] = {}
        self.by_parent: dict[Job, set[int]] = {}
        self.next_number = 1
        # Those for which there may be something to do.
        self.with_news: set[int] = set()

    def children_of(self, job: Job) -> Iterator[Executor]:
        return (self.live[number] for number in sorted(self.by_parent.get(job, ())))

    def before(self, pool: Pool, event: ev.Event, at: float) -> None:
        """Call before the pool has applied the event."""
        if type(event) not in (_OF_ALL if self.workers or self.by_parent else _OWN):
            return
        if isinstance(event, ev.ExecutorOpened):
            self._opened(event, at)
        elif isinstance(event, ev.ExecutorEvent):
            self.with_news.add(event.executor)
            self._apply(self.live[event.executor], event, at)
        elif isinstance(event, ev.JobMatched) and (worker := self.workers.get((event.cluster, event.proc))):
            worker.executor.idle.discard(worker.job)
            worker.run_end = None
            self.with_news.add(worker.executor.number)
        elif isinstance(event, ev.RunClosed):
            self._run_closed(pool, event)
        elif isinstance(event, ev.JobsHeld | ev.JobsRemoved):
            for proc in from_ranges(event.procs):
                self._stopped((event.cluster, proc), event)

    def _opened(self, event: ev.ExecutorOpened, at: float) -> None:
        executor = self.live.get(event.executor) or Executor(event)
        self.live[event.executor] = self.by_name[event.owner, event.name] = executor
        self.next_number = max(self.next_number, event.executor + 1)
        self._leave_parent(executor)
        if event.parent:
            self.by_parent.setdefault(event.parent[:2], set()).add(event.executor)
        executor.opened, executor.max_workers, executor.used_at = event, event.max_workers, at
        executor.was_opened_by_person |= event.parent is None
        executor.clients[event.client] = event.parent
        executor.fault, executor.orphaned, executor.avoided = None, None, set()
        executor.troubled |= executor.idle
        executor.wanted.clear()
        self.with_news.add(event.executor)

    def _leave_parent(self, executor: Executor) -> None:
        if (parent := executor.opened.parent) and (siblings := self.by_parent.get(parent[:2])):
            siblings.discard(executor.number)
            if not siblings:
                del self.by_parent[parent[:2]]

    def _apply(self, executor: Executor, event: ev.ExecutorEvent, at: float) -> None:
        match event:
            case ev.CallsSubmitted():
                _submitted(executor, event, at)
            case ev.CallsStarted():
                _started(executor, event, at)
            case ev.CallsRequeued():
                _requeued(executor, event, at)
            case ev.CallsEnded():
                _ended(executor, event, at)
            case ev.CallsForgotten():
                for number in event.calls:
                    executor.forget(executor.calls[number])
            case ev.ExecutorResized():
                executor.max_workers = event.max_workers
            case ev.ExecutorWorkersAdded():
                for job in ((event.workers_cluster, proc) for proc in range(event.count)):
                    executor.workers[job] = self.workers[job] = Worker(executor, job, executor.opened.client)
                    executor.idle.add(job)
            case ev.ExecutorWorkerEnded():
                del executor.workers[event.worker], self.workers[event.worker]
                executor.idle.discard(event.worker)
                executor.troubled.discard(event.worker)
                executor.version += 1
                executor.endings.append((executor.version, event))
                if event.is_fault:
                    executor.fault = event.reason
                if event.avoid:
                    executor.avoided.add(event.avoid)
            case ev.ExecutorDropped():
                del self.live[executor.number], self.by_name[executor.owner, executor.name]
                self._leave_parent(executor)
                for job in executor.workers:
                    del self.workers[job]

    def _run_closed(self, pool: Pool, event: ev.RunClosed) -> None:
        job = event.cluster, event.proc
        if worker := self.workers.get(job):
            run = pool.runs[job]
            worker.run_end = RunEnd(event.outcome, event.reason, run.match.machine, run.exit)
            worker.executor.idle.add(job)
            self._note_trouble(worker)
        for child in self.children_of(job):
            if not child.is_named:
                self._orphan(child, "the run of job {}.{}, which opened it, has ended".format(*job))

    def _stopped(self, job: Job, event: ev.JobsHeld | ev.JobsRemoved) -> None:
        if worker := self.workers.get(job):
            worker.stopped = worker.stopped or event
            self._note_trouble(worker)
        if isinstance(event, ev.JobsRemoved):
            for child in self.children_of(job):
                self._orphan(child, "job {}.{}, which opened it, was removed".format(*job))

    def _note_trouble(self, worker: Worker) -> None:
        worker.executor.troubled.add(worker.job)
        self.with_news.add(worker.executor.number)

    def _orphan(self, executor: Executor, reason: str) -> None:
        executor.orphaned = executor.orphaned or reason
        self.with_news.add(executor.number)


def _submitted(executor: Executor, event: ev.CallsSubmitted, at: float) -> None:
    pack = executor.hold([event.pack, *event.uses], len(event.items))
    # Another user's export has no keys.
    keys = event.keys or [""] * len(event.items)
    for number, (key, item) in enumerate(zip(keys, event.items, strict=True), event.first):
        executor.calls[number] = executor.by_key[key] = call = Call(number, key, pack, item, (event.client,))
        executor.move(call, "waiting", at)
    executor.next_call = event.first + len(event.items)
    executor.unfinished += len(event.items)
    if not executor.workers:
        executor.fault = None
    for number in event.attached:
        call = executor.calls[number]
        call.clients = (event.client,) if call.has_ended else (*call.clients, event.client)
        executor.touch(call, at)


def _started(executor: Executor, event: ev.CallsStarted, at: float) -> None:
    worker = executor.workers[event.worker[:2]]
    for number in event.calls:
        call = executor.calls[number]
        executor.move(call, "running", at)
        call.worker = worker.job
        worker.calls[number] = call
    worker.batch = executor.version
    executor.fault = None


def _requeued(executor: Executor, event: ev.CallsRequeued, at: float) -> None:
    """They go to the front of the line."""
    for number in reversed(event.calls):
        call = executor.calls[number]
        executor.move(call, "waiting", at)
        for line in (executor.waiting, executor.wanted):
            if number in line:
                line.move_to_end(number, last=False)
        call.retries += event.is_retry
        call.alone |= event.alone


def _ended(executor: Executor, event: ev.CallsEnded, at: float) -> None:
    pack = None
    if event.pack:
        pack = executor.hold([event.pack, *event.uses], len(event.calls))
        reporter = executor.calls[event.calls[0]].worker
        if reporter and not executor.workers[reporter].stopped:
            # So the fault of another worker is not that of all.
            executor.fault = None
    for index, number in enumerate(event.calls):
        call = executor.calls[number]
        executor.release(call)
        call.pack, call.reason = pack, event.reason
        call.item = event.items[index] if pack else 0
        executor.move(call, event.outcome, at)
    executor.unfinished -= len(event.calls)
