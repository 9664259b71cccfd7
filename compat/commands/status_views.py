"""The rarer tables of `condor_status`, and the ads that they list."""

from collections import Counter
from collections.abc import Iterator

from roost.client.pool import Client
from roost.compat.commands import dags
from roost.compat.commands.print_format import PrintFormat
from roost.compat.commands.terminal import number
from roost.compat.daemons import job_totals, location_of
from roost.formats.classad import ClassAd

_SLOT = """
    Name WIDTH -15 FIT
    OpSys WIDTH -11 FIT
    Arch WIDTH -6 FIT
    LoadAvg ?: 0.0 AS LoadAv WIDTH 6 PRINTAS LOAD_AVG"""

FORMATS = {
    "claimed": f"""SELECT {_SLOT}
        RemoteUser WIDTH -20 FIT
        ClientMachine ?: "_" AS ClientMachine WIDTH -16 FIT""",
    "server": f"""SELECT {_SLOT}
        Memory WIDTH 8 FIT
        Disk WIDTH 9 FIT
        Mips WIDTH 7 FIT PRINTF %d OR _
        KFlops WIDTH 9 FIT PRINTF %d OR _""",
    "state": """SELECT
        Name WIDTH -12 FIT
        Cpus AS Cpu WIDTH 3 FIT
        Memory AS ' Mem' WIDTH 5 FIT
        LoadAvg ?: 0.0 AS LoadAv WIDTH 6 PRINTAS LOAD_AVG
        KeyboardIdle AS ' KbdIdle' WIDTH 12 PRINTAS TIME OR _
        State WIDTH -9 FIT
        EnteredCurrentState AS '   StateTime' WIDTH 12 PRINTAS ACTIVITY_TIME
        Activity AS Activ WIDTH -5 FIT
        EnteredCurrentActivity AS '  ActvtyTime' WIDTH 12 PRINTAS ACTIVITY_TIME""",
    "gpus": """SELECT
        Name
        State AS ST PRINTAS ACTIVITY_CODE
        RemoteUser ?: "_" AS User
        GPUs WIDTH 4 FIT
        GPUs_GlobalMemoryMb AS GPU-Memory PRINTAS READABLE_MB
        GPUs_DeviceName ?: "_" AS GPU-Name
        WHERE GPUs > 0""",
    "absent": """SELECT
        Name WIDTH -34 FIT
        OpSys WIDTH -10 FIT
        Arch WIDTH -8 FIT
        LastHeardFrom AS 'Went Absent' PRINTAS DATE""",
    "run": """SELECT
        Name WIDTH -15 FIT
        TotalJobAds AS TotalJobs WIDTH 9 FIT
        TotalRunningJobs - TotalSchedulerJobsRunning AS Shadows WIDTH 7 FIT
        TotalSchedulerJobsRunning AS ActiveDAGs WIDTH 10 FIT""",
    "master": """SELECT
        Name WIDTH -12 FIT
        CondorVersion AS Version WIDTH -14 PRINTAS CONDOR_VERSION
        DetectedCpus AS Cpus WIDTH 4 FIT
        DetectedMemory AS '  Memory' WIDTH 10 PRINTAS READABLE_MB""",
    "collector": """SELECT
        Name WIDTH -28 FIT
        Machine WIDTH -18 FIT
        RunningJobs WIDTH 11 FIT
        IdleJobs WIDTH 8 FIT
        HostsTotal WIDTH 10 FIT""",
    "negotiator": "SELECT\nName WIDTH -12 FIT\nMachine",
    "any": """SELECT
        MyType WIDTH -18 FIT
        TargetType ?: "None" AS TargetType WIDTH -18 FIT
        Name""",
}
_MY_TYPES = {
    "run": "Scheduler",
    "master": "DaemonMaster",
    "collector": "Collector",
    "negotiator": "Negotiator",
}
_BY_ACTIVITY = ("Owner", "Unclaimed", "Claimed", "Preempting", "Matched", " Drain", "Backfill", "BkIdle")


def view(name: str) -> PrintFormat:
    return PrintFormat(FORMATS[name])


def daemon_ad(client: Client, view_name: str) -> ClassAd:
    from roost.compat.config import param

    ad = ClassAd(location_of(_MY_TYPES[view_name]))
    if view_name == "run":
        ad.update(
            job_totals(client), TotalSchedulerJobsRunning=len(dags.managers_among(client, client.summary()))
        )
    elif view_name == "master":
        ad.update(DetectedCpus=param["DETECTED_CPUS"], DetectedMemory=param["DETECTED_MEMORY"])
    elif view_name == "collector":
        totals, hosts = job_totals(client), sum(machine.present for machine in client.machines())
        ad.update(RunningJobs=totals["TotalRunningJobs"], IdleJobs=totals["TotalIdleJobs"], HostsTotal=hosts)
    return ad


def absent_ads(client: Client) -> list[ClassAd]:
    return [
        ClassAd(
            {"Absent": True, "LastHeardFrom": int(each.since.timestamp())},
            ClassAd.from_stored(each.attributes),
        )
        for each in client.machines()
        if not each.present
    ]


def totals(ads: list[ClassAd], view_name: str) -> Iterator[str]:
    """By activity for the views of state, and else by platform."""
    rows: dict[str, Counter[str]] = {}
    by_activity = view_name in ("state", "gpus")
    for ad in ads:
        label = str(ad.get("Activity")) if by_activity else f"{ad.get('Arch')}/{ad.get('OpSys')}"
        counts = rows.setdefault(label, Counter())
        counts.update(
            ["Total", "Machines", " Drain" if ad.get("State") == "Drained" else str(ad.get("State"))]
        )
        counts["Avail"] += ad.get("State") in ("Claimed", "Unclaimed")
        counts.update({"  Memory": int(number(ad, "Memory")), "        Disk": int(number(ad, "Disk"))})
    others = ("Machines", "Avail", "  Memory", "        Disk") if view_name == "server" else ("Machines",)
    columns = ("Total", *_BY_ACTIVITY) if by_activity else others

    def line(label: str, counts: Counter[str]) -> str:
        return " ".join([f"{label:>14}", *(f"{counts[column]:{len(column)}}" for column in columns)])

    yield f"\n{'':14} {' '.join(columns)}\n"
    yield from (line(label, counts) for label, counts in sorted(rows.items()))
    yield "\n" + line("Total", sum(rows.values(), Counter()))
