"""The numbers that a run reports with lines such as `metric score=0.93`, thinned so that the log stays small.

The first lines are reported one by one. After those, a report waits for a second, or for a hundredth of
the time since the first if that is longer, and has the latest value of each name. That comes to about 1,200
reports in a month.
"""

import math
import re
from typing import Any

MAX_LINE_BYTES = 16 * 1024
MAX_NAMES = 100
UNTHINNED_REPORTS = 100
LEAST_GAP_S, GAP_SHARE = 1.0, 0.01
MAX_QUOTED_CHARS = 100

_NAME = re.compile(r"[\w.@/:-]{1,64}")


class Metrics:
    def __init__(self) -> None:
        self.reports = 0
        self._first_at = self._due_at = 0.0
        self._names: set[str] = set()
        self._waiting: dict[str, float | None] = {}
        self._malformed = 0
        self._first_malformed: str | None = None
        self._has_named_one = False

    def take(self, line: bytes) -> None:
        """A pair that has a fault costs the others on its line nothing, unless the line cannot be trusted."""
        text = line.decode(errors="replace").strip()
        keyword, *words = text.split()
        if len(line) > MAX_LINE_BYTES:
            faults = [f"a line may have {MAX_LINE_BYTES:,} bytes"]
        elif keyword != "metric" or not words or not all("=" in word for word in words):
            faults = ["write metric NAME=NUMBER, with spaces only between pairs"]
        else:
            faults = [fault for word in words if (fault := self._take_pair(*word.split("=", 1)))]
        if faults:
            self._malformed += 1
            if not self._has_named_one:
                self._first_malformed, self._has_named_one = f"{text[:MAX_QUOTED_CHARS]!r}: {faults[0]}", True

    def report(self, now: float, regardless: bool = False) -> dict[str, Any] | None:
        """The fields of the next `metrics_reported`, if there is news and it is due."""
        has_news = self._waiting or self._first_malformed or (regardless and self._malformed)
        if not has_news or (now < self._due_at and not regardless):
            return None
        self._first_at = self._first_at if self.reports else now
        self.reports += 1
        if self.reports >= UNTHINNED_REPORTS:
            self._due_at = now + max(LEAST_GAP_S, GAP_SHARE * (now - self._first_at))
        fields = {
            "metrics": self._waiting,
            "malformed": self._malformed or None,
            "first_malformed": self._first_malformed,
        }
        self._waiting, self._malformed, self._first_malformed = {}, 0, None
        return fields

    def _take_pair(self, name: str, text: str) -> str | None:
        """Returns its fault, if any."""
        if name not in self._names:
            if not _NAME.fullmatch(name):
                return "a name has up to 64 letters, digits and the signs _ . @ / : -"
            if len(self._names) == MAX_NAMES:
                return f"a run may report {MAX_NAMES} names"
        try:
            value = float(text)
        except ValueError:
            return f"the value of {name} is not a number"
        self._names.add(name)
        self._waiting[name] = value if math.isfinite(value) else None
        return None
