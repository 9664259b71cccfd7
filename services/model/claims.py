"""Claims on machines that are not runs: room held for a waiting job, and reservations ahead of time."""

from typing import NamedTuple

from roost.events import models as ev
from roost.services.model.cluster import Record
from roost.services.model.pool import Pool
from roost.services.model.run import Job

# For this long, a port that another program had is not given out again.
BUSY_PORT_S = 30


class Hold(NamedTuple):
    event: ev.RoomHeld
    record: Record


class Claims:
    """Call `before` each event is applied to the pool."""

    def __init__(self) -> None:
        self._holds: dict[Job, Hold] = {}
        self.reservations: dict[int, ev.MachinesReserved] = {}
        self.next_reservation = 1
        self.busy_ports: dict[str, dict[int, float]] = {}

    def holds(self, pool: Pool) -> list[ev.RoomHeld]:
        """Oldest first. One lasts for as long as its job keeps the record that it had."""
        if self._holds:
            self._holds = {
                (number, proc): hold
                for (number, proc), hold in self._holds.items()
                if number in pool.clusters and pool.clusters[number].record(proc) is hold.record
            }
        return [hold.event for hold in self._holds.values()]

    def before(self, pool: Pool, event: ev.Event, at: float) -> None:
        match event:
            case ev.RoomHeld():
                self.holds(pool)
                record = pool.clusters[event.cluster].queued_record(event.proc)
                self._holds[event.cluster, event.proc] = Hold(event, record)
            case ev.RoomReleased():
                self._holds.pop((event.cluster, event.proc), None)
            case ev.MachinesReserved():
                self.reservations[event.reservation] = event
                self.next_reservation = event.reservation + 1
            case ev.ReservationEnded():
                del self.reservations[event.reservation]
            case ev.RunDeclined(busy_ports=list(ports)) if run := pool.live_run(event):
                busy = self.busy_ports.setdefault(run.match.machine, {})
                busy |= dict.fromkeys(ports, at + BUSY_PORT_S)
