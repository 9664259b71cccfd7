"""A head's broker: its process, its port, its streams and its users."""

import asyncio
import contextlib
import logging
import re
import shutil
import signal
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

import nats.errors
from faststream.nats import NatsBroker
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js.errors import BucketNotFoundError, KeyWrongLastSequenceError

from roost.events import log
from roost.events.archive import catalog
from roost.protocol.home import Home, write_private
from roost.protocol.operations import Level
from roost.services.model.settings import Settings
from roost.services.platform import disks, syncing
from roost.services.runtime import leases, objects, problems, roster, run_store
from roost.services.runtime.bus import Bus
from roost.services.runtime.heads import SERVICE_USER, SUPERVISOR_USER, Head
from roost.services.runtime.roster import Roster
from roost.services.supervisor import start_progress
from roost.services.supervisor.broker import blocks, broker_config, damage
from roost.services.supervisor.broker.find_broker import Broker
from roost.services.supervisor.broker.own_copy import OwnCopy
from roost.services.supervisor.child import Child
from roost.services.supervisor.health import watchdog
from roost.services.supervisor.history.archive_folder import ArchiveFolder

# A head that missed the news of a change, or a token's expiry, catches up within this time.
READ_ROSTER_S = 10.0
RETRY_PAUSE_S = 0.5
# A broker that has met a full disk is started again once this much is free.
ROOM_TO_RESTART_MB = 8
# Each takes a few seconds.
HUNG_AFTER_LOOKS = 12

_COMPLAINT = re.compile(r"\[(WRN|ERR|FTL)\] (.*)")
# The passwords are random, and in a private file. A machine may have joined while this head was away.
_HARMLESS = re.compile(r'Plaintext passwords|Unknown account "MACHINE_')
_OUT_OF_SPACE = re.compile(r"no space left|quota exceeded|will be DISABLED")

logger = logging.getLogger(__name__)

Pause = Callable[[], Awaitable[None]]


