"""The power is cut at random moments of archiving, pruning and forgetting."""

import contextlib
import itertools
import os
import random
import threading
import time
from datetime import UTC, datetime

import pytest

from roost import Client, RoostError
from roost.protocol.home import Home
from tests.history.looking import files_with
from tests.operations.test_damage import unpack
from tests.pools import until
from tests.power.machines import Machine
from tests.power.test_power_cuts import CUTS, SEED


class Historian:
    """Gives commands until the pool is gone, and remembers which it sent and which were acknowledged."""

    def __init__(self, home, folder):
        self._home, self._folder = home, folder
        self.secrets, self.ended_by = {}, {}
        self.sent, self.acknowledged = ({"prune": set(), "forget": set()} for _ in range(2))
        self.step = None
        self._numbers = itertools.count()

    def run(self, steps):
        with contextlib.suppress(RoostError, OSError), Client(self._home) as client:
            for step in steps:
                secret = f"secret-{next(self._numbers)}-Zq8Kw1Xv"
                job = {"executable": "/bin/true", "arguments": secret}
                cluster = client.submit(job, items=[{"n": n} for n in range(3)], cwd=self._folder).cluster
                self.secrets[cluster] = secret
                client.wait(cluster)
                self.ended_by[cluster] = datetime.now(UTC)
                self.step = step
                getattr(self, f"_{step}")(client)

    def _archive(self, client):
        client.operations.archive()

    def _prune(self, client):
        """All but the last two."""
        if ended := [*self.ended_by][:-2]:
            self.sent["prune"] |= {cluster for cluster in self.secrets if cluster <= ended[-1] + 1}
            client.operations.prune(self.ended_by[ended[-1]])
            self.acknowledged["prune"] |= set(ended)

    def _forget(self, client):
        self.sent["forget"].add(cluster := [*self.ended_by][-1])
        client.operations.forget(cluster)
        self.acknowledged["forget"].add(cluster)

    def check(self, client):
        for cluster, secret in self.secrets.items():
            allowed = [[None] * 3] * (cluster in self.sent["forget"]) + [[]] * (cluster in self.sent["prune"])
            allowed += [[secret] * 3] * (cluster not in self.acknowledged["forget"])
            found = [job.arguments for job in client.jobs(cluster)]
            assert found in ([[]] if cluster in self.acknowledged["prune"] else allowed), cluster
            if cluster in self.acknowledged["forget"]:
                assert files_with(self._home, secret) == []


@pytest.mark.timeout(240 + 120 * CUTS)
def test_what_was_to_be_kept_is_there_after_each_cut_and_nothing_else_comes_back(tmp_path):
    machine, chance = Machine(tmp_path), random.Random(SEED)
    home = machine.disk / "pool"
    historian, steps = Historian(home, tmp_path), ("archive", "forget", "prune")
    try:
        machine.boot()
        # A store of format 1, so that the first archiving also replaces its stream.
        unpack(Home(home))
        os.sync()
        for number in range(CUTS):
            machine.roost(home, "up")
            with Client(home) as client:
                historian.check(client)
            historian.step, order = None, itertools.islice(itertools.cycle(steps), number, None)
            (working := threading.Thread(target=historian.run, args=[order])).start()
            until(lambda: historian.step)
            # Not a wait for anything: this is the random moment. Archiving takes the least time.
            time.sleep(chance.uniform(0, 0.5 if historian.step == "archive" else 6))
            machine.cut_power(before_unmounting=working.join)
            machine.boot()
        machine.roost(home, "up")
        historian.run(steps)
        with Client(home) as client:
            historian.check(client)
            assert all(historian.acknowledged.values())
            assert [job.status for job in client.queue()] == ["held"]
            assert client.usage(by="pool")[0].runs >= 20 + 3 * len(historian.ended_by)
    finally:
        machine.cut_power()
