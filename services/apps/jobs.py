"""What the scheduler and a worker have said of one instance's job."""

from dataclasses import dataclass

from roost.events import models as ev
from roost.events.facts import how_it_ended
from roost.events.lifecycle import JOB, JobStatus
from roost.formats import holds


@dataclass
class Job:
    cluster: int | None = None
    status: JobStatus = JOB.first
    fits_nowhere: bool = False
    # Why its last run ended, why its owner has held it, why it failed, and why it was removed.
    requeued: str | None = None
    held: str | None = None
    failure: str | None = None
    removed: str | None = None
    is_gone: bool = False
    last_machine: str | None = None
    # The rest is of its live run.
    match: ev.JobMatched | None = None
    host: str | None = None
    is_healthy: bool = False
    trouble: str | None = None
    ending: str | None = None
    is_frozen: bool = False
    is_silent: bool = False
    is_draining: bool = False

    @property
    def machine(self) -> str | None:
        return self.match.machine if self.match else None

    def apply(self, event: ev.Event) -> None:
        self.status = JOB.after(self.status, event)
        match event:
            case ev.JobMatched():
                self.match, self.last_machine, self.fits_nowhere = event, event.machine, False
            case ev.RunEvent():
                if self.match and self.match.run == event.run:
                    self._apply_to_run(event)
            case ev.ClusterReserved():
                self.cluster = event.cluster
            case ev.InstanceFitsNowhere():
                self.fits_nowhere = True
            case ev.SubmissionAbandoned():
                self.failure, self.is_gone = f"its job was refused: {event.reason}", True
            case ev.JobsHeld() if event.code == holds.USER_REQUEST:
                self.held = event.reason
            case ev.JobsHeld():
                self.failure = self.failure or event.reason
            case ev.JobsReleased():
                self.held = None
            case ev.JobCompleted():
                how = how_it_ended(event.exit_code, event.exit_signal)
                self.failure, self.is_gone = self.failure or f"it {how}", True
            case ev.JobsRemoved():
                self.removed, self.is_gone = event.reason, self.is_gone or not event.stays
            case ev.JobsLeftQueue():
                self.is_gone = True
            case ev.MachineJoined():
                self.is_silent = False
            case ev.MachineAbsent():
                self.is_silent = bool(event.silent)
            case ev.MachineDrained() | ev.MachineUndrained():
                self.is_draining = isinstance(event, ev.MachineDrained)

    def _apply_to_run(self, event: ev.RunEvent) -> None:
        match event:
            case ev.RunHealthy():
                self.is_healthy, self.host, self.trouble = True, event.host, None
            case ev.RunUnhealthy():
                self.is_healthy, self.trouble = False, event.reason
                self.failure = self.failure or (event.reason if event.given_up else None)
            case ev.RunSuspended() | ev.RunContinued():
                self.is_frozen = isinstance(event, ev.RunSuspended)
            case ev.EvictionAsked():
                self.ending = f"it is being stopped: {event.reason}"
            case ev.FinalReport():
                self.ending = self.ending or "its run has ended"
            case ev.RunClosed():
                self.requeued = event.reason
                self.match = self.host = self.trouble = self.ending = None
                self.is_healthy = self.is_frozen = self.is_silent = self.is_draining = False

    def state(self) -> tuple[ev.InstanceState, str | None]:
        """That of an instance which its app wants to keep, and why."""
        if self.held:
            return "held", self.held
        if self.match is None:
            return "waiting", "no machine in the pool can run it" if self.fits_nowhere else self.requeued
        if self.is_silent:
            return "unreachable", f"{self.machine} fell silent"
        # It is suspended once that is decided, and serves again only when its processes go on.
        if self.ending or self.status == "suspended" or self.is_frozen:
            return "unhealthy", self.ending or "it is suspended"
        if self.is_healthy:
            return "healthy", "its machine is drained" if self.is_draining else None
        return "unhealthy" if self.host else "starting", self.trouble
