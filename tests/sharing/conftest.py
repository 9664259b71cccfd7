"""One pool of three machines, which each test leaves as it found it."""

import pytest

from tests.cli.conftest import Command
from tests.pools import Pool

SETTINGS = {
    "machine": "a",
    "cpus": 2,
    "memory": "1GB",
    "gpus": 0,
    "machines": {"b": {"memory": "2GB", "gpus": 1}, "c": {"environment": {"BROKEN": "yes"}}},
    "scheduler": {"concurrency_limits": {"solver": 2}},
}


@pytest.fixture(scope="session")
def three_machines(tmp_path_factory):
    with Pool(tmp_path_factory.mktemp("pool"), **SETTINGS) as pool:
        yield pool


@pytest.fixture
def pool(three_machines, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROOST_HOME", str(three_machines.home.path))
    yield three_machines
    client = three_machines.client
    client.remove(None, force=True)
    client.wait(None, timeout_s=60)
    for reservation in client.reservations():
        client.cancel_reservation(reservation.reservation)
    for machine in client.machines():
        if machine.drain_reason:
            client.undrain(machine.machine)
        # This also forgets the evidence against it.
        client.trust(machine.machine)
        client.trust(machine.machine, False)


@pytest.fixture
def roost():
    return Command()
