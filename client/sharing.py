"""Asking the scheduler how the pool is shared, and changing that."""

import json
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from roost.client import answers
from roost.client.blocking import blocking
from roost.client.listings import Rows
from roost.client.views import AsyncViews, Views
from roost.events.errors import NoPoolError, RoostError
from roost.formats.lazy_dataclasses import dataclass
from roost.protocol import sharing, waiting
from roost.protocol.calls import Request
from roost.protocol.selection import JobIds, JobRange, Selection
from roost.protocol.sharing import Account, ActOnMachine, MachineDetail, RunDetail, ShortReason


@dataclass(frozen=True)
class Reservation:
    """From `start` to `end`, the machines run only the jobs of `holder`."""

    reservation: int
    holder: str
    start: datetime
    end: datetime
    machines: list[str]


class AsyncSharing(AsyncViews):
    """Only an administrator may change machines, accounts and reservations."""

    async def reasons(
        self, jobs: JobIds | None = None, *, owner: str | None = None, timeout_s: float | None = None
    ) -> Rows[ShortReason]:
        """In a few words, why idle jobs wait. Neighbours with one reason share a row; 5,000 rows at most."""
        rows = await self._ask(sharing.ListReasons(Selection.of(jobs, owner)), timeout_s)
        return Rows([ShortReason(**row) for row in rows], ShortReason)

    async def inspect_machines(
        self, machine: str | None = None, *, timeout_s: float | None = None
    ) -> Rows[MachineDetail]:
        """What one machine, or each, has in all, what its runs hold and really use, and what is free."""
        found = [
            MachineDetail(**row | {"runs": Rows([RunDetail(**run) for run in row["runs"]], RunDetail)})
            for row in await self._ask(sharing.InspectMachines(machine), timeout_s)
        ]
        return Rows(found, MachineDetail)

    async def accounts(self) -> Rows[Account]:
        """Everyone who shares the pool, the next to be served first."""
        return Rows([Account(**row) for row in await self._ask(sharing.ListAccounts())], Account)

    async def set_factor(self, account: str, factor: float | None) -> None:
        """Twice the factor means half the share. `None` restores that of the settings."""
        if factor is not None and not 0 < factor < float("inf"):
            raise RoostError(f"a factor must be a number above 0, and {factor:g} is not")
        await self._ask(sharing.SetAccount(account, "factor", factor))

    async def reset_usage(self, account: str) -> None:
        """Forget an account's past usage."""
        await self._ask(sharing.SetAccount(account, "reset"))

    async def drain(self, machine: str | None, *, evict: bool = False, reason: str | None = None) -> None:
        """Give a machine, or with `None` all, no new runs. With `evict`, its runs checkpoint and leave."""
        await self._ask(ActOnMachine("drain", machine, reason, evict))

    async def stop_machine(
        self, machine: str | None, *, evict: bool = False, reason: str | None = None
    ) -> None:
        """Drain a machine, or all that are present, and have its worker end once it has no runs."""
        await self._ask(ActOnMachine("stop", machine, reason, evict))

    async def give_up_machine(self, machine: str) -> None:
        """Requeue an absent machine's runs now. If it lives after all, they run twice for a time."""
        await self._ask(ActOnMachine("give up", machine))

    async def undrain(self, machine: str | None) -> None:
        """Let a drained machine take runs again."""
        await self._ask(ActOnMachine("undrain", machine))

    async def quarantine(
        self, machine: str, *, owner: str | None = None, cluster: int | None = None, reason: str | None = None
    ) -> None:
        """Keep everyone's jobs, an owner's or a cluster's off a machine, until that is lifted."""
        await self._ask(ActOnMachine("quarantine", machine, reason, owner=owner, cluster=cluster))

    async def lift_quarantine(
        self, machine: str, *, owner: str | None = None, cluster: int | None = None, reason: str | None = None
    ) -> None:
        """End a machine's quarantine for an owner or a cluster or, with neither, all that it has."""
        await self._ask(ActOnMachine("lift", machine, reason, owner=owner, cluster=cluster))

    async def trust(self, machine: str, trusted: bool = True) -> None:
        """Lift a machine's quarantines and forbid the pool to impose more, or allow that again."""
        await self._ask(ActOnMachine("trust" if trusted else "distrust", machine))

    async def reserve_machines(
        self, machines: Iterable[str], holder: str, *, end: datetime, start: datetime | None = None
    ) -> Reservation:
        """Keep machines for an owner, account or group, by default from now. Others' runs are evicted."""
        times = (start or datetime.now(UTC)).timestamp(), end.timestamp()
        request = sharing.ReserveMachines(list(answers.names(machines)), holder, *times)
        return answers.from_service(Reservation, await self._ask(request))

    async def reservations(self) -> Rows[Reservation]:
        """Those that have not ended."""
        rows = await self._ask(sharing.ListReservations())
        return Rows([answers.from_service(Reservation, row) for row in rows], Reservation)

    async def cancel_reservation(self, reservation: int) -> None:
        """End a reservation, begun or not."""
        await self._ask(sharing.CancelReservation(reservation))

    async def swap(self, running: str | int, queued: str | int) -> None:
        """Have a running job checkpoint and go back to the queue, and give its room to an idle one."""
        await self._ask(sharing.Swap(JobRange.parse(str(running)), JobRange.parse(str(queued))))

    async def save_checkpoint(self, job: str | int, path: str | os.PathLike[str]) -> int:
        """Write a queued job's last checkpoint to a file, for `start_from_checkpoint`. Returns its size."""
        from roost.client.files import replacing

        request = sharing.ReadCheckpoint(JobRange.parse(str(job)))
        with replacing(path) as file:
            return sum([file.write(page) async for page in self._source.pages(request)])

    async def _ask(self, request: Request, timeout_s: float | None = None) -> Any:
        try:
            async with waiting.timeout(timeout_s):
                return json.loads(await self._source.ask(request))
        except TimeoutError:
            raise NoPoolError(f"the pool's scheduler has not answered for {timeout_s} s") from None


class Sharing(Views):
    """`AsyncSharing` for code that is not asynchronous."""

    reasons = blocking(AsyncSharing.reasons)
    inspect_machines = blocking(AsyncSharing.inspect_machines)
    accounts = blocking(AsyncSharing.accounts)
    set_factor = blocking(AsyncSharing.set_factor)
    reset_usage = blocking(AsyncSharing.reset_usage)
    drain = blocking(AsyncSharing.drain)
    stop_machine = blocking(AsyncSharing.stop_machine)
    give_up_machine = blocking(AsyncSharing.give_up_machine)
    undrain = blocking(AsyncSharing.undrain)
    quarantine = blocking(AsyncSharing.quarantine)
    lift_quarantine = blocking(AsyncSharing.lift_quarantine)
    trust = blocking(AsyncSharing.trust)
    reserve_machines = blocking(AsyncSharing.reserve_machines)
    reservations = blocking(AsyncSharing.reservations)
    cancel_reservation = blocking(AsyncSharing.cancel_reservation)
    swap = blocking(AsyncSharing.swap)
    save_checkpoint = blocking(AsyncSharing.save_checkpoint)
