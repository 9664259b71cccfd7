"""Taking a submission in: reserved, described in numbered parts, then submitted whole or abandoned."""

from collections.abc import Iterator

from roost.events import models as ev
from roost.events.actors import BY_POOL
from roost.events.commits import encode_event
from roost.events.errors import RefusedError
from roost.formats import holds
from roost.formats.classad import Stored
from roost.formats.submit.attributes import RERUN_OF_ATTRIBUTE
from roost.protocol import attributes, commands
from roost.protocol.calls import Caller
from roost.protocol.commands import MAX_JOB_BYTES, MAX_JOBS_PER_SUBMISSION, MAX_PART_BYTES, MAX_REASON_CHARS
from roost.protocol.object_names import environment_name
from roost.protocol.selection import MAX_NUMBER
from roost.services.model.cluster import Cluster
from roost.services.model.job_spans import spans
from roost.services.model.pool import Pool
from roost.services.model.settings.scheduler import SchedulerSettings
from roost.services.scheduler.jobs import changes, policy

ABANDON_AFTER_S = 3600
MAX_HOST_CHARS = 255
MAX_AWAITED_RANGES = 5000


def reserve(
    pool: Pool, command: commands.Reserve, caller: Caller, now: float
) -> tuple[list[ev.Event], int | None]:
    """The events, and the cluster that they reserve."""
    events: list[ev.Event] = []
    if len(command.after) > MAX_AWAITED_RANGES:
        raise RefusedError(f"a submission may name {MAX_AWAITED_RANGES:,} jobs or ranges to run after")
    for jobs in command.after:
        if not (
            0 < jobs.first_cluster <= jobs.last_cluster < pool.next_cluster
            and 0 <= jobs.first_proc <= MAX_NUMBER
        ):
            raise RefusedError(f"there is no job {jobs} to run after")
    for_node = None
    if command.for_node:
        workflow, node, step = command.for_node
        for_node, manager = ev.NodeStep(workflow=workflow, node=node, step=step), pool.manager(workflow)
        if not caller.is_service or manager is None:
            raise RefusedError(
                f"workflow {workflow} is not in the queue, or is not the caller's to submit for"
            )
        earlier_step, earlier = manager.reservations.get(node, (-1, 0))
        if earlier_step > step:
            return [], None  # From an access that was paused or has died, and the node has moved on.
        if earlier_step == step:
            if earlier not in pool.clusters or pool.clusters[earlier].records:
                return [], None
            events.append(
                ev.SubmissionAbandoned(occurred_at=now, cluster=earlier, reason="access began it again")
            )
    reserved = ev.ClusterReserved(
        occurred_at=now,
        cluster=pool.next_cluster,
        owner=caller.user,
        submit_host=command.submit_host[:MAX_HOST_CHARS],
        for_node=for_node,
        after=[(*jobs,) for jobs in command.after] or None,
    )
    return [*events, reserved], reserved.cluster


def open_submission(pool: Pool, number: int, user: str) -> Cluster:
    cluster = pool.clusters.get(number)
    if cluster is None or cluster.owner != user or cluster.records:
        raise RefusedError(f"cluster {number} is not a submission of yours that is still open")
    return cluster


def describe(
    pool: Pool, command: commands.Describe, settings: SchedulerSettings, user: str, now: float
) -> Iterator[ev.Event]:
    cluster = open_submission(pool, command.cluster, user)
    if not _is_next_part(cluster, command.part):
        return
    yield described(pool, command, cluster.described, settings, user, now)


def check_room(pool: Pool, count: int, first: int, settings: SchedulerSettings, user: str) -> None:
    if not 0 < count <= MAX_JOBS_PER_SUBMISSION - first:
        raise RefusedError(f"a submission has from 1 to {MAX_JOBS_PER_SUBMISSION:,} jobs")
    if pool.jobs_by_owner[user] + count > settings.max_jobs_per_user:
        raise RefusedError(
            f"{user} would have more than {settings.max_jobs_per_user:,} jobs in the queue, "
            "the limit that `scheduler.max_jobs_per_user` sets"
        )


def described(
    pool: Pool, command: commands.Describe, first: int, settings: SchedulerSettings, user: str, now: float
) -> ev.Event:
    check_room(pool, command.count, first, settings, user)
    attributes.check_names([*command.shared, *command.columns], attributes.IDENTITY)
    for name, value in command.shared.items():
        attributes.check_values(name, [value])
    for name, column in command.columns.items():
        if len(column) != command.count:
            raise RefusedError(f"column {name} has {len(column)} values for {command.count} jobs")
        attributes.check_values(name, column)
    for name, values in command.params.items():
        if len(values) != command.count:
            raise RefusedError(f"parameter {name[:80]} has {len(values)} values for {command.count} jobs")
    shared, columns = with_default_requests(command, settings)
    return _within_limit(
        ev.JobsDescribed(
            occurred_at=now,
            cluster=command.cluster,
            part=command.part,
            first_proc=first,
            count=command.count,
            shared=shared,
            columns=columns,
            held=command.held,
            params=command.params or None,
            environment=None
            if command.environment is None
            else environment_name(command.cluster, command.environment),
        )
    )


def extend(pool: Pool, command: commands.Extend, user: str, now: float) -> Iterator[ev.Event]:
    cluster = open_submission(pool, command.cluster, user)
    if not _is_next_part(cluster, command.part):
        return
    shared = cluster.parts[-1].shared if cluster.parts else {}
    if not isinstance(shared.get(command.name), str):
        raise RefusedError(f"{command.name[:80]} is not a shared string of the jobs last described")
    if (
        sum(len(value.encode()) for value in (*shared.values(), command.text) if isinstance(value, str))
        > MAX_JOB_BYTES
    ):
        raise RefusedError(f"a job's attributes may have {MAX_JOB_BYTES // 2**20} MiB at most")
    yield _within_limit(
        ev.AttributeExtended(
            occurred_at=now,
            cluster=cluster.number,
            part=command.part,
            first_proc=cluster.parts[-1].first_proc,
            name=command.name,
            text=command.text,
        )
    )


