"""Noticing what is missing, and what is back.

Each head watches its own broker, services and disk. Machines and heads are watched by the one head that holds
a lease, and what it has told is kept in a bucket, so that no other head, and no restart, tells it again.
"""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js.errors import KeyNotFoundError
from nats.js.kv import KeyValue

from roost.events import log
from roost.events.writer import FencedError
from roost.protocol import orders
from roost.protocol.home import Home
from roost.services.model.settings import Settings
from roost.services.platform.system import System
from roost.services.runtime.heads import Head
from roost.services.runtime.leases import Lease
from roost.services.runtime.machine_subjects import HEARTBEAT_PREFIX, machine_of
from roost.services.supervisor.health.alerts import Alerts, Kind

BUCKET, KEY = "supervisors", "roll"
LOOK_S = 2.0
PROBE_S = 2.0
# Three heartbeats.
RECENT_S = 6.0

Subject = tuple[Kind, str]


def bucket(connection: Nats) -> KeyValue:
    streams = connection.jetstream(timeout=PROBE_S)
    return KeyValue(BUCKET, f"KV_{BUCKET}", f"$KV.{BUCKET}.", streams, direct=False)


class Hearing:
    """Silence counts only while we could have heard: not with the broker away, or ourselves stalled."""

    def __init__(self) -> None:
        self.last_heard: dict[Subject, float] = {}
        self.listening_since = time.monotonic()

    def heard(self, kind: Kind, name: str, excused_s: float = 0.0) -> None:
        self.last_heard[kind, name] = time.monotonic() + excused_s

    def was_deaf(self) -> None:
        self.listening_since = time.monotonic()

    def is_missing(self, subject: Subject, after_s: float) -> bool | None:
        """None while it is too early to say."""
        now = time.monotonic()
        if subject in self.last_heard and now - self.last_heard[subject] < after_s:
            return False
        return True if now - self.listening_since >= after_s else None


