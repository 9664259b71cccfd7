"""HTCondor's print formats: tables that a file describes. The rarer built-in tables are written in it too."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from roost.compat.commands import renderers
from roost.compat.commands.fields import auto_field, printf, printf_field
from roost.compat.commands.options import whole_number
from roost.compat.commands.restrictions import expression
from roost.compat.commands.terminal import one_line
from roost.events.errors import RoostError
from roost.formats.classad import ClassAd, Expr

MAX_FILE_BYTES = 2**20
MAX_WIDTH = 10_000
# Columns are as wide as the first rows need, so that a long list still prints as it arrives.
ROWS_MEASURED = 10_000

_WORD = re.compile(r""""[^"]*"|'[^']*'|\S+""")
# In an expression only double quotes hide a keyword.
_EXPRESSION_PART = re.compile(r'(?:"(?:[^"\\]|\\.)*"|\S)+')
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_STAND_INS = " ?*.-_#0"
_COLUMN_VALUES = {"AS", "WIDTH", "PRINTF", "PRINTAS", "OR"}
_COLUMN_FLAGS = {"FIT", "TRUNCATE", "LEFT", "RIGHT", "NOPREFIX", "NOSUFFIX", "ALWAYS"}
_SELECT_VALUES = {"FROM", "SEPARATOR", "RECORDPREFIX", "RECORDSUFFIX", "FIELDPREFIX", "FIELDSUFFIX"}
_SELECT_FLAGS = {"UNIQUE", "BARE", "NOTITLE", "NOHEADER", "NOSUMMARY", "LABEL"}


class Column:
    def __init__(self, line: str) -> None:
        keywords = (
            part for part in _EXPRESSION_PART.finditer(line) if part[0] in _COLUMN_VALUES | _COLUMN_FLAGS
        )
        end = next((part.start() for part in keywords if part.start()), len(line))
        source, said = line[:end].strip(), _keywords(line[end:], _COLUMN_VALUES, _COLUMN_FLAGS)
        self.expr = expression(source)
        self.heading = said.get("AS", source)
        self.has_prefix, self.has_suffix = "NOPREFIX" not in said, "NOSUFFIX" not in said
        width = 0 if said.get("WIDTH", "AUTO") == "AUTO" else whole_number(said["WIDTH"], "WIDTH")
        if abs(width) > MAX_WIDTH:
            raise RoostError(f"WIDTH is over the limit of {MAX_WIDTH:,}")
        self.width, self.fits = abs(width), not width or "FIT" in said
        self._is_right = "RIGHT" in said or (width > 0 and "LEFT" not in said)
        is_plain = not said.keys() & {"PRINTF", "PRINTAS"}
        self._is_cut = bool(width) and ("TRUNCATE" in said or (is_plain and not self.fits))
        self._is_plain, self._stand_in = is_plain, said.get("OR", " ")
        if not self._stand_in.startswith(tuple(_STAND_INS)):
            raise RoostError(f"OR takes a space or one of {_STAND_INS.strip()}, not {self._stand_in!r}")
        self._show = self._shown_by(source, said)

    def _shown_by(self, source: str, said: dict[str, str]) -> Callable[[ClassAd], str | None]:
        if "PRINTAS" in said:
            if (render := renderers.RENDERERS.get(said["PRINTAS"].upper())) is None:
                raise RoostError(f"PRINTAS has no function {said['PRINTAS']!r}")
            return lambda ad: render(self.expr.evaluate(ad), ad)
        if "PRINTF" not in said:
            return auto_field(source, "").text
        if "OR" not in said:
            return printf_field(said["PRINTF"], source).text
        show, _ = printf(said["PRINTF"], self.expr)
        return show

    def text(self, ad: ClassAd) -> str | None:
        """None if its `PRINTF` or `PRINTAS` cannot take the value. A plain column prints `undefined`."""
        text = self._show(ad)
        if text is None:
            return None
        text = one_line(text) if self._is_plain else text
        # A number that lost digits would pass for another.
        is_cut = self._is_cut and not isinstance(self.expr.evaluate(ad), int | float)
        return text[: self.width] if is_cut else text

    def filled(self, text: str | None, width: int) -> str:
        """With what `OR` gives in place of a missing text. A doubled character fills the width."""
        if text is not None:
            return text
        mark = self._stand_in[0]
        if width < len("[?]") or not self._stand_in.startswith(mark * 2):
            return mark
        return f"[{mark * (width - 2)}]"

    def padded(self, text: str | None, width: int) -> str:
        text = self.filled(text, width)
        return text.rjust(width) if self._is_right else text.ljust(width)