def submit(pool: Pool, command: commands.Submit, user: str, now: float) -> Iterator[ev.Event]:
    cluster = open_submission(pool, command.cluster, user)
    count = first_admitted(command, cluster.described)
    yield from _admit(pool, cluster, count, user, command.max_materialize, command.max_idle, now)


def first_admitted(command: commands.Submit, described: int) -> int:
    if command.count != described or command.count == 0:
        raise RefusedError(f"{command.count} jobs were submitted, but {described} described")
    limits = [limit for limit in (command.max_materialize, command.max_idle) if limit is not None]
    if not all(0 < limit < 2**31 for limit in limits):
        raise RefusedError("max_materialize and max_idle must be from 1 to 2,147,483,647")
    return min([command.count, *limits])


def materialize(pool: Pool, cluster: Cluster, now: float, by: str = BY_POOL) -> Iterator[ev.Event]:
    """Let in as many withheld jobs as the cluster's limits allow."""
    room = [cluster.withheld]
    if cluster.max_materialize is not None:
        room.append(cluster.max_materialize - cluster.queued)
    if cluster.max_idle is not None:
        room.append(cluster.max_idle - cluster.count("idle") - cluster.count("held"))
    if min(room) > 0:
        yield from _admit(pool, cluster, min(room), by, cluster.max_materialize, cluster.max_idle, now)


def abandon(pool: Pool, command: commands.Abandon, user: str, now: float) -> Iterator[ev.Event]:
    cluster = open_submission(pool, command.cluster, user)
    yield ev.SubmissionAbandoned(
        occurred_at=now, cluster=cluster.number, reason=command.reason[:MAX_REASON_CHARS]
    )


def abandon_if_stale(cluster: Cluster, now: float) -> Iterator[ev.Event]:
    if not cluster.records and now - cluster.reserved_at > ABANDON_AFTER_S:
        yield ev.SubmissionAbandoned(
            occurred_at=now, cluster=cluster.number, reason="its client never finished it"
        )


def _admit(
    pool: Pool,
    cluster: Cluster,
    count: int,
    by: str,
    max_materialize: int | None,
    max_idle: int | None,
    now: float,
) -> Iterator[ev.Event]:
    first, last = len(cluster.records), len(cluster.records) + count - 1
    number, procs = cluster.number, [(first, last)]
    yield ev.JobsSubmitted(
        occurred_at=now,
        cluster=number,
        procs=procs,
        by=by,
        max_materialize=max_materialize,
        max_idle=max_idle,
    )
    held = [span for span in spans(cluster, first, last) if cluster.part(span.first).held]
    cause = changes.Cause(by, "submitted on hold at user's request", now)
    yield from changes.hold(pool, held, cause, holds.SUBMITTED_ON_HOLD)
    if cluster.edits:
        yield changes.edit(number, procs, by, dict(cluster.edits), now)
    if learned := _learned_by_node(pool, cluster, first):
        yield changes.edit(number, procs, BY_POOL, learned, now)
    yield from policy.schedule_next(pool, cluster, first, last, now)


def _learned_by_node(pool: Pool, cluster: Cluster, proc: int) -> dict[str, Stored]:
    """What the earlier tries of a workflow's node have shown."""
    learned: dict[str, Stored] = {}
    if (step := cluster.for_node) and (manager := pool.manager(step.workflow)):
        learned_mb, asked_mb = manager.learned_memory_mb.get(step.node), cluster.value(proc, "RequestMemory")
        if learned_mb and isinstance(asked_mb, int | float) and asked_mb < learned_mb:
            learned["RequestMemory"] = learned_mb
        if (
            step.node in manager.failed_on
            and len(pool.machines) > 1
            and not cluster.may_have("AvoidMachines")
        ):
            learned["AvoidMachines"] = manager.failed_on[step.node]
    return learned


def with_default_requests(
    command: commands.Describe, settings: SchedulerSettings
) -> tuple[dict[str, Stored], dict[str, list[Stored | None]]]:
    """`DefaultRequests` names those that a job did not state, and the pool's settings give their values."""
    shared, columns = dict(command.shared), dict(command.columns)
    if RERUN_OF_ATTRIBUTE in shared or RERUN_OF_ATTRIBUTE in columns:
        # Its first attempt got the defaults, and may have been edited since.
        return shared, columns
    defaults = {
        "RequestCpus": settings.request_cpus,
        "RequestMemory": settings.request_memory,
        "RequestDisk": settings.request_disk * 1024,
    }
    for name, default in defaults.items():
        if "DefaultRequests" in columns:
            stated = columns.pop(name, None) or [shared.pop(name, None)] * command.count
            pairs = zip(columns["DefaultRequests"], stated, strict=True)
            columns[name] = [default if name in str(unstated) else value for unstated, value in pairs]
        elif name in str(shared.get("DefaultRequests")):
            columns.pop(name, None)
            shared[name] = default
    return shared, columns


def _is_next_part(cluster: Cluster, part: int) -> bool:
    if part > cluster.parts_received:
        raise RefusedError(
            f"part {part} of cluster {cluster.number} came before part {cluster.parts_received}"
        )
    return part == cluster.parts_received


def _within_limit(event: ev.Event) -> ev.Event:
    if len(encode_event(event)) > MAX_PART_BYTES + 96 * 1024:
        raise RefusedError(f"a part of a submission may have {MAX_PART_BYTES // 1024} KiB at most")
    return event
