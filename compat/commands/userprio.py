"""`condor_userprio`."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from roost.client.pool import Client
from roost.compat.accounts import account_ad, account_name
from roost.compat.commands.listing import Listing
from roost.compat.commands.options import ANY_POOL, OUTPUT, REFUSED, Options, command
from roost.compat.commands.restrictions import expression
from roost.compat.commands.terminal import confirm, date, one_line, say
from roost.events.errors import RoostError
from roost.formats.classad import ClassAd

_OPTIONS = {
    **ANY_POOL,
    "setfactor USER FACTOR": "set a priority factor",
    "resetusage USER": "forget a user's past usage",
    "resetall": "forget everyone's",
    "all": "every column",
    "mo|st": "the usual columns (the default)",
    "prio|rity": "the columns of priority",
    "us|age": "the columns of usage",
    "q|uotas": "the columns of quotas",
    "allusers": "accepted; every account is always listed",
    "fl|at": "accepted; the list is always flat",
    "mod|ular": "accepted; -long always gives an ad for each user",
    "neg|otiator": "accepted; there is one source",
    "col|lector": "the same as -negotiator",
    **OUTPUT,
    **dict.fromkeys(["pr|int-format FILE", "aaf EXPR..."], REFUSED),
    **dict.fromkeys(["setprio", "setaccum", "setbegin", "setlast", "setceiling", "setfloor"], REFUSED),
    **dict.fromkeys(["del|ete", "duration", "activefrom", "getres|list", "in|putfile", "leg|acy"], REFUSED),
    **dict.fromkeys(["hi|erarchical", "grouporder", "grouprollup"], REFUSED),
}


class _Column(NamedTuple):
    upper: str
    lower: str
    width: int
    decimals: int
    shown_by: tuple[str, ...]
    is_summed: bool = False


_COLUMNS = {
    "ConfigQuota": _Column("Config", "Quota", 9, 2, ("quotas",)),
    "Priority": _Column("Effective", "Priority", 12, 2, ("most", "priority")),
    "RealPriority": _Column("Real", "Priority", 8, 2, ("priority",)),
    "PriorityFactor": _Column("Priority", "Factor", 9, 2, ("most", "priority")),
    "WeightedResourcesUsed": _Column("Wghted", "In Use", 6, 0, ("most", "usage", "quotas"), True),
    "WeightedAccumulatedUsage / 3600": _Column("Total Usage", "(wghted-hrs)", 12, 2, ("most", "usage"), True),
}


@command("condor_userprio [USER]... [options]", _OPTIONS, changes_jobs=True)
def condor_userprio(options: Options) -> int:
    with Client() as client:
        if options.has("setfactor", "resetusage", "resetall"):
            _edit(client, options)
            return 0
        named = set(map(account_name, options.words))
        ads = [account_ad(each) for each in client.accounts() if not named or each.account in named]
    listing, constraints = Listing(options, has_ids=False), [*map(expression, options.all("constraint"))]
    chosen = (ad for ad in ads if all(each.holds(ad) for each in constraints))
    ordered = listing.in_order(chosen, options.number("limit", least=1))
    if listing.is_custom:
        listing.show(ordered)
    else:
        say(f"Last Priority Update: {date(time.time())}", *_table(list(ordered), options))
    return 0


def _edit(client: Client, options: Options) -> None:
    for name, _, values, _ in options.given:
        if name == "setfactor":
            try:
                factor = float(values[1])
            except ValueError:
                raise RoostError(f"-setfactor needs a number, not {values[1]!r}") from None
            client.set_factor(account_name(values[0]), factor)
            confirm(f"The priority factor of {values[0]} was set to {factor:f}")
        elif name == "resetusage":
            client.reset_usage(account_name(values[0]))
            confirm(f"The accumulated usage of {values[0]} was reset")
        elif name == "resetall":
            for each in (each for each in client.accounts() if each.cpu_hours):
                client.reset_usage(each.account)
            confirm("The accumulated usage was reset for all users")


def _table(ads: list[ClassAd], options: Options) -> Iterator[str]:
    asked = [name for name in ("most", "priority", "usage", "quotas") if options.has(name, "all")] or ["most"]
    columns = {expression(text): each for text, each in _COLUMNS.items() if set(asked) & set(each.shown_by)}
    names, count = [one_line(ad["Name"]) for ad in ads], f"Number of users: {len(ads)}"
    width = max(map(len, [count, *names]))

    def line(first: str, cells: list[str]) -> str:
        padded = (cell.rjust(each.width) for cell, each in zip(cells, columns.values(), strict=True))
        return " ".join([first.ljust(width), *padded]).rstrip()

    rule = line("-" * width, ["-" * each.width for each in columns.values()])
    yield line("", [each.upper.center(each.width) for each in columns.values()])
    yield line("User Name", [each.lower.center(each.width) for each in columns.values()])
    yield rule
    values = [[source.evaluate(ad) for source in columns] for ad in ads]
    for name, row in zip(names, values, strict=True):
        yield line(name, [_cell(value, each) for value, each in zip(row, columns.values(), strict=True)])
    yield rule
    sums = [sum(value for row in values if isinstance(value := row[n], float)) for n in range(len(columns))]
    totals = zip(sums, columns.values(), strict=True)
    yield line(count, [_cell(total, each) if each.is_summed else "" for total, each in totals])


def _cell(value: object, column: _Column) -> str:
    return f"{value:.{column.decimals}f}" if isinstance(value, int | float) else ""
