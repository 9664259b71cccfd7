"""Reading the archive. A head's supervisor hands its files out, in pieces, and the reader checks them."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from nats.aio.client import Client as Nats

from roost.events.archive import catalog as catalogs
from roost.events.archive import segments
from roost.events.archive.catalog import Catalog, File, Index, Summary
from roost.events.commits import Entry
from roost.events.errors import ArchiveDamagedError
from roost.events.models import Model
from roost.events.retrying import ANSWER_PATIENCE_S, insist

# Any head answers on this, and one head on this with its number.
READ_SUBJECT = "archive.read"
PIECE_BYTES = 2**20


class PieceAsked(Model):
    """The answer is empty if the head has no sound copy."""

    file: File
    offset: int


async def ask_piece(connection: Nats, subject: str, patience_s: float, asked: PieceAsked) -> bytes:
    return (await connection.request(subject, asked.model_dump_json().encode(), patience_s)).data


async def put_together(file: File, ask: Callable[[PieceAsked], Awaitable[bytes]]) -> bytes | None:
    """None unless the pieces make the file."""
    data = b""
    while len(data) < file.size_bytes and (piece := await ask(PieceAsked(file=file, offset=len(data)))):
        data += piece
    return data if file.matches(data) else None


async def fetch(connection: Nats, file: File) -> bytes:
    """Waits for the heads if they are away."""
    ask = partial(ask_piece, connection, READ_SUBJECT, ANSWER_PATIENCE_S)
    if (data := await put_together(file, lambda asked: insist(partial(ask, asked)))) is None:
        raise ArchiveDamagedError(file.name)
    return data


async def whole_catalog(connection: Nats) -> Catalog:
    summary = await catalogs.read(connection)
    while index := summary.index:
        try:
            return summary.completed(Index.unpack(await fetch(connection, index.file)))
        except ArchiveDamagedError:
            # It may just have been replaced.
            if index == (summary := await catalogs.read(connection)).index:
                raise
    return summary.completed([])


async def entries_from(connection: Nats, sequence: int) -> tuple[Summary, list[Entry]]:
    """To the end of the segment that has that commit. There are none if it is not archived."""
    if sequence > (summary := await catalogs.read(connection)).end:
        return summary, []
    catalog = await whole_catalog(connection)
    while True:
        file = catalog.segment_with(sequence).file
        try:
            entries = await asyncio.to_thread(segments.unpack, await fetch(connection, file))
            return catalog, [entry for entry in entries if entry.sequence >= sequence]
        except ArchiveDamagedError:
            if file in (catalog := await whole_catalog(connection)).files:
                raise
