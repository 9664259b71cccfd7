"""Prometheus metrics. They are worked out when they are asked for, so they cost nothing otherwise."""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from roost.events.errors import RoostError
from roost.protocol import queries
from roost.protocol.calls import Request
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.protocol.operations import Examination
from roost.protocol.selection import Selection
from roost.services.model.settings.operations import MetricsSettings
from roost.services.supervisor.health.watchdog import RECENT_S

VIEWS_PATIENCE_S = 5
STATUSES = ("idle", "running", "suspended", "held")
PHASES = (
    "dispatch",
    "transfer_in",
    "restart",
    "goodput",
    "badput",
    "checkpoint",
    "transfer_out",
    "suspended",
)

Samples = dict[tuple[str, ...], float]
Examine = Callable[[], Awaitable[Examination]]


async def _collect(home: Home, examine: Examine) -> list[Metric]:
    examination = await examine()
    connection, from_views = Connection(home, "pool"), None

    async def rows(request: Request) -> list[Any]:
        return [json.loads(line) for line in (await connection.ask(request)).splitlines()]

    try:
        async with asyncio.timeout(VIEWS_PATIENCE_S):
            from_views = list(
                _of_views(
                    await rows(queries.Summarize(Selection(), "queue")),
                    await rows(queries.ListMachines()),
                    *await rows(queries.SumGoodput(Selection(), None, "pool")),
                    *await rows(queries.Locate(None)),
                )
            )
    except (TimeoutError, RoostError):
        pass
    finally:
        await connection.close()
    answered = _family(
        "views_up", "Whether the projector answered in time.", "", {(): from_views is not None}
    )
    return [*_of_processes(examination), answered, *(from_views or ())]


async def as_text(home: Home, examine: Examine) -> bytes:
    metrics = await _collect(home, examine)
    return generate_latest(_registry(lambda: metrics))


def serve(settings: MetricsSettings, home: Home, examine: Examine) -> Callable[[], None]:
    """Answer scrapes, on threads. The function returned stops that."""
    assert settings.port
    loop = asyncio.get_running_loop()
    registry = _registry(lambda: asyncio.run_coroutine_threadsafe(_collect(home, examine), loop).result())
    try:
        server, _ = start_http_server(settings.port, settings.host, registry)
    except (OSError, ValueError) as error:
        raise RoostError(
            f"bad setting `metrics`: cannot listen on {settings.host}, port {settings.port}: {error}"
        ) from None

    def stop() -> None:
        server.shutdown()
        server.server_close()

    return stop


def _registry(metrics: Callable[[], list[Metric]]) -> CollectorRegistry:
    class Collector:
        def collect(self) -> list[Metric]:
            return metrics()

    registry = CollectorRegistry()
    registry.register(Collector())
    return registry


def _of_processes(found: Examination) -> Iterator[Metric]:
    services = {(str(each.head), each.name): each for each in found.services}
    is_up: Samples = {
        key: each.heartbeat_age_s is not None and each.heartbeat_age_s < RECENT_S
        for key, each in services.items()
    }
    yield _family("log_up", "Whether the log can be reached.", "", {(): found.log_answers})
    yield _family("service_up", "Whether it has been heard lately.", "head service", is_up)
    restarts: Samples = {key: each.restarts for key, each in services.items()}
    yield _family("service_restarts_total", "Its deaths since its head started.", "head service", restarts)
    free: Samples = {(each.machine,): each.free_mb * 2**20 for each in found.vitals}
    yield _family("disk_free_bytes", "Free space under Roost's folder.", "machine", free)
    ahead: Samples = {(each.machine,): each.ahead_s for each in found.vitals}
    yield _family("clock_ahead_seconds", "How far its clock is ahead of this head's.", "machine", ahead)


def _of_views(clusters: list[Any], machines: list[Any], goodput: Any, position: int) -> Iterator[Metric]:
    jobs: Counter[tuple[str, ...]] = Counter()
    for cluster in clusters:
        jobs.update({(cluster["owner"], status): cluster[status] for status in STATUSES})
    # With no series at all, a sum over owners would be missing rather than 0.
    empty: Samples = {("", status): 0 for status in STATUSES}
    yield _family("jobs", "Jobs in the queue.", "owner status", dict(jobs) or empty)
    for name, about, column, unit in (
        ("machine_present", "Whether it takes jobs.", "present", 1),
        ("machine_cpus", "Cpus that it offers.", "cpus", 1),
        ("machine_held_cpus", "Cpus that its runs hold.", "held_cpus", 1),
        ("machine_memory_bytes", "Memory that it offers.", "memory_mb", 2**20),
        ("machine_held_memory_bytes", "Memory that its runs hold.", "held_memory_mb", 2**20),
        ("machine_gpus", "GPUs that it offers.", "gpus", 1),
        ("machine_held_gpus", "GPUs that its runs hold.", "held_gpus", 1),
    ):
        yield _family(name, about, "machine", {(each["machine"],): each[column] * unit for each in machines})
    yield _family("runs_total", "Runs that were matched.", "", {(): goodput["runs"]})
    yield _family("events_total", "Events in the log.", "", {(): position})
    times: Samples = {(phase,): goodput[f"{phase}_s"] for phase in (*PHASES, "at_risk")}
    yield _family("run_seconds", "Where the time of all runs went.", "phase", times)


def _family(name: str, about: str, labels: str, samples: Samples) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"roost_{name}", about, labels=labels.split())
    for values, number in samples.items():
        family.add_metric(values, float(number or 0))
    return family
