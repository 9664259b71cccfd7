"""`condor_status`."""

import os
import time
from collections import Counter
from collections.abc import Iterator

from roost.client.pool import Client
from roost.compat.commands.batches import count_statuses
from roost.compat.commands.listing import Listing
from roost.compat.commands.options import ANY_POOL, IGNORED, OUTPUT, REFUSED, Options, command
from roost.compat.commands.restrictions import expression
from roost.compat.commands.terminal import duration, number, say
from roost.compat.slots import slot_ads
from roost.events.errors import RoostError
from roost.formats.classad import ClassAd

_OPTIONS = {
    **OUTPUT,
    "p|ool HOST": ANY_POOL["p|ool HOST"],
    "av|ail": "only slots that are unclaimed",
    "cl|aimed": "only slots that run a job",
    "com|pact": "a row for each machine",
    "t|otal": "only the totals",
    "sc|hedd": "the queue's counts in place of slots",
    "subm|itters": "each owner's counts in place of slots",
    "star|td": "slots (the default)",
    "sl|ot": "the same as -startd",
    "e|xpert": IGNORED,
    "nat|ural": IGNORED,
    **dict.fromkeys(
        ["ab|sent", "ads", "any", "ann|ex-name", "cod", "col|lector", "dat|a", "def|rag"], REFUSED
    ),
    **dict.fromkeys(
        ["dir|ect", "gen|eric", "gp|us", "gr|id", "ja|va", "lic|ense", "ma|ster", "mer|ge"], REFUSED
    ),
    **dict.fromkeys(
        ["ne|gotiator", "off|line", "r|un", "se|rver", "state", "stati|stics", "sto|rage"], REFUSED
    ),
    **dict.fromkeys(["subs|ystem", "tar|get", "vm"], REFUSED),
}
_STATES = ("Owner", "Claimed", "Unclaimed", "Matched", "Preempting", " Drain", "Backfill", "BkIdle")
_SHORT_ARCHITECTURES = {"X86_64": "x64", "INTEL": "x86"}
_MACHINE_COLUMNS = "Platform     Slots Cpus Gpus  TotalGb FreCpu  FreeGb  CpuLoad ST Jobs/Min MaxSlotGb"
_COUNTED = ("Running", "Idle", "Held")


@command("condor_status [MACHINE | SLOT]... [options]", _OPTIONS)
def condor_status(options: Options) -> int:
    listing = Listing(options, has_ids=False)
    conditions = [expression(text) for text in options.all("constraint")]
    if state := options.choice("avail", "claimed"):
        conditions.append(expression('State == "Claimed"' if state == "claimed" else 'State == "Unclaimed"'))
    if is_compact := options.has("compact"):
        conditions.append(expression("PartitionableSlot"))
    queues = options.choice("schedd", "submitters")
    with Client() as client:
        ads = _queue_ads(client, by_owner=queues == "submitters") if queues else slot_ads(client)
    chosen = (ad for ad in _named(ads, options.words) if all(condition.holds(ad) for condition in conditions))
    ads = list(listing.in_order(chosen, options.number("limit", least=1)))
    if listing.is_custom:
        listing.show(ads)
    elif ads and queues:
        say(*_queue_table(ads, "Total" if queues == "schedd" else ""))
    elif ads:
        if not options.has("total"):
            say(*(_machine_table(ads) if is_compact else _slot_table(ads)))
        say(*_totals(ads, is_compact))
    return 0


def _named(ads: list[ClassAd], names: list[str]) -> list[ClassAd]:
    def aliases(ad: ClassAd) -> set[str]:
        machine = str(ad["Machine"]).lower()
        return {str(ad["Name"]).lower(), machine, machine.partition(".")[0]}

    wanted = set(map(str.lower, names))
    if unknown := wanted.difference(*map(aliases, ads)):
        raise RoostError(f"unknown host {min(unknown)}")
    return [ad for ad in ads if not wanted or wanted & aliases(ad)]


