"""What clients ask about apps, and the rows of the answers.

The fields of each row are the columns of its SQL table, which docs/sql.md describes one by one.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from roost.protocol.calls import Request
from roost.protocol.queries import Query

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

    name: str
    owner: str
    status: Literal["starting", "updating", "healthy", "degraded", "stalled", "off", "deleting", "deleted"]
    reason: str | None
    version: int
    fallback: int | None
    command: str
    wanted: int
    live: int
    healthy: int
    up_to_date: int
    failures: int
    last_failure: str | None
    retry_at: datetime | None
    created_at: datetime
    updated_at: datetime


@dataclass(frozen=True)
class AppVersion:
    """A row of `app_versions`, less its `spec`."""

    app: str
    version: int
    is_wanted: bool
    outcome: Literal["done", "stalled"] | None
    command: str
    added_by: str
    added_at: datetime


@dataclass(frozen=True)
class Instance:
    """A row of `app_instances`."""

    app: str
    instance: int
    version: int
    state: str
    reason: str | None
    cluster: int | None
    machine: str | None
    host: str | None
    ports: dict[str, int]
    replaces: int | None
    asked_at: datetime
    since: datetime
    ended_at: datetime | None


@dataclass(frozen=True)
class Endpoint:
    """A row of `app_endpoints`."""

    app: str
    name: str
    host: str
    port: int
    instance: int
    version: int
    machine: str

    @property
    def address(self) -> str:
        """As it stands in a URL."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
