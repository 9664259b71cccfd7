"""How a client calls a service: by request and reply alone.

A call has an id made by its client, and its answer comes in numbered pages. A service replies within
about a second, with `pending` if it needs longer, and the client asks again under the same id. So a client
may always resend, notices a dead service quickly, and a service can drop work that nobody waits for.

Requests and answers are lazy dataclasses, so that a command need not load pydantic, or even `dataclasses`;
services validate them.
"""

import json
from enum import StrEnum
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self

from roost.events.errors import RefusedError
from roost.formats.lazy_dataclasses import dataclass

SUBJECT_PREFIX = "roost."
ID_HEADER = "Roost-Call"
PAGE_HEADER = "Roost-Page"
# Says for which user a service calls. It counts only where the broker has named no user itself.
BEHALF_HEADER = "Roost-On-Behalf-Of"
STATUS_HEADER = "Roost-Status"
# The broker writes this one on every request from the users' account.
INFO_HEADER = "Nats-Request-Info"

MAX_MESSAGE_BYTES = 8 * 1024 * 1024
PAGE_BYTES = 1024 * 1024
REPLY_WITHIN_S = 1.0


class Status(StrEnum):
    LAST = "last"
    MORE = "more"
    PENDING = "pending"
    REFUSED = "refused"
    NOT_NOW = "not-now"


class Caller(NamedTuple):
    user: str
    call_id: str
    is_service: bool = False
    is_administrator: bool = False

    @classmethod
    def of(cls, headers: dict[str, str]) -> "Caller":
        call_id = headers[ID_HEADER][:64]
        if info := headers.get(INFO_HEADER):
            user = json.loads(info)["user"]
            return cls(user.removeprefix("admin:"), call_id, is_administrator=user.startswith("admin:"))
        return cls(headers[BEHALF_HEADER], call_id, is_service=True)

    def require_administrator(self) -> None:
        if not self.is_administrator:
            raise RefusedError("only an administrator may do that")


class Request:
    """Base of the dataclasses that services answer."""

    subject: ClassVar[str]


@dataclass(frozen=True)
class MachineRequest(Request):
    """One that a machine's worker answers."""

    @classmethod
    @cache
    def at(cls, machine: str) -> type[Self]:
        """The request as one machine's worker takes it, on a subject of its own."""
        namespace = {"subject": f"{cls.subject}.{machine}", "__doc__": cls.__doc__}
        return dataclass(frozen=True)(type(cls.__name__, (cls,), namespace))


def encode(value: Any, *, as_ascii: bool = True) -> bytes:
    """JSON for a request or an answer, with dataclasses as objects."""
    return json.dumps(
        value, default=vars, separators=(",", ":"), allow_nan=False, ensure_ascii=as_ascii
    ).encode()


def encode_request(request: Request) -> bytes:
    """Raises `RefusedError` for one that no service could take."""
    try:
        body = encode(request, as_ascii=False)
    except UnicodeEncodeError as error:
        before = error.object[: error.start].rpartition('"')[2][-30:]
        where = f"after {before!r}" if before else "at its start"
        raise RefusedError(f"a text holds bytes that are not UTF-8, {where}. Use plain UTF-8 text") from None
    if len(body) > MAX_MESSAGE_BYTES - 4096:
        raise RefusedError(f"the request has {len(body):,} bytes; the limit is {MAX_MESSAGE_BYTES:,}")
    return body