class Watchdog:
    def __init__(self, home: Home, head: Head, settings: Callable[[], Settings], alerts: Alerts) -> None:
        self._home = home
        self._head = head
        self._settings = settings
        self._alerts = alerts
        self.hearing = Hearing()
        self._broker, self._log = Hearing(), Hearing()
        self._looked_at = time.monotonic()
        self._stopped: set[str] = set()
        self._own_alerts: set[Subject] = set()

    def live_machines(self) -> int:
        since = time.monotonic() - RECENT_S
        return sum(kind == "machine" and at > since for (kind, _), at in self.hearing.last_heard.items())

    async def look_at_own(self, connection: Nats, broker_lives: bool, services: list[str]) -> bool:
        """Call every `LOOK_S`. Returns whether the log answers."""
        settings = self._settings()
        if time.monotonic() - self._looked_at > 3 * LOOK_S:
            for hearing in (self.hearing, self._broker, self._log):
                hearing.was_deaf()
        has_log = await log_answers(connection)
        has_broker = has_log or await _broker_answers(connection)
        self._looked_at, after_s, here = time.monotonic(), settings.alerts.after, settings.machine
        if has_log:
            self._log.heard("log", here)
        if has_broker and broker_lives:
            self._broker.heard("service", "broker")
        if not has_broker:
            self.hearing.was_deaf()
            self._log.was_deaf()
        for name in ("broker", *services):
            hearing = self._broker if name == "broker" else self.hearing
            is_missing = hearing.is_missing(("service", name), after_s)
            self._note(("service", name), is_missing, *_words(f"the {name} on {here}", after_s))
        wrong = f"{here} cannot reach the log: a disk is full, or too few heads are up"
        is_missing = self._log.is_missing(("log", here), after_s)
        self._note(("log", here), is_missing, wrong, f"{here} reaches the log again")
        short = System().disk_shortage(self._home.store, settings.disk_reserve)
        self._note(("disk", here), bool(short), f"the disk of {here} {short}", f"{here} has room again")
        return has_log

    async def watch_others(self, connection: Nats) -> None:
        await connection.subscribe(orders.HEARTBEAT_SUBJECT, cb=self._heard_machine)
        await connection.subscribe(f"{HEARTBEAT_PREFIX}*", cb=self._heard_machine)
        if self._head.replicas == 1:
            return await self._call_the_roll(connection, None)
        while True:
            lease = Lease(connection, "supervisor", self._head.number)
            await lease.acquire(lambda: None)
            calling = asyncio.create_task(self._call_the_roll(connection, lease))
            try:
                with contextlib.suppress(FencedError):
                    await lease.keep()
            finally:
                calling.cancel()

    async def excuse(self, connection: Nats, machines: list[str]) -> None:
        """These stop with their head. If it is the only one, nobody is left to hear them say so."""
        with contextlib.suppress(nats.errors.Error):
            if self._head.replicas == 1 and connection.is_connected:
                roll, revision = await read_roll(connection)
                await _write_roll(
                    connection, {each: roll[each] for each in roll if each[1] not in machines}, revision
                )

    def _note(self, subject: Subject, is_wrong: bool | None, wrong: str, well: str) -> None:
        if is_wrong and subject not in self._own_alerts:
            self._own_alerts.add(subject)
            self._alerts.tell(*subject, True, wrong)
        elif is_wrong is False and subject in self._own_alerts:
            self._own_alerts.remove(subject)
            self._alerts.tell(*subject, False, well)

    async def _heard_machine(self, message: Msg) -> None:
        beat = json.loads(message.data)
        # In a large pool, machines are asked to beat more slowly.
        slower_s = beat.get("every_s", orders.QUICKEST_HEARTBEAT_S) - orders.QUICKEST_HEARTBEAT_S
        # A joined machine is named by the broker, and not by what it says.
        token = message.subject.partition(HEARTBEAT_PREFIX)[2]
        name = machine_of(token) if token else beat["machine"]
        self.hearing.heard("machine", name, slower_s)
        # A VM is expected to vanish, and the cloud service tells of one that fails.
        is_unwatched = beat.get("stopping") or orders.VM_ATTRIBUTE in beat["offer"]["attributes"]
        (self._stopped.add if is_unwatched else self._stopped.discard)(name)

    async def _call_the_roll(self, connection: Nats, lease: Lease | None) -> None:
        roll, revision = None, 0
        while True:
            await asyncio.sleep(LOOK_S)
            if lease and time.monotonic() >= lease.good_until:
                await lease.held()
                self.hearing.was_deaf()
            try:
                if roll is None:
                    roll, revision = await read_roll(connection)
                if (current := self._present_roll(roll)) != roll:
                    revision = await _write_roll(connection, current, revision)
                    self._tell_changes(roll, current)
                    roll = current
            except nats.errors.Error:
                roll = None

    def _present_roll(self, roll: dict[Subject, bool]) -> dict[Subject, bool]:
        """Whether each is missing. A worker that said it was stopping is not expected any more."""
        after_s = self._settings().alerts.after
        if time.monotonic() - self._looked_at > 3 * LOOK_S:
            return roll
        heard = [subject for subject in self.hearing.last_heard if subject[0] in ("machine", "head")]
        return {
            subject: roll.get(subject, False) if is_missing is None else is_missing
            for subject in (*roll, *heard)
            for is_missing in [self.hearing.is_missing(subject, after_s)]
            if subject[0] != "machine" or subject[1] not in self._stopped
        }

    def _tell_changes(self, before: dict[Subject, bool], now: dict[Subject, bool]) -> None:
        for (kind, name), is_missing in now.items():
            if is_missing != before.get((kind, name), False):
                wrong, well = _words(f"{kind} {name}", self._settings().alerts.after)
                self._alerts.tell(kind, name, is_missing, wrong if is_missing else well)


async def read_roll(connection: Nats) -> tuple[dict[Subject, bool], int]:
    try:
        stored = await bucket(connection).get(KEY)
    except KeyNotFoundError:
        return {}, 0
    rows = json.loads(stored.value or b"[]")
    return {(kind, name): is_missing for kind, name, is_missing in rows}, stored.revision or 0


async def _write_roll(connection: Nats, roll: dict[Subject, bool], revision: int) -> int:
    rows = [[*subject, is_missing] for subject, is_missing in roll.items()]
    return await bucket(connection).update(KEY, json.dumps(rows).encode(), last=revision)


async def log_answers(connection: Nats) -> bool:
    if connection.is_connected:
        with contextlib.suppress(nats.errors.Error):
            await log.ask_last_sequence(connection, PROBE_S)
            return True
    return False


async def _broker_answers(connection: Nats) -> bool:
    # Not `flush`, which does not survive a late answer to a ping that timed out.
    if connection.is_connected:
        try:
            await connection.request("diagnostics.nobody", timeout=PROBE_S / 2)
        except nats.errors.Error as error:
            return isinstance(error, nats.errors.NoRespondersError)
    return False


def _words(what: str, after_s: float) -> tuple[str, str]:
    return f"{what} is missing: it has been silent for {after_s:g} s", f"{what} is back"
