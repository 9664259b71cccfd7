"""A deciding service's time: the broker's, as read from the log, and carried on by the monotonic clock.

So the host's own wall clock decides nothing, and a step of the broker's is seen for what it is.
"""

# A smaller difference is drift, or the time that a commit takes.
STEP_S = 1.0


class Clock:
    """Each `monotonic` is a reading of that clock."""

    def __init__(self, wall: float, monotonic: float) -> None:
        self._offset_s = self._wall_offset_s = wall - monotonic
        self._has_read = self._is_set = False
        self._sent_at: float | None = None

    def now(self, monotonic: float) -> float:
        return monotonic + self._offset_s

    def sending(self, monotonic: float) -> None:
        """Call when the next commit of the service's own to be read back is not stored yet."""
        self._sent_at = monotonic

    def read(self, stored_at: float, is_own: bool, monotonic: float) -> float:
        """Take in the time of a commit. Returns how far the broker's clock has stepped, or 0."""
        # A commit is stored before it is read, and after it was sent.
        error_s = stored_at - self.now(monotonic)
        if is_own and self._sent_at is not None and stored_at < self.now(self._sent_at):
            error_s = stored_at - self.now(self._sent_at)
        elif self._has_read:
            error_s = max(0.0, error_s)
        is_step = self._is_set and abs(error_s) > STEP_S
        self._offset_s += error_s
        self._has_read = True
        if is_own:
            self._is_set, self._sent_at = True, None
        return error_s if is_step else 0.0

    def wall_has_stepped(self, wall: float, monotonic: float) -> bool:
        """Once for each step of the host's clock, which the broker may share."""
        before_s, self._wall_offset_s = self._wall_offset_s, wall - monotonic
        return abs(self._wall_offset_s - before_s) > STEP_S
