"""Sending a run's streamed output to access as it grows, from a machine that does not see its files."""

import asyncio
import base64
from collections.abc import Callable

from roost.events.errors import RefusedError
from roost.protocol.transfers import Stream, WriteStream
from roost.services.runtime.transfer import streams
from roost.services.worker.plan import Plan
from roost.services.worker.tools import Tools

LOOK_S = 1.0
MIN_PART_BYTES, MAX_PART_BYTES = 16 * 1024, 512 * 1024
BRISK_S = 0.25


class Relay:
    def __init__(self, tools: Tools, plan: Plan) -> None:
        self._tools, self._plan = tools, plan
        self._streams = {path: stream for path, stream in plan.streams().items() if stream.is_live}
        self._sent = {path: stream.keep_bytes for path, stream in self._streams.items()}
        self._part_bytes = MIN_PART_BYTES
        self._sending = asyncio.Lock()

    async def resume(self) -> None:
        """Call once the checkpoint is restored."""
        for path, stream in self._streams.items():
            await self._tools.deputies.call(self._plan.owner, streams.pad, path, stream.keep_bytes)

    async def flush(self) -> list[tuple[str, str]]:
        """Returns the files that could not be written, each with where it was to go."""
        unwritten = []
        async with self._sending:
            for path, stream in self._streams.items():
                try:
                    await self._send_rest(path, stream)
                except (RefusedError, OSError):
                    unwritten.append((path, stream.path))
        return unwritten

    async def follow(self, is_executing: Callable[[], bool]) -> None:
        while self._streams:
            await asyncio.sleep(LOOK_S)
            if is_executing():
                await self.flush()

    async def _send_rest(self, path: str, stream: Stream) -> None:
        tools, plan, end = self._tools, self._plan, None
        # No further than it is now, or a busy stdout would starve stderr.
        while end is None or self._sent[path] < end:
            offset, began = self._sent[path], tools.system.monotonic()
            data, size = await tools.deputies.call(plan.owner, streams.read, path, offset, self._part_bytes)
            if not data:
                return
            await tools.remote.ask(
                WriteStream(plan.match.run_id, stream, offset, base64.b64encode(data).decode())
            )
            self._sent[path], end = offset + len(data), end or size
            if tools.system.monotonic() - began > BRISK_S:
                self._part_bytes = max(MIN_PART_BYTES, self._part_bytes // 2)
            elif len(data) == self._part_bytes:
                self._part_bytes = min(MAX_PART_BYTES, 2 * self._part_bytes)
