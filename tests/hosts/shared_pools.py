"""Shared pools on loopback: heads, joined workers and logged-in users."""

import asyncio
import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import nats
import psutil

from roost import Client
from roost.client.credentials import log_in
from roost.protocol.home import Home
from roost.services.supervisor import control, sharing
from tests.pools import PATIENCE_S, Pool, until

ROOST = str(Path(sys.executable).with_name("roost"))


def free_place():
    """A port and the next, below the range from which the kernel picks."""
    while True:
        port = random.SystemRandom().randrange(10_000, 19_000, 2)
        with contextlib.suppress(OSError), socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", port))
            second.bind(("127.0.0.1", port + 1))
            return f"127.0.0.1:{port}"


async def connect(address):
    """A connection of nats-py's own, and a queue of what the broker refuses it."""
    deadline = time.monotonic() + PATIENCE_S

    async def note(error):
        refusals.put_nowait(str(error))

    while True:
        refusals = asyncio.Queue()
        try:
            return await nats.connect(**address.options(), error_cb=note, allow_reconnect=False), refusals
        # The broker may not know these credentials yet, or be reloading its users just now.
        except (nats.errors.Error, OSError):
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.1)


class HeadPool(Pool):
    def __init__(self, path, shared=None, token=None, **settings):
        super().__init__(path, **{"trust_users": True} | settings)
        self.shared, self.token, self.workers = shared, token, []

    def up(self):
        return control.up(self.home, None, self.settings, print, self.shared, self.token)

    def supervisor(self):
        return psutil.Process(int(self.home.lock_file.read_text()))

    def broker(self):
        """This head's own, which `services()` may not know of when another head answers."""
        return next((each for each in self.supervisor().children() if each.name() == "nats-server"), None)

    def log_in(self, name, path, **options):
        log_in(Home(path), self.client.credentials.add_user(name, **options))
        return Client(path)

    def start_worker(self, path, *arguments):
        environment = os.environ | {"ROOST_HOME": str(path)}
        environment["ROOST_TRUST_USERS"] = str(self.settings["trust_users"])
        command = [ROOST, "worker", *map(str, arguments)]
        self.workers.append(
            subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
        )
        return self.workers[-1]

    def join(self, path, name, *arguments):
        worker = self.start_worker(
            path, "--join", self.client.credentials.join_token(), "--name", name, *arguments
        )
        until(lambda: self.is_present(name))
        return worker

    def is_present(self, name):
        return any(each.machine == name and each.present for each in self.client.machines())

    def stop_workers(self):
        for worker in self.workers:
            worker.send_signal(signal.SIGTERM)
        while self.workers:
            self.workers.pop().communicate(timeout=2 * PATIENCE_S)


@contextlib.contextmanager
def heads(folder, count=1, **settings):
    """Running heads named `head1` and so on."""
    places = ",".join(free_place() for _ in range(count))
    started = [HeadPool(folder / "head1", places, machine="head1", **settings)]
    try:
        started[0].up()
        for number in range(2, count + 1):
            token = sharing.head_token(started[0].home, number)
            started.append(
                HeadPool(folder / f"head{number}", token=token, machine=f"head{number}", **settings)
            )
            started[-1].up()
        yield started
    finally:
        for head in started:
            head.stop_workers()
        for head in reversed(started):
            head.down()
