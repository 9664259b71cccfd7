"""The faults of a chaos run, and their seeded schedule. Each lasts for a `with` block."""

import contextlib
import random
import signal
from typing import NamedTuple

import psutil

from tests.hosts.clusters import LED
from tests.hosts.namespaces import eventually


class Fault(NamedTuple):
    action: str
    part: str


@contextlib.contextmanager
def kill(pool, host, part):
    pool.kill(host, part)
    yield
    pool.revive(host)


@contextlib.contextmanager
def pause(pool, host, part):
    process = eventually(lambda: host.processes().get(part))
    process.send_signal(signal.SIGSTOP)
    yield
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def cut_off(pool, host, part):
    host.unplug()
    yield
    host.plug_in()


@contextlib.contextmanager
def cut_off_from_heads(pool, host, part):
    pool.part_from_other_heads(host)
    yield
    pool.part_from_other_heads(host, "delete")


@contextlib.contextmanager
def lose_host(pool, host, part):
    pool.cut_power(host)
    yield
    host.plug_in()
    pool.revive(host)


@contextlib.contextmanager
def kill_all(pool, host, part):
    for head in pool.heads:
        pool.kill(head, part)
    yield


ACTIONS = {each.__name__: each for each in (kill, pause, cut_off, cut_off_from_heads, lose_host, kill_all)}
ON_HEADS = [
    *(Fault(action, part) for action in ("kill", "pause") for part in ("broker", "supervisor", *LED)),
    Fault("cut_off", "scheduler"),
    Fault("cut_off_from_heads", "broker"),
]
# A short run has no time for these.
MORE_ON_HEADS = [
    *(Fault("cut_off", part) for part in ("broker", "workflow", "access", "projector")),
    *(Fault("lose_host", part) for part in ("broker", "scheduler", "access")),
    *(Fault("kill_all", part) for part in ("broker", "scheduler")),
]
ON_WORKERS = [
    *(Fault(action, part) for action in ("kill", "pause") for part in ("worker", "keeper", "supervisor")),
    Fault("cut_off", "worker"),
    Fault("lose_host", "worker"),
]


class Step(NamedTuple):
    """A fault among the heads and one on a worker, at once."""

    on_head: Fault
    on_worker: Fault
    worker: int
    delay_s: float
    lasts_s: float


def schedule(seed, is_full):
    chance = random.Random(seed)
    on_heads = ON_HEADS + MORE_ON_HEADS if is_full else ON_HEADS
    on_workers = chance.sample(ON_WORKERS, len(ON_WORKERS))
    return [
        Step(
            fault,
            on_workers[number % len(on_workers)],
            chance.randrange(3),
            chance.uniform(0, 1),
            # What is silent is given up after 5 to 9 s, so some come back before that, and most after.
            chance.uniform(0, 2) if "kill" in fault.action else chance.uniform(4, 14 if is_full else 9),
        )
        for number, fault in enumerate(chance.sample(on_heads, len(on_heads)))
    ]


def victim(pool, part):
    """The head where it hurts: that which leads the service, or else the log."""
    return pool.leader(part) if part in LED else pool.stream_leader()
