"""What each of the pool's processes tells of itself: its problems, its notes on jobs and its vitals."""

import logging
import time
from collections.abc import Sequence
from importlib import metadata

from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from roost.protocol.calls import encode
from roost.protocol.home import Home
from roost.protocol.operations import Vitals
from roost.services.model.settings import Settings
from roost.services.platform import disks
from roost.services.runtime import problems, tracing

VITALS_SUBJECT = "diagnostics.vitals"
# Answers go to subjects that say what they hold, so that the gate can check a joined machine's.
ANSWER_PREFIX = "diagnostics.answer."
VITALS_ANSWER_PREFIX, TRACE_ANSWER_PREFIX = f"{ANSWER_PREFIX}vitals.", f"{ANSWER_PREFIX}trace."
# Read now: by the time anyone asks, an upgrade may have replaced the files.
VERSION = metadata.version("roost")


class Diagnostics:
    def __init__(
        self, services: Sequence[str], home: Home, settings: Settings, broker_version: str | None = None
    ) -> None:
        self.settings = settings
        self.problems = problems.Reporter(services, settings.machine)
        self._witness = tracing.Witness(services, settings.machine)
        self._name = ", ".join(services)
        self._home = home
        self._broker_version = broker_version
        for handler in (self.problems, self._witness):
            logging.getLogger().addHandler(handler)

    async def serve(self, connection: Nats) -> None:
        async def tell_vitals(message: Msg) -> None:
            free_mb, reserve_mb = disks.free_mb(self._home.path), self.settings.disk_reserve
            vitals = Vitals(
                self._name,
                self.settings.machine,
                VERSION,
                time.time(),
                free_mb,
                reserve_mb,
                self._broker_version,
            )
            await connection.publish(message.reply, encode(vitals))

        await connection.subscribe(VITALS_SUBJECT, cb=tell_vitals)
        await self._witness.listen(connection)
        await self.problems.send(connection)
