"""All that leads out of a service's process, in the forms in which its `Host` takes it."""

import math
from types import SimpleNamespace

from faststream.nats import NatsBroker

from roost.protocol.connection import Connection
from roost.services.access.workflows import watchdog
from roost.services.platform.system import System
from tests.simulator import programs
from tests.simulator.network import Link


class PretendedSystem(System):
    """It is the computer of whichever process is taking a step."""

    def __init__(self, pool):
        self._pool, self._kernel = pool, pool.kernel

    def time(self):
        return self._kernel.now + self._kernel.current.host.wall_offset

    def monotonic(self):
        return self._kernel.current.time()

    def boot_time(self):
        return self.time() - self.monotonic()

    def load_averages(self):
        return 0.0, 0.0, 0.0

    def port_user(self, port):
        return None

    def address_towards(self, host):
        return "127.0.0.1"

    async def listen(self, *_):
        return None

    def random_bytes(self, count):
        return self._kernel.random.randbytes(count)

    def free_mb(self, folder):
        return 2**20

    def runtimes(self, *_):
        return []

    def short_link(self, folder):
        return None

    def sync_file_systems(self, folders):
        """No power is cut here, so what is written is as good as on disk."""

    sync_disks = sync_file_systems

    def start(self, argv, tag=None, **_):
        if watchdog.__name__ in argv:
            return programs.Watchdog(self._kernel, int(argv[-2]), float(argv[-1]))
        self._pool.referee.script_started(argv)
        return programs.Program(self._kernel, tag, self._kernel.random.expovariate(4))

    async def wait(self, process):
        return await programs.wait(process)

    def find(self, tagged):
        found = {}
        for program in self._programs.values():
            if program.tag in tagged:
                found.setdefault(program.tag, []).append(program.pid)
        return found

    def family(self, folder):
        """A host has one worker, and no program escapes its tag."""
        return SimpleNamespace(keeper=2**62, members=dict)

    def living(self, pids):
        return [pid for pid in pids if pid in self._programs]

    def catches(self, pid, number):
        return False

    def signal(self, pids, number):
        for program in filter(None, map(self._programs.get, sorted(pids))):
            program.signal(number)

    @property
    def _programs(self):
        return self._kernel.current.host.programs


class PretendedBroker(NatsBroker):
    """FastStream's own, on a pretended connection."""

    def __init__(self, broker, **options):
        # The services' decoders have checked each message, and a second model for it is slow to build.
        super().__init__(**options, serializer=None)
        self._pretended, self._on_reconnect = broker, options["reconnected_cb"]

    async def _connect(self):
        await self._pretended.kernel.current.host.reachable()
        self.config.connect(link := Link(self._pretended, "roost:services", self._on_reconnect))
        return link


class PretendedClient(Connection):
    # The longer pause only saves time.
    first_patience_s, retry_pause_s = math.inf, 0.5

    def __init__(self, broker, *arguments, **options):
        super().__init__(*arguments, **options)
        self._broker, self._kernel = broker, broker.kernel

    def new_call_id(self):
        return self._kernel.random.randbytes(12).hex()

    async def connect(self, address, first_broker):
        if self._kernel.current.host.cut_until > self._kernel.now:
            raise OSError("it does not answer")
        return first_broker, Link(self._broker, address.user)
