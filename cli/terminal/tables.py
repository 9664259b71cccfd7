"""The tables of jobs, runs and machines, which the views and the replay share."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from roost.cli.terminal import words
from roost.cli.terminal.output import Styled, Table, Text
from roost.protocol.rows import Job, Machine, Run

_OUTCOME_COLOURS = {"completed": "green", "lost": "red", "held": "red"}


def queue_table() -> Table:
    return Table("JOB", "OWNER", "SUBMITTED", "STATUS", "RUN TIME", "COMMAND", right=[4])


def queue_row(job: Job, now: datetime, waits: str | None = None) -> list[Text]:
    return _job_row(job, job.submitted_at, words.run_time_s(job, now), waits)


def history_table() -> Table:
    return Table("JOB", "OWNER", "ENDED", "RESULT", "RUN TIME", "COMMAND", right=[4])


def history_row(job: Job) -> list[Text]:
    return _job_row(job, job.completed_at or job.left_at, job.run_time_s)


def show_runs(runs: Iterable[Run]) -> None:
    headings = ("JOB", "RUN", "MACHINE", "WALL", "GOODPUT", "BADPUT", "CKPTS", "OUTCOME")
    Table(*headings, right=(1, 3, 4, 5, 6)).show(
        [
            f"{run.cluster}.{run.proc}",
            str(run.run),
            f"in {run.pool}" if run.pool else words.known(run.machine),
            *map(words.duration, (run.wall_s, run.goodput_s, run.badput_s)),
            words.known(run.checkpoints),
            _outcome(run),
        ]
        for run in runs
    )


def show_machines(machines: Sequence[Machine]) -> None:
    has_gpus = any(machine.gpus for machine in machines)
    amounts = ["RUNS", "CPUS FREE", "MEMORY FREE", "DISK FREE", *["GPUS FREE"] * has_gpus]
    Table("MACHINE", *amounts, "STATE", right=range(1, len(amounts) + 1)).show(
        [
            machine.machine,
            words.known(machine.live_runs),
            *_room(machine),
            *[f"{machine.free_gpus or 0:g}/{machine.gpus}"] * has_gpus,
            machine_state(machine),
        ]
        for machine in machines
    )


def _room(machine: Machine) -> list[str]:
    """Of a link's, only its far end knows."""
    if machine.pool:
        return ["-"] * 3
    amounts = (machine.free_memory_mb, machine.memory_mb, "MB"), (machine.free_disk_kb, machine.disk_kb, "KB")
    return [
        f"{words.known(machine.free_cpus)}/{words.known(machine.cpus)}",
        *(f"{words.size(free, unit)}/{words.size(total, unit)}" for free, total, unit in amounts),
    ]


def _job_row(
    job: Job, moment: datetime | None, run_time_s: float | None, waits: str | None = None
) -> list[Text]:
    command = words.command(job)
    if job.node:
        command = f"[{job.workflow}:{job.node}] {command}" if job.workflow else f"[{job.node}] {command}"
    elif job.batch_name:
        command = f"[{job.batch_name}] {command}"
    if reason := waits or words.reason(job):
        command += f"  <- {reason}"
    elif job.pool and job.status != "idle":
        command += f"  <- in {job.pool}"
    run_time = "-" if job.runs == 0 else words.duration(run_time_s)
    return [job.id, words.known(job.owner), words.clock(moment), words.state(job), run_time, command]


def _outcome(run: Run) -> Styled:
    if run.outcome is None:
        colour = "yellow" if run.eviction_reason else "cyan"
    else:
        colour = _OUTCOME_COLOURS.get(run.outcome, "yellow") if run.started else "red"
    text, reason = words.outcome(run), words.run_reason(run)
    return Styled(f"{text}: {reason}" if reason else text, colour)


def machine_state(machine: Machine) -> Styled:
    if not machine.present:
        return Styled(f"absent: {words.known(machine.absent_reason)}", "red")
    closed = [
        f"quarantined for {words.scope(each['owner'], each['cluster'])}" for each in machine.quarantines
    ]
    if machine.drain_reason is not None:
        closed.append(f"{words.drain_state(machine.live_runs)}: {machine.drain_reason}")
    if closed:
        return Styled("; ".join(closed), "yellow")
    return Styled("busy", "cyan") if machine.live_runs else Styled("idle", "green")