class PrintFormat:
    def __init__(self, text: str, name: str = "<built in>") -> None:
        self.columns: list[Column] = []
        self.conditions: list[Expr] = []
        # Each with whether it is descending.
        self.order: list[tuple[Expr, bool]] = []
        self._said: dict[str, str] = {}
        self._section: str | None = None
        for number, line in enumerate(map(str.strip, text.split("\n")), 1):
            try:
                if line and not line.startswith("#"):
                    self._read(line)
            except RoostError as error:
                raise RoostError(f"{name}:{number}: {error}") from None
        if self._section is None:
            raise RoostError(f"{name} has no SELECT line, with which a print format begins")
        said = self._said.keys()
        self.has_title: bool = not said & {"BARE", "NOTITLE"}
        self.has_headings: bool = not said & {"BARE", "NOHEADER"}
        self.asks_for_summary: bool = self._said.get("SUMMARY") == "STANDARD"
        self.has_summary: bool = self.asks_for_summary or not said & {"BARE", "NOSUMMARY", "SUMMARY"}
        self.is_unique: bool = "UNIQUE" in said
        self.is_of_autoclusters: bool = "FROM" in said

    def _read(self, line: str) -> None:
        word, *rest = line.split(None, 1)
        after = "".join(rest)
        if word == "SELECT":
            self._said |= _keywords(after, _SELECT_VALUES, _SELECT_FLAGS)
            if self._said.get("FROM", "AUTOCLUSTER") != "AUTOCLUSTER":
                raise RoostError("only AUTOCLUSTER can follow FROM")
            self._section = "columns"
        elif self._section is None:
            raise RoostError("a print format begins with SELECT")
        elif word in ("WHERE", "AND"):
            self.conditions.append(expression(after))
        elif word == "SUMMARY":
            if after not in ("", "STANDARD", "NONE"):
                raise RoostError("only STANDARD or NONE can follow SUMMARY")
            self._said["SUMMARY"] = after or "STANDARD"
        elif grouping := re.match(r"GROUP\s+BY\b", line):
            self._section = "order"
            if key := line[grouping.end() :].strip():
                self._read(key)
        elif self._section == "order":
            source = re.sub(r"\s(ASCENDING|DESCENDING|DECENDING)$", "", line)
            self.order.append((expression(source), source != line and not line.endswith("ASCENDING")))
        else:
            self.columns.append(Column(line))

    def exprs(self) -> list[Expr]:
        return [*(column.expr for column in self.columns), *self.conditions, *(key for key, _ in self.order)]

    def lines(self, ads: Iterable[ClassAd]) -> Iterator[str]:
        """The headings and the rows, each with its ending."""
        rows: Iterator[list[str | None]] = ([column.text(ad) for column in self.columns] for ad in ads)
        if not self.columns:
            # The summary counts them as they pass.
            for _ in rows:
                pass
        elif "LABEL" in self._said:
            labels = [column.heading + self._said.get("SEPARATOR", " = ") for column in self.columns]
            for row in rows:
                cells = zip(labels, self.columns, row, strict=True)
                yield self._record(
                    [label + column.filled(text, column.width) for label, column, text in cells]
                )
        else:
            first = list(islice(rows, ROWS_MEASURED))
            widths = [
                max(column.width, len(column.heading), *(len(row[n] or "") for row in first))
                if column.fits
                else column.width
                for n, column in enumerate(self.columns)
            ]
            if self.has_headings:
                yield (
                    self._joined(list(map(str.ljust, (each.heading for each in self.columns), widths))) + "\n"
                )
            for row in chain(first, rows):
                yield self._record(list(map(Column.padded, self.columns, row, widths)))

    def _record(self, cells: list[str]) -> str:
        return self._said.get("RECORDPREFIX", "") + self._joined(cells) + self._said.get("RECORDSUFFIX", "\n")

    def _joined(self, cells: list[str]) -> str:
        text = cells[0]
        for left, right, cell in zip(self.columns, self.columns[1:], cells[1:], strict=False):
            text += self._said.get("FIELDSUFFIX", "") if left.has_suffix else ""
            text += self._said.get("FIELDPREFIX", " ") if right.has_prefix else ""
            text += cell
        return text


def _keywords(text: str, with_values: set[str], flags: set[str]) -> dict[str, str]:
    said, words = {}, iter(_WORD.findall(text))
    for word in words:
        if word in flags:
            said[word] = ""
        elif word not in with_values:
            raise RoostError(f"{word!r} is not one of {', '.join(sorted(with_values | flags))}")
        elif (value := next(words, None)) is None:
            raise RoostError(f"{word} needs a value")
        else:
            is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
            said[word] = re.sub(
                r"\\([nrt])", lambda found: _ESCAPES[found[1]], value[1:-1] if is_quoted else value
            )
    return said
