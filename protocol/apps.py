"""What clients ask about apps, and the rows of the answers."""

from datetime import datetime
from typing import Any, Literal

from roost.formats.lazy_dataclasses import dataclass
from roost.protocol.calls import Request
from roost.protocol.queries import Query
from roost.protocol.rows import column

MAX_INSTANCES = 1000
MAX_APPS_PER_USER = 100
MAX_SPEC_BYTES = 32 * 1024

AppTable = Literal["apps", "app_versions", "app_instances", "app_endpoints"]


@dataclass(frozen=True)
class ChangeApp(Request):
    """The answer is `AppChange`."""

    subject = "roost.apps.change"
    action: Literal["apply", "scale", "restart", "roll back", "delete"]
    name: str
    instances: int | None = None
    version: int | None = None
    spec: dict[str, Any] | None = None
    """An `AppSpec`, to apply."""


@dataclass(frozen=True)
class AppChange:
    """What an app is to be after a command, and whether that differs from before."""

    name: str
    version: int
    instances: int
    changed: bool
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class ListAppRows(Query):
    """The answer is a row of that table a line."""

    subject = "roost.projector.apps"
    table: AppTable
    name: str | None
    with_ended: bool


@dataclass(frozen=True)
class App:
    """A row of `apps`."""

    name: str = column("Its name.")
    owner: str = column("Whom its instances run as.")
    status: Literal[
        "starting", "updating", "healthy", "degraded", "stalled", "off", "deleting", "deleted"
    ] = column("starting, updating, healthy, degraded, stalled, off, deleting or deleted.")
    reason: str | None = column("Why its update stalled.")
    version: int = column("The version that is wanted.")
    fallback: int | None = column("The version that is kept running if the update to that one stalls.")
    command: str = column("That of the wanted version.")
    wanted: int = column("How many instances it is to have.")
    live: int = column("Its instances that have not ended.")
    healthy: int = column("Its instances that are healthy.")
    up_to_date: int = column("Its instances that are healthy and of the wanted version.")
    failures: int = column("How many of its instances have ever failed.")
    last_failure: str | None = column("How the last of them failed.")
    retry_at: datetime | None = column("When the next back-off ends; NULL if there is none.")
    created_at: datetime = column("When it was created.")
    updated_at: datetime = column("When its last update began.")


@dataclass(frozen=True)
class AppVersion:
    """A row of `app_versions`, less its `spec`."""

    app: str = column("The app's name.")
    version: int = column("Its number, from 1.")
    is_wanted: bool = column("Whether it is the version that is wanted.")
    outcome: Literal["done", "stalled"] | None = column(
        "done or stalled: how the last update to it that got so far came out."
    )
    command: str = column("What its instances run.")
    added_by: str = column("Who added it.")
    added_at: datetime = column("When it was added.")


@dataclass(frozen=True)
class Instance:
    """A row of `app_instances`."""

    app: str = column("The app's name.")
    instance: int = column("Its number, from 1. A replacement has a new one.")
    version: int = column("The version that it runs.")
    state: str = column(
        "waiting, starting, healthy, unhealthy, held, unreachable or stopping; then stopped, failed or lost."
    )
    reason: str | None = column("Why it is in that state.")
    cluster: int | None = column("Its job is proc 0 of this cluster.")
    machine: str | None = column("Where it runs, or ran as it was stopped.")
    host: str | None = column("The address at which its ports are reached, once it has been healthy.")
    ports: dict[str, int] = column("Its ports, by name.")
    replaces: int | None = column("The failed instance that it replaces.")
    asked_at: datetime = column("When it was asked for.")
    since: datetime = column("When it last changed.")
    ended_at: datetime | None = column("When it became stopped, failed or lost.")


@dataclass(frozen=True)
class Endpoint:
    """A row of `app_endpoints`."""

    app: str = column("The app's name.")
    name: str = column("The port's name.")
    host: str = column("The address to connect to.")
    port: int = column("The port's number.")
    instance: int = column("The instance that has it.")
    version: int = column("The version that answers.")
    machine: str = column("Where that runs.")

    @property
    def address(self) -> str:
        """As it stands in a URL."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
