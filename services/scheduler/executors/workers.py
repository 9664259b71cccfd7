"""Keeping as many workers as an executor's calls need, and what a worker's end means for those calls.

It all follows from state, so calls go on without the program that submitted them.
"""

import signal
from collections.abc import Iterator

from roost.events import models as ev
from roost.events.actors import BY_POLICY, BY_POOL
from roost.events.errors import RefusedError
from roost.formats.classad import ClassAd, Stored
from roost.protocol import commands, executors, object_names
from roost.protocol.commands import MAX_REASON_CHARS
from roost.services.model.executors import Executor, RunEnd, Worker
from roost.services.model.job_spans import JobSpan, spans
from roost.services.model.matching import fit
from roost.services.model.pool import Pool
from roost.services.model.run import Job, Machine
from roost.services.model.world import World
from roost.services.scheduler.commands import submissions
from roost.services.scheduler.executors import calls
from roost.services.scheduler.executors.calls import about
from roost.services.scheduler.jobs import changes

BY_EXECUTOR = "executor"
MAX_ADDED_AT_ONCE = 1000


def tend(world: World, executor: Executor, now: float) -> Iterator[ev.Event]:
    """Each event must be applied before the next is asked for."""
    if reason := executor.orphaned:
        executor.orphaned = None
        if executor.is_named:
            yield from stop(world.pool, executor, reason, now)
        else:
            yield from drop(world.pool, executor, reason, now)
        return
    while executor.troubled:
        executor.troubled.remove(job := min(executor.troubled))
        yield from _review(world, executor.workers[job], now)
    limit = executor.unfinished if executor.max_workers is None else executor.max_workers
    lacking = (min(limit, executor.unfinished) if executor.waiting else 0) - len(executor.workers)
    if lacking < 0:
        for job in sorted(executor.idle)[lacking:]:
            yield from _remove(world.pool, job, "its executor does not need it", now)
    elif executor.fault and not executor.workers:
        yield from calls.end(executor, executor.waiting.values(), "failed", executor.fault, now)
    elif lacking and not executor.idle and not executor.fault:
        # Doubling fills a large pool quickly, and leaves few jobs waiting in a small one.
        yield from _add(world, executor, min(lacking, len(executor.workers) or 1, MAX_ADDED_AT_ONCE), now)


def stop(pool: Pool, executor: Executor, reason: str, now: float) -> Iterator[ev.Event]:
    unfinished = (call for call in executor.calls.values() if not call.has_ended)
    yield from calls.end(executor, unfinished, "failed", f"The executor was stopped: {reason}", now)
    for job in list(executor.workers):
        yield from _remove(pool, job, f"its executor was stopped: {reason}", now)


def drop(pool: Pool, executor: Executor, reason: str, now: float) -> Iterator[ev.Event]:
    """Workers that have nothing to do leave by themselves, and so complete."""
    if executor.unfinished:
        yield from stop(pool, executor, reason, now)
    for job in sorted(executor.idle):
        yield from _remove(pool, job, "its executor does not need it", now)
    yield ev.ExecutorDropped(**about(executor, now), reason=reason)


def description(executor: Executor, cluster: int, count: int) -> commands.Describe:
    job: dict[str, Stored] = {"JobBatchName": executor.name, **executor.opened.job}
    job["RoostExecutor"] = executor.name
    if executor.avoided:
        job["AvoidMachines"] = ",".join(sorted(executor.avoided))
    return commands.Describe(cluster, 0, count, job, {})


def verdicts(
    world: World, executor: Executor, now: float
) -> Iterator[tuple[Machine, fit.Fit | fit.Obstacle]]:
    """Whether each machine that is present could run a worker, were it empty."""
    job = submissions.with_default_requests(description(executor, 0, 1), world.settings)[0]
    ad = ClassAd.from_stored(job | {"Owner": executor.owner})
    present = (machine for machine in world.pool.machines.values() if machine.absent_reason is None)
    return ((machine, fit.judge(ad, machine, now)) for machine in present)


def _add(world: World, executor: Executor, count: int, now: float) -> Iterator[ev.Event]:
    pool, owner, number = world.pool, executor.owner, world.pool.next_cluster
    try:
        part = description(executor, number, count)
        described = submissions.described(pool, part, 0, world.settings, owner, now)
    except RefusedError as error:
        if not executor.workers:
            reason = f"No worker can be submitted: {error}"
            yield from calls.end(executor, executor.waiting.values(), "failed", reason, now)
        return
    yield ev.ClusterReserved(
        occurred_at=now, cluster=number, owner=owner, submit_host=executor.opened.submit_host
    )
    yield described.model_copy(
        update={"environment": object_names.piece_name(owner, executor.opened.inherited)}
    )
    yield from submissions.submit(pool, commands.Submit(number, count), owner, now)
    yield ev.ExecutorWorkersAdded(**about(executor, now), workers_cluster=number, count=count)


