"""A worker's lease, and its pace of heartbeats, as the scheduler's answers have set them.

All times are by the monotonic clock.
"""

from roost.protocol.orders import QUICKEST_HEARTBEAT_S, Contact

SILENT_AFTER_HEARTBEATS = 3


class Lease:
    def __init__(self, length_s: float, now: float) -> None:
        self.heartbeat_s, self.length_s = QUICKEST_HEARTBEAT_S, length_s
        self.worker_began = self.contact_at = now
        self._began = self.ends = 0.0

    @property
    def pause_s(self) -> float:
        return min(self.heartbeat_s, self.length_s / 4)

    def renew(self, contact: Contact, now: float) -> bool:
        """False if it answers an earlier worker, as may the orders that follow it."""
        if not self.worker_began <= contact.heartbeat_sent_at <= now:
            return False
        self._began = max(self._began, contact.heartbeat_sent_at)
        self.ends = self._began + contact.lease_s
        self.heartbeat_s, self.length_s, self.contact_at = contact.every_s, contact.lease_s, now
        return True

    def is_unanswered(self, now: float) -> bool:
        return now - self.contact_at > SILENT_AFTER_HEARTBEATS * self.heartbeat_s
