"""`JobEventLog` and `JobEvent`."""

import math
import os
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Self

from roost.compat.bindings.errors import HTCondorIOError, translated
from roost.compat.classad import ClassAd
from roost.formats import classad as language
from roost.formats.userlog.kinds import JobEventType
from roost.formats.userlog.reading import LogFollower, LogRecord, UserLogError

_POLL_EVERY_S = 0.05
_RECORDS_AT_ONCE = 1000


class JobEvent(Mapping[str, Any]):
    """One record of a user log, as a mapping of its attributes."""

    _ad_type: ClassVar[type[ClassAd]] = ClassAd
    _kinds: ClassVar[type[JobEventType]] = JobEventType

    def __init__(self, record: LogRecord) -> None:
        self._record = record

    @property
    def type(self) -> JobEventType:
        """NONE for a kind that is newer than Roost; `EventTypeNumber` still has its number."""
        with suppress(ValueError):
            return self._kinds(self._record.code)
        return self._kinds.NONE

    @property
    def cluster(self) -> int:
        return self._record.cluster

    @property
    def proc(self) -> int:
        return self._record.proc

    @property
    def timestamp(self) -> int:
        return int(self._record.time)

    @cached_property
    def _ad(self) -> ClassAd:
        return self._ad_type.wrap(language.ClassAd(self._record.attributes))

    def __getitem__(self, key: str) -> Any:
        return self._ad[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ad)

    def __len__(self) -> int:
        return len(self._ad)

    def __repr__(self) -> str:
        where = f"cluster={self.cluster}, proc={self.proc}, timestamp={self.timestamp}"
        return f"JobEvent(type={self._record.code}, {where})"

    def __str__(self) -> str:
        return str(self._record)


class JobEventLog:
    """An iterator over a user log. It can be resumed after it has stopped, and pickled with its place."""

    _event_type: ClassVar[type[JobEvent]] = JobEvent

    def __init__(self, filename: str | os.PathLike[str]) -> None:
        self._follower = LogFollower(filename)
        self._ahead: deque[LogRecord | UserLogError] = deque()
        self._deadline = math.inf
        self._is_closed = False
        try:
            open(filename, "rb").close()
        except OSError as error:
            raise HTCondorIOError(f"{filename}: cannot read the user log: {error.strerror}") from None

    def events(self, stop_after: float | None = None) -> Self:
        """Yield what is there, then wait for more until `stop_after` seconds from now; None is for ever."""
        self._deadline = math.inf if stop_after is None else time.monotonic() + stop_after
        return self

    def close(self) -> None:
        """End the iteration, also in a thread that is waiting."""
        self._is_closed = True

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> JobEvent:
        while not self._is_closed:
            if self._ahead or self._read_ahead():
                found = self._ahead.popleft()
                if isinstance(found, LogRecord):
                    return self._event_type(found)
                with translated(HTCondorIOError):
                    raise found
            if time.monotonic() >= self._deadline:
                break
            time.sleep(_POLL_EVERY_S)
        raise StopIteration

    def _read_ahead(self) -> bool:
        try:
            for record in islice(self._follower.records(), _RECORDS_AT_ONCE):
                self._ahead.append(record)
        except UserLogError as fault:
            self._ahead.append(fault)
        return bool(self._ahead)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
