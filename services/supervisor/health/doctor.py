"""`roost doctor`: what is wrong with this folder and its pool, and how to put it right."""

import asyncio
import contextlib
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from roost.events.errors import CredentialsError, RoostError
from roost.protocol import sharing
from roost.protocol.addresses import Address, read_address
from roost.protocol.commands import ServiceInfo
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.protocol.loop_transport import until_accepted
from roost.protocol.operations import Examination, Examine, Vitals, clock_ahead_s
from roost.services.model.settings import Settings
from roost.services.platform import disks
from roost.services.runtime import launch
from roost.services.runtime.diagnostics import VERSION
from roost.services.runtime.heads import read_head
from roost.services.supervisor.broker import damage, find_broker
from roost.services.supervisor.health import disk_use, free_space
from roost.services.supervisor.history.archive_folder import ArchiveFolder
from roost.services.supervisor.settings_sources import Sources

Check = Literal[
    "settings",
    "broker",
    "store",
    "services",
    "machines",
    "disk",
    "space",
    "clocks",
    "credentials",
    "versions",
]

MAX_CLOCK_DIFFERENCE_S = 2.0
SILENT_AFTER_S = 10
FULL_SOON_DAYS = 14
PATIENCE_S = 10
CONNECT_PATIENCE_S = 5
# An object has a checksum of its own, which is checked at each use.
CHECKED_OBJECT_BYTES = 2**30


@dataclass(frozen=True)
class Finding:
    check: Check
    status: Literal["ok", "warning", "fault"]
    text: str
    fix: str | None = None


async def examine(home: Home) -> list[Finding]:
    joined = [Home(folder) for folder in sorted(home.joined.glob("*"))]
    joined = [each for each in joined if each.service_address_file.exists()]
    found = list(_secrets(home, joined))
    if home.login_file.exists():
        found += await _pool(home, home.login_file, "ask an administrator for a token, and `roost login`")
    elif home.is_running():
        found += _folder(home, home, is_head=True)
        found += await _store(home)
        found += await _pool(home, home.user_address_file, "`roost down`, then `roost up`")
    elif home.store.exists() or not joined:
        found += _folder(home, home, is_head=True)
        found += await _store(home)
        fix = f"run `roost up`; if it ended by itself, {home.logs / 'supervisor.log'} says why"
        text = home.why_not_running() if home.failure_file.exists() else f"no pool is running in {home.path}"
        found.append(Finding("services", "fault", text, fix))
    for worker in joined:
        found += _folder(home, worker, is_head=False)
        if not worker.is_running():
            found.append(
                Finding("services", "fault", f"no worker runs in {worker.path}", "run `roost worker`")
            )
        found += await _pool(worker, worker.service_address_file, "`roost worker --join` with a new token")
    troubled = {each.check for each in found if each.status != "ok"}
    return [each for each in dict.fromkeys(found) if each.status != "ok" or each.check not in troubled]


def judge(pool: Examination, own_clock_ahead_s: float) -> Iterator[Finding]:
    yield from _brokers(pool)
    yield from _services(pool)
    for name in pool.missing_machines:
        fix = "look at `roost doctor` there, or start `roost worker` again"
        yield Finding("machines", "warning", f"{name} is missing", fix)
    # The other services are not restarted for a new reserve, so they may know an old one.
    machines = {each.machine: each for each in pool.vitals if each.service in ("supervisor", "worker")}
    yield Finding("machines", "ok", f"{len(machines)} answer")
    for each in machines.values():
        yield _disk(each.machine, each.free_mb, each.reserve_mb)
    clocks = {f"the clock of {name}": each.ahead_s for name, each in machines.items()}
    for clock, ahead_s in (clocks | {"the clock here": own_clock_ahead_s}).items():
        if abs(ahead_s) > MAX_CLOCK_DIFFERENCE_S:
            text = f"{clock} is {abs(ahead_s):.0f} s {'ahead of' if ahead_s > 0 else 'behind'} the head's"
            yield Finding("clocks", "fault", text, "keep both in time with NTP: `timedatectl set-ntp true`")
    yield Finding("clocks", "ok", f"they agree within {MAX_CLOCK_DIFFERENCE_S:g} s")
    for machine, version in sorted({(each.machine, each.version) for each in pool.vitals}):
        if version != VERSION:
            text = f"{machine} runs Roost {version}, and {VERSION} is installed here"
            yield Finding("versions", "warning", text, "upgrade the older, and run `roost restart` there")
    yield Finding("versions", "ok", f"Roost {VERSION} everywhere")


def _sources(outer: Home, home: Home) -> Sources:
    with contextlib.suppress(OSError, ValueError):
        if home.is_running() or home is not outer:
            return Sources.read(home)
    return Sources.of(outer, None, {}).remembering(home)


