"""Apps and their live instances, as the log leaves them.

An instance has two sides: what the scheduler and its worker have said of its job, and what this service has
recorded about it. No event writes to both, so the service may apply its own before the log's earlier ones.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from roost.events import models as ev
from roost.events.lifecycle import JOB
from roost.services.apps.jobs import Job
from roost.services.model.answers import Answers

ENDED = ("stopped", "failed", "lost")
_OF_MACHINES = (ev.MachineJoined, ev.MachineAbsent, ev.MachineDrained, ev.MachineUndrained)


@dataclass(eq=False)
class Instance:
    number: int
    version: int
    since: float
    failures: int = 0
    """Of those that it replaced, in a row."""
    job: Job = field(default_factory=Job)
    recorded: ev.InstanceChanged | None = None
    state: ev.InstanceState = "waiting"
    first_healthy_at: float | None = None
    was_healthy: bool = False
    """Whether that is the state that it last left."""
    has_failed: bool = False
    is_asked_to_stop: bool = False


class Gap(NamedTuple):
    """The place of a failed instance, which is not filled before its time."""

    retry_at: float
    failures: int
    reason: str


@dataclass(eq=False)
class App:
    name: str
    owner: str
    wanted: int = 0
    versions: dict[int, ev.AppSpec] = field(default_factory=dict)
    version: int = 0
    fallback: int | None = None
    done: list[int] = field(default_factory=list)
    """The versions that have been wholly healthy, the latest last."""
    is_updating: bool = False
    is_stalled: bool = False
    is_deleting: bool = False
    progress_at: float = 0.0
    instances: dict[int, Instance] = field(default_factory=dict)
    gaps: dict[int, Gap] = field(default_factory=dict)
    last_instance: int = 0

    @property
    def version_to_start(self) -> int:
        return self.fallback if self.is_stalled and self.fallback else self.version

    @property
    def spec(self) -> ev.AppSpec:
        return self.versions[self.version_to_start]


class State:
    wants = ev.kinds(
        *JOB.moves,
        *_OF_MACHINES,
        *(ev.AppEvent, ev.CommandAnswered, ev.InstanceFitsNowhere),
        *(ev.ClusterReserved, ev.SubmissionAbandoned, ev.JobsLeftQueue, ev.EvictionAsked, ev.RunClosed),
        *(ev.RunHealthy, ev.RunUnhealthy, ev.RunSuspended, ev.RunContinued, ev.FinalReport),
    )

    def __init__(self) -> None:
        self.apps: dict[str, App] = {}
        self.answers = Answers()
        self.by_cluster: dict[int, tuple[App, Instance]] = {}

    def apply(self, event: ev.Event, at: float = 0.0) -> list[App]:
        """Returns the apps that it concerns."""
        if isinstance(event, ev.AppEvent):
            self._apply_own(event)
        elif isinstance(event, ev.CommandAnswered):
            if event.command.startswith("app "):
                self.answers.remember(event)
        elif isinstance(event, ev.ClusterEvent):
            if isinstance(event, ev.ClusterReserved) and event.for_app:
                app = self.apps[event.for_app.app]
                self.by_cluster[event.cluster] = app, app.instances[event.for_app.instance]
            if found := self.by_cluster.get(event.cluster):
                app, instance = found
                before = vars(instance.job).copy()
                instance.job.apply(event)
                return [] if vars(instance.job) == before else [app]
        elif isinstance(event, _OF_MACHINES):
            there = [found for found in self.by_cluster.values() if found[1].job.machine == event.machine]
            for _, instance in there:
                instance.job.apply(event)
            return [app for app, _ in there]
        return []

    def _apply_own(self, event: ev.AppEvent) -> None:
        if isinstance(event, ev.AppCreated):
            self.apps[event.app] = App(event.app, event.owner)
        app, now = self.apps[event.app], event.occurred_at
        match event:
            case ev.AppVersionAdded():
                app.versions[event.version] = event.spec
            case ev.AppScaled():
                app.wanted, app.gaps, app.progress_at = event.instances, {}, now
            case ev.AppUpdateBegun():
                app.version, app.fallback = event.version, event.fallback
                app.is_updating, app.is_stalled, app.gaps, app.progress_at = True, False, {}, now
            case ev.AppUpdateStalled():
                app.is_stalled = True
                if app.version_to_start != app.version:
                    app.is_updating, app.gaps = False, {}
            case ev.AppUpdateDone():
                app.is_updating = app.is_stalled = False
                app.done = [*(each for each in app.done if each != event.version), event.version]
            case ev.AppDeletionAsked():
                app.is_deleting, app.wanted, app.gaps = True, 0, {}
            case ev.AppDeleted():
                del self.apps[app.name]
            case ev.InstanceAsked():
                failures = app.gaps.pop(event.replaces).failures if event.replaces else 0
                app.instances[event.instance] = Instance(event.instance, event.version, now, failures)
                app.last_instance = event.instance
            case ev.InstanceChanged():
                self._change(app, app.instances[event.instance], event)
            case ev.InstanceFailed():
                app.instances[event.instance].has_failed = True
                # One of another version is replaced anyway, and says nothing about the version that follows.
                if app.instances[event.instance].version == app.version_to_start:
                    app.gaps[event.instance] = Gap(event.retry_at, event.failures, event.reason)
            case ev.InstanceStopAsked():
                app.instances[event.instance].is_asked_to_stop = True

    def _change(self, app: App, instance: Instance, event: ev.InstanceChanged) -> None:
        if event.state != instance.state:
            instance.was_healthy, instance.since = instance.state == "healthy", event.occurred_at
        instance.state, instance.recorded = event.state, event
        if event.state == "healthy" and instance.first_healthy_at is None:
            instance.first_healthy_at = event.occurred_at
            if instance.version == app.version:
                app.progress_at = event.occurred_at
        if event.state in ENDED:
            del app.instances[instance.number]
            del self.by_cluster[event.cluster or 0]