class BrokerManager:
    bus: Bus

    def __init__(self, home: Home, head: Head, program: Broker) -> None:
        self._home = home
        self._head = head
        self._archive = ArchiveFolder(home)
        self.program = program
        self._config_file = home.run / "broker.conf"
        self._port = broker_config.ANY_FREE_PORT
        self._roster = Roster()
        # It is a copy, which the broker's own replaces within moments.
        with contextlib.suppress(OSError, ValueError):
            self._roster = Roster.model_validate_json(
                home.roster_file.read_bytes() if head.authority else b"{}"
            )
        self.child = Child(["broker"], [program.path, "-c", str(self._config_file)], home.logs, self._heard)
        self.on_problem: Callable[[object, Level, str, str], None] = lambda *_: None
        self.child.prepare = self._prepare
        self._while_stopped: list[tuple[Callable[[], None], asyncio.Future[None]]] = []
        # Called while no broker runs, when sequences that the services have seen may be given out again.
        self.on_log_cut: Callable[[str], None] = lambda text: None
        self._has_streams = self._may_lack_roster = False
        self._noted_end = 0
        # The last broker's process of which each was true.
        self._ran_out_of_space: int | None = None
        self._has_served: int | None = None
        self._failed_looks = self._reloads_to_come = 0
        self._own_copy = OwnCopy(home, head)
        self.connection = Nats()

    async def serve(self, pause: Pause) -> None:
        """Have the broker listen, on any free port if the pool is personal; say where; and connect to it."""
        home, head = self._home, self._head
        for stale in home.run.glob("*.ports"):
            stale.unlink()
        self._port = head.places[head.number - 1][1] if head.places else broker_config.ANY_FREE_PORT
        self._write_certificates()
        self._configure()
        while (url := blocks.listening_url(home.run, self.child.pid)) is None:
            await pause()
        self.child.quick_deaths = 0
        # From now on it keeps this port, so that everyone finds it again after a restart.
        self._port = port = urlsplit(url).port or 0
        self._configure()
        write_private(home.service_address_file, head.address(SERVICE_USER, port).encode())
        write_private(home.user_address_file, head.address(head.administrator_user, port).encode())
        write_private(home.supervisor_address_file, head.address(SUPERVISOR_USER, port).encode())
        # When the broker is away, that shows in its own restarts. A stalled one is not left for another.
        options: dict[str, Any] = {"ping_interval": 2 if head.replicas > 1 else 120, "error_cb": _ignore}
        self.bus = Bus(
            head.address(SUPERVISOR_USER, port),
            "supervisor",
            lambda error: None,
            lambda **usual: NatsBroker(**usual | options),
        )
        self.connection = await self.bus.broker.connect()

    async def create_streams(self, settings: Settings, pause: Pause) -> None:
        """With several heads, this waits until enough of them are up."""
        room, replicas = settings.object_store, self._head.replicas
        # A bucket whose description was lost is made again over its blocks, and must have room for them.
        stored = blocks.stored_bytes(self._home.store, objects.STREAM)
        half_of_disk = (shutil.disk_usage(self._home.store).free + stored) // 2
        while True:
            try:
                await self._create_log()
                await objects.create_bucket(
                    self.connection, room and room * 2**20, max(stored, half_of_disk), replicas
                )
                await problems.create_stream(self.connection, replicas)
                await run_store.create_streams(self.connection, replicas)
                await self._create_bucket(watchdog.BUCKET)
                if self._head.authority:
                    for bucket in (roster.BUCKET, leases.BUCKET):
                        await self._create_bucket(bucket)
            except nats.errors.Error:
                if replicas == 1:
                    raise
                await asyncio.sleep(RETRY_PAUSE_S)
                await pause()
            else:
                break
        self._has_streams = True
        if self._may_lack_roster:
            with contextlib.suppress(KeyWrongLastSequenceError):
                await roster.bucket(self.connection).create(
                    roster.KEY, self._roster.model_dump_json().encode()
                )
            self._may_lack_roster = False
        # The broker syncs its files, and not the folders that it makes for them.
        folders = [
            each for stream in blocks.streams(self._home.store).values() for each in (stream / "msgs", stream)
        ]
        # Nor does it sync a block that it rewrites to free the room of deleted objects and commits.
        syncing.make_renames_safe(each for each in folders if {objects.STREAM, log.STREAM} & {*each.parts})
        folders += [
            self._home.store / each
            for each in ("jetstream/SERVICES/streams", "jetstream/SERVICES", "jetstream", "")
        ]
        await asyncio.to_thread(syncing.sync, map(str, folders))

    async def catch_up(self, pause: Pause) -> None:
        """Until this head, as one of several, holds the log. Only then may another be taken down."""
        while self._head.replicas > 1 and not self._own_copy.is_current:
            await asyncio.sleep(RETRY_PAUSE_S)
            await pause()
            await self.look_at_log()

    async def look_at_log(self, is_suspect: bool = False) -> None:
        """Raises if it is damaged: what the pool acknowledged from then on could never be read back."""
        home, pid = self._home, self.child.pid
        if self._head.replicas > 1:
            has_lost_files = not (home.store / "jetstream").exists() and self.child.is_steady
            if await self._own_copy.is_stuck(self.connection, pid) and pid == self.child.pid:
                logger.warning("this head's copy of the log stays behind, so the broker is started again")
                self.child.send_signal(signal.SIGKILL)
        else:
            try:
                state = (await log.current_info(self.connection, log.STREAM, log.REQUEST_TIMEOUT_S)).state
            except nats.errors.Error:
                return
            is_suspect = is_suspect or state.messages < state.last_seq - self._archive.archived_through()
            stored = blocks.stored_bytes(self._home.store, log.STREAM)
            has_lost_files = stored < state.bytes and await self._still_has_more_than(stored)
            if not has_lost_files and not is_suspect and state.last_seq != self._noted_end:
                with contextlib.suppress(OSError):
                    damage.note_end(home, state.last_seq)
                    self._noted_end = state.last_seq
        if has_lost_files and pid == self.child.pid:
            logger.warning("files of the log were deleted or cut short, so the broker is started again")
            self.child.send_signal(signal.SIGKILL)
        elif is_suspect and (found := (await damage.find(home, self.program, other_bytes=0)).log):
            if not found.is_torn_tail:
                raise damage.refusal(home, found, self._head.replicas)
            if found.last_known > found.last_whole:
                self.child.send_signal(signal.SIGKILL)

    async def _still_has_more_than(self, stored_bytes: int) -> bool:
        """The stream may have been trimmed since the broker last gave its size."""
        try:
            info = await log.current_info(self.connection, log.STREAM, log.REQUEST_TIMEOUT_S)
        except nats.errors.Error:
            return False
        return max(stored_bytes, blocks.stored_bytes(self._home.store, log.STREAM)) < info.state.bytes

    async def follow_roster(self) -> None:
        changed = asyncio.Event()

        async def note(message: Msg) -> None:
            changed.set()

        await self.connection.subscribe(roster.CHANGED_SUBJECT, cb=note)
        while True:
            changed.clear()
            current, _ = await roster.read(self.connection)
            if current != self._roster:
                self._adopt(current)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), READ_ROSTER_S)

    def write_missing_files(self) -> None:
        if not self._config_file.exists():
            self._write_certificates()
            self._configure()
        if self._roster.entries and not self._home.roster_file.exists():
            self._adopt(self._roster)

    def restart_if_stuck(self, log_answers: bool) -> None:
        """When a write finds no room, a broker may switch JetStream off, or hang and say nothing."""
        pid, free_mb = self.child.pid, disks.free_mb(self._home.store)
        if free_mb == 0:
            self._ran_out_of_space = pid
        if log_answers:
            self._has_served, self._failed_looks = pid, 0
        elif self._archive.catalog().is_converting:
            # There is no stream for as long as the broker takes to copy it.
            self._failed_looks = 0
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

    async def restart_around(self, work: Callable[[], None]) -> None:
        """Stop the broker cleanly, do work on its files, and start it again."""
        self._while_stopped.append((work, done := asyncio.Future[None]()))
        await self.child.restart(gently=True)
        await asyncio.shield(done)

    async def _prepare(self) -> None:
        await self._mend_store()
        while self._while_stopped:
            work, done = self._while_stopped.pop()
            try:
                await asyncio.to_thread(work)
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)

    async def _mend_store(self) -> None:
        home, self._noted_end = self._home, 0
        home.store.mkdir(0o700, exist_ok=True)
        if self._has_streams and self._head.replicas == 1 and not blocks.streams(home.store):
            home.store.chmod(0o700)
            self.on_log_cut(f"{home.store} was deleted, so the pool is empty")
        try:
            found, done = await damage.mend_before_start(home, self.program, self._head.replicas)
        except blocks.CannotCheckError as error:
            logger.warning("%s", error)
            return
        self._may_lack_roster |= any(
            blocks.stream_of(path) == f"KV_{roster.BUCKET}" for path, _ in found.others
        )
        if found.log:
            self.on_log_cut(done.pop(0))
        for text in done:
            start_progress.report(text)

    def _heard(self, line: str) -> None:
        if self._reloads_to_come and "Reloaded server configuration" in line:
            self._reloads_to_come -= 1
            if self._reloads_to_come:
                self.child.send_signal(signal.SIGHUP)
        if _OUT_OF_SPACE.search(line):
            self._ran_out_of_space = self.child.pid
        if (found := _COMPLAINT.search(line)) and not _HARMLESS.search(line):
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
            # The imports of a new account work from its second reload on. One under way does not count.
            is_new = any(
                current.entries[each].role == "machine" for each in current.entries.keys() - known.entries
            )
            wanted = (2 if is_new else 1) + bool(self._reloads_to_come)
            self._reloads_to_come = max(self._reloads_to_come, wanted)
            self.child.send_signal(signal.SIGHUP)

    async def _create_log(self) -> None:
        """A stream that is being replaced is away for a moment, and must not be made anew."""
        await catalog.create_bucket(self.connection, self._head.replicas)
        listed = await catalog.read(self.connection)
        if not listed.is_converting:
            archived = max(listed.end, self._archive.archived_through())
            await log.create_stream(self.connection, self._head.replicas, archived)

    async def _create_bucket(self, name: str) -> None:
        try:
            await self.connection.jetstream().key_value(name)
        except BucketNotFoundError:
            await self.connection.jetstream().create_key_value(bucket=name, replicas=self._head.replicas)

    def _write_certificates(self) -> None:
        if self._head.authority:
            from roost.services.supervisor.broker import certificates

            own = certificates.issue(self._head.authority_key, [host for host, _ in self._head.places])
            for name, text in zip(
                broker_config.TLS_FILES.values(), (*own, self._head.authority), strict=True
            ):
                write_private(self._home.run / name, text.encode())

    def _configure(self) -> None:
        config = broker_config.render(self._home, self._head, self._port, self._roster)
        write_private(self._config_file, config)


async def _ignore(error: Exception) -> None:
    pass