async def _store(home: Home) -> list[Finding]:
    try:
        broker = find_broker.installed(_sources(home, home).load().broker)
    except RoostError:
        broker = None
    if broker is None or not home.store.exists():
        return []
    try:
        fix = damage.remedy(home, read_head(home).replicas)
        found = await damage.find(home, broker, other_bytes=CHECKED_OBJECT_BYTES)
    except RoostError as error:
        return [Finding("store", "fault", str(error), "put that right, and run `roost doctor` again")]
    if errors := await asyncio.to_thread(list, ArchiveFolder(home).faults()):
        copy = "while the pool is up, one of several heads copies it from another by itself"
        return [Finding("store", "fault", str(error), copy) for error in errors]
    if faults := found.beyond_writes_under_way():
        return [Finding("store", "fault", text, fix) for text in faults]
    if (found.log or found.others) and not home.is_running():
        return [Finding("store", "warning", "a write was cut short", "`roost up` cuts it off")]
    return [Finding("store", "ok", "the log is whole")]


def _folder(outer: Home, home: Home, is_head: bool) -> Iterator[Finding]:
    """What can be known with no pool."""
    settings = Settings.model_construct()
    try:
        sources = _sources(outer, home)
        settings = sources.load()
        yield Finding("settings", "ok", str(sources.file or "the defaults"))
    except RoostError as error:
        yield Finding(
            "settings", "fault", str(error), "correct it; a running pool takes it in `roost reload`"
        )
    if home.is_running():
        with contextlib.suppress(OSError, ValueError):
            settings = launch.settings_in_use(home)
    existing = next(folder for folder in (home.path, *home.path.parents) if folder.exists())
    yield _disk(settings.machine, disks.free_mb(existing), settings.disk_reserve)
    if home.path.exists():
        yield from _space(home, settings)
    if is_head:
        try:
            if broker := find_broker.installed(settings.broker):
                yield _broker_version(settings.machine, broker.version_text)
            else:
                fix = "`roost up` unpacks one, or says how to install it"
                yield Finding("broker", "warning", "nats-server 2.10 or later is not installed", fix)
        except RoostError as error:
            yield Finding("broker", "fault", str(error), "name a working nats-server in the `broker` setting")


def _space(home: Home, settings: Settings) -> Iterator[Finding]:
    parts = disk_use.by_part(home, Path(settings.scratch) if settings.scratch else None)
    shown = ", ".join(f"{name} {size / 2**20:,.1f} MB" for name, size in parts)
    yield Finding("space", "ok", f"{sum(size for _, size in parts) / 2**20:,.1f} MB in {home.path}: {shown}")
    free_mb = disks.free_mb(home.path)
    filling_mb = disk_use.filling_mb_a_day([*free_space.read(home), (time.time(), free_mb)])
    if filling_mb is None or filling_mb < 1:
        trend = "a forecast needs six hours of running" if filling_mb is None else "the disk is not filling"
        yield Finding("space", "ok", f"{free_mb:,} MB are free; {trend}")
        return
    days = max(0, free_mb - settings.disk_reserve) / filling_mb
    text = f"{free_mb:,} MB are free; at {filling_mb:,.0f} MB a day, the disk is full in {days:,.1f} days"
    if days < FULL_SOON_DAYS:
        yield Finding("disk", "warning", text, "make room, or drop old history with `roost prune`")
    else:
        yield Finding("space", "ok", text)


def _secrets(home: Home, joined: list[Home]) -> Iterator[Finding]:
    private = [home.head_file, home.login_file, home.roster_file, home.restore_file, home.store]
    for each in (home, *joined):
        private += [each.run, *each.run.glob("*.json"), *each.run.glob("broker.[ck][oe]*")]
    for path in private:
        with contextlib.suppress(FileNotFoundError):
            if (mode := path.stat().st_mode & 0o777) & 0o077:
                text = f"{path} holds secrets, and has mode {mode:o}"
                yield Finding("credentials", "fault", text, f"chmod go= {path}")
    yield Finding("credentials", "ok", "only their owner can read them")


