"""A worker's lease, and its pace of heartbeats, as the scheduler's answers have set them."""

import asyncio
import logging
import time

from roost.protocol.orders import QUICKEST_HEARTBEAT_S, Contact

SILENT_AFTER_HEARTBEATS = 3

logger = logging.getLogger(__name__)


class Tenure:
    def __init__(self, lease_s: float) -> None:
        self.heartbeat_s = QUICKEST_HEARTBEAT_S
        self._lease_s = lease_s
        self._began_at = self._contact_at = time.monotonic()
        self._lease_began = self._lease_ends = 0.0
        self._has_lost_contact = False

    @property
    def left_s(self) -> float:
        return self._lease_ends - time.monotonic()

    @property
    def pause_s(self) -> float:
        return min(self.heartbeat_s, self._lease_s / 4)

    def renew(self, contact: Contact) -> bool:
        """False if it answers an earlier worker, as may the orders that follow it."""
        if not self._began_at <= contact.heartbeat_sent_at <= time.monotonic():
            return False
        self._lease_began = max(self._lease_began, contact.heartbeat_sent_at)
        self._lease_ends = self._lease_began + contact.lease_s
        if self._has_lost_contact:
            logger.warning("the scheduler answers again")
        self._lease_s, self._contact_at, self._has_lost_contact = contact.lease_s, time.monotonic(), False
        self.heartbeat_s = contact.every_s
        return True

    def note_silence(self) -> None:
        silent_s = time.monotonic() - self._contact_at
        if silent_s > SILENT_AFTER_HEARTBEATS * self.heartbeat_s and not self._has_lost_contact:
            self._has_lost_contact = True
            logger.warning("the scheduler is silent; runs go on for the lease of %g s", self._lease_s)

    async def abandoned(self, after_s: float) -> None:
        """Returns once the scheduler has been silent for this long beyond the lease."""
        while (left_s := self._contact_at + self._lease_s + after_s - time.monotonic()) > 0:
            await asyncio.sleep(min(left_s, after_s))
