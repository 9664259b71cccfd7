"""What one user log is owed, and what has been tried."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter

from roost.events import models as ev
from roost.protocol.selection import JobRange
from roost.services.access.agenda import Agenda, Timer
from roost.services.access.effects import Appended
from roost.services.access.user_logs.records import Record

FIRST_RETRY_S, LAST_RETRY_S = 1.0, 60.0

_POSITION, _SECOND = attrgetter("position"), attrgetter("second")


class LogFile:
    """A record is owed, then written, then on disk. One that is given up counts as on disk."""

    def __init__(self, agenda: Agenda, account: str, path: str, on_disk_through: int) -> None:
        self.account, self.path = account, path
        # Also those on disk whose second is not over, which a later one could equal to the letter.
        self.records: list[Record] = []
        self.clusters: set[int] = set()
        self.last = self.written_through = self.on_disk_through = on_disk_through
        self.doubt_through = 0
        self.device: int | None = None
        self.last_try = Appended()
        self.tried_at = 0.0
        self.failed_through = 0
        self.pause_s = 0.0
        self.problem = ""
        self.troubled_at: float | None = None
        self.is_writing = False
        self.retry, self.alarm = Timer(agenda), Timer(agenda)
        # Where the log says that it was left behind.
        self.left_at: int | None = None

    def add(self, record: Record) -> None:
        self.records.append(record)
        self.clusters.add(record.workflow or int(record.text[5 : record.text.index(".")]))
        self.last = max(self.last, record.position)

    @property
    def owed(self) -> int:
        return len(self.records) - self._after(self.on_disk_through)

    @property
    def whole_through(self) -> int:
        """While it is owed records, the position just before them."""
        return self.records[self._after(self.on_disk_through)].position - 1

    @property
    def in_doubt(self) -> bool:
        return self.doubt_through > self.written_through

    def next_batch(self) -> list[Record]:
        """A retry takes only what is in doubt, so its cost does not grow with what waits behind."""
        if self.in_doubt:
            return self.records[: self._after(self.doubt_through)]
        return self.records[self._after(self.written_through) :]

    @property
    def needs_sync(self) -> bool:
        return self.on_disk_through < self.written_through

    def wrote(self, through: int, device: int | None) -> None:
        self.written_through, self.device = max(self.written_through, through), device
        self.last_try, self.problem = Appended(), ""
        if device is None:
            self.reached_disk(self.written_through)

    def reached_disk(self, through: int) -> None:
        self.on_disk_through = max(self.on_disk_through, through)
        if not self.problem:
            self.pause_s, self.troubled_at = 0.0, None

    def failed(self, through: int, outcome: Appended) -> None:
        is_moving = outcome.sent_bytes > self.last_try.sent_bytes
        self.pause_s = FIRST_RETRY_S if is_moving else min(max(FIRST_RETRY_S, 2 * self.pause_s), LAST_RETRY_S)
        self.doubt_through, self.failed_through = max(self.doubt_through, through), self.last
        self.last_try = outcome

    def give_up(self, through: int) -> int:
        """Returns how many records that drops."""
        dropped = self._after(through) - self._after(self.written_through)
        self.wrote(through, None)
        return max(0, dropped)

    def news_for_mark(self, mark: int, now: float) -> ev.UserLogsWritten | None:
        """What must be said of this file before a mark: that it is left behind, or that it is no longer."""
        left_at = self.whole_through if self.owed and self.whole_through < mark else None
        if left_at == self.left_at:
            return None
        self.left_at = left_at
        return ev.UserLogsWritten(
            occurred_at=now,
            through=mark if left_at is None else left_at,
            user_log=self.path,
            written_as=self.account or None,
            problem=None if left_at is None else self.problem or "it is catching up",
            begun=None if left_at is None else self.last_try.begun,
        )

    def forget(self, current_second: int) -> None:
        done = self._after(self.on_disk_through)
        second = self.records[done].second if self.owed else current_second
        del self.records[: bisect_right(self.records, second - 1, hi=done, key=_SECOND)]
        if not self.owed:
            # A job is submitted once, so no later record can equal that one.
            self.records = [each for each in self.records if not each.text.startswith("000 ")]
            self.clusters = set()

    def _after(self, position: int) -> int:
        return bisect_right(self.records, position, key=_POSITION)


def concerns(clusters: set[int], jobs: Sequence[JobRange]) -> bool:
    """No ranges name all jobs."""
    spans = {(each.first_cluster, each.last_cluster) for each in jobs}
    return not jobs or any(first <= number <= last for first, last in spans for number in clusters)
