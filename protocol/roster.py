"""Requests about who may connect to a shared pool. The caller makes each password; the pool keeps a hash."""

from typing import Literal

from roost.formats.lazy_dataclasses import dataclass
from roost.protocol.calls import Request

Role = Literal["user", "admin", "token", "machine"]


@dataclass(frozen=True)
class Enrol(Request):
    """Add or replace a user or a join token. For administrators. The answer is `Enrolled`."""

    subject = "roost.supervisor.enrol"
    role: Literal["user", "admin", "token"]
    name: str
    password: str
    lifetime_s: float | None = None
    is_for_one_machine: bool = False
    """Of a token: only a machine of the same name may join with it."""


@dataclass(frozen=True)
class Join(Request):
    """Trade a join token for a machine's own credentials. The answer is `Enrolled`."""

    subject = "roost.supervisor.join"
    machine: str
    password: str
    may_rename: bool


@dataclass(frozen=True)
class Enrolled:
    user: str
    urls: list[str]


@dataclass(frozen=True)
class Revoke(Request):
    """Cut a user, a join token or a machine off at once. For administrators."""

    subject = "roost.supervisor.revoke"
    kind: Literal["user", "token", "machine"]
    name: str


@dataclass(frozen=True)
class ListCredentials(Request):
    """For administrators. The answer is a list of `Credential`."""

    subject = "roost.supervisor.credentials"


@dataclass(frozen=True)
class Credential:
    """Someone or something that may connect. Times are seconds since 1970."""

    role: Role
    name: str
    added_by: str
    added_at: float
    expires_at: float | None
