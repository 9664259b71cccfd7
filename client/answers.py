"""Taking the pool's answers: the projections' as rows, and warnings as lines for the user."""

import json
from collections.abc import AsyncIterator, Callable, Iterable
from datetime import UTC, date, datetime
from functools import cache
from typing import Any, Protocol, TypeVar, cast, get_args

from roost.client.listings import Rows
from roost.events.errors import RefusedError, RoostError
from roost.formats.lazy_dataclasses import field_types
from roost.protocol.calls import Request
from roost.protocol.commands import SyncUserLogs
from roost.protocol.connection import Connection
from roost.protocol.queries import Moment
from roost.protocol.rows import Column

Row = TypeVar("Row")
At = int | datetime | None

# How long access may be silent before a command answers without it.
USER_LOGS_PATIENCE_S = 5

_ATTEMPTS = 3
_SQL_TIMES: dict[str, Callable[[str], object]] = {
    "TIMESTAMP WITH TIME ZONE": datetime.fromisoformat,
    "TIMESTAMP": datetime.fromisoformat,
    "DATE": date.fromisoformat,
}


class Source(Protocol):
    """What answers queries: the connection to a pool, or an exported log."""

    async def ask(self, request: Request, /) -> bytes: ...

    def pages(self, request: Request, /) -> AsyncIterator[bytes]: ...


def tell(text: str) -> None:
    """On standard error, unless the program has set up logging."""
    import logging

    logging.getLogger("roost").warning("%s", text)


def warn(*warnings: str) -> None:
    for warning in warnings:
        tell(f"warning: {warning}")


async def user_logs_caught_up(connection: Connection, request: SyncUserLogs, patience_s: float) -> list[str]:
    """Returns warnings. It never fails, since what came before it has taken effect."""
    try:
        return list(json.loads(await connection.ask(request, patience_s)).get("warnings", ()))
    except RoostError as error:
        return [f"user logs may be behind, and will catch up: {error}"]


def moment(at: int | datetime) -> Moment:
    """A time with no zone is local, as everywhere in Python."""
    if isinstance(at, datetime):
        return (at if at.tzinfo else at.astimezone()).isoformat()
    return at


def moment_or_now(at: At) -> Moment | None:
    return None if at is None else moment(at)


def names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


async def lines(source: Source, request: Request) -> AsyncIterator[list[Any]]:
    """The lines of an answer, decoded, as many at a time as have arrived."""
    unfinished = b""
    async for page in source.pages(request):
        whole, _, unfinished = (unfinished + page).rpartition(b"\n")
        if whole:
            yield _decode(whole)


async def all_lines(source: Source, request: Request) -> list[Any]:
    """The whole answer, which is asked for again if a restart of the projector cuts it short."""
    attempts = 0
    while True:
        attempts += 1
        pages: list[bytes] = []
        try:
            async for page in source.pages(request):
                pages.append(page)
        except RefusedError:
            if not pages or attempts == _ATTEMPTS:
                raise
        else:
            return _decode(b"".join(pages).removesuffix(b"\n"))


async def stream(source: Source, request: Request, kind: type[Row]) -> AsyncIterator[Rows[Row]]:
    async for records in lines(source, request):
        yield Rows([to_row(kind, record) for record in records], kind)


async def collect(source: Source, request: Request, kind: type[Row]) -> Rows[Row]:
    return Rows([to_row(kind, record) for record in await all_lines(source, request)], kind)


def to_row(kind: type[Row], record: dict[str, Any]) -> Row:
    names, times = _fields_of(cast(Any, kind))
    try:
        for name in times:
            record[name] = record[name] and datetime.fromisoformat(record[name])
        return kind(*[record[name] for name in names])
    except KeyError as missing:
        raise RefusedError(
            f"the pool runs an older Roost than this one, and has no column {missing}. "
            "Run `roost restart` on each of its heads to upgrade it"
        ) from None


def from_service(kind: type[Row], record: dict[str, Any]) -> Row:
    """A service gives times as seconds since 1970, where the projections give text."""
    times = [name for name in _fields_of(cast(Any, kind))[1] if record[name] is not None]
    return kind(**record | {name: datetime.fromtimestamp(record[name], UTC) for name in times})


def to_sql_rows(columns: list[Column], records: list[list[Any]]) -> list[tuple[Any, ...]]:
    for index, column in enumerate(columns):
        if parse := _SQL_TIMES.get(column.type):
            for record in records:
                record[index] = record[index] and _time_or_text(parse, record[index])
    return list(map(tuple, records))


def _decode(text: bytes) -> list[Any]:
    records: list[Any] = json.loads(b"[%s]" % text.replace(b"\n", b","))
    return records


def _time_or_text(parse: Callable[[str], object], text: str) -> object:
    try:
        return parse(text)
    except ValueError:
        # SQL has times that Python lacks, such as infinity.
        return text


@cache
def _fields_of(kind: Any) -> tuple[list[str], list[str]]:
    types = field_types(kind)
    return list(types), [name for name, each in types.items() if datetime in (each, *get_args(each))]
