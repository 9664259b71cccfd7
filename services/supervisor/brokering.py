"""A head's broker: its process, its port, its streams and its users."""

import asyncio
import contextlib
import json
import logging
import re
import shutil
import signal
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js.errors import BucketNotFoundError

from roost.events import log
from roost.events.home import Home, write_private
from roost.events.operations import Level
from roost.services import disks, leases, objects, problems
from roost.services.heads import SERVICE_USER, SUPERVISOR_USER, Head
from roost.services.settings import Settings
from roost.services.supervisor import broker_config, roster, watching
from roost.services.supervisor.child import Child
from roost.services.supervisor.find_broker import Broker
from roost.services.supervisor.roster import Registrar, Roster

# A head that missed the news of a change, or a token's expiry, catches up within this time.
READ_ROSTER_S = 10.0
RETRY_PAUSE_S = 0.5
# A broker that has met a full disk is started again once this much is free.
ROOM_TO_RESTART_MB = 8
# About a minute.
HUNG_AFTER_LOOKS = 12

_COMPLAINT = re.compile(r"\[(WRN|ERR|FTL)\] (.*)")
_OUT_OF_SPACE = re.compile(r"no space left|quota exceeded|will be DISABLED")

logger = logging.getLogger(__name__)

Pause = Callable[[], Awaitable[None]]


class Brokering:
    def __init__(self, home: Home, head: Head, program: Broker) -> None:
        self._home = home
        self._head = head
        self.program = program
        self._config_file = home.run / "broker.conf"
        self._port = broker_config.ANY_FREE_PORT
        is_known = head.authority and home.roster_file.exists()
        self._roster = Roster.model_validate_json(home.roster_file.read_bytes()) if is_known else Roster()
        self.child = Child("broker", [program.path, "-c", str(self._config_file)], home.logs, self._heard)
        self.on_problem: Callable[[object, Level, str, str], None] = lambda *_: None
        # The last broker's process of which each was true.
        self._ran_out_of_space: int | None = None
        self._has_served: int | None = None
        self._failed_looks = 0
        self.connection = Nats()

    async def serve(self, pause: Pause) -> None:
        """Have the broker listen, on any free port if the pool is personal; say where; and connect to it."""
        home, head = self._home, self._head
        for stale in home.run.glob("*.ports"):
            stale.unlink()
        self._port = head.places[head.number - 1][1] if head.places else broker_config.ANY_FREE_PORT
        self._write_certificates()
        self._configure()
        while (port := self._port_in_use()) is None:
            await pause()
        self.child.quick_deaths = 0
        # From now on it keeps this port, so that everyone finds it again after a restart.
        self._port = port
        self._configure()
        write_private(home.service_address_file, head.address(SERVICE_USER, port).encode())
        write_private(home.user_address_file, head.address(head.administrator_user, port).encode())
        write_private(home.supervisor_address_file, head.address(SUPERVISOR_USER, port).encode())
        self.connection = Nats()
        await self.connection.connect(
            **head.address(SUPERVISOR_USER, port).options(),
            max_reconnect_attempts=-1,
            reconnect_time_wait=0.1,  # type: ignore[arg-type]
            ping_interval=2 if head.replicas > 1 else 120,
            error_cb=ignore,
        )

    async def create_streams(self, settings: Settings, pause: Pause) -> None:
        """With several heads, this waits until enough of them are up."""
        room, replicas = settings.object_store, self._head.replicas
        half_of_disk = shutil.disk_usage(self._home.store).free // 2
        while True:
            try:
                await log.create_stream(self.connection, replicas)
                await objects.create_bucket(self.connection, room and room * 2**20, half_of_disk, replicas)
                await problems.create_stream(self.connection, replicas)
                await self._create_bucket(watching.BUCKET)
                for bucket in (roster.BUCKET, leases.BUCKET) if self._head.authority else ():
                    await self._create_bucket(bucket)
            except nats.errors.Error:
                if replicas == 1:
                    raise
                await asyncio.sleep(RETRY_PAUSE_S)
                await pause()
            else:
                return

    async def follow_roster(self, registrar: Registrar) -> None:
        changed = asyncio.Event()

        async def note(message: Msg) -> None:
            changed.set()

        await self.connection.subscribe(roster.CHANGED_SUBJECT, cb=note)
        while True:
            changed.clear()
            current, _ = await registrar.read()
            if current != self._roster:
                self._adopt(current)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), READ_ROSTER_S)

    def restart_if_stuck(self, log_answers: bool) -> None:
        """When a write finds no room, a broker may switch JetStream off, or hang and say nothing."""
        pid, free_mb = self.child.pid, disks.free_mb(self._home.store)
        if free_mb == 0:
            self._ran_out_of_space = pid
        if log_answers:
            self._has_served, self._failed_looks = pid, 0
        else:
            self._failed_looks += 1
        # The disk may have been full only between two looks. With several heads, others may be at fault.
        hangs = (
            self._head.replicas == 1 and pid == self._has_served and self._failed_looks >= HUNG_AFTER_LOOKS
        )
        if pid and (hangs or pid == self._ran_out_of_space) and free_mb >= ROOM_TO_RESTART_MB:
            logger.warning(
                "the broker %s, so it is started again", "hangs" if hangs else "has met a full disk"
            )
            self.child.send_signal(signal.SIGKILL)

    def _heard(self, line: str) -> None:
        if _OUT_OF_SPACE.search(line):
            self._ran_out_of_space = self.child.pid
        # The passwords that it warns of are random, and in a private file.
        if (found := _COMPLAINT.search(line)) and "Plaintext passwords" not in line:
            kind = re.sub(r"[^A-Za-z]", "", found[2])[:24]
            self.on_problem(kind, "warning" if found[1] == "WRN" else "error", found[2], "broker")

    def _adopt(self, current: Roster) -> None:
        known, self._roster = self._roster, current
        try:
            write_private(self._home.roster_file, current.model_dump_json().encode())
            self._configure()
        except OSError as error:
            logger.warning("cannot tell the broker yet who may connect: %s", error)
            self._roster = known
        else:
            self.child.send_signal(signal.SIGHUP)

    async def _create_bucket(self, name: str) -> None:
        try:
            await self.connection.jetstream().key_value(name)
        except BucketNotFoundError:
            await self.connection.jetstream().create_key_value(bucket=name, replicas=self._head.replicas)

    def _write_certificates(self) -> None:
        if self._head.authority:
            from roost.services.supervisor import certificates

            own = certificates.issue(self._head.authority_key, [host for host, _ in self._head.places])
            for name, text in zip(
                broker_config.TLS_FILES.values(), (*own, self._head.authority), strict=True
            ):
                write_private(self._home.run / name, text.encode())

    def _configure(self) -> None:
        config = broker_config.render(self._home, self._head, self._port, self._roster)
        write_private(self._config_file, config)

    def _port_in_use(self) -> int | None:
        try:
            ports = json.loads(next(self._home.run.glob(f"*_{self.child.pid}.ports")).read_bytes())
        except (StopIteration, ValueError, OSError):
            return None
        url: str = ports["nats"][0]
        return urlsplit(url).port


async def ignore(error: Exception) -> None:
    """The broker's absence shows in its own restarts."""
