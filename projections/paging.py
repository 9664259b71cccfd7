"""Answers as pages, made off the event loop."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from roost.projections import answers
from roost.projections.snapshot import Snapshot
from roost.protocol.calls import PAGE_BYTES, Request

Result = TypeVar("Result")


async def interruptible(work: Callable[[], Result], interrupt: Callable[[], None]) -> Result:
    """Do work on a thread. When cancelled, stop it and wait, so that what it uses can then be closed."""
    working = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        # An interrupt is lost if it falls between two statements.
        while not working.done():
            interrupt()
            await asyncio.wait([working], timeout=0.05)
        working.exception()
        raise


async def snapshot_pages(snapshot: Snapshot, request: Request) -> AsyncGenerator[bytes]:
    """The answer that a snapshot gives. The snapshot is closed afterwards."""
    pages = to_pages(answers.answer(snapshot, request))
    with contextlib.closing(snapshot):
        while page := await interruptible(lambda: next(pages, b""), snapshot.connection.interrupt):
            yield page
            if len(page) < PAGE_BYTES:
                return


async def file_pages(path: Path) -> AsyncGenerator[bytes]:
    with path.open("rb") as file:
        while page := await asyncio.to_thread(file.read, PAGE_BYTES):
            yield page


def to_pages(pieces: Iterable[bytes]) -> Iterator[bytes]:
    gathered = bytearray()
    for piece in pieces:
        gathered += piece
        while len(gathered) >= PAGE_BYTES:
            yield bytes(gathered[:PAGE_BYTES])
            del gathered[:PAGE_BYTES]
    if gathered:
        yield bytes(gathered)
