"""Simulated machines: the workers' real protocol over the real broker, with pretended execution.

Each has its own heartbeats, orders and fenced subject in the log. They share one process and one connection.
"""

import asyncio
import contextlib
import gc
import multiprocessing
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nats
import uvloop
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js.api import PubAck

from roost.events import log
from roost.events import models as ev
from roost.events.writer import LogWriter
from roost.protocol import orders
from roost.protocol.addresses import read_address
from roost.protocol.home import Home
from roost.protocol.orders import Contact, Heartbeat, RunId, Start
from roost.services.model.settings import Settings
from roost.services.platform.system import System
from roost.services.runtime.offer import make_offer
from roost.services.worker.machine.sensors import Sensors
from roost.services.worker.runs.meter import REPORT_EVERY_S

CPUS = 20
JOINS_PER_S = 500
ATTRIBUTE = "Simulated"
USED = {"cpus": 1.0, "memory_mb": 100.0, "disk_kb": 1000.0}
USAGE = ev.Usage(user_cpu_s=1.0, peak_memory_kb=100_000)

_processes = multiprocessing.get_context("spawn")


class Fleet:
    """What the benchmark and the machines' process share."""

    def __init__(self) -> None:
        # Machines that the scheduler has answered, and runs whose start is in the log.
        self.answered, self.started = (_processes.RawValue("q", 0) for _ in range(2))
        # Once this is set, each machine ends so many of its runs.
        self.runs_to_end = _processes.RawValue("q", 0)


class Machine:
    def __init__(
        self, name: str, offer: ev.Offer, live: dict[str, Any], connection: Nats, fleet: Fleet
    ) -> None:
        self.name, self._live, self._connection, self._fleet = name, live, connection, fleet
        named = {"Machine": name, "Name": f"slot1@{name}"}
        self._offer = offer.model_copy(update={"attributes": offer.attributes | named})
        self.writer = LogWriter(connection, f"worker.{name}", self._publish)
        self._began_at: dict[RunId, float] = {}
        self._ended: set[RunId] = set()
        self._every_s: float | None = None

    async def keep_in_touch(self) -> None:
        await self.writer.open()
        while True:
            every_s = await self.beat()
            # As often as real runs are measured, on average.
            for run in self._began_at.keys() - self._ended:
                if random.random() < every_s / REPORT_EVERY_S:
                    self.writer.append([self._report(ev.RunMeasured, run, usage=USAGE)])
            await asyncio.sleep(every_s * random.uniform(0.9, 1))

    async def beat(self) -> float:
        every_s = self._every_s or orders.QUICKEST_HEARTBEAT_S
        beat = Heartbeat(
            machine=self.name,
            offer=self._offer,
            runs=list(self._began_at),
            sent_at=time.monotonic(),
            every_s=every_s,
            live_attributes=self._live | {"LoadAvg": round(len(self._began_at) + random.random(), 1)},
            used=[(run, USED) for run in self._began_at],
        )
        await self._connection.publish(orders.HEARTBEAT_SUBJECT, beat.model_dump_json().encode())
        return every_s

    def obey(self, order: Start | Contact | orders.Forwarded) -> None:
        if isinstance(order, Start) and (run := order.match.run_id) not in self._began_at:
            self._began_at[run] = time.monotonic()
            reports = [self._report(kind, run) for kind in (ev.RunAccepted, ev.RunStaged, ev.RunStarted)]
            self.writer.append(reports, self._count_start)
        elif isinstance(order, Contact):
            self._fleet.answered.value += self._every_s is None
            self._every_s = order.every_s
            for run in order.closed:
                self._began_at.pop(run, None)
        elif isinstance(order, ev.RunClosed):
            self._began_at.pop(order.run_id, None)

    def end(self, count: int) -> None:
        for run in list(self._began_at)[:count]:
            self._ended.add(run)
            self.writer.append([self._report(ev.RunExited, run, exit_code=0, usage=USAGE)])

    def _count_start(self) -> None:
        self._fleet.started.value += 1

    def _report(self, kind: type[ev.Report], run: RunId, **fields: Any) -> ev.Report:
        elapsed_s = time.monotonic() - self._began_at[run]
        return kind(
            occurred_at=time.time(), cluster=run[0], proc=run[1], run=run[2], elapsed_s=elapsed_s, **fields
        )

    async def _publish(self, body: bytes, headers: dict[str, str]) -> PubAck:
        subject, streams = log.SUBJECT_PREFIX + self.writer.name, self._connection.jetstream()
        return await streams.publish(subject, body, log.REQUEST_TIMEOUT_S, log.STREAM, headers)


async def serve(home: Home, count: int, fleet: Fleet) -> None:
    gc.disable()
    address = read_address(home.service_address_file)
    connection = await nats.connect(**address.options())
    settings = Settings(cpus=CPUS, memory="64GB", gpus=[], attributes={ATTRIBUTE: True})
    offer = make_offer(settings, Path.cwd(), address.domain)
    live = Sensors(settings, System()).read([])
    names = (f"simulated{number}" for number in range(count))
    machines = {orders.order_subject(name): Machine(name, offer, live, connection, fleet) for name in names}

    async def pass_on(message: Msg) -> None:
        if machine := machines.get(message.subject):
            for order in orders.unpack(message.data):
                machine.obey(order.body)

    async def answer_roll_call(_: Msg) -> None:
        for machine in machines.values():
            await machine.beat()

    await connection.subscribe(orders.order_subject("*"), cb=pass_on)
    await connection.subscribe(orders.ROLL_CALL_SUBJECT, cb=answer_roll_call)
    async with asyncio.TaskGroup() as tasks:
        for machine in machines.values():
            tasks.create_task(machine.writer.run())
            tasks.create_task(machine.keep_in_touch())
            await asyncio.sleep(1 / JOINS_PER_S)
        while not fleet.runs_to_end.value:
            await asyncio.sleep(0.01)
        for machine in machines.values():
            machine.end(fleet.runs_to_end.value)
            await asyncio.sleep(0)


def _run(home: Home, count: int, fleet: Fleet) -> None:
    uvloop.run(serve(home, count, fleet))


@contextlib.contextmanager
def joined(home: Home, count: int) -> Iterator[Fleet]:
    fleet = Fleet()
    process = _processes.Process(target=_run, args=(home, count, fleet))
    process.start()
    try:
        yield fleet
    finally:
        process.kill()
        process.join()
