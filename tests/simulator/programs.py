"""Pretended jobs and scripts, and a keeper that starts them. The files that they write are real."""

import asyncio
import contextlib
import io
import itertools
import math
import os
import signal
from pathlib import Path

from roost.events.errors import RoostError
from roost.services.access.workflows import watchdog
from roost.services.worker.process import keeper
from tests.simulator.kernel import Process

# Above any that Linux gives out, so that no real process can be meant.
FIRST_PID = 2**23
CHECKPOINT_EXIT = 85


class Program:
    def __init__(self, kernel, tag, length_s):
        self.kernel, self.host, self.tag = kernel, kernel.current.host, tag
        self.pid = FIRST_PID + next(kernel.order)
        self.host.programs[self.pid] = self
        self.returncode = None
        self.on_exit = lambda: None
        self.ignores_soft_signals = False
        self._left_s, self._timer = length_s, None
        self.signal(signal.SIGCONT)

    @property
    def is_frozen(self):
        return self._timer is None

    def finish(self):
        """Do its work, and return its exit code."""
        return 0

    def signal(self, number):
        if number == signal.SIGCONT:
            self._timer = self._timer or self.kernel.after(self._left_s, lambda: self._exit(self.finish()))
        elif number == signal.SIGSTOP:
            self._freeze()
        elif number == signal.SIGKILL or not self.ignores_soft_signals:
            self._exit(-number)

    def kill(self):
        if self.returncode is None:
            self.signal(signal.SIGKILL)

    def _freeze(self):
        if self._timer:
            self._timer.cancel()
            self._left_s, self._timer = self._timer.when() - self.kernel.nature.time(), None

    def _exit(self, status):
        self._freeze()
        self.returncode = status
        del self.host.programs[self.pid]
        self.on_exit()


class Watchdog(Program):
    """It kills a script when access dies, or when the lease that access last told it of ends."""

    def __init__(self, kernel, watched, until):
        super().__init__(kernel, None, 1e9)
        self._watched, self._until = watched, until
        self._told, telling = os.pipe2(os.O_NONBLOCK)
        self.stdin, self.stdout = io.FileIO(telling, "w"), io.BytesIO()
        kernel.current.on_death.append(self._orphaned)
        self._look()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stdin.close()
        os.close(self._told)

    def _look(self):
        if self.returncode is None:
            with contextlib.suppress(BlockingIOError):
                [self._until] = watchdog.TIME.unpack(os.read(self._told, 2**16)[-watchdog.TIME.size :])
            left_s = self._until - self.kernel.now - self.host.monotonic_offset
            if left_s <= 0:
                self._bite()
            self.kernel.after(left_s + 1e-6 if left_s > 0 else watchdog.KILL_AGAIN_S, self._look)

    def _orphaned(self):
        if self.returncode is None:
            self._bite()
            self.kill()

    def _bite(self):
        self._until, self.stdout = -math.inf, io.BytesIO(b"killed")
        for script in [each for each in self.host.programs.values() if each.tag == self._watched]:
            script.kill()


class Job(Program):
    """Its arguments are `SECONDS STEPS HABIT...`. It checkpoints after each step but the last."""

    def __init__(self, kernel, order):
        self._order = order
        self.name = os.path.basename(order["env"]["_CONDOR_SCRATCH_DIR"])
        self.run_id = tuple(map(int, self.name.split(".")))
        self.attempt = order["attempt"]
        self.orphaned_at = None
        length_s, steps, *self._habits = order["argv"][1:]
        self._steps, is_first = int(steps), self.run_id[2] == 1
        self._fails = "fails=0" in self._habits or ("flaky" in self._habits and is_first)
        longest_s = 0.05 if "broken" in self._habits else 1e9 if is_first or "serves" in self._habits else 2
        super().__init__(kernel, order["tag"], min(float(length_s), longest_s))
        self.ignores_soft_signals = "stubborn" in self._habits
        with open(order["stdout"], "ab") as stdout:
            if order["stdout_keep"] is not None and stdout.tell() > order["stdout_keep"]:
                stdout.truncate(order["stdout_keep"])

    def finish(self):
        folder, step = Path(self._order["cwd"]), 1
        if not folder.exists() or "broken" in self._habits:
            return 1
        if self._steps > 1:
            step += int((folder / "state").read_text()) if (folder / "state").exists() else 0
        with open(self._order["stdout"], "a") as stdout:
            stdout.write(f"step {step}\n" if step < self._steps else f"{self.name}\n")
        if step < self._steps:
            (folder / "state").write_text(str(step))
            return CHECKPOINT_EXIT
        (folder / "result.{}.{}".format(*self.run_id)).write_text(self.name)
        return int(self._fails)


