"""`roost cloud`: the listings."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.clouds.plot import plot
from roost.cli.terminal import output, words
from roost.cli.terminal.output import Styled, Table, Text
from roost.client.clouds import Cloud
from roost.client.pool import Client

_COLOURS = {"running": "cyan", "retiring": "yellow", "destroying": "red"}

Name = Annotated[str | None, typer.Argument(metavar="[CLOUD]", help="Only this cloud.")]


def status(at: options.At = None, as_json: options.Json = False) -> None:
    """List the clouds: whether each is enabled, what its VMs take of its quotas, and what they have cost."""
    with Client() as client:
        clouds = client.clouds.status(at=options.moment(at))
    if not output.needs_table(
        clouds, as_json, "The pool has no clouds. Add [clouds.NAME] to its settings, then `roost reload`."
    ):
        return
    headings = "CLOUD", "DRIVER", "ENABLED", "PRIORITY", "VMS", "BOOTING", "CPUS", "MEMORY", "STORAGE"
    Table(*headings, "PRICE/H", "HOURS", "COST", right=range(3, 12)).show(map(_cloud_row, clouds))
    for cloud in clouds:
        if cloud.disabled_reason:
            output.say(f"{cloud.cloud} is disabled: {cloud.disabled_reason}")
        if cloud.backed_off_until:
            until = f"{cloud.backed_off_until.astimezone():%H:%M:%S}"
            output.say(f"{cloud.cloud} has a back-off until {until}: {cloud.back_off_reason}")


def vms(
    cloud: Name = None,
    every: Annotated[bool, typer.Option("--all", help="Also those that have ended.")] = False,
    at: options.At = None,
    as_json: options.Json = False,
) -> None:
    """List the live VMs."""
    with Client() as client:
        found = client.clouds.vms(cloud, ended=every, at=options.moment(at))
    if not output.needs_table(found, as_json, "There are no VMs."):
        return
    headings = "ID", "CLOUD", "STATE", "TYPE", "CPUS", "MEMORY", "RUNS", "UP", "COST", "WHY"
    Table(*headings, right=range(4, 9)).show(
        [
            vm.id,
            vm.cloud,
            Styled(vm.state + (f" ({vm.end_cause})" if vm.end_cause else ""), _COLOURS.get(vm.state, "dim")),
            vm.vm_type + " (spot)" * vm.spot,
            str(vm.cpus),
            words.size(vm.memory_mb, "MB"),
            str(vm.live_runs),
            words.duration(vm.hours * 3600),
            f"{vm.cost:.2f}",
            vm.reason,
        ]
        for vm in found
    )


def aliases(as_json: options.Json = False) -> None:
    """List the aliases, which a job can name in `+TargetClouds`, and the clouds of each."""
    members = defaultdict(list)
    with Client() as client:
        for cloud in client.clouds.status():
            for alias in cloud.aliases:
                members[alias].append(cloud.cloud)
    rows = [{"alias": alias, "clouds": members[alias]} for alias in sorted(members)]
    if output.needs_table(rows, as_json, "No cloud has `aliases` in its settings."):
        Table("ALIAS", "CLOUDS").show([alias, ", ".join(members[alias])] for alias in sorted(members))


def images(cloud: Name = None, as_json: options.Json = False) -> None:
    """List the images that VMs boot from, with their failures, and the others that the account has."""
    with Client() as client:
        found = client.clouds.images(cloud)
    if not output.needs_table(found, as_json, "There are no images."):
        return
    Table("CLOUD", "IMAGE", "NAME", "STATUS", "TYPES", "FAILURES", "BACKED OFF UNTIL", right=[5]).show(
        [
            each.cloud,
            each.image,
            each.name or "",
            each.status,
            ", ".join(each.vm_types),
            str(each.failures),
            words.clock(each.backed_off_until) if each.backed_off_until else "",
        ]
        for each in found
    )


def prices(
    cloud: Name = None,
    last: Annotated[str, typer.Option(metavar="DURATION", help="How far back to look.")] = "1d",
    as_json: options.Json = False,
) -> None:
    """Plot the spot price of each type in the settings, for an hour in each zone."""
    last_s = options.seconds(last)
    with Client() as client:
        found = client.clouds.prices(cloud, last_s=last_s)
    if not output.needs_table(found, as_json, "There are no spot prices; only the ec2 driver has them."):
        return
    histories = defaultdict(list)
    for each in found:
        histories[each.cloud, each.vm_type, each.zone].append(each)
    now = datetime.now(UTC)
    for key, history in sorted(histories.items()):
        output.say(Styled(" ".join(key), "bold"), f": {history[-1].price:g} now")
        for line in plot(history, now - timedelta(seconds=last_s), now):
            output.say(line)


def _cloud_row(cloud: Cloud) -> list[Text]:
    most_memory = f"/{words.size(cloud.max_memory_mb, 'MB')}" if cloud.max_memory_mb else ""
    return [
        cloud.cloud,
        cloud.driver,
        "yes" if cloud.enabled else Styled("no" if cloud.configured else "removed", "yellow"),
        str(cloud.priority),
        f"{cloud.vms}/{cloud.max_vms}",
        str(cloud.booting_vms),
        str(cloud.cpus) + ("" if cloud.max_cpus is None else f"/{cloud.max_cpus}"),
        words.size(cloud.memory_mb, "MB") + most_memory,
        words.size(cloud.disk_kb, "KB"),
        f"{cloud.price:.3f}",
        f"{cloud.vm_hours:.2f}",
        f"{cloud.cost:.2f}",
    ]
