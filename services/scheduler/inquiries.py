"""Questions that the scheduler answers from its live state: `wait` and `why`."""

from collections.abc import Iterator

from roost.events.commands import Explanation, Progress, Wait
from roost.events.errors import RefusedError
from roost.events.facts import JobStatus
from roost.events.selection import JobRange, Selection, merge_ranges
from roost.services.scheduler import fit, policy
from roost.services.scheduler.fit import Fit
from roost.services.scheduler.stretches import stretches
from roost.services.state.cluster import Cluster
from roost.services.state.pool import Pool
from roost.services.state.run import Run

_UNDER_WAY: tuple[JobStatus, ...] = ("running", "idle", "suspended")


def check_exist(pool: Pool, selection: Selection) -> None:
    for jobs in selection.ranges:
        cluster = pool.clusters.get(jobs.first_cluster)
        if jobs.first_cluster >= pool.next_cluster or (cluster and 0 < cluster.described <= jobs.first_proc):
            raise RefusedError(f"there is no job {jobs}")


def is_settled(pool: Pool, wait: Wait) -> bool:
    for cluster, first, last in _awaited(pool, wait.selection):
        if any(cluster.first(status, first, last) is not None for status in _UNDER_WAY):
            return False
        # Withheld jobs will come in, unless held ones use up the limit.
        withheld = cluster.withheld_among(first, last)
        if withheld and (wait.through_holds or cluster.count("held") < cluster.queued):
            return False
        if cluster.first("held", first, last) is not None:
            held = (job for job in stretches(cluster, first, last) if job.record.facts.status == "held")
            if wait.through_holds or any(map(policy.may_be_released, held)):
                return False
        if cluster.manager and cluster.manager.is_at_work and cluster.count("removed"):
            return False
        if any(number == cluster.number and first <= proc <= last for number, proc in pool.runs):
            return False
    return True


def progress(pool: Pool, wait: Wait) -> Progress:
    idle = running = held = 0
    for cluster, first, last in _awaited(pool, wait.selection):
        idle += cluster.count("idle", first, last) + cluster.withheld_among(first, last)
        running += cluster.count("running", first, last) + cluster.count("suspended", first, last)
        held += cluster.count("held", first, last)
    return Progress(idle, running, held, is_settled(pool, wait))


def explain(pool: Pool, jobs: JobRange, now: float) -> Explanation | None:
    for cluster in pool.clusters_in(jobs):
        # In a cluster, the jobs that wait are the ones that people ask about.
        waiting = (cluster.first(status, jobs.first_proc, jobs.last_proc) for status in ("held", "idle"))
        queued = (first for first, _ in cluster.queued_ranges(jobs.first_proc, jobs.last_proc))
        for proc in (*waiting, *queued):
            if proc is not None:
                return _explain_job(pool, cluster, proc, now)
        if cluster.withheld_among(jobs.first_proc, jobs.last_proc):
            reason = "It is not in the queue yet: its cluster is at its max_materialize or max_idle limit."
            return Explanation(f"{cluster.number}.{jobs.first_proc}", "idle", reason)
    return None


def _explain_job(pool: Pool, cluster: Cluster, proc: int, now: float) -> Explanation:
    facts = cluster.facts(proc)
    job, run = f"{cluster.number}.{proc}", pool.runs.get((cluster.number, proc))
    if facts.status == "held":
        return Explanation(job, facts.status, f"It is held (code {facts.hold_code}): {facts.hold_reason}")
    if run is not None:
        return Explanation(job, facts.status, _explain_run(run, facts.status))
    if cluster.manager and cluster.manager.is_at_work:
        return Explanation(
            job, facts.status, f"It manages a workflow; see `roost dag status {cluster.number}`."
        )
    if facts.status == "idle" and cluster.after:
        left = (
            jobs
            for jobs in cluster.after
            if any(each.has_unended(*jobs[2:]) for each in pool.clusters_in(jobs))
        )
        return Explanation(
            job, facts.status, f"It is to run after {', '.join(map(str, left))}, not yet ended."
        )
    if facts.status != "idle":
        return Explanation(job, facts.status, f"It is {facts.status}; leave_in_queue keeps it in the queue.")
    ad = cluster.ad(proc)
    obstacles = {}
    for machine in pool.machines.values():
        verdict = fit.judge(ad, machine, now)
        obstacle = fit.lack_of_room(verdict, machine) if isinstance(verdict, Fit) else verdict
        obstacles[machine.name] = obstacle or fit.Obstacle("the job is about to be matched", passing=True)
    able = sum(obstacle.passing for obstacle in obstacles.values())
    if not obstacles:
        reason = "No machine has joined the pool."
    elif able:
        reason = f"It is waiting: {able} of {len(obstacles)} machine(s) could run it, but not now."
    else:
        reason = "No machine in the pool can run it."
    return Explanation(job, facts.status, reason, {name: each.reason for name, each in obstacles.items()})


def _explain_run(run: Run, status: JobStatus) -> str:
    where = f"Run {run.match.run} on {run.match.machine}"
    if run.exit:
        return f"{where} has exited, and its outputs are being landed."
    if run.eviction:
        return f"{where} is being stopped: {run.eviction.reason}"
    if status == "suspended":
        return f"{where} is suspended."
    if run.started_at is not None:
        return f"{where} is running."
    return f"{where} has not reached user code: " + (
        "its inputs or checkpoint are being put in place."
        if run.accepted
        else "the worker has not taken it up."
    )


def _awaited(pool: Pool, selection: Selection) -> Iterator[tuple[Cluster, int, int]]:
    named: dict[Cluster, list[tuple[int, int]]] = {}
    for jobs in selection.ranges or [JobRange(1, pool.next_cluster)]:
        for cluster in pool.clusters_in(jobs):
            if selection.owner in (None, cluster.owner):
                named.setdefault(cluster, []).append((jobs.first_proc, jobs.last_proc))
    return (
        (cluster, first, last) for cluster, ranges in named.items() for first, last in merge_ranges(ranges)
    )
