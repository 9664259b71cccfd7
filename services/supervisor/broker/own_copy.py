"""Whether the copy of the log that this head holds, as one of several, keeps up with the others."""

import time

import nats.errors
from nats.aio.client import Client as Nats

from roost.events import log
from roost.protocol.home import Home
from roost.services.runtime import objects
from roost.services.runtime.heads import Head
from roost.services.supervisor.broker import blocks

STUCK_AFTER_S = 15


class OwnCopy:
    """Now and then a nats-server 2.10 that starts asks the others for what it missed and is never heard."""

    def __init__(self, home: Home, head: Head) -> None:
        self._store = home.store
        self._name = f"head-{head.number}"
        self.is_current = False
        self._progress: tuple[int | None, int] | None = None
        self._progress_at = 0.0

    async def is_stuck(self, connection: Nats, broker_pid: int | None) -> bool:
        """Whether it has long been behind a leader that answers, and received nothing."""
        try:
            info = await log.current_info(connection, log.STREAM, log.REQUEST_TIMEOUT_S)
        except nats.errors.Error:
            self._progress = None
            return False
        assert info.cluster
        current = [info.cluster.leader, *(peer.name for peer in info.cluster.replicas or () if peer.current)]
        # The log may wait its turn behind large objects.
        copied = blocks.streams(self._store).keys() & {log.STREAM, objects.STREAM}
        stored = {name: blocks.stored_bytes(self._store, name) for name in copied}
        # For a while, the leader remembers a head that has lost its disk as it was.
        has_commits = log.STREAM in stored and (stored[log.STREAM] > 0 or not info.state.messages)
        self.is_current = has_commits and self._name in current
        progress = None if self.is_current else (broker_pid, sum(stored.values()))
        if progress is None or progress != self._progress:
            self._progress, self._progress_at = progress, time.monotonic()
        return time.monotonic() - self._progress_at > STUCK_AFTER_S
