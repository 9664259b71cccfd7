"""The first rows of a table, for a notebook. Their size has a bound, and users' text stays text."""

from collections.abc import Callable
from datetime import datetime
from html import escape

from roost.client.columns import TypedColumn, as_json
from roost.client.progress import NOT_MATH

MAX_ROWS, MAX_COLUMNS, MAX_CELL_CHARS = 20, 60, 80

_NUMBERS = ("int", "unsigned", "float")


class Preview:
    def __init__(self, columns: Callable[[slice], list[TypedColumn]], rows: int) -> None:
        found = columns(slice(MAX_ROWS))
        shown = found[:MAX_COLUMNS]
        self._is_number = [each.type.id in _NUMBERS for each in shown]
        self._lines = list(zip(*(map(_cell, [each.name, *each.values]) for each in shown), strict=True))
        self._size = f"{_share(rows, MAX_ROWS)} row(s), {_share(len(found), MAX_COLUMNS)} column(s)"

    def html(self) -> str:
        sides = ["right" if is_number else "left" for is_number in self._is_number]

        def row(tag: str, cells: tuple[str, ...]) -> str:
            pairs = zip(sides, map(escape, cells), strict=True)
            tagged = (f'<{tag} style="text-align:{side}">{cell}</{tag}>' for side, cell in pairs)
            return f"<tr>{''.join(tagged)}</tr>"

        head = "".join(row("th", cells) for cells in self._lines[:1])
        body = "".join(row("td", cells) for cells in self._lines[1:])
        return (
            f'<div class="{NOT_MATH}" style="overflow-x:auto"><table style="white-space:nowrap">'
            f"<thead>{head}</thead><tbody>{body}</tbody></table><p>{self._size}</p></div>"
        )

    def text(self) -> str:
        widths = [max(map(len, cells)) for cells in zip(*self._lines, strict=True)]
        pads = [str.rjust if is_number else str.ljust for is_number in self._is_number]
        lines = (
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, cells, widths, strict=True)).rstrip()
            for cells in self._lines
        )
        return "\n".join([*lines, self._size])


def _share(count: int, most: int) -> str:
    return f"first {most} of {count:,}" if count > most else str(count)


def _cell(value: object) -> str:
    match value:
        case None:
            text = ""
        case float():
            text = repr(float(f"{value:.10g}"))
        case datetime():
            is_local = value.tzinfo and 1 < value.year < 9999
            text = (value.astimezone() if is_local else value).isoformat(" ", "seconds")
        case list() | dict():
            text = as_json(_with_text_keys(value))
        case _:
            text = str(value)
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[: MAX_CELL_CHARS + 1])
    return text if len(text) <= MAX_CELL_CHARS else f"{text[: MAX_CELL_CHARS - 1]}…"


def _with_text_keys(value: object) -> object:
    """A map's keys may be times, which JSON's may not."""
    if isinstance(value, dict):
        return {str(key): _with_text_keys(each) for key, each in value.items()}
    return list(map(_with_text_keys, value)) if isinstance(value, list) else value
