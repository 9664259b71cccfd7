"""What runs have held, used and cost, in a pool or an exported log."""

from datetime import UTC, date, datetime
from typing import TYPE_CHECKING

from roost.client import answers
from roost.client.answers import Source
from roost.client.listings import Rows
from roost.events.errors import RoostError

if TYPE_CHECKING:
    from roost.protocol.usage import Usage, UsageGrouping


class AsyncUsageViews:
    """The part of `AsyncViews` that reports usage."""

    _source: Source

    async def usage(
        self, *, since: date | None = None, until: date | None = None, by: "UsageGrouping" = "owner"
    ) -> "Rows[Usage]":
        """A row for each owner, group, machine, month or day, or one for the pool. Pruned history counts too.

        It covers whole days in UTC, from `since` to the one before `until`. A time stands for its day.
        """
        # Here, so that other commands start no later for it.
        from roost.protocol.usage import SumUsage, Usage

        first, end = _day(since), _day(until)
        if first and end and first >= end:
            raise RoostError(f"there is no day from {first} until before {end}")
        return await answers.collect(self._source, SumUsage(by, first, end), Usage)


def _day(day: date | None) -> str | None:
    if isinstance(day, datetime):
        day = day.astimezone(UTC).date()
    return None if day is None else day.isoformat()
