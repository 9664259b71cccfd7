"""The client's end of a session. Any of its calls can be made again after a failure."""

import base64
import json

from roost.protocol import frames, sessions
from roost.protocol.connection import Connection
from roost.protocol.rows import Job
from roost.protocol.sessions import Ending, Receipt, Size


class Session:
    """Of a job's last run. Its calls raise `NotNowError` while the machine has no such session."""

    def __init__(self, connection: Connection, job: Job, name: str = sessions.MAIN) -> None:
        assert job.machine
        self._connection, self._machine = connection, job.machine
        self._place = (job.cluster, job.proc, job.runs), name
        self.run = job.runs
        self.ending: Ending | None = None
        self.receipt = Receipt(0, 1, False)
        self._output_offset = 0

    async def enter(
        self, command: list[str], size: Size | None = None, terminal_type: str | None = None
    ) -> None:
        await self._connection.ask(
            sessions.EnterRun.at(self._machine)(*self._place, command, size, terminal_type)
        )

    async def read(self) -> list[tuple[int, bytes]]:
        """Pieces of output, each with its stream's number. After the last there is an `ending`."""
        request = sessions.ReadSession.at(self._machine)(*self._place, self._output_offset)
        self._output_offset += len(answer := await self._connection.ask(request))
        pieces = list(frames.unpack(answer))
        if pieces and pieces[-1][0] == frames.END:
            self.ending = Ending(*json.loads(pieces.pop()[1]))
        return pieces

    async def write(self, data: bytes, is_last: bool = False) -> int:
        """Returns how much was taken. With no room, it waits a little for some."""
        offset, part = self.receipt.offset, data[: self.receipt.room]
        text, is_last = base64.b64encode(part).decode(), is_last and len(part) == len(data)
        request = sessions.WriteSession.at(self._machine)(*self._place, offset, text, is_last)
        self.receipt = Receipt(*json.loads(await self._connection.ask(request)))
        return self.receipt.offset - offset

    async def steer(
        self, size: Size | None, signals: list[int], closed_streams: list[int], patience_s: float
    ) -> None:
        request = sessions.SteerSession.at(self._machine)(
            *self._place, size, signals, closed_streams, patience_s
        )
        await self._connection.ask(request)

    async def hang_up(self) -> None:
        await self._connection.ask(sessions.SteerSession.at(self._machine)(*self._place, hangs_up=True))
