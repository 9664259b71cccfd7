"""The `cron_*` schedule of a job, in local time."""

import re
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta

from roost.formats.errors import FormatError, show

FIELDS = {
    "CronMinute": range(60),
    "CronHour": range(24),
    "CronDayOfMonth": range(1, 32),
    "CronMonth": range(1, 13),
    "CronDayOfWeek": range(8),
}
# The longest gap between two 29ths of February.
SEARCH_DAYS = 8 * 366


def next_time(schedule: Mapping[str, object], after: float) -> int:
    """The first scheduled minute after a time. As in cron, either of the two day fields may name a day."""
    minutes, hours, days, months, weekdays = (values(name, str(schedule.get(name, "*"))) for name in FIELDS)
    weekdays = {weekday % 7 for weekday in weekdays}
    both_must_hold = len(days) == 31 or len(weekdays) == 7
    for day in (date.fromtimestamp(after) + timedelta(offset) for offset in range(SEARCH_DAYS)):
        named = (day.day in days, day.isoweekday() % 7 in weekdays)
        if day.month in months and (all(named) if both_must_hold else any(named)):
            for hour in sorted(hours):
                for minute in sorted(minutes):
                    if (moment := datetime.combine(day, time(hour, minute)).timestamp()) > after:
                        return int(moment)
    raise FormatError("the cron schedule names no day that exists")


def values(name: str, text: str) -> set[int]:
    """What one field allows."""
    lowest, highest = FIELDS[name][0], FIELDS[name][-1]
    found: set[int] = set()
    for item in text.replace(" ", "").split(","):
        match = re.fullmatch(r"(?:\*|([0-9]{1,2})(?:-([0-9]{1,2}))?)(?:/0*([1-9][0-9]?))?", item)
        first, last = (int(match[1] or lowest), int(match[2] or match[1] or highest)) if match else (-1, -1)
        if not match or not lowest <= first <= last <= highest:
            raise FormatError(
                f"{show(text)} is not a cron field. "
                f"Use *, numbers from {lowest} to {highest}, ranges (1-5), lists (1,3) and steps (*/2)"
            )
        found.update(range(first, last + 1, int(match[3] or 1)))
    return found
