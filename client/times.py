"""Moments and durations as people type them, in a command or a page."""

import re
from datetime import datetime, time, timedelta

from roost.events.errors import RoostError

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_SPAN = re.compile(
    r"(\d+(?:\.\d+)?) *(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?|$) *", re.ASCII
)


def position_or_time(text: str) -> int | datetime:
    """A time with no offset is local, and a time of day is the last one that has come."""
    text, now = text.strip(), datetime.now()
    if re.fullmatch(r"[0-9]{1,18}", text):
        return int(text)
    try:
        if text.endswith("ago"):
            return now.astimezone() - timedelta(seconds=seconds(text.removesuffix("ago")))
        if re.match(r"[0-9]{1,2}:", text):
            today = datetime.combine(now, time_of_day(text))
            is_past = today.astimezone() <= now.astimezone()
            return (today if is_past else today - timedelta(days=1)).astimezone()
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError, RoostError):
        raise RoostError(
            f"{text!r} is neither a position nor a time: write 120, 2026-03-01T14:05:00, 14:05 or '10m ago'"
        ) from None


def since_when(text: str) -> int | datetime:
    """As `position_or_time`, but a duration with a unit needs no `ago`."""
    is_duration = re.fullmatch(r"[0-9.]+ *[a-z]+", text.strip().lower())
    return position_or_time(f"{text} ago" if is_duration else text)


def time_of_day(text: str) -> time:
    return time.fromisoformat(re.sub(r"^(\d:)", r"0\1", text))


def seconds(text: str) -> float:
    if match := _SPAN.fullmatch(text.strip().lower()):
        return float(match[1]) * _UNIT_SECONDS[match[2][:1] or "s"]
    raise RoostError(f"{text!r} is not a duration: write 30, 30s, 10m or 2h")
