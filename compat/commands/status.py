"""`condor_status`."""

import os
import time
from collections import Counter
from collections.abc import Iterator

from roost.client.pool import Client
from roost.compat.commands.batches import count_statuses
from roost.compat.commands.listing import Listing
from roost.compat.commands.options import ANY_POOL, IGNORED, OUTPUT, REFUSED, Options, command
from roost.compat.commands.renderers import short_platform
from roost.compat.commands.restrictions import expression
from roost.compat.commands.terminal import duration, number, one_line, say
from roost.compat.slots import slot_ads
from roost.events.errors import RoostError
from roost.formats.classad import ClassAd, Expr

_OPTIONS = {
    **OUTPUT,
    "p|ool HOST": ANY_POOL["p|ool HOST"],
    "av|ail": "only slots that are unclaimed",
    "cl|aimed": "only slots that run a job",
    "com|pact": "a row for each machine",
    "t|otals": "only the totals",
    "sc|hedd": "the queue's counts in place of slots",
    "subm|itters": "each owner's counts in place of slots",
    "star|td": "slots (the default)",
    "sl|ot": "the same as -startd",
    "e|xpert": IGNORED,
    "nat|ural": IGNORED,
    "ads FILE": "the slots of this file of ads, in place of the pool's",
    "dir|ect HOST": "the slots of this machine",
    "tar|get FILE": "the ad that TARGET names in a constraint",
    "se|rver": "each slot's memory and disk",
    "state": "how long each slot has been in its state",
    "gp|us": "slots that have GPUs",
    "ja|va": "slots that have Java",
    "ab|sent": "machines that are not heard from",
    "r|un": "what the queue is running; with -startd, as -claimed",
    **dict.fromkeys(
        ["ma|ster", "col|lector", "ne|gotiator"], "the ad of this daemon, whose part the pool plays"
    ),
    "any": "all of those ads",
    **dict.fromkeys(["ann|ex-name", "cod", "dat|a", "def|rag", "gen|eric", "gr|id", "lic|ense"], REFUSED),
    **dict.fromkeys(["mer|ge", "off|line", "stati|stics", "sto|rage", "subs|ystem", "vm"], REFUSED),
    **dict.fromkeys(["lvm", "br|oken", "hea|lthy", "snap|shot"], REFUSED),
}
_STATES = ("Owner", "Claimed", "Unclaimed", "Matched", "Preempting", " Drain", "Backfill", "BkIdle")
_SLOT_VIEWS = ("claimed", "server", "state", "gpus")
_DAEMON_VIEWS = ("run", "master", "collector", "negotiator")
_CONDITIONS = {
    "avail": 'State == "Unclaimed"',
    "claimed": 'State == "Claimed"',
    "compact": "PartitionableSlot",
    "java": "HasJava",
}
_MACHINE_COLUMNS = "Platform     Slots Cpus Gpus  TotalGb FreCpu  FreeGb  CpuLoad ST Jobs/Min MaxSlotGb"
_COUNTED = ("Running", "Idle", "Held")


@command("condor_status [MACHINE | SLOT]... [options]", _OPTIONS)
def condor_status(options: Options) -> int:
    view_name = options.choice(*_SLOT_VIEWS, *_DAEMON_VIEWS, "absent", "any")
    if view_name == "run" and options.has("startd", "slot"):
        view_name = "claimed"
    if view_name:
        from roost.compat.commands import status_views

    listing = Listing(options, has_ids=False, view=status_views.view(view_name) if view_name else None)
    queues, is_compact = options.choice("schedd", "submitters"), options.has("compact")
    ads = _named(_ads(options, queues, view_name), [*options.words, *options.all("direct")])
    conditions, target = _conditions(options, view_name), _target(options)
    chosen = (ad for ad in ads if all(condition.holds(ad, target) for condition in conditions))
    ads = list(listing.in_order(listing.chosen(chosen), options.number("limit", least=1)))
    if listing.is_custom:
        listing.show(ads)
        return 0
    if not ads:
        return 0
    if not options.has("totals") or queues:
        if listing.format:
            listing.show_table(ads, "", str)
        else:
            prefix = "Total" if queues == "schedd" else ""
            lines = (
                _queue_table(ads, prefix)
                if queues
                else _machine_table(ads)
                if is_compact
                else _slot_table(ads)
            )
            listing.show_table(ads, next(lines), lambda _: next(lines))
    if view_name in _SLOT_VIEWS:
        say(*status_views.totals(ads, view_name))
    elif not (view_name or queues) and (not listing.format or listing.format.asks_for_summary):
        say(*_totals(ads, is_compact))
    return 0