def _in_queue(pool: Pool, job: Job) -> list[JobSpan]:
    cluster = pool.clusters.get(job[0])
    found = spans(cluster, job[1], job[1]) if cluster else ()
    return [span for span in found if span.status not in ("completed", "removed")]


def _remove(pool: Pool, job: Job, reason: str, now: float) -> Iterator[ev.Event]:
    yield from changes.remove(pool, _in_queue(pool, job), changes.Cause(BY_EXECUTOR, reason, now))


def _review(world: World, worker: Worker, now: float) -> Iterator[ev.Event]:
    pool, executor, job = world.pool, worker.executor, worker.job
    if job in pool.runs:
        return
    is_current = worker.client == executor.opened.client
    if not worker.stopped and _in_queue(pool, job):
        # It was evicted or lost, or its own policy runs it again.
        if worker.calls:
            reason = f"worker {worker.id} was interrupted: {worker.run_end and worker.run_end.reason}"
            yield ev.CallsRequeued(
                **about(executor, now), calls=list(worker.calls), reason=reason[:MAX_REASON_CHARS]
            )
        if not is_current:
            yield from _remove(
                pool, job, "its executor was opened again, and describes its workers anew", now
            )
        return
    trouble = _trouble(worker)
    by_user = worker.stopped is not None and worker.stopped.by not in (BY_POLICY, BY_POOL, BY_EXECUTOR)
    yield from _settle_calls(worker, trouble or f"Worker {worker.id} left", by_user, now)
    if isinstance(worker.stopped, ev.JobsHeld):
        yield from _remove(pool, job, f"its calls were told that it was held: {worker.stopped.reason}", now)
    is_fault = by_user or (trouble is not None and is_current and not worker.batch)
    avoid = None
    if is_fault and not by_user and worker.run_end:
        tried = {*executor.avoided, worker.run_end.machine}
        fits = (each.name for each, found in verdicts(world, executor, now) if isinstance(found, fit.Fit))
        avoid = worker.run_end.machine if any(name not in tried for name in fits) else None
    yield ev.ExecutorWorkerEnded(
        **about(executor, now), worker=job, reason=trouble, is_fault=is_fault and not avoid, avoid=avoid
    )


def _settle_calls(worker: Worker, reason: str, by_user: bool, now: float) -> Iterator[ev.Event]:
    executor, numbers = worker.executor, list(worker.calls)
    if len(numbers) > 1:
        yield ev.CallsRequeued(**about(executor, now), calls=numbers, reason=reason, alone=not by_user)
    elif numbers and not by_user and worker.calls[numbers[0]].retries < executor.opened.retries:
        yield ev.CallsRequeued(**about(executor, now), calls=numbers, reason=reason, is_retry=True)
    else:
        yield from calls.end(executor, worker.calls.values(), "failed", reason, now)


def _trouble(worker: Worker) -> str | None:
    """None if it ended because it was not needed."""
    stopped, end = worker.stopped, worker.run_end
    subject = f"Worker {worker.id}" + (f" on {end.machine}" if end else "")
    if stopped and stopped.by == BY_EXECUTOR:
        return None
    if stopped:
        verb = "held" if isinstance(stopped, ev.JobsHeld) else "removed"
        return f"{subject} was {verb}: {stopped.reason}"[:MAX_REASON_CHARS]
    how = end and _how_it_exited(worker.executor, end)
    return f"{subject} {how}"[:MAX_REASON_CHARS] if how else None


def _how_it_exited(executor: Executor, end: RunEnd) -> str | None:
    job = executor.opened.job
    python, version = job.get(executors.INTERPRETER_ATTRIBUTE), job.get(executors.VERSION_ATTRIBUTE)
    advice = "Name another with `python=`, or an image with `container=`"
    if end.exit is None or end.exit.exit_code == 0:
        return None
    if end.exit.exit_code == executors.NO_INTERPRETER:
        return f"found no interpreter {python}. {advice}"
    if end.exit.exit_code == executors.OTHER_VERSION:
        return f"needs Python {version}, and {python} is another version there. {advice}"
    if (number := end.exit.exit_signal) is not None:
        return f"was killed by signal {number} ({signal.strsignal(number) if 0 < number < 65 else '?'})"
    return f"exited with code {end.exit.exit_code}"
