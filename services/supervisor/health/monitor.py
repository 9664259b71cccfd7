"""What a head's supervisor does besides keeping processes alive: alerts, reloads, logs, metrics."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from nats.aio.client import Client as Nats

from roost.protocol.commands import ServiceInfo
from roost.protocol.home import Home
from roost.protocol.operations import ReadMetrics
from roost.services.model.settings import Settings
from roost.services.model.settings.clouds import require_reachable
from roost.services.model.settings.operations import MetricsSettings
from roost.services.runtime import launch
from roost.services.runtime.answering import Caller
from roost.services.runtime.diagnostics import Diagnostics
from roost.services.runtime.heads import Head
from roost.services.supervisor.broker.manager import BrokerManager
from roost.services.supervisor.child import Child
from roost.services.supervisor.health import rotation
from roost.services.supervisor.health.alerts import Alerts
from roost.services.supervisor.health.pool_diagnostics import PoolDiagnostics
from roost.services.supervisor.health.watchdog import LOOK_S, Watchdog
from roost.services.supervisor.reloading import Reloader

if TYPE_CHECKING:
    from prometheus_client.core import Metric

logger = logging.getLogger(__name__)


class Monitor:
    pool: PoolDiagnostics

    def __init__(
        self,
        home: Home,
        head: Head,
        brokering: BrokerManager,
        services: dict[str, Child],
        processes: Callable[[], list[ServiceInfo]],
    ) -> None:
        self._home = home
        self._brokering = brokering
        self._processes = processes
        self._head, self._cloud = head, services[launch.CLOUD]
        self._reloader = Reloader(home, services, heard=True, adopt=self._adopt)
        self._diagnostics = Diagnostics("supervisor", home, self.settings, self._more_vitals)
        brokering.on_problem = self._diagnostics.problems.add_unless_repeating
        self._alerts = Alerts(lambda: self.settings.alerts, self._diagnostics.problems, self.settings.machine)
        self.watchdog = Watchdog(home, head, lambda: self.settings, self._alerts)
        self._metrics = MetricsSettings()
        self._stop_metrics: Callable[[], None] = lambda: None
        self._serving: asyncio.Task[None] | None = None
        self.has_started = False

    @property
    def settings(self) -> Settings:
        return self._reloader.settings

    def connect(self, connection: Nats) -> None:
        """Call with each new connection."""
        if self._serving:
            self._serving.cancel()
        self.pool = PoolDiagnostics(self._home, connection, self.watchdog, self._processes)
        self._serving = asyncio.create_task(self._serve(connection))
        self._adopt(self.settings)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for work in (self._reloader.run(), self._alerts.deliver(), self._look_after()):
                tasks.create_task(work)

    async def stop(self) -> None:
        """What falls silent from now on is not missing."""
        if self._serving:
            self._serving.cancel()
            await self.watchdog.excuse(
                self._brokering.connection, [self.settings.machine, *self.settings.machines]
            )

    async def read_metrics(self, request: ReadMetrics, caller: Caller) -> bytes:
        from roost.services.supervisor.health import metrics

        return metrics.as_text(await self._collect())

    async def _serve(self, connection: Nats) -> None:
        try:
            await asyncio.gather(self._diagnostics.serve(connection), self.watchdog.watch_others(connection))
        except Exception:
            logger.exception("machines are no longer watched")

    async def _look_after(self) -> None:
        # A worker is watched as a machine.
        services = [name for name in launch.SERVICES if name != "worker"]
        while True:
            await asyncio.sleep(LOOK_S)
            rotation.rotate(self._home.logs, self.settings.logs)
            if not self.has_started:
                continue
            watched = [*services, launch.CLOUD] if self._cloud.is_kept else services
            with contextlib.suppress(OSError):
                log_answers = await self.watchdog.look_at_own(
                    self._brokering.connection, self._brokering.child.is_steady, watched
                )
                self._brokering.restart_if_stuck(log_answers)

    async def _collect(self) -> "list[Metric]":
        from roost.services.supervisor.health import metrics

        return await metrics.collect(self._home, await self.pool.examination())

    def _adopt(self, settings: Settings) -> None:
        require_reachable(settings.clouds, len(self._head.places))
        if settings.metrics != self._metrics:
            self._stop_metrics()
            self._metrics, self._stop_metrics = MetricsSettings(), lambda: None
            if settings.metrics.port:
                from roost.services.supervisor.health import metrics

                self._stop_metrics = metrics.serve(settings.metrics, self._collect)
            self._metrics = settings.metrics
        self._diagnostics.settings = settings

    def _more_vitals(self) -> dict[str, Any]:
        return {"broker_version": self._brokering.program.version_text}
