"""`condor_userlog`: where the time of a user log's runs went."""

from collections.abc import Iterator

from roost.compat.commands.ad_files import read_log
from roost.compat.commands.options import Options, command
from roost.compat.commands.restrictions import job_id
from roost.compat.commands.terminal import date, duration, one_line, say
from roost.events.errors import RoostError
from roost.formats.userlog.jobs import Job, Run
from roost.formats.userlog.kinds import JobEventType

_OPTIONS = {
    "t|otal": "only the sums",
    "r|aw": "only the runs, with no heading",
    "e|vict": "only runs that did not end in the job's exit",
    "j JOB": "only this cluster or job",
    "a|ll": "every job and every run (the default)",
    "ho|stname": "hosts by name, not by address",
}
_RUNS = "Job      Host            Start Time  Evict Time  Wall Time Good Time CPU Usage"
_SUMS = "Host/Job        Wall Time Good Time CPU Usage Avg Alloc  Avg Lost Goodput  Util."


@command("condor_userlog LOG... [options]", _OPTIONS)
def condor_userlog(options: Options) -> int:
    if not options.words:
        raise RoostError("name a user log")
    rows = [
        (job.id, one_line(run.host if options.has("hostname") else run.address), run)
        for job in _jobs(options)
        for run in job.runs
        if run.end
        and (options.choice("evict", "all") != "evict" or run.end.code != JobEventType.JOB_TERMINATED)
    ]
    if not options.has("total"):
        if rows and not options.has("raw"):
            say("", _RUNS)
        say(*(_run_line(*row) for row in rows))
    if not options.has("raw"):
        by_host: dict[str, list[Run]] = {}
        by_job: dict[str, list[Run]] = {}
        for job, host, run in rows:
            by_host.setdefault(host, []).append(run)
            by_job.setdefault(job, []).append(run)
        say("", _SUMS)
        for groups in (by_host, by_job, {"Total": [run for _, _, run in rows]}):
            say("", *(_sum_line(label, runs) for label, runs in groups.items()))
    return 0


def _jobs(options: Options) -> Iterator[Job]:
    text = options.last("j")
    named = None if text is None else job_id(text)
    if text is not None and named is None:
        raise RoostError(f"{text!r} is not a job: write 12 for a cluster or 12.3 for a job")
    for path in options.words:
        for job in read_log(path).jobs.values():
            if not named or (
                job.cluster == named.first_cluster and named.first_proc <= job.proc <= named.last_proc
            ):
                yield job


def _run_line(job: str, host: str, run: Run) -> str:
    dates = f"{date(run.start.time)} {date(run.start.time + run.wall_s)}"
    return f"{job:<8} {host:<15} {dates} {' '.join(map(_minutes, _times([run])))}"


def _sum_line(label: str, runs: list[Run]) -> str:
    wall_s, good_s, cpu_s = _times(runs)
    lost = sum(not run.is_good for run in runs)
    times = wall_s, good_s, cpu_s, _ratio(wall_s, len(runs)), _ratio(wall_s - good_s, lost)
    shares = f"{_ratio(good_s, wall_s):7.1%} {_ratio(cpu_s, good_s):6.1%}"
    return f"{label:<15} {' '.join(map(_minutes, times))} {shares}"


def _times(runs: list[Run]) -> tuple[float, float, float]:
    """All of it, that which was kept, and the cpu time of that."""
    good = [run for run in runs if run.is_good]
    return (
        sum(run.wall_s for run in runs),
        sum(run.wall_s for run in good),
        sum(sum(run.cpu_s) for run in good),
    )


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0


def _minutes(seconds: float) -> str:
    return f"{duration(seconds)[:-3]:>9}"
