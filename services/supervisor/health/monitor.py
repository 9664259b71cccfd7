"""How a head's supervisor watches the pool: alerts, the problem log, traces and metrics."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from nats.aio.client import Client as Nats

from roost.protocol.calls import Caller
from roost.protocol.home import Home
from roost.protocol.operations import ReadMetrics
from roost.services.model.settings import Settings
from roost.services.model.settings.operations import MetricsSettings
from roost.services.runtime.diagnostics import Diagnostics
from roost.services.runtime.heads import Head
from roost.services.supervisor.broker.manager import BrokerManager
from roost.services.supervisor.child import Child
from roost.services.supervisor.health.alerts import Alerts
from roost.services.supervisor.health.pool_diagnostics import PoolDiagnostics
from roost.services.supervisor.health.watchdog import LOOK_S, Watchdog
from roost.services.supervisor.process_table import ProcessTable

logger = logging.getLogger(__name__)


class Monitor:
    pool: PoolDiagnostics

    def __init__(
        self, home: Home, head: Head, settings: Settings, broker: BrokerManager, children: list[Child]
    ) -> None:
        self._home = home
        self._settings = settings
        self._broker = broker
        self._children = children
        self._diagnostics = Diagnostics(["supervisor"], home, settings, broker.program.version_text)
        broker.on_problem = self._diagnostics.problems.add_unless_repeating
        self._alerts = Alerts(lambda: self._settings.alerts, self._diagnostics.problems, settings.machine)
        self.watchdog = Watchdog(home, head, lambda: self._settings, self._alerts)
        self.table = ProcessTable(head, broker.child, children, self.watchdog.hearing)
        self._metrics = MetricsSettings()
        self._stop_metrics: Callable[[], None] = lambda: None
        self._serving: asyncio.Task[None] | None = None
        self.has_started = False

    def connect(self, connection: Nats) -> None:
        """Call with each new connection."""
        if self._serving:
            self._serving.cancel()
        self.pool = PoolDiagnostics(self._home, connection, self.watchdog, self.table.all_rows)
        self._serving = asyncio.create_task(self._serve(connection))
        self.adopt(self._settings)

    async def run(self) -> None:
        await asyncio.gather(self._alerts.deliver(), self._watch_own())

    async def stop(self) -> None:
        """What falls silent from now on is not missing."""
        if self._serving:
            self._serving.cancel()
            machines = [self._settings.machine, *self._settings.machines]
            await self.watchdog.excuse(self._broker.connection, machines)

    def adopt(self, settings: Settings) -> None:
        if settings.metrics != self._metrics:
            self._stop_metrics()
            self._metrics, self._stop_metrics = MetricsSettings(), lambda: None
            if settings.metrics.port:
                from roost.services.supervisor.health import metrics

                self._stop_metrics = metrics.serve(
                    settings.metrics, self._home, lambda: self.pool.examination()
                )
            self._metrics = settings.metrics
        self._settings = self._diagnostics.settings = settings

    async def read_metrics(self, request: ReadMetrics, caller: Caller) -> bytes:
        from roost.services.supervisor.health import metrics

        return await metrics.as_text(self._home, self.pool.examination)

    async def _serve(self, connection: Nats) -> None:
        try:
            await asyncio.gather(self._diagnostics.serve(connection), self.watchdog.watch_others(connection))
        except Exception:
            logger.exception("machines are no longer watched")

    async def _watch_own(self) -> None:
        while True:
            await asyncio.sleep(LOOK_S)
            if not self.has_started:
                continue
            # A worker or a link is watched as a machine.
            kept = [name for child in self._children if child.is_kept for name in child.services]
            watched = [name for name in kept if not name.startswith(("worker", "link."))]
            with contextlib.suppress(OSError):
                log_answers = await self.watchdog.look_at_own(
                    self._broker.connection, self._broker.child.is_steady, watched
                )
                self._broker.restart_if_stuck(log_answers)
