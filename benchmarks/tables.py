"""Rows as Markdown: those with a target in one table, the rest in another."""

from benchmarks.measuring import Row, Target

VERDICTS = {True: "yes", False: "**no**", None: "not compared"}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def figure(value: float | None, unit: str) -> str:
    if value is None:
        return "absent"
    return (
        f"{number(value * 1000)} ms"
        if unit == "s" and value < 1
        else f"{number(value)} {unit}".replace(" %", "%").strip()
    )


def aim(target: Target) -> str:
    if target.kind != "faster":
        return f"{target.kind} {number(target.ratio)} x {target.against}"
    return ("ahead of " if target.ratio == 1 else f"{target.ratio:g} x as fast as ") + target.against


def cells(row: Row) -> list[str]:
    others = "; ".join(f"{name} {figure(value, row.unit)}" for name, value in row.others.items())
    first = [row.work, figure(row.roost, row.unit), "; ".join(filter(None, [others, row.note]))]
    if not row.targets:
        return first
    return [
        *first,
        "; ".join("-" if ratio is None else number(ratio) for ratio in map(row.ratio, row.targets)),
        "; ".join(map(aim, row.targets)),
        "; ".join(VERDICTS[row.meets(target)] for target in row.targets),
    ]


def line(texts: list[str]) -> str:
    return f"| {' | '.join(texts)} |"


def table(headings: list[str], rows: list[Row]) -> str:
    lines = [line(headings), "|---" * len(headings) + "|", *(line(cells(row)) for row in rows)]
    return "\n".join(lines) + "\n\n" if rows else ""


def markdown(rows: list[Row]) -> str:
    aimed, rest = [row for row in rows if row.targets], [row for row in rows if not row.targets]
    headings = ["Work", "Roost", "Limit and peers", "Ratio", "Target", "Met"]
    return table(headings, aimed) + table(["Also measured", "Roost", "Beside it"], rest)
