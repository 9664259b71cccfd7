"""Three heads and some workers, each on a host of its own, started with the commands that a user gives."""

import asyncio
import contextlib
import signal

import nats
import nats.errors

from roost import Client
from roost.events import log
from roost.protocol.home import Home, write_private
from roost.services.runtime.heads import DEFAULT_PORT, SUPERVISOR_USER, read_head
from tests.hosts.namespaces import eventually, network
from tests.pools import is_alive

LED = ("scheduler", "workflow", "access", "projector")


class Cluster:
    """The users' folder is `work`, which the workers do not see."""

    def __init__(self, made, workers, cpus):
        self.network, self.work = made, made.folder / "work"
        self.work.mkdir()
        self.heads = [made.add(f"head{number}") for number in (1, 2, 3)]
        self.workers = [made.add(f"worker{number + 1}") for number in range(workers)]
        for host in made.hosts:
            host.environment |= {
                "ROOST_TRUST_USERS": "true",
                "ROOST_CPUS": str(cpus * (host in self.workers)),
            }
        for worker in self.workers:
            worker.run("mount", "-t", "tmpfs", "-o", "ro", "none", self.work)
        self.clients = []

    def up(self):
        first, *others = self.heads
        first.run("roost", "up", "--shared", ",".join(head.name for head in self.heads))
        for number, head in enumerate(others, 2):
            head.start("roost", "up", "--join", first.run("roost", "token", "--head", number))
        self.client = self.connect(*self.heads)
        token = self.client.credentials.join_token()
        for worker in self.workers:
            worker.start("roost", "worker", "--join", token)
        eventually(self.is_whole, 300)

    def connect(self, *heads):
        """An administrator's client, which knows only these heads."""
        home = Home(self.network.folder / f"client{len(self.clients)}")
        home.path.mkdir()
        user = read_head(self.heads[0].home).administrator_user
        write_private(home.login_file, self._address(user, heads).encode())
        self.clients.append(Client(home.path))
        return self.clients[-1]

    def revive(self, host):
        """Start it again if its supervisor is gone, as systemd would."""
        if "supervisor" not in host.processes():
            host.start("roost", "up" if host in self.heads else "worker")
            eventually(lambda: "supervisor" in host.processes())

    def kill(self, host, name):
        process = eventually(lambda: host.processes().get(name))
        process.kill()
        eventually(lambda: not is_alive(process.pid))

    def cut_power(self, host):
        host.unplug()
        # A supervisor may have been starting a process just then.
        eventually(lambda: host.signal_all(signal.SIGKILL) or not host.processes())

    def part_from_other_heads(self, head, verb="add"):
        """Workers and users still reach it. The verb `delete` undoes this."""
        for other in self.heads:
            if other is not head:
                other.run("ip", "route", verb, "blackhole", head.address)
                head.run("ip", "route", verb, "blackhole", other.address)

    def heard(self):
        return [each for each in self.client.services() if each.pid and (each.heartbeat_age_s or 99) < 4]

    def leader(self, name):
        def leaders():
            return [each.head for each in self.heard() if each.name == name and not each.standby]

        return self.heads[eventually(lambda: len(found := leaders()) == 1 and found[0]) - 1]

    def is_whole(self):
        heard = self.heard()
        return all(
            sorted(each.standby for each in heard if each.name == name) == [False, True, True] for name in LED
        ) and sum(each.present for each in self.client.machines()) == len(self.network.hosts)

    def stream_leader(self, stream=log.STREAM, move_to=None):
        """The head whose broker leads a stream."""

        async def ask():
            options = self._address(SUPERVISOR_USER, self.heads).options()
            async with await nats.connect(**options, error_cb=_ignore) as connection:
                while True:
                    with contextlib.suppress(nats.errors.Error):
                        name = (await connection.jetstream(timeout=2).stream_info(stream)).cluster.leader
                        head = name and self.heads[int(name.removeprefix("head-")) - 1]
                        if head and move_to in (None, head):
                            return head
                        if head:
                            await connection.request(f"$JS.API.STREAM.LEADER.STEPDOWN.{stream}", timeout=2)
                    await asyncio.sleep(0.5)

        return asyncio.run(ask())

    def _address(self, user, heads):
        url, *others = (f"tls://{head.address}:{DEFAULT_PORT}" for head in heads)
        return read_head(self.heads[0].home).address(user, DEFAULT_PORT)._replace(url=url, other_urls=others)


async def _ignore(error):
    pass


@contextlib.contextmanager
def cluster(folder, workers, cpus):
    """Not started yet. Each host's logs are in FOLDER/NAME/home."""
    with network(folder) as made:
        pool = Cluster(made, workers, cpus)
        try:
            yield pool
        finally:
            for client in pool.clients:
                client.close()
