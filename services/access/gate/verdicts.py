"""What a machine sends, and what the gate may do with it."""

import json
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

from pydantic import TypeAdapter

from roost.events.errors import RefusedError
from roost.events.jetstream import NO_MESSAGE_CODE

# No run has 16 TiB of anything, and sums of these cannot overflow a column.
MAX_NUMBER = 2**44
MAX_REFUSAL_CHARS = 300

T = TypeVar("T")

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Sent(NamedTuple):
    machine: str
    """As the broker names it. All else is the machine's word."""
    subject: str
    body: bytes
    headers: Mapping[str, str]


class Pass(NamedTuple):
    """Send this on, under the same subject, and give the machine the answer."""

    body: bytes
    headers: dict[str, str] | None = None
    trim_answer: Callable[[bytes], bytes] = bytes
    refusal: str | None = None
    """Why a part was left out."""


class Answer(NamedTuple):
    """Send nothing on, and give the machine this."""

    body: bytes
    refusal: str
    headers: dict[str, str] | None = None


Verdict = Pass | Answer


def forbidden(refusal: str) -> Answer:
    return _broker_error(403, 0, refusal)


def not_found(refusal: str) -> Answer:
    """A worker tries again after any other error, and this tells nothing of what exists."""
    return _broker_error(404, NO_MESSAGE_CODE, refusal)


def _broker_error(code: int, broker_code: int, refusal: str) -> Answer:
    error = {"code": code, "err_code": broker_code, "description": refusal[:MAX_REFUSAL_CHARS]}
    return Answer(json.dumps({"error": error}).encode(), refusal)


def parse(kind: type[T], body: bytes, most_bytes: int = 4096) -> T:
    if len(body) > most_bytes:
        raise RefusedError(f"it has {len(body):,} bytes; the limit is {most_bytes:,}")
    found: T = _adapter(kind).validate_json(body or b"{}")
    return found


def check_numbers(value: object) -> None:
    """Those in a model or a dataclass, at any depth. A job's metrics, in a dict, may be any size."""
    if isinstance(value, int | float):
        if not abs(value) < MAX_NUMBER:
            raise RefusedError("a number in it is out of range")
    elif isinstance(value, list | tuple):
        for each in value:
            check_numbers(each)
    elif hasattr(value, "__dict__"):
        check_numbers(list(vars(value).values()))
