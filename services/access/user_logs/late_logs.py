"""The records owed to user logs that were left behind, so that one such file holds back no other's mark."""

import math
from dataclasses import dataclass, field

from roost.events import models as ev
from roost.services.access.user_logs.records import Record, Recorder

# Whose account writes the file, or "" for the pool's own, and its path.
LogKey = tuple[str, str]


@dataclass
class Owed:
    event: ev.UserLogsWritten
    records: list[Record] = field(default_factory=list)
    kept_through: int = 0

    def move_to(self, event: ev.UserLogsWritten) -> None:
        """Written records are kept only if an owed one, being of the same second, could equal them."""
        second = next((each.second for each in self.records if each.position > event.through), math.inf)
        self.event, self.records = event, [each for each in self.records if each.second >= second]


class LateLogs:
    def __init__(self) -> None:
        self.logs: dict[LogKey, Owed] = {}

    def apply(self, event: ev.UserLogsWritten, recorder: Recorder) -> None:
        """Before the recorder has the event, since it then forgets what the mark has passed."""
        if event.user_log is not None:
            key = event.written_as or "", event.user_log
            if event.problem is None:
                self.logs.pop(key, None)
            else:
                self.logs.setdefault(key, Owed(event)).move_to(event)
        elif self.logs:
            found = []
            for record in recorder.backlog:
                if record.position > event.through:
                    break
                owed = self.logs.get((record.owner, record.path)) or self.logs.get(("", record.path))
                if owed and record.position > owed.kept_through:
                    owed.records.append(record)
                    found.append(owed)
            for owed in found:
                owed.kept_through = event.through