def _slot_table(ads: list[ClassAd]) -> Iterator[str]:
    width = max(18, *(len(str(ad["Name"])) for ad in ads))
    digits = max(4, *(len(str(ad["Memory"])) for ad in ads))
    yield f"{'Name':<{width}} OpSys      Arch   State     Activity LoadAv {'Mem':<{digits}}  ActvtyTime\n"
    for ad in ads:
        yield (
            f"{ad['Name']:<{width}} {ad['OpSys']!s:<10} {ad['Arch']!s:<6} {ad['State']:<9} "
            f"{ad['Activity']:<8} {number(ad, 'LoadAvg'):6.3f} {ad['Memory']:{digits}} "
            f"{duration(time.time() - number(ad, 'EnteredCurrentActivity')):>11}"
        )


def _machine_table(ads: list[ClassAd]) -> Iterator[str]:
    width = max(12, *(len(str(ad["Machine"])) for ad in ads))
    yield f"{'Machine':<{width}} {_MACHINE_COLUMNS}\n"
    for ad in ads:
        slots = number(ad, "NumDynamicSlots")
        largest_gb = f"{expression('max(ChildMemory) / 1024.0').evaluate(ad):.2f}" if slots else "*"
        state = "Ui" if not slots else "**" if number(ad, "Cpus") else "Cb"
        yield (
            f"{ad['Machine']:<{width}} {_short_platform(ad):<12} {slots or '_':>5} "
            f"{number(ad, 'TotalCpus'):4.0f} {number(ad, 'TotalGPUs'):4.0f} "
            f"{number(ad, 'TotalMemory') / 1024:8.2f} {ad['Cpus']:6} {number(ad, 'Memory') / 1024:8.2f} "
            f"{'_':>7} {state} {'_':>8} {largest_gb:>9}"
        )


def _totals(ads: list[ClassAd], is_compact: bool) -> Iterator[str]:
    by_platform: dict[str, Counter[str]] = {}
    for ad in ads:
        platform = _short_platform(ad) if is_compact else f"{ad['Arch']}/{ad['OpSys']}"
        counts = by_platform.setdefault(platform, Counter())
        counts[" Drain" if ad["State"] == "Drained" else str(ad["State"])] += 1
        counts["Claimed"] += int(number(ad, "NumDynamicSlots")) if is_compact else 0
    width = max(14, *(len(platform) + 2 for platform in by_platform))

    def row(label: str, counts: Counter[str]) -> str:
        return f"{label:>{width}} {counts.total():5}" + "".join(
            f" {counts[one]:{len(one)}}" for one in _STATES
        )

    yield f"\n{'':{width}} Total {' '.join(_STATES)}\n"
    yield from (row(platform, counts) for platform, counts in sorted(by_platform.items()))
    yield "\n" + row("Total", sum(by_platform.values(), Counter()))


def _short_platform(ad: ClassAd) -> str:
    return f"{_SHORT_ARCHITECTURES.get(str(ad['Arch']), ad['Arch'])}/{ad.get('OpSysAndVer', ad['OpSys'])}"


def _queue_ads(client: Client, *, by_owner: bool) -> list[ClassAd]:
    parts, host = client.summary(), os.uname().nodename
    kind, prefix = ("Submitter", "") if by_owner else ("Scheduler", "Total")
    ads = []
    for owner in sorted({part.owner for part in parts}) if by_owner else [client.user]:
        counts = count_statuses(part for part in parts if part.owner == owner or not by_owner)
        jobs = {f"{prefix}{status}Jobs": counts[status.lower()] for status in _COUNTED}
        ads.append(ClassAd({"MyType": kind, "Name": f"{owner}@{host}", "Machine": host, **jobs}))
    return ads


def _queue_table(ads: list[ClassAd], prefix: str) -> Iterator[str]:
    yield "Name            Machine      RunningJobs   IdleJobs   HeldJobs\n"
    for ad in ads:
        running, idle, held = (ad[f"{prefix}{status}Jobs"] for status in _COUNTED)
        yield f"{ad['Name']:<15} {ad['Machine']:<12} {running:11} {idle:10} {held:10}"
