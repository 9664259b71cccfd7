"""Faults in a workflow's files, gathered so that they are reported together."""

from collections import Counter
from collections.abc import Iterable

from roost.formats.dag.limits import MAX_FAULTS
from roost.formats.errors import FormatError
from roost.formats.submit.errors import Place

_WARNINGS_PER_TOPIC = 20


class DagError(FormatError):
    """One line for each fault, which reads "FILE:LINE: cause. Likely fix"."""

    def __init__(self, *faults: str) -> None:
        super().__init__(*faults)
        self.faults = list(faults)

    def __str__(self) -> str:
        return "\n".join(self.faults)


class Report:
    def __init__(self) -> None:
        self._faults: dict[str, Place] = {}
        self._warnings: dict[str, None] = {}
        self._relayed: list[str] = []
        self._topics: Counter[str] = Counter()

    @property
    def fault_count(self) -> int:
        return len(self._faults)

    def fault(self, place: Place, message: str) -> None:
        self._faults.setdefault(place.say(message), place)
        if len(self._faults) >= MAX_FAULTS:
            raise DagError(*self._in_order(), f"stopped looking after {MAX_FAULTS:,} faults")

    def give_up(self, place: Place, message: str) -> DagError:
        """The error to raise for a fault that ends all checking."""
        return DagError(*self._in_order(), place.say(message))

    def warn(self, place: Place, message: str, topic: str = "other matters") -> None:
        self._topics[topic] += 1
        if self._topics[topic] <= _WARNINGS_PER_TOPIC:
            self._warnings[place.say(message)] = None

    def relay(self, warnings: Iterable[str]) -> None:
        """Those that name their own place."""
        self._relayed += warnings

    def finish(self) -> list[str]:
        """The warnings, unless there are faults to raise."""
        if self._faults:
            raise DagError(*self._in_order())
        unsaid = {topic: count - _WARNINGS_PER_TOPIC for topic, count in self._topics.items()}
        more = [f"{count:,} more warnings about {topic}" for topic, count in unsaid.items() if count > 0]
        return [*self._warnings, *self._relayed, *more]

    def _in_order(self) -> list[str]:
        return sorted(
            self._faults, key=lambda text: (self._faults[text].source, self._faults[text].line or 0)
        )
