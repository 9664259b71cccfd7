"""The `PRINTAS` functions of print formats. Each takes a value and its ad, and gives None if it cannot."""

import os
from collections.abc import Callable

from roost.compat.commands import job_tables
from roost.compat.commands.terminal import date, duration, number
from roost.formats.classad import UNDEFINED, ClassAd, Value, unparse

Renderer = Callable[[Value, ClassAd], str | None]

# What those that look past their own value read.
ATTRIBUTES = [
    *job_tables.ATTRIBUTES,
    "JobBatchName",
    "CommittedTime",
    "TransferringInput",
    "TransferringOutput",
]

_LAST_DATE = 2**37
_STATUSES = dict(enumerate(("Idle", "Running", "Removed", "Complet", "Held", "XFerOut", "Suspend"), 1))
_STATE_LETTERS = {"Backfill": "F", "Delete": "X"}
_SHORT_ARCHITECTURES = {"X86_64": "x64", "INTEL": "x86"}


def readable(size_bytes: float) -> str:
    for unit in ("B ", "KB", "MB", "GB"):
        if size_bytes < 1024:
            return f"{size_bytes:.1f} {unit}"
        size_bytes /= 1024
    return f"{size_bytes:.1f} TB"


def short_platform(ad: ClassAd) -> str:
    architecture = str(ad.get("Arch", ""))
    return (
        f"{_SHORT_ARCHITECTURES.get(architecture, architecture)}/{ad.get('OpSysAndVer', ad.get('OpSys', ''))}"
    )


def _of_number(show: Callable[[float, ClassAd], str | None]) -> Renderer:
    return lambda value, ad: (
        show(value, ad) if isinstance(value, int | float) and abs(value) < 2**63 else None
    )


def _of_size(unit_bytes: int) -> Renderer:
    """It leaves a blank for what is no number, so `OR` has no effect on it."""
    render = _of_number(lambda size, _: readable(size * unit_bytes))
    return lambda value, ad: render(value, ad) or ""


def _of_ad(show: Callable[[ClassAd], object]) -> Renderer:
    return lambda _, ad: None if (shown := show(ad)) is None else str(shown)


def _of_list(show: Callable[[list[str]], str]) -> Renderer:
    def render(value: Value, _: ClassAd) -> str | None:
        if isinstance(value, str):
            return show(value.replace(",", " ").split())
        if isinstance(value, list):
            return show([item if isinstance(item, str) else unparse(item) for item in value])
        return None

    return render


def _date(seconds: float) -> str | None:
    return date(seconds) if 0 < seconds < _LAST_DATE else None


def _time(seconds: float) -> str:
    return f"{duration(seconds):>12}"


def _now(ad: ClassAd) -> float:
    return number(ad, "MyCurrentTime") or number(ad, "LastHeardFrom")


def _activity_code(ad: ClassAd) -> str:
    state, activity = str(ad.get("State") or "#"), str(ad.get("Activity") or "#")
    return _STATE_LETTERS.get(state, state[0]) + activity[0].lower()


def _command(ad: ClassAd, program: object) -> str:
    return f"{program} {job_tables.arguments(ad)}".rstrip()


def _cpu_use(ad: ClassAd) -> str | None:
    committed_s = number(ad, "CommittedTime")
    return f"{min(100, 100 * number(ad, 'RemoteUserCpu') / committed_s):.1f}%" if committed_s > 0 else None


def _transfers(ad: ClassAd) -> str:
    ways = [
        way for way, name in (("in", "Input"), ("out", "Output")) if ad.get(f"Transferring{name}") is True
    ]
    return f"transfer={','.join(ways)}" if ways else ""


def _second_word(value: Value, _: ClassAd) -> str | None:
    words = value.split() if isinstance(value, str) else []
    return words[1] if len(words) > 1 else None


RENDERERS: dict[str, Renderer] = {
    "ACTIVITY_CODE": _of_ad(_activity_code),
    "ACTIVITY_TIME": _of_number(lambda since, ad: _time(_now(ad) - since)),
    "BATCH_NAME": _of_ad(lambda ad: ad.get("JobBatchName") or f"ID: {ad.get('ClusterId')}"),
    "BUFFER_IO_MISC": _of_ad(_transfers),
    "CONDOR_PLATFORM": _second_word,
    "CONDOR_VERSION": _second_word,
    "CPU_TIME": _of_ad(lambda ad: _time(job_tables.run_time(ad, None))),
    "CPU_UTIL": _of_ad(_cpu_use),
    "DAG_OWNER": _of_ad(lambda ad: ad.get("DAGNodeName" if "DAGManJobId" in ad else "Owner")),
    "DATE": _of_number(lambda seconds, _: _date(seconds)),
    "DUE_DATE": _of_number(lambda seconds, ad: _date(_now(ad) + seconds)),
    "ELAPSED_TIME": _of_number(lambda since, ad: _time(_now(ad) - since)),
    "JOB_COMMAND": _of_ad(lambda ad: _command(ad, ad.evaluate("Cmd"))),
    "JOB_DESCRIPTION": _of_ad(
        lambda ad: _command(ad, ad.get("JobDescription") or os.path.basename(str(ad.evaluate("Cmd"))))
    ),
    "JOB_FACTORY_MODE": lambda value, _: "Norm" if value in (0, UNDEFINED) else "Held",
    "JOB_ID": _of_ad(lambda ad: f"{ad.get('ClusterId')}.{ad.get('ProcId')}"),
    "JOB_STATUS": _of_ad(lambda ad: f"{job_tables.status_letter(ad):<2}"),
    "JOB_STATUS_RAW": _of_number(lambda code, _: f"{_STATUSES.get(int(code), 'Unk'):<7}"),
    "JOB_UNIVERSE": _of_number(lambda code, _: job_tables.UNIVERSES.get(code, "Unknown")),
    "LOAD_AVG": _of_number(lambda load, _: f"{load:.3f}"),
    "MEMBER_COUNT": _of_list(lambda items: str(len(items))),
    "MEMORY_USAGE": _of_ad(lambda ad: f"{number(ad, 'MemoryUsage') or number(ad, 'ImageSize') / 1024:.1f}"),
    "OWNER": _of_ad(lambda ad: ad.get("Owner")),
    "PLATFORM": _of_ad(short_platform),
    "QDATE": _of_number(lambda seconds, _: _date(seconds)),
    "READABLE_BYTES": _of_size(1),
    "READABLE_KB": _of_size(2**10),
    "READABLE_MB": _of_size(2**20),
    "REMOTE_HOST": _of_ad(lambda ad: ad.get("RemoteHost")),
    "RUNTIME": _of_number(lambda seconds, _: _time(seconds)),
    "STRINGS_FROM_LIST": _of_list(",".join),
    "TIME": _of_number(lambda seconds, _: _time(seconds)),
    "UNIQUE": _of_list(lambda items: ",".join(dict.fromkeys(items))),
    "GRID_JOB_ID": _of_ad(lambda ad: ad.get("GridJobId")),
    "GRID_RESOURCE": _of_ad(lambda ad: ad.get("GridResource")),
    "GRID_STATUS": _of_ad(lambda _: None),
}
