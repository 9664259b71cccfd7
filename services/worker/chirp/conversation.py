"""One connection of a job to chirp, once its run is known."""

import asyncio

from roost.events.errors import RefusedError
from roost.formats.classad import Stored, from_stored, parse_old, to_stored, unparse
from roost.formats.errors import FormatError
from roost.protocol import attributes
from roost.protocol.chirp import wire
from roost.protocol.job_requests import MAX_PART_BYTES, AddNote
from roost.services.worker.chirp import files
from roost.services.worker.chirp.delayed import Delayed
from roost.services.worker.chirp.link import MISSING, Link

MAX_LINE_BYTES = 5120
PROTOCOL_VERSION = 2
_UPDATES = ("get_job_attr", "set_job_attr", "ulog")
_DELAYED = ("get_job_attr_delayed", "set_job_attr_delayed")


class Conversation:
    def __init__(
        self, link: Link, delayed: Delayed, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._link, self._delayed, self._reader, self._writer = link, delayed, reader, writer
        self._files = files.Files(link, reader, writer)
        self._explains = False

    async def hold(self) -> None:
        """It ends by an error of the connection, such as `EOFError`."""
        while True:
            line = await read_line(self._reader)
            try:
                await self._answer(*wire.split(line) or [""])
            except ConnectionError:
                raise
            except OSError as error:
                await self._refuse(wire.CODES_BY_ERRNO.get(error.errno or 0, wire.UNKNOWN), error.strerror)
            except RefusedError as error:
                await self._refuse(wire.NOT_AUTHORIZED, error)
            except (ValueError, FormatError) as error:
                await self._refuse(wire.INVALID_REQUEST, error)
            await self._writer.drain()

    async def _answer(self, word: str, *given: str) -> None:
        if word in files.WRITES and len(given) > 1:
            self._files.unread = files.natural(given[1])
        self._require_leave(word)
        link = self._link
        match word, given:
            case "get_job_attr", [name]:
                self._say(await link.attribute(name))
            case "set_job_attr", [name, text]:
                value = _checked(name, text)
                # An older delayed value must not come after it.
                await self._delayed.send()
                await link.edit({name: value})
                self._say("")
            case "get_job_attr_delayed", [name]:
                known = self._delayed.values.get(name.lower())
                found = link.run.plan.job.get(name) if known is None else from_stored(known)
                self._say(MISSING if found is None else unparse(found))
            case "set_job_attr_delayed", [name, text]:
                self._delayed.set(name, _checked(name, text))
                self._say("")
            case "ulog", [text]:
                await link.ask(AddNote(link.run.id, text))
                self._say("")
            case "whoami", [_]:
                self._say("CONDOR")
            case "whoareyou", [_, _]:
                self._say("UNKNOWN")
            case "version", []:
                self._writer.write(b"%d\n" % PROTOCOL_VERSION)
            case "explain", []:
                self._explains = True
                self._say("")
            case _ if word in files.WORDS:
                await self._files.answer(word, list(given))
            case _:
                raise ValueError(f"there is no request {word[:40]!r} with {len(given)} more words")

    def _require_leave(self, word: str) -> None:
        plan = self._link.run.plan
        if word in files.WORDS and not plan.wants_chirp:
            raise RefusedError("the job needs want_io_proxy = true")
        if word in _UPDATES and not plan.flag("WantRemoteUpdates", plan.wants_chirp):
            raise RefusedError("the job needs want_io_proxy = true, or +WantRemoteUpdates = true")
        if word in _DELAYED and not plan.flag("WantDelayedUpdates", True):
            raise RefusedError("the job has +WantDelayedUpdates = false")

    def _say(self, text: str) -> None:
        self._writer.write(b"%d\n%s" % (len(data := text.encode()), data))

    async def _refuse(self, code: int, why: object) -> None:
        while self._files.unread:
            self._files.unread -= len(await self._reader.readexactly(min(MAX_PART_BYTES, self._files.unread)))
        # Other clients than Roost's take only the number.
        words = f" {' '.join(str(why).split())[:1000]}" if self._explains and why else ""
        self._writer.write(f"{code}{words}\n".encode())


async def read_line(reader: asyncio.StreamReader) -> bytes:
    line = await reader.readuntil()
    while wire.goes_on(line) and len(line) <= MAX_LINE_BYTES:
        line += await reader.readuntil()
    if len(line) > MAX_LINE_BYTES:
        raise asyncio.LimitOverrunError("the line is too long", len(line))
    return line


def _checked(name: str, text: str) -> Stored:
    attributes.check_names([name], attributes.KEPT_BY_POOL)
    return to_stored(parse_old(text))
