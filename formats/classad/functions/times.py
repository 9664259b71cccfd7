"""The clock, the calendar and lengths of time."""

import calendar
import math
import re
import time
from functools import partial

from roost.formats.classad.core import ClassAd, Value
from roost.formats.classad.functions.conversion import to_integer, truncate
from roost.formats.classad.operators import abstime, reltime
from roost.formats.classad.registry import builtin
from roost.formats.classad.run import Run
from roost.formats.classad.values import ERROR, UNDEFINED, AbsTime, RelTime, Special

_DAY = 86400
_LONGEST_TEXT = 1_000
_DATE = re.compile(r"\D*+(\d{4})" + r"(?:\D*+(\d\d))?" * 5 + r"\D*", re.ASCII)
_ZONE = re.compile(r"(?:([+-])(\d\d):?(\d\d)|[zZ])\s*\Z", re.ASCII)
_DURATION = re.compile(
    r"(-)?(?:(\d+)[d+])?(?:(\d+)(?:h|:(?=\d+[m:])))?(?:(\d+)[m:])?(?:(\d+\.?\d*|\.\d+)s?)?", re.ASCII
)


def _local(seconds: int) -> Value:
    if abstime(seconds, 0) is ERROR:
        return ERROR
    return abstime(seconds, time.localtime(seconds).tm_gmtoff)


builtin("time", uses_run=True)(Run.clock)


@builtin("currentTime", uses_run=True)
def _current_time(run: Run) -> Value:
    return _local(run.clock())


@builtin("timeZoneOffset", uses_run=True)
def _time_zone_offset(run: Run) -> Value:
    return reltime(time.localtime(run.clock()).tm_gmtoff)


@builtin("dayTime", uses_run=True)
def _day_time(run: Run) -> Value:
    now = time.localtime(run.clock())
    return reltime(now.tm_hour * 3600 + now.tm_min * 60 + now.tm_sec)


def _whole_seconds(value: Value) -> int | None:
    if isinstance(value, AbsTime | RelTime):
        return int(value.seconds)
    return truncate(value) if isinstance(value, int | float) and not isinstance(value, bool) else None


@builtin("absTime", object, object, optional=2, uses_run=True)
def _abs_time(run: Run, value: Value | None = None, zone: Value | None = None) -> Value:
    offset = None if zone is None else _whole_seconds(zone)
    if zone is not None and (offset is None or isinstance(zone, AbsTime)):
        return ERROR
    if value is UNDEFINED or isinstance(value, AbsTime):
        return value
    if isinstance(value, str):
        return _parse_date(value)
    seconds = run.clock() if value is None else _whole_seconds(value)
    if seconds is None:
        return ERROR
    return _local(seconds) if offset is None else abstime(seconds, offset)


def _parse_date(text: str) -> Value:
    zone = _ZONE.search(text)
    date = _DATE.fullmatch(text[: zone.start()] if zone else text) if len(text) <= _LONGEST_TEXT else None
    if not date:
        return ERROR
    year, month, day = (int(field or 1) for field in date.groups()[:3])
    hour, minute, second = (int(field or 0) for field in date.groups()[3:])
    if not (year and 1 <= month <= 12):
        return ERROR
    if not zone:
        return _local(int(time.mktime((year, month, day, hour, minute, second, 0, 0, -1))))
    offset = (int(zone[2] or 0) * 3600 + int(zone[3] or 0) * 60) * (-1 if zone[1] == "-" else 1)
    return abstime(calendar.timegm((year, month, day, hour, minute, second)) - offset, offset)


@builtin("relTime", object)
def _rel_time(value: Value) -> Value:
    if isinstance(value, str):
        duration = (
            _DURATION.fullmatch("".join(value.lower().split())) if len(value) <= _LONGEST_TEXT else None
        )
        if not duration:
            return ERROR
        days, hours, minutes, seconds = (float(field or 0) for field in duration.groups()[1:])
        return reltime((days * _DAY + hours * 3600 + minutes * 60 + seconds) * (-1 if duration[1] else 1))
    if isinstance(value, AbsTime | RelTime):
        return reltime(value.seconds)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return reltime(value)
    return UNDEFINED if value is UNDEFINED else ERROR


def _split_duration(total: int) -> tuple[int, int, int, int]:
    """Days, hours, minutes and seconds, each with the sign of the whole."""
    minutes, seconds = divmod(abs(total), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    sign = -1 if total < 0 else 1
    return sign * days, sign * hours, sign * minutes, sign * seconds


def _field(name: str, value: Value) -> Value:
    fields = {}
    if isinstance(value, AbsTime):
        at = time.localtime(value.seconds)
        fields = dict(zip(("Year", "Month", "DayOfMonth", "Hours", "Minutes", "Seconds"), at, strict=False))
        fields |= {"DayOfWeek": (at.tm_wday + 1) % 7, "DayOfYear": at.tm_yday - 1}
    elif isinstance(value, RelTime):
        fields = dict(
            zip(("Days", "Hours", "Minutes", "Seconds"), _split_duration(int(value.seconds)), strict=True)
        )
    return fields.get(name, ERROR)


for _name in ("Year", "Month", "DayOfMonth", "DayOfWeek", "DayOfYear", "Days", "Hours", "Minutes", "Seconds"):
    builtin(f"get{_name}", object)(partial(_field, _name))


def _instant(value: Value) -> Value:
    return _local(truncate(value)) if type(value) is int or type(value) is float else value


@builtin("splitTime", object)
def _split_time(value: Value) -> Value:
    value = _instant(value)
    if isinstance(value, AbsTime):
        names = ("Year", "Month", "Day", "Hours", "Minutes", "Seconds")
        fields = dict(zip(names, time.gmtime(value.seconds + value.offset), strict=False))
        return ClassAd({"Type": "AbsoluteTime", **fields, "Offset": value.offset})
    if not isinstance(value, RelTime):
        return UNDEFINED if value is UNDEFINED else ERROR
    fraction, whole = math.modf(abs(value.seconds))
    *larger, seconds = _split_duration(int(whole))
    parts = dict(zip(("Days", "Hours", "Minutes", "Seconds"), (*larger, seconds + fraction), strict=True))
    if value.seconds < 0:
        parts[next(name for name, part in parts.items() if part)] *= -1
    return ClassAd({"Type": "RelativeTime", **parts})


@builtin("formatTime", object, str, optional=2, undefined=ERROR, uses_run=True)
def _format_time(run: Run, value: Value | None = None, layout: str = "%c") -> Value:
    instant = _instant(run.clock() if value is None else value)
    if not isinstance(instant, AbsTime) or len(layout) > _LONGEST_TEXT:
        return ERROR
    fields = time.localtime(instant.seconds)
    if fields.tm_gmtoff != instant.offset:
        fields = time.gmtime(instant.seconds + instant.offset)
    try:
        text = time.strftime(layout, fields)
    except ValueError:  # The layout has a character that C cannot be given.
        return ERROR
    run.spend(len(text))
    return text


@builtin("interval", object)
def _interval(value: Value) -> Value:
    total = to_integer(value)
    if isinstance(total, Special):
        return ERROR
    days, hours, minutes, seconds = _split_duration(total)
    if days:
        return f"{days}+{abs(hours):02}:{abs(minutes):02}:{abs(seconds):02}"
    if hours:
        return f"{hours}:{abs(minutes):02}:{abs(seconds):02}"
    return f"{minutes}:{abs(seconds):02}" if minutes else str(seconds)
