"""A throwaway pool for a benchmark, and what its processes use."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.measuring import JOB, SLOTS, expect, seconds, wait_until
from benchmarks.tables import number
from roost import Client
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.protocol.sharing import ListReservations
from roost.services.platform import tags
from roost.services.supervisor import control

# As in the peers' workloads, jobs run in place.
TRIVIAL = {"executable": JOB, "transfer_executable": "false", "should_transfer_files": "no"}
# The name of a process that hosts several.
SERVICES = "services"
LOG_END_CHARS = 600
QUIET_S, QUIET_SHARE = 1.0, 0.1


@dataclass(frozen=True)
class Pool:
    home: Home
    client: Client
    """Already connected."""
    folder: Path
    """To work in. It is the current one."""

    def processes(self) -> dict[str, list[psutil.Process]]:
        """Each of the pool's processes, followed by the helpers that it has started."""
        names: dict[int, str] = {}
        for each in self.client.services():
            if each.pid:
                names[each.pid] = SERVICES if each.pid in names else each.name
        pids = {name: pid for pid, name in names.items()}
        pids["supervisor"] = int(self.home.lock_file.read_text())
        pids["keeper"] = int((self.home.worker / tags.KEEPER_LOCK_NAME).read_text())
        found = {name: [psutil.Process(pid)] for name, pid in pids.items()}
        for family in found.values():
            for child in family[0].children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    if child.pid not in pids.values():
                        family += [child, *child.children(recursive=True)]
        return found

    def memory_mb(self, kind: str = "pss") -> dict[str, float]:
        """Proportional set sizes, unless another kind is named."""
        return self._sum(lambda process: getattr(process.memory_full_info(), kind) / 2**20)

    def peak_memory_mb(self) -> float:
        """The sum of each process's own peak, so shared pages count several times."""

        def peak_mb(process: psutil.Process) -> float:
            status = Path(f"/proc/{process.pid}/status").read_text()
            return sum(map(int, status.partition("VmHWM:")[2].split()[:1])) / 1024

        return sum(self._sum(peak_mb).values())

    def cpu_s(self) -> dict[str, float]:
        """With that of helpers and jobs that have ended."""
        return self._sum(lambda process: sum(process.cpu_times()[:4]))

    def cpu_percent(self, action: Callable[[], object]) -> dict[str, float]:
        """Of one cpu, while the action lasts."""
        before = self.cpu_s()
        elapsed_s = seconds(action)
        return {name: 100 * (after - before[name]) / elapsed_s for name, after in self.cpu_s().items()}

    def _sum(self, amount: Callable[[psutil.Process], float]) -> dict[str, float]:
        totals = dict.fromkeys(families := self.processes(), 0.0)
        for name, family in families.items():
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
                    totals[name] += amount(process)
        return totals

    def rest(self) -> None:
        """Wait until the views have caught up, and the pool has used next to no cpu for a while."""

        def is_quiet() -> bool:
            before_s = sum(self.cpu_s().values())
            time.sleep(QUIET_S)
            return sum(self.cpu_s().values()) - before_s < QUIET_SHARE * QUIET_S

        self.client.queue(limit=1)
        wait_until(is_quiet)

    def ask_scheduler(self, again_s: float | None = None) -> None:
        """On a connection of its own, since a `Client` would also wait for the user logs."""

        async def ask() -> None:
            connection = Connection(self.home)
            asked, answered = set(), set()
            # A client resends only after seconds, which would hide how soon a new scheduler is there.
            while not answered:
                asked.add(asyncio.create_task(connection.ask(ListReservations())))
                answered, asked = await asyncio.wait(asked, timeout=again_s, return_when="FIRST_COMPLETED")
            answered.pop().result()
            for task in asked:
                task.cancel()
            await connection.close()

        asyncio.run(ask())

    def restart_scheduler(self) -> float:
        """Seconds from a `kill -9` until the next scheduler has answered a command."""
        scheduler = next(
            psutil.Process(each.pid) for each in self.client.services() if each.name == "scheduler"
        )
        began = time.perf_counter()
        scheduler.kill()
        scheduler.wait()
        self.ask_scheduler(again_s=0.05)
        return time.perf_counter() - began

    def run_jobs(self, count: int) -> float:
        """Seconds from before the submit until trivial jobs have ended and their user log is complete."""
        log = self.folder / "jobs.log"
        log.unlink(missing_ok=True)
        job = TRIVIAL | {"log": str(log)}
        elapsed_s = seconds(lambda: self.client.wait(self.client.submit(job, count=count).cluster))
        expect("successes in the user log", log.read_text().count("termination (return value 0)"), count)
        return elapsed_s


def by_process(amounts: dict[str, float]) -> str:
    return ", ".join(f"{name} {number(round(amount, 1))}" for name, amount in amounts.items())


@contextlib.contextmanager
def temporary_pool(**settings: Any) -> Iterator[Pool]:
    """A new pool with 4 slots, and otherwise the default settings."""
    with tempfile.TemporaryDirectory() as name, pool_in(Path(name), **settings) as pool:
        yield pool


@contextlib.contextmanager
def pool_in(folder: Path, **settings: Any) -> Iterator[Pool]:
    """Its home is `pool` in the folder."""
    with contextlib.chdir(folder):
        home = Home(folder / "pool")
        control.up(home, None, {"cpus": SLOTS, **settings}, print)
        try:
            with Client(home.path) as client:
                client.queue(limit=1)
                yield Pool(home, client, folder)
        except Exception as error:
            # The folder is about to be deleted.
            for log in sorted(home.logs.glob("*.log")):
                error.add_note(f"{log.name} ends:\n{log.read_text(errors='replace')[-LOG_END_CHARS:]}")
            raise
        finally:
            control.down(home)