async def _pool(home: Home, address_file: Path, to_renew: str) -> list[Finding]:
    try:
        address = read_address(address_file)
    except FileNotFoundError:
        return [Finding("services", "fault", "the pool is still starting", f"wait, or see {home.logs}")]
    except (OSError, ValueError, TypeError):
        return [Finding("credentials", "fault", f"{address_file} cannot be read", to_renew)]
    urls = [address.url, *address.other_urls]
    tried = await asyncio.gather(*(_try(address._replace(url=url, other_urls=()), to_renew) for url in urls))
    found = [each for each in tried if each]
    if len(found) == len(urls):
        return found
    reachable = [url for url, fault in zip(urls, tried, strict=True) if not fault]
    is_worker = address_file == home.service_address_file
    connection = Connection(
        home,
        address.name if is_worker else None,
        address._replace(url=reachable[0], other_urls=reachable[1:]),
    )
    try:
        asked_at = time.time()
        async with asyncio.timeout(PATIENCE_S):
            said = json.loads(await connection.ask(Examine()))
        said["services"] = [ServiceInfo(**row) for row in said["services"]]
        said["vitals"] = [Vitals(**row) for row in said["vitals"]]
        pool = Examination(**said)
        found += judge(pool, -clock_ahead_s(pool.at, asked_at, time.time()))
        if is_worker:
            # A machine may not ask about runs that are not its own.
            return found
        # A scheduler that does not answer is a finding already.
        with contextlib.suppress(TimeoutError, RoostError):
            async with asyncio.timeout(CONNECT_PATIENCE_S):
                machines = json.loads(await connection.ask(sharing.InspectMachines(None)))
            found += stranded_runs(
                machines, {each.machine for each in pool.vitals if each.service == "worker"}
            )
        return found
    except (TimeoutError, RoostError):
        fix = "it may wait for other heads, or be taking in a backup; see logs/supervisor.log on the head"
        return [*found, Finding("services", "fault", "the supervisor does not answer", fix)]
    except (TypeError, KeyError):
        return [Finding("versions", "fault", f"the pool does not run Roost {VERSION}", "install its version")]
    finally:
        await connection.close()


async def _try(address: Address, to_renew: str) -> Finding | None:
    try:
        async with asyncio.timeout(CONNECT_PATIENCE_S):
            await until_accepted(address, 0)
    except CredentialsError:
        text = f"the pool refuses the credentials of {address.name}, which were revoked or have expired"
        return Finding("credentials", "fault", text, to_renew)
    except (OSError, RoostError) as error:
        fix = "run `roost doctor` on that head, and see that no firewall closes the port"
        text = f"cannot reach {address.url}: {str(error) or 'it does not answer'}"
        return Finding("broker", "fault", text, fix if address.authority else "logs/broker.log says why")
    return None


def stranded_runs(machines: list[dict[str, Any]], answering: set[str]) -> Iterator[Finding]:
    for each in machines:
        absence = next((note for note in each["notes"] if note.startswith("absent")), None)
        # One that is absent for a full disk still answers.
        if absence and each["runs"] and each["machine"] not in answering:
            name = each["machine"]
            text = f"{len(each['runs'])} run(s) wait for the lease on {name}, which is {absence}"
            fix = f"start its worker; if it is gone, `roost machine give-up {name}` requeues them now"
            yield Finding("machines", "fault", text, fix)


def _brokers(pool: Examination) -> Iterator[Finding]:
    if not pool.log_answers:
        fix = "make room on the heads' disks, and start any head that is down; it then recovers by itself"
        yield Finding("broker", "fault", "the log cannot be reached", fix)
    versions = {each.machine: each.broker_version for each in pool.vitals if each.broker_version}
    for machine, version in versions.items():
        yield _broker_version(machine, version)
    if len(set(versions.values())) > 1:
        text = "the brokers differ: " + ", ".join(
            f"{version} on {name}" for name, version in versions.items()
        )
        yield Finding("versions", "warning", text, "upgrade the older ones, one head at a time")


def _broker_version(machine: str, version: str) -> Finding:
    return Finding("broker", "ok", f"nats-server {version} on {machine}")


def _services(pool: Examination) -> Iterator[Finding]:
    has_heads = any(each.head > 1 for each in pool.services)
    silent = [each for each in pool.services if not 0 <= _age_s(each) < SILENT_AFTER_S]
    lost_heads = {each.head for each in silent if each.name == "broker"}
    for head in sorted(lost_heads):
        yield Finding(
            "services", "fault", f"head {head} is silent", "run `roost doctor` there, or `roost up`"
        )
    for each in silent:
        if each.head not in lost_heads:
            state = f"is silent, as process {each.pid}" if each.pid else "is down"
            whose = f" of head {each.head}" * has_heads
            text = f"the {each.name}{whose} {state}, after {each.restarts} restart(s)"
            fix = f"logs/{each.name}.log says why; if it hangs, `kill -9` it, which loses nothing"
            yield Finding("services", "fault", text, fix)
    yield Finding("services", "ok", f"all {len(pool.services)} run")


def _age_s(service: ServiceInfo) -> float:
    return -1 if service.heartbeat_age_s is None else service.heartbeat_age_s


def _disk(machine: str, free_mb: int, reserve_mb: int) -> Finding:
    fix = "make room under Roost's folder there, or lower `disk_reserve`"
    if free_mb < reserve_mb:
        text = f"{machine} has less free than its reserve of {reserve_mb:,} MB, and takes no new work"
        return Finding("disk", "fault", text, fix)
    if free_mb < 2 * reserve_mb:
        return Finding("disk", "warning", f"{machine} is near its reserve of {reserve_mb:,} MB", fix)
    return Finding("disk", "ok", "there is room")
