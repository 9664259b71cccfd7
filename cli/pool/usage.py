"""`roost usage`: what runs have held, used and cost."""

import csv
import io
import re
import sys
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Annotated, Literal

import typer

from roost.cli import options
from roost.cli.terminal import output, words
from roost.cli.terminal.output import Styled, Table, Text
from roost.client.times import since_when
from roost.events.errors import RoostError
from roost.formats.lazy_dataclasses import field_types
from roost.protocol.usage import Usage, UsageGrouping

BAR_WIDTH = 40
# The fields for what was requested and what was used of it, by heading.
RESOURCES = {
    "CPU HOURS": ("cpu_hours", "used_cpu_hours"),
    "GPU HOURS": ("gpu_hours", "used_gpu_hours"),
    "MEMORY GB HOURS": ("memory_gb_hours", "used_memory_gb_hours"),
}


def usage(
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="From this day on: 2030-01-31, 2030-01 or 30d.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Leave out this day and later.")] = None,
    by: Annotated[UsageGrouping, typer.Option(help="Give a row for each of these.")] = "owner",
    format: Annotated[Literal["table", "chart", "csv"], typer.Option(help="How to show them.")] = "table",
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """Show the cpu, GPU and memory hours that jobs requested and used, their waits, and what clouds cost."""
    if as_json and format != "table":
        raise RoostError(f"give --json or --format {format}, not both")
    first, end = _day(since), _day(until)
    with options.views(file) as source:
        rows = list(source.usage(since=first, until=end, by=by))
    period = "".join([f" from {first}" if first else "", f" until {end}" if end else ""])
    period += " (UTC)" if period else ""
    if format == "csv":
        _write_csv(rows, by)
    elif output.needs_table(rows, as_json, f"Nothing has run{period}."):
        output.say(Styled(f"Usage by {by}{period}", "bold"))
        if format == "chart":
            _show_charts(rows)
        else:
            _show_table(rows, by)


def _day(text: str | None) -> date | None:
    """A date means that day in UTC, wherever it is typed."""
    if text is None:
        return None
    try:
        if re.fullmatch(r"\d{4}-\d\d(-\d\d)?", text := text.strip()):
            return date.fromisoformat(f"{text}-01"[:10])
        if isinstance(moment := since_when(text), datetime):
            return moment.astimezone(UTC).date()
    except (ValueError, RoostError):
        pass
    raise RoostError(f"{text!r} names no day: write 2030-01-31, 2030-01 or 30d")


def _show_table(rows: Sequence[Usage], by: str) -> None:
    resources = _held(rows)
    has_cost = any(row.cloud_cost for row in rows)
    headings = [
        by.upper(),
        "RUNS",
        *(each for name in resources for each in (name, f"{name.split()[0]} USED")),
    ]
    headings += ["GOODPUT", "MEAN WAIT", *["CLOUD COST"] * has_cost]

    def line(row: Usage) -> list[Text]:
        cells: list[Text] = [_name(row), f"{row.runs:,}"]
        for held, used in resources.values():
            cells += [_hours(getattr(row, held)), _percent(getattr(row, used), getattr(row, held))]
        cells.append(_percent(row.goodput_cpu_hours, row.cpu_hours))
        cells.append(words.duration(row.waiting_hours * 3600 / row.runs) if row.runs else "-")
        return [*cells, *[f"{row.cloud_cost:,.2f}"] * has_cost]

    total = Usage("total", **words.totals(rows, *list(field_types(Usage))[1:]))
    Table(*headings, right=range(1, len(headings))).show(map(line, [*rows, total] if rows[1:] else rows))


def _show_charts(rows: Sequence[Usage]) -> None:
    for heading, (held, used) in _held(rows).items():
        most = max(getattr(row, each) for row in rows for each in (held, used)) or 1
        output.say()
        output.say(Styled(heading, "bold"), "  █ used  ░ requested and not used")
        Table(right=[1]).show(
            [
                _name(row),
                _hours(getattr(row, held)),
                _bar(getattr(row, used) / most, getattr(row, held) / most),
            ]
            for row in rows
        )
    if most := max(row.cloud_cost for row in rows):
        output.say()
        output.say(Styled("CLOUD COST", "bold"))
        Table(right=[1]).show(
            [_name(row), f"{row.cloud_cost:,.2f}", _bar(row.cloud_cost / most, 0)] for row in rows
        )


def _write_csv(rows: Sequence[Usage], by: str) -> None:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    numbers = list(field_types(Usage))[1:]
    writer.writerow([by, *numbers])
    for row in rows:
        # A spreadsheet would run text that looks like a formula, but not after an apostrophe.
        name = re.sub(r"^(?=[=+\-@\t\r])", "'", row.name or "")
        writer.writerow([name, *(round(getattr(row, each), 9) for each in numbers)])
    output.write(output.safe(text.getvalue(), keep="\n") if sys.stdout.isatty() else text.getvalue())


def _held(rows: Sequence[Usage]) -> dict[str, tuple[str, str]]:
    has_gpus = any(row.gpu_hours for row in rows)
    return {name: fields for name, fields in RESOURCES.items() if has_gpus or name != "GPU HOURS"}


def _name(row: Usage) -> Text:
    return Styled("(none)", "dim") if row.name is None else row.name


def _hours(hours: float) -> str:
    return f"{hours:,.{1 if hours >= 10 else 3}f}"


def _percent(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def _bar(filled: float, whole: float) -> Styled:
    return Styled(("█" * round(filled * BAR_WIDTH)).ljust(round(whole * BAR_WIDTH), "░"), "green")
