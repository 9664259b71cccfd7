"""The tables that give each job a row. Tools parse them, so their columns are HTCondor's to the byte."""

import os
from collections.abc import Callable
from typing import NamedTuple

from roost.compat.commands.dags import Managers, lineage
from roost.compat.commands.terminal import date, duration, number, one_line
from roost.formats.classad import ClassAd

_STATUS_LETTERS: dict[float, str] = {1: "I", 2: "R", 3: "X", 4: "C", 5: "H", 6: ">", 7: "S"}
UNIVERSES: dict[float, str] = {
    5: "Vanilla",
    7: "Scheduler",
    9: "Grid",
    10: "Java",
    11: "Parallel",
    12: "Local",
}

ATTRIBUTES = """
    ClusterId ProcId Owner QDate JobStatus JobPrio Cmd Args Arguments JobDescription MemoryUsage ImageSize
    RemoteWallClockTime RemoteUserCpu ShadowBday ServerTime CompletionDate EnteredCurrentStatus HoldReason
    RemoteHost LastRemoteHost JobUniverse RequestCpus RequestMemory NumJobStarts
    DAGNodeName DAGManJobId
""".split()  # noqa: SIM905


class JobTable(NamedTuple):
    heading: str
    row: Callable[[ClassAd], str]


def jobs_table(clock: str | None, managers: Managers | None) -> JobTable:
    """`clock` is the option that chose the time column, if any did. With `managers`, nodes are indented."""
    by_dag = managers is not None

    def row(ad: ClassAd) -> str:
        who = _owner(ad)
        if managers is not None and "DAGNodeName" in ad:
            who = f"{' ' * max(1, len(lineage(ad, managers)) - 1)}|-{ad['DAGNodeName']}"
        size_mb = number(ad, "MemoryUsage") or number(ad, "ImageSize") / 1024
        program = ad.get("JobDescription") or os.path.basename(str(ad.evaluate("Cmd")))
        command = one_line(f"{program} {arguments(ad)}").rstrip()
        return (
            f"{_id(ad)} {one_line(who):<{17 if by_dag else 14}} {_submitted_and_time(ad, clock)} "
            f"{status_letter(ad):<2} {int(number(ad, 'JobPrio')):<3} {size_mb:4.1f} {command}"
        )

    who = "OWNER/NODENAME   " if by_dag else "OWNER         "
    return JobTable(f" ID      {who}   SUBMITTED     {_time_heading(clock)} ST PRI SIZE CMD", row)


def running_table(clock: str | None) -> JobTable:
    return JobTable(
        f" ID      OWNER            SUBMITTED     {_time_heading(clock)} HOST(S)",
        lambda ad: f"{_id_and_owner(ad)} {_submitted_and_time(ad, clock)} {ad.get('RemoteHost', '')}",
    )


def _held_row(ad: ClassAd) -> str:
    return (
        f"{_id_and_owner(ad)} {date(number(ad, 'EnteredCurrentStatus'))} {one_line(ad.get('HoldReason', ''))}"
    )


def _idle_row(ad: ClassAd) -> str:
    cpus, memory, starts = (
        int(number(ad, name)) for name in ("RequestCpus", "RequestMemory", "NumJobStarts")
    )
    universe = UNIVERSES.get(number(ad, "JobUniverse"), "Unknown")
    return f"{_id_and_owner(ad)} {universe:<9} {cpus:4} {memory:6} {starts:6} {ad.evaluate('LastRemoteHost')}"


def _ended_row(ad: ClassAd) -> str:
    job = f"{number(ad, 'ClusterId')}.{number(ad, 'ProcId')}"
    seconds, completed = number(ad, "RemoteWallClockTime"), number(ad, "CompletionDate")
    command = one_line(f"{ad.evaluate('Cmd')} {arguments(ad)}")
    return (
        f"{job:<7} {_owner(ad):<14} {date(number(ad, 'QDate'))} "
        f"{duration(seconds) if seconds else '':>12} {status_letter(ad):<2} "
        f"{date(completed) if completed else '':<11} {command:<15}"
    )


HELD = JobTable(" ID      OWNER          HELD_SINCE  HOLD_REASON", _held_row)
IDLE = JobTable(" ID      OWNER          UNIVERSE  CPUS MEMORY STARTS LAST_HOST", _idle_row)
ENDED = JobTable(" ID     OWNER          SUBMITTED   RUN_TIME     ST COMPLETED   CMD            ", _ended_row)


def _id(ad: ClassAd) -> str:
    return f"{number(ad, 'ClusterId'):4}.{number(ad, 'ProcId'):<3}"


def _owner(ad: ClassAd) -> str:
    return one_line(ad.get("Owner", "???"))


def _id_and_owner(ad: ClassAd) -> str:
    return f"{_id(ad)} {_owner(ad):<14}"


def status_letter(ad: ClassAd) -> str:
    return _STATUS_LETTERS.get(number(ad, "JobStatus"), "?")


def arguments(ad: ClassAd) -> object:
    return ad.get("Arguments") or ad.get("Args", "")


def _time_heading(clock: str | None) -> str:
    return "CPU_TIME" if clock == "cputime" else "RUN_TIME"


def _submitted_and_time(ad: ClassAd, clock: str | None) -> str:
    return f"{date(number(ad, 'QDate'))} {duration(run_time(ad, clock)):>12}"


def run_time(ad: ClassAd, clock: str | None) -> float:
    # A workflow's manager is running though it has no run.
    since = (
        "ShadowBday" if "ShadowBday" in ad else "EnteredCurrentStatus" if status_letter(ad) == "R" else None
    )
    seconds = number(ad, "ServerTime") - number(ad, since) if since else 0
    if clock == "cputime":
        seconds = number(ad, "RemoteUserCpu")
    elif clock != "currentrun":
        seconds += number(ad, "RemoteWallClockTime")
    return seconds
