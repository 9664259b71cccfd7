"""Events about apps: commands of which a number of instances are kept running, each as a job."""

from typing import Annotated, Literal

from pydantic import Field

from roost.events.models.base import ClusterEvent, Event, Model, Stored
from roost.events.models.reports import Report

Span = Annotated[float, Field(ge=0, lt=1e9)]
Period = Annotated[float, Field(ge=0.05, lt=1e9)]
Times = Annotated[int, Field(ge=1, le=1_000_000)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]
# A number of instances, or a percentage of those that are wanted.
Portion = Annotated[int, Field(ge=0, le=1_000_000)] | Annotated[str, Field(pattern=r"^(100|[0-9]{1,2})%$")]
InstanceState = Literal[
    "waiting",
    "starting",
    "healthy",
    "unhealthy",
    "held",
    "unreachable",
    "stopping",
    "stopped",
    "failed",
    "lost",
]


class HealthCheck(Model):
    """With neither a port nor a command, a run is healthy for as long as it runs."""

    port: Annotated[int, Field(ge=0)] | None = Field(default=None, description="Its place among the run's.")
    path: Annotated[str, Field(pattern=r"^/[!-~]*$")] | None = Field(
        default=None, description="What to GET from the port. With none, a connection is enough."
    )
    command: Annotated[list[str], Field(min_length=1)] | None = None
    interval_s: Period
    timeout_s: Period
    grace_s: Span = Field(description="How long a run may take to pass its first check.")
    failures: Times = Field(description="After so many in a row, the worker gives the run up.")


class Placement(Model):
    max_per: dict[Name, Times] = Field(
        description="The most instances for each value of a machine attribute."
    )
    spread: list[Name] = Field(description="Machine attributes over whose values instances are spread.")


class RestartRules(Model):
    delay_s: Period
    factor: Annotated[float, Field(ge=1, le=100)]
    max_delay_s: Period
    reset_after_s: Span = Field(
        description="An instance that was healthy this long ago begins anew at `delay_s`."
    )
    lost_after_s: Span = Field(description="How long an unreachable instance keeps its place.")


class UpdateRules(Model):
    min_healthy: Portion | None = None
    max_extra: Portion
    healthy_for_s: Span = Field(description="How long a new instance is healthy before it counts.")
    stop_delay_s: Span = Field(
        description="From the withdrawal of an endpoint until its instance is stopped."
    )
    max_failures: Times
    timeout_s: Period


class AppSpec(Model):
    """One version of an app."""

    command: str = Field(description="As it is shown.")
    job: dict[str, Stored] = Field(description="The attributes that each instance's job begins with.")
    submit_host: Annotated[str, Field(max_length=255)]
    logs: str | None = Field(default=None, description="The folder in which each instance has a file.")
    ports: list[Name] = Field(description="Their names, in the order of `ports` in `job_matched`.")
    health: HealthCheck
    placement: Placement
    restart: RestartRules
    update: UpdateRules


class AppEvent(Event):
    written_by = "apps"

    app: str


class AppCreated(AppEvent):
    """An app took a name that no live app has. Its versions and its instances are numbered from 1."""

    type: Literal["app_created"] = "app_created"
    owner: str


class AppVersionAdded(AppEvent):
    """An app got a new version, which never changes."""

    type: Literal["app_version_added"] = "app_version_added"
    version: int
    spec: AppSpec
    by: str


class AppScaled(AppEvent):
    """The number of instances that are wanted was set."""

    type: Literal["app_scaled"] = "app_scaled"
    instances: int
    by: str


class AppUpdateBegun(AppEvent):
    """A version became the one that is wanted. Any earlier update is over."""

    type: Literal["app_update_begun"] = "app_update_begun"
    version: int
    fallback: int | None = Field(default=None, description="The version that is kept running if this stalls.")
    cause: Literal["apply", "restart", "roll back"]
    by: str


class AppUpdateStalled(AppEvent):
    """The wanted version did not turn healthy. If there is a fallback, no more of it is started."""

    type: Literal["app_update_stalled"] = "app_update_stalled"
    version: int
    reason: str


class AppUpdateDone(AppEvent):
    """All the instances that are wanted are healthy, and of the wanted version."""

    type: Literal["app_update_done"] = "app_update_done"
    version: int


class AppDeletionAsked(AppEvent):
    """All of an app's instances are to be stopped, and the app deleted."""

    type: Literal["app_deletion_asked"] = "app_deletion_asked"
    by: str


class AppDeleted(AppEvent):
    """An app's last instance is gone, and its name is free."""

    type: Literal["app_deleted"] = "app_deleted"


class InstanceEvent(AppEvent):
    instance: int


class InstanceAsked(InstanceEvent):
    """An app got a new instance, waiting. The scheduler is to queue one job for it."""

    type: Literal["instance_asked"] = "instance_asked"
    version: int
    replaces: int | None = Field(default=None, description="The failed instance whose back-off it inherits.")
    owner: str
    submit_host: str
    job: dict[str, Stored]
    health: HealthCheck
    placement: Placement


class InstanceChanged(InstanceEvent):
    """An instance's state or place changed. `stopped`, `failed` and `lost` are final."""

    type: Literal["instance_changed"] = "instance_changed"
    state: InstanceState
    reason: str | None = None
    cluster: int | None = Field(default=None, description="That of its job.")
    machine: str | None = None
    host: str | None = Field(default=None, description="The address at which its ports are reached.")
    ports: dict[str, int] | None = None


class InstanceFailed(InstanceEvent):
    """An instance exited, could not start, or failed its health check. Its replacement must wait."""

    type: Literal["instance_failed"] = "instance_failed"
    reason: str
    failures: int = Field(description="In a row, with those of the instances that it replaced.")
    retry_at: float


class InstanceStopAsked(InstanceEvent):
    """The scheduler is to remove an instance's job."""

    type: Literal["instance_stop_asked"] = "instance_stop_asked"
    cluster: int
    reason: str


class InstanceFitsNowhere(ClusterEvent):
    """No known machine could run an instance's job, even empty, so its app makes no room for it."""

    type: Literal["instance_fits_nowhere"] = "instance_fits_nowhere"


class RunHealthy(Report):
    """The run of an app's instance passed its health check, for the first time or again."""

    type: Literal["run_healthy"] = "run_healthy"
    host: Annotated[str, Field(max_length=255)] = Field(
        description="The address at which its ports are reached."
    )


class RunUnhealthy(Report):
    """The run of an app's instance failed its health check, or is being stopped."""

    type: Literal["run_unhealthy"] = "run_unhealthy"
    reason: str
    given_up: bool = Field(default=False, description="It has failed too often, and is checked no more.")