def _ads(options: Options, queues: str | None, view_name: str | None) -> list[ClassAd]:
    if (path := options.last("ads")) is not None:
        from roost.compat.commands.ad_files import saved_ads

        return saved_ads(path)
    with Client() as client:
        if view_name is None or view_name in _SLOT_VIEWS:
            return _queue_ads(client, by_owner=queues == "submitters") if queues else slot_ads(client)
        from roost.compat.commands.status_views import absent_ads, daemon_ad

        if view_name == "any":
            daemons = [daemon_ad(client, name) for name in _DAEMON_VIEWS]
            return [*daemons, *_queue_ads(client, by_owner=True), *slot_ads(client)]
        return absent_ads(client) if view_name == "absent" else [daemon_ad(client, view_name)]


def _conditions(options: Options, view_name: str | None) -> list[Expr]:
    texts = options.all("constraint")
    texts += [text for name, text in _CONDITIONS.items() if options.has(name) or name == view_name]
    return list(map(expression, texts))


def _target(options: Options) -> ClassAd | None:
    if (path := options.last("target")) is None:
        return None
    from roost.compat.commands.ad_files import saved_ads

    for ad in saved_ads(path):
        return ad
    raise RoostError(f"{path} holds no ad")


def _named(ads: list[ClassAd], names: list[str]) -> list[ClassAd]:
    def aliases(ad: ClassAd) -> set[str]:
        machine = _text(ad, "Machine").lower()
        return {_text(ad, "Name").lower(), machine, machine.partition(".")[0]}

    wanted = set(map(str.lower, names))
    if unknown := wanted.difference(*map(aliases, ads)):
        raise RoostError(f"unknown host {min(unknown)}")
    return [ad for ad in ads if not wanted or wanted & aliases(ad)]


def _text(ad: ClassAd, name: str) -> str:
    """An ad from a file may lack any attribute."""
    return one_line(ad.evaluate(name)) if name in ad else "?"


def _slot_table(ads: list[ClassAd]) -> Iterator[str]:
    width = max(18, *(len(_text(ad, "Name")) for ad in ads))
    digits = max(4, *(len(_text(ad, "Memory")) for ad in ads))
    yield f"{'Name':<{width}} OpSys      Arch   State     Activity LoadAv {'Mem':<{digits}}  ActvtyTime\n"
    for ad in ads:
        yield (
            f"{_text(ad, 'Name'):<{width}} {_text(ad, 'OpSys'):<10} {_text(ad, 'Arch'):<6} "
            f"{_text(ad, 'State'):<9} "
            f"{_text(ad, 'Activity'):<8} {number(ad, 'LoadAvg'):6.3f} {_text(ad, 'Memory'):>{digits}} "
            f"{duration(time.time() - number(ad, 'EnteredCurrentActivity')):>11}"
        )


def _machine_table(ads: list[ClassAd]) -> Iterator[str]:
    width = max(12, *(len(_text(ad, "Machine")) for ad in ads))
    yield f"{'Machine':<{width}} {_MACHINE_COLUMNS}\n"
    for ad in ads:
        slots = number(ad, "NumDynamicSlots")
        largest_gb = f"{expression('max(ChildMemory) / 1024.0').evaluate(ad):.2f}" if slots else "*"
        state = "Ui" if not slots else "**" if number(ad, "Cpus") else "Cb"
        yield (
            f"{_text(ad, 'Machine'):<{width}} {short_platform(ad):<12} {slots or '_':>5} "
            f"{number(ad, 'TotalCpus'):4.0f} {number(ad, 'TotalGPUs'):4.0f} "
            f"{number(ad, 'TotalMemory') / 1024:8.2f} {_text(ad, 'Cpus'):>6} "
            f"{number(ad, 'Memory') / 1024:8.2f} "
            f"{'_':>7} {state} {'_':>8} {largest_gb:>9}"
        )


def _totals(ads: list[ClassAd], is_compact: bool) -> Iterator[str]:
    by_platform: dict[str, Counter[str]] = {}
    for ad in ads:
        platform = short_platform(ad) if is_compact else f"{_text(ad, 'Arch')}/{_text(ad, 'OpSys')}"
        counts = by_platform.setdefault(platform, Counter())
        counts[" Drain" if ad.get("State") == "Drained" else _text(ad, "State")] += 1
        counts["Claimed"] += int(number(ad, "NumDynamicSlots")) if is_compact else 0
    width = max(14, *(len(platform) + 2 for platform in by_platform))

    def row(label: str, counts: Counter[str]) -> str:
        return f"{label:>{width}} {counts.total():5}" + "".join(
            f" {counts[one]:{len(one)}}" for one in _STATES
        )

    yield f"\n{'':{width}} Total {' '.join(_STATES)}\n"
    yield from (row(platform, counts) for platform, counts in sorted(by_platform.items()))
    yield "\n" + row("Total", sum(by_platform.values(), Counter()))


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
        running, idle, held = (number(ad, f"{prefix}{status}Jobs") for status in _COUNTED)
        yield f"{_text(ad, 'Name'):<15} {_text(ad, 'Machine'):<12} {running:11} {idle:10} {held:10}"
