"""The text of user log records. Tools parse it, so it follows HTCondor's to the byte where they look."""

import re
import time
from functools import lru_cache
from typing import NamedTuple

RECORD_END = "...\n"
_NOT_PRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


class Body(NamedTuple):
    """A record without its job and time."""

    code: int
    text: str


class Used(NamedTuple):
    user_cpu_s: float
    system_cpu_s: float
    sent_bytes: int
    received_bytes: int


class Resources(NamedTuple):
    cpus: int
    memory_mb: int
    disk_kb: int
    used_cpus: float
    used_memory_mb: int
    used_disk_kb: int


def record(body: Body, cluster: int, proc: int, at: float) -> str:
    return f"{body.code:03} ({cluster:03}.{proc:03}.000) {local_time(int(at))} {body.text}{RECORD_END}"


def submitted(host: str, notes: str = "", user_notes: str = "") -> Body:
    # Readers tell the two kinds of note apart by their order.
    lines = [notes, user_notes] if user_notes else [notes] if notes else []
    return Body(
        0, f"Job submitted from host: {_address(host)}\n" + "".join(f"    {_line(each)}\n" for each in lines)
    )


@lru_cache(maxsize=64)
def executing(machine: str, slot_name: str | None, cpus: int, memory_mb: int, disk_kb: int) -> Body:
    slot = (
        f"\tSlotName: {slot_name}\n\tCpus = {cpus}\n\tDisk = {disk_kb}\n\tMemory = {memory_mb}\n"
        if slot_name
        else ""
    )
    return Body(1, f"Job executing on host: {_address(machine)}\n{slot}")


def evicted(run: Used, resources: Resources) -> Body:
    return Body(
        4, f"Job was evicted.\n\t(0) CPU times\n{_cpu(run, 'Run')}{_bytes(run, 'Run')}{_table(resources)}"
    )


def requeued(run: Used, exit_code: int | None, exit_signal: int | None, reason: str) -> Body:
    usage = _cpu(run, "Run") + _bytes(run, "Run")
    ending = _ending(exit_code, exit_signal)
    return Body(
        4, f"Job was evicted.\n\t(0) Job terminated and was requeued\n{usage}{ending}\t{_line(reason)}\n"
    )


def terminated(
    exit_code: int | None, exit_signal: int | None, run: Used, total: Used, resources: Resources, at: float
) -> Body:
    usage = _cpu(run, "Run") + _cpu(total, "Total") + _bytes(run, "Run") + _bytes(total, "Total")
    how = f"exit-code {exit_code}" if exit_signal is None else f"signal {exit_signal}"
    when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))
    last_words = f"\n\tJob terminated of its own accord at {when} with {how}.\n"
    return Body(
        5, f"Job terminated.\n{_ending(exit_code, exit_signal)}{usage}{_table(resources)}{last_words}"
    )


def image_size(memory_kb: int) -> Body:
    return Body(
        6,
        f"Image size of job updated: {memory_kb}\n"
        f"\t{(memory_kb + 1023) // 1024}  -  MemoryUsage of job (MB)\n"
        f"\t{memory_kb}  -  ResidentSetSize of job (KB)\n",
    )


def generic(text: str) -> Body:
    return Body(8, f"{_line(text)}\n")


def aborted(reason: str) -> Body:
    return Body(9, f"Job was aborted.\n\t{_line(reason)}\n")


def suspended() -> Body:
    return Body(10, "Job was suspended.\n\tNumber of processes actually suspended: 1\n")


def unsuspended() -> Body:
    return Body(11, "Job was unsuspended.\n")


def held(reason: str, code: int, subcode: int) -> Body:
    return Body(12, f"Job was held.\n\t{_line(reason)}\n\tCode {code} Subcode {subcode}\n")


def released(reason: str) -> Body:
    return Body(13, f"Job was released.\n\t{_line(reason)}\n")


def post_script_ended(returned: int, node: str) -> Body:
    how = (
        f"(1) Normal termination (return value {returned})"
        if returned >= 0
        else f"(0) Abnormal termination (signal {-returned})"
    )
    return Body(16, f"POST Script terminated.\n\t{how}\n    DAG Node: {_line(node)}\n")


def remote_error(host: str, reason: str, code: int, subcode: int) -> Body:
    return Body(
        21, f"Error from starter on {_line(host)}:\n\t{_line(reason)}\n\tCode {code} Subcode {subcode}\n"
    )


def ad_information(lines: list[str]) -> Body:
    """Each is `Name = value`."""
    return Body(28, "Job ad information event triggered.\n" + "".join(f"{_line(each)}\n" for each in lines))


def transferring(direction: str, finished: bool) -> Body:
    """`direction` is "input" or "output"."""
    return Body(40, f"{'Finished' if finished else 'Started'} transferring {direction} files\n")


@lru_cache(maxsize=4)
def local_time(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


def _line(text: str) -> str:
    """Users' text on one line, so that it can neither forge a record nor steer a terminal."""
    return _NOT_PRINTABLE.sub(" ", text)


def _address(host: str) -> str:
    return f"<127.0.0.1:0?alias={_line(host)}>"


def _ending(exit_code: int | None, exit_signal: int | None) -> str:
    if exit_signal is None:
        return f"\t(1) Normal termination (return value {exit_code})\n"
    return f"\t(0) Abnormal termination (signal {exit_signal})\n\t(0) No core file\n"


def _cpu(used: Used, scope: str) -> str:
    user, system = _duration(int(used.user_cpu_s)), _duration(int(used.system_cpu_s))
    return (
        f"\t\tUsr {user}, Sys {system}  -  {scope} Remote Usage\n"
        f"\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  {scope} Local Usage\n"
    )


@lru_cache(maxsize=64)
def _duration(whole: int) -> str:
    return f"{whole // 86400} {whole // 3600 % 24:02}:{whole // 60 % 60:02}:{whole % 60:02}"


def _bytes(used: Used, scope: str) -> str:
    return (
        f"\t{used.sent_bytes}  -  {scope} Bytes Sent By Job\n"
        f"\t{used.received_bytes}  -  {scope} Bytes Received By Job\n"
    )


def _table(resources: Resources) -> str:
    return _rounded_table(resources._replace(used_cpus=round(resources.used_cpus, 2)))


@lru_cache(maxsize=64)
def _rounded_table(resources: Resources) -> str:
    if not resources.cpus:
        return ""
    rows = (
        ("Cpus", f"{resources.used_cpus:g}", resources.cpus),
        ("Disk (KB)", str(resources.used_disk_kb), resources.disk_kb),
        ("Memory (MB)", str(resources.used_memory_mb), resources.memory_mb),
    )
    # Readers find the columns by where their titles end, so the titles widen with the numbers.
    width = max(9, *(len(str(cell)) for _, *cells in rows for cell in cells))
    lines = [f"\tPartitionable Resources : {'Usage':>{width}} {'Request':>{width}} {'Allocated':>{width}}\n"]
    lines += [
        f"\t   {name:<20} : {used:>{width}} {given:>{width}} {given:>{width}}\n" for name, used, given in rows
    ]
    return "".join(lines)
