"""Daily totals of what runs held and used. A job's runs are added to them as it is sealed."""

from datetime import date

from roost.events.errors import RoostError
from roost.projections.statements import statement
from roost.protocol.usage import SumUsage

_KEYS = {
    "owner": "owner",
    # An account is OWNER or GROUP.USER, and the name of either may have dots.
    "group": r"""CASE
        WHEN account = owner THEN NULL
        WHEN ends_with(account, '.' || owner) THEN account[:-len(owner) - 2]
        ELSE regexp_replace(account, '\.[^.]*$', '')
    END""",
    "machine": "machine",
    "month": "strftime(day, '%Y-%m')",
    "day": "day::VARCHAR",
    "pool": "'pool'",
}


def of_live_tables(runs: str) -> str:
    """Selects the daily totals of these runs, none of which is sealed."""
    return statement("daily_usage", runs=f"({runs})", events_schema="memory.kept")


def report(request: SumUsage) -> str:
    return statement(
        "usage_report",
        unsealed=of_live_tables("FROM memory.live.runs"),
        first=_day(request.since, date.min),
        end=_day(request.until, date.max),
        key=_KEYS[request.by],
    )


def _day(text: str | None, default: date) -> str:
    try:
        return f"DATE '{default if text is None else date.fromisoformat(text)}'"
    except ValueError:
        raise RoostError(f"{text!r} is not a day, like 2030-01-31") from None
