"""Clearing a head's folder of what the archive's latest edition no longer has.

Each head does this for itself, so one that was down does it when it is back.
"""

import asyncio
import contextlib
import shutil
import signal
from collections.abc import Callable, Sequence

from roost.events.archive.catalog import Catalog
from roost.events.errors import RoostError
from roost.events.models import ProcRanges
from roost.projections import editions
from roost.protocol import history
from roost.protocol.connection import Connection
from roost.protocol.home import Home, write_private
from roost.protocol.links import SLURM
from roost.services.model.settings import Settings
from roost.services.runtime import topics
from roost.services.supervisor import links
from roost.services.supervisor.broker.manager import BrokerManager
from roost.services.supervisor.child import Child
from roost.services.supervisor.history.archive_folder import ArchiveFolder
from roost.services.supervisor.history.mentions import Mentions
from roost.services.supervisor.history.scrubbing import Scrubber

WORKER_PATIENCE_S = 20


class Clearing:
    def __init__(
        self, home: Home, broker: BrokerManager, children: list[Child], settings: Callable[[], Settings]
    ) -> None:
        self._home, self._broker, self._children, self._settings = home, broker, children, settings
        self._tell_projectors = broker.bus.emit(topics.EDITIONS)
        # The edition of the last erasure that is done here, but for the projections.
        self._erased_file = home.store / "erased"

    def has_erasure_to_do(self, catalog: Catalog) -> bool:
        return bool(catalog.erasures) and catalog.erasures[-1].edition > self._erased()

    async def erase(self, catalog: Catalog) -> None:
        """The archive and the log's stream must be clear already."""
        mentions = Mentions(catalog, self._erased())
        scrubber = Scrubber(self._broker.connection, self._home.store, mentions)
        await self._tell_workers(mentions)
        await scrubber.delete_messages(catalog)
        await self._restart_services()
        await asyncio.to_thread(mentions.blank_in_logs, self._home.logs)
        await self._broker.restart_around(scrubber.cut_records)
        write_private(self._erased_file, b"%d\n" % catalog.erasures[-1].edition)

    async def projections_are_of(self, edition: int) -> bool:
        """If not, the projector is reminded to make them again."""
        if all(each >= edition for each in editions.under(self._home.projections)):
            return True
        await self._tell_projectors(edition)
        return False

    def _erased(self) -> int:
        with contextlib.suppress(OSError, ValueError):
            return int(self._erased_file.read_bytes())
        return 0

    async def _restart_services(self) -> None:
        """They have the text in memory, and would save it again. They go on from the edition's state."""
        folding = [each for each in self._children if each.is_kept and not each.name.startswith("worker")]
        try:
            for child in folding:
                child.send_signal(signal.SIGKILL)
            await asyncio.gather(*(child.stop(0) for child in folding))
            for folder in (self._home.snapshots, ArchiveFolder(self._home).scratch):
                shutil.rmtree(folder, ignore_errors=True)
        finally:
            for child in folding:
                child.revive()

    async def _tell_workers(self, mentions: Mentions) -> None:
        settings = self._settings()
        machines = {"worker": settings.machine} | {f"worker.{name}": name for name in settings.machines}
        # The link to Slurm runs only while it is needed, and its journal stays.
        if (self._home.links / SLURM).exists():
            links.keep_slurm_running(self._children)
        machines |= {each.name: each.name for each in links.among(self._children)}
        running = [machines[each.name] for each in self._children if each.is_kept and each.name in machines]
        if missed := await tell_machines(self._home, running, mentions.jobs):
            raise RoostError(f"the worker of {missed[0]} does not answer")


async def tell_machines(home: Home, machines: Sequence[str], jobs: dict[int, ProcRanges]) -> list[str]:
    """Have each delete what it has of these jobs. Returns those that did not."""
    connection = Connection(home)

    async def tell(machine: str) -> bool:
        with contextlib.suppress(RoostError, TimeoutError):
            request = history.DropJobs.at(machine)(
                [(cluster, *procs) for cluster in jobs for procs in jobs[cluster]]
            )
            await asyncio.wait_for(connection.ask(request), WORKER_PATIENCE_S)
            return True
        return False

    try:
        told = await asyncio.gather(*map(tell, machines))
    finally:
        await connection.close()
    return [machine for machine, is_told in zip(machines, told, strict=True) if not is_told]