async def wait(program):
    if program.returncode is None:
        ended = asyncio.Event()
        program.on_exit = ended.set
        await ended.wait()
    return program.returncode


class Keepers:
    """How a worker finds its host's keeper, or starts one."""

    def __init__(self, kernel, system, on_spawn):
        self._kernel, self._system, self._on_spawn = kernel, system, on_spawn
        self._by_host = {}

    def is_there(self, folder):
        found = self._by_host.get(self._kernel.current.host)
        return bool(found) and found.process.alive

    async def connect(self, folder):
        host = self._kernel.current.host
        if not self.is_there(folder):
            self._by_host[host] = Keeper(self._kernel, self._system, self._on_spawn)
        return self._by_host[host].greet()

    def kill(self, host):
        if host in self._by_host:
            self._by_host[host].process.kill()


class Keeper(keeper.Keeper):
    """The real one's memory and orders, without its socket and its system calls."""

    def __init__(self, kernel, system, on_spawn):
        super().__init__(system.monotonic, system.find, system.signal)
        self._identity = system.random_bytes(8).hex()
        self._selector.close()
        self.kernel, self._on_spawn = kernel, on_spawn
        self.process = Process(kernel, kernel.current.host, "keeper")
        self.process.on_death.append(self._died)
        self._watch = self.process.call_soon(self._look)

    def greet(self):
        self._worker = link = Link(
            self, self._identity, [*itertools.chain(*(each.notices for each in self._latest.values()))]
        )
        self.kernel.current.on_death.append(lambda: self._left_by(link))
        return link

    def take(self, order):
        if self.process.alive:
            self._obey(order)
            if order["do"] in ("renew", "quit"):
                self._look()

    def _left_by(self, link):
        if self._worker is link:
            self._worker = None
            self.process.call_soon(self._look)

    def _look(self):
        self._watch.cancel()
        if not self._expired:
            self._watch = self.process.call_at(self._lease_ends, self._look)
            return
        for pid, process in self._by_pid.items():
            if program := self.process.host.programs.get(pid):
                self.kernel.tell(f"{self.process.name} kills {program.name}: the lease has ended")
                process.exit["lease_ended"] = True
                program.signal(signal.SIGKILL)
        if not self._by_pid and (self._quitting or not self._worker):
            self.process.kill()

    def _spawn(self, order):
        process = self._latest[order["tag"]] = keeper.Process(order["tag"], order["attempt"])
        if self._expired:
            self._notice(process, "failed", step="lease", errno=0)
            return
        try:
            job = Job(self.kernel, order)
        except OSError as error:
            self._notice(process, "failed", step="stdout", errno=error.errno)
            return
        job.on_exit = lambda: self.process.call_soon(self._reaped, job)
        process.pid, self._by_pid[job.pid] = job.pid, process
        self._notice(process, "started", time=self.process.time(), pid=job.pid)
        self._on_spawn(job)

    def _reaped(self, job):
        process = self._by_pid.pop(job.pid)
        self._notice(process, "exited", **process.exit, status=job.returncode, time=self.process.time())
        self._look()

    def _tell(self, message):
        if self._worker:
            self._worker.receive(message)

    def _died(self):
        for job in filter(None, map(self.process.host.programs.get, self._by_pid)):
            job.orphaned_at = self.kernel.now
        self._tell(None)


class Link:
    """In place of `KeeperLink`."""

    def __init__(self, keeper, identity, notices):
        self.identity, self.earlier_notices = identity, notices
        self._keeper, self._worker, self._inbox = keeper, keeper.kernel.current, asyncio.Queue()

    def send(self, do, **details):
        self._keeper.take({"do": do, **details})

    def receive(self, notice):
        self._worker.call_later(0.0001, self._inbox.put_nowait, notice)

    async def notices(self):
        while notice := await self._inbox.get():
            yield notice
        raise RoostError("the keeper has ended")
