"""Two pools that flock to each other, a machine that has joined the second, and a laptop of the first.

Each is a host. Only the first pool's head sees the folder `work`, and only the laptop `laptop-files`.
Jobs note what they do in `board`, which all hosts see.
"""

import contextlib
import json
import os
import signal
import tempfile
from pathlib import Path

from roost import Client
from roost.protocol.home import Home, write_private
from roost.services.runtime.heads import DEFAULT_PORT, read_head
from tests.hosts import namespaces
from tests.hosts.namespaces import eventually
from tests.urls import servers

LEASE_S, FAR_LEASE_S, RECALL_S = 16, 6, 8


class Flock:
    def __init__(self, network):
        self.home, self.partner, self.node, self.laptop = map(
            network.add, ("home", "partner", "node", "laptop")
        )
        self.work, self.laptop_files, self.board = (
            network.folder / name for name in ("work", "laptop-files", "board")
        )
        for folder, seen_by in ((self.work, self.home), (self.laptop_files, self.laptop), (self.board, None)):
            folder.mkdir()
            for host in [each for each in network.hosts if seen_by not in (None, each)]:
                host.run("mount", "-t", "tmpfs", "-o", "ro", "none", folder)
        for host in network.hosts:
            host.environment |= {"ROOST_TRUST_USERS": "true", "ROOST_SPLIT_SERVICES": "false"}
            host.environment |= {"ROOST_SCHEDULER__QUICK_FAILURE": "0", "ROOST_MEMORY": "8GB"}
        self.home.environment |= {"ROOST_CPUS": "1", "ROOST_LEASE": str(LEASE_S)}
        self.home.environment["ROOST_TRANSFER_PLUGINS"] = json.dumps(servers.plugins(network.folder))
        self.partner.environment |= {"ROOST_CPUS": "0", "ROOST_LEASE": str(FAR_LEASE_S)}
        self.node.environment |= {"ROOST_ATTRIBUTES__TELESCOPE": "big", "ROOST_CPUS": "8"}
        for head in (self.home, self.partner):
            head.run("roost", "up", "--shared", head.address)
        self.here, self.there = _administrator(self.home), _administrator(self.partner)
        self.node.start("roost", "worker", "--join", self.there.credentials.join_token())
        self.laptop.run("roost", "login", self.here.credentials.add_user("ada"))
        self._link(self.home, "partner", self.there.credentials.add_user("guest"))
        self._link(self.partner, "home", self.here.credentials.add_user("visitor"))
        self.await_links()

    def _link(self, head, name, token):
        head.home.settings_file.write_text(
            f'[flock.{name}]\ntoken = "{token}"\nafter = 1\nrecall_after = {RECALL_S}\n'
        )
        head.run("roost", "reload")

    def await_links(self):
        eventually(
            lambda: "link.partner" in _present(self.here) and {"link.home", "node"} <= _present(self.there)
        )
        eventually(
            lambda: (
                "telescope" in next(m for m in self.here.machines() if m.machine == "link.partner").attributes
            )
        )

    def cut(self, verb="add"):
        """Between the two heads alone. The verb `delete` undoes it."""
        self.home.run("ip", "route", verb, "blackhole", self.partner.address)
        self.partner.run("ip", "route", verb, "blackhole", self.home.address)

    def kill(self, head):
        """All its processes, as a power cut would."""
        eventually(lambda: head.signal_all(signal.SIGKILL) or not head.processes())

    def noted(self, name):
        path = self.board / name
        return path.read_text().splitlines() if path.exists() else []


def _administrator(head):
    login, secrets = Home(head.folder / "administrator"), read_head(head.home)
    login.path.mkdir()
    address = secrets.address(secrets.administrator_user, DEFAULT_PORT)
    write_private(login.login_file, address._replace(url=f"tls://{head.address}:{DEFAULT_PORT}").encode())
    return Client(login.path)


def _present(client):
    return {each.machine for each in client.machines() if each.present}


@contextlib.contextmanager
def flock():
    assert os.geteuid() == 0, "these tests need root"
    with (
        tempfile.TemporaryDirectory(prefix="roost-flock-") as folder,
        namespaces.network(Path(folder)) as network,
    ):
        made = Flock(network)
        try:
            yield made
        finally:
            made.here.close()
            made.there.close()
            for log in Path(folder).glob("*/home/logs/link.*.log"):
                print(log, log.read_text())
