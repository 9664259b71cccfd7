"""Reads the CSV or TSV of `queue from table`, as spreadsheets save it."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from roost.formats.errors import FormatError, show
from roost.formats.submit.errors import Place, SubmitError, Warnings

_SEPARATORS = "\t;,"
_SAMPLE_ROWS = 50
_NUMBER = re.compile(r"[+-]?[0-9]*[.,]?[0-9]+(?:[eE][+-]?[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+(?:[eE][+-]?[0-9]+)?")
# With separators of thousands, as in 1,234.5 or 1.234,5. Only beside decimal commas is 1.234 one of them.
_GROUPED = r"[+-]?[1-9][0-9]{0,2}(?:(?:[,'\xa0\u202f][0-9]{3})+(?:[.,][0-9]+)?|(?:[. ][0-9]{3})+,[0-9]+%s)"
_GROUPED_BY_DECIMAL = {None: re.compile(_GROUPED % ""), "comma": re.compile(_GROUPED % r"|(?:[. ][0-9]{3})+")}
_SEPARATOR_LINE = re.compile(r'"?sep=([^"])"?[,;\t ]*', re.IGNORECASE)
_NOT_IN_NAME = re.compile(r"[^\w.]+")
_OPTIONS = "Write table(sep=;), header=none, header=N, decimal=comma or trim=false, with commas between"


class TableOptions(NamedTuple):
    separator: str | None = None
    has_header: bool | None = None  # None if the table itself must show that.
    lines_above: int = 0
    rows_skipped: int = 0
    trims: bool = True
    decimal: str | None = None


class Row(NamedTuple):
    line: int
    cells: list[str]


def table_options(text: str) -> TableOptions | None:
    """What stands between the parentheses of `table(...)`. None asks for the splitting of a plain `from`."""
    chosen = TableOptions()
    for option in re.findall(r"sep\s*=\s*,|[^,\s][^,]*", text, re.IGNORECASE):
        match [part.strip().lower() for part in option.split("=", 1)]:
            case ["standard"]:
                return None
            case ["csv"]:
                chosen = chosen._replace(separator=",", has_header=False)
            case ["sep", separator] if len(separator) == 1 and separator != '"':
                chosen = chosen._replace(separator=option.strip()[-1])
            case ["sep", "tab" | "\\t"]:
                chosen = chosen._replace(separator="\t")
            case ["sep", ""] if option.endswith(" "):
                chosen = chosen._replace(separator=" ")
            case ["header", "none"]:
                chosen = chosen._replace(has_header=False)
            case ["header", count] if re.fullmatch("[0-9]{1,9}", count):
                chosen = chosen._replace(has_header=True, lines_above=int(count))
            case ["skip", count] if re.fullmatch("[0-9]{1,9}", count):
                chosen = chosen._replace(rows_skipped=int(count))
            case ["trim", "true" | "false" as truth]:
                chosen = chosen._replace(trims=truth == "true")
            case ["decimal", "comma" | "point" as mark]:
                chosen = chosen._replace(decimal=mark)
            case _:
                raise FormatError(f"{show(option)} is not an option of a table. {_OPTIONS}")
    if chosen.rows_skipped and not chosen.has_header:
        raise FormatError("skip goes with header=N. To leave out the first jobs, write a slice such as [2:]")
    # In HTCondor, the lines above the header count as skipped.
    return chosen._replace(rows_skipped=max(0, chosen.rows_skipped - chosen.lines_above))


class Table:
    def __init__(self, lines: list[str], options: TableOptions, source: Place, warnings: Warnings) -> None:
        """`source` is the table's file or, for a table in parentheses, the line of its queue statement."""
        self._lines, self._options, self._source, self._warnings = lines, options, source, warnings
        # Excel takes the separator from such a first line.
        stated = _SEPARATOR_LINE.fullmatch(lines[0]) if lines else None
        if stated:
            self._lines = ["", *lines[1:]]
        self._separator = options.separator or (stated[1] if stated else self._likeliest_separator())

    def columns(self, names: list[str], is_sliced: bool) -> dict[str, list[str]]:
        """`names` are those that the queue statement gives, if any."""
        rows = self._rows(self._separator)
        sample = list(islice(rows, _SAMPLE_ROWS))
        if not sample:
            raise self._source.error("the table is empty. Give it a header, and a row for each job")
        start = self._header_index(sample, names)
        header = None if start is None else sample[start]
        headings = self._headings(header, names) if header else names or ["Item"]
        body = [*sample[0 if start is None else start + 1 :], *rows][self._options.rows_skipped :]
        if not body:
            raise self._fault(sample[-1], "the table has a header and no rows. Add a row for each job")
        if not is_sliced:
            self._doubt_ends(body)
        columns = {}
        for number, (name, cells) in enumerate(zip(headings, self._transposed(body, headings), strict=False)):
            if name:
                columns[name] = self._values(cells, body)
            elif header and "".join(cells).strip():
                self._warnings.add(self._place(header), f"column {number + 1} has no name, so it is left out")
        return columns

    def _doubt_ends(self, body: list[Row]) -> None:
        """A sheet may begin with units and end with totals, but such a row may also be a job."""
        has_number = [_has_number(row) for row in body[:_SAMPLE_ROWS]]
        doubts = []
        if len(body) > 2 and not has_number[0] and all(has_number[1:]):
            doubts.append((body[0], "units", "[1:]"))
        if body[-1].cells[0].strip().lower().rstrip(":") in ("total", "totals", "grand total", "sum"):
            doubts.append((body[-1], "totals", "[:-1]"))
        for row, what, without in doubts:
            message = f"{self._shown(row)} is a job, but looks like {what}. To skip it, write table {without}"
            self._warnings.add(self._place(row), message)

    def _rows(self, separator: str) -> Iterator[Row]:
        """Those that are not blank."""
        above, trims = self._options.lines_above, self._options.trims
        lines = (f"{line}\n" for line in islice(self._lines, above, None))
        reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=trims, strict=True), above + 1
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield Row(line, cells)
                line = above + reader.line_num + 1
        except csv.Error as fault:
            raise self._fault(
                Row(line, []),
                f"cannot read the row {show(self._lines[line - 1])}: {fault}. "
                'A quoted cell ends with " just before the separator, and a quote inside it is written ""',
            ) from None

    def _likeliest_separator(self) -> str:
        separator = max(_SEPARATORS, key=self._fitness)
        # A sheet of one column has no separators, so its decimal commas are not in quotes.
        is_one_column = not self._fitness(separator)[0]
        return ";" if is_one_column and self._options.decimal == "comma" else separator

    def _fitness(self, separator: str) -> tuple[bool, bool, int, int]:
        """The right separator cuts the rows alike, from as early a row as any, and into several cells."""
        sample: list[Row] = []
        with suppress(SubmitError):
            for row in islice(self._rows(separator), _SAMPLE_ROWS):
                sample += [row]
        titles = _below_titles(sample) if self._options.has_header is None else 0
        widths = [len(row.cells) for row in sample[titles:]]
        if not widths or widths[0] == 1:
            return False, False, 0, int(separator == ",")
        return True, len(set(widths)) == 1, -titles, widths[0]

    def _header_index(self, sample: list[Row], names: list[str]) -> int | None:
        if self._options.has_header is not None:
            return 0 if self._options.has_header else None
        index = _below_titles(sample)
        cells = [cell.strip() for cell in sample[index].cells]
        is_named = not {_name(cell).lower() for cell in cells}.isdisjoint(name.lower() for name in names)
        is_data = any(_NUMBER.fullmatch(cell) or (names and cell != _name(cell)) for cell in cells)
        if is_named or not is_data:
            return index
        if not names:
            raise self._fault(
                sample[index],
                f"{self._shown(sample[index])} has a number where a header has a name. Add a header, "
                "or name the columns as in queue a, b from table(header=none) FILE. "
                f"If it is the header, write table(header={sample[index].line - 1})",
            )
        return None

    def _headings(self, header: Row, names: list[str]) -> list[str]:
        headings, seen = [_name(cell) for cell in header.cells], set()
        for heading in filter(None, headings):
            if heading.lower() in seen:
                raise self._fault(header, f"two columns are named {heading}. Give each its own name")
            seen.add(heading.lower())
        for name in (name for name in names if name.lower() not in seen):
            raise self._fault(
                header,
                f"the header {self._shown(header)} has no column {name}. Leave the names out of the queue "
                "statement or, if this row is a job, write table(header=none)",
            )
        while len(headings) > 1 and not headings[-1]:
            headings.pop()
        return headings

    def _transposed(self, body: list[Row], headings: list[str]) -> Iterator[Sequence[str]]:
        width = len(headings)
        for row in (row for row in body if len(row.cells) != width):
            # A spreadsheet pads its rows to the last column that was ever used.
            if len(row.cells) < width or "".join(row.cells[width:]).strip():
                fix = (
                    "Write each cell, even an empty one"
                    if len(row.cells) < width
                    else f"Put a cell that holds {self._separator!r} in double quotes, or name its column"
                )
                if row is body[0] and len(row.cells) > width and not _has_number(row):
                    fix += f". If this row is the header, write table(header={row.line - 1})"
                elif self._separator == "," and _DECIMAL_COMMA.fullmatch(",".join(row.cells)):
                    fix += ". If it is one number, write table(decimal=comma)"
                raise self._fault(
                    row,
                    f"the row {self._shown(row)} has {len(row.cells)} cell(s), and the table has {width}: "
                    f"{show(', '.join(headings))}. {fix}",
                )
        return zip(*[row.cells for row in body], strict=False)

    def _values(self, cells: Sequence[str], body: list[Row]) -> list[str]:
        values = [cell.strip() for cell in cells] if self._options.trims else list(cells)
        decimal = self._options.decimal
        if decimal == "comma":
            values = [each.replace(",", ".") if _DECIMAL_COMMA.fullmatch(each) else each for each in values]
        elif decimal is None and (value := next(filter(_DECIMAL_COMMA.fullmatch, values), None)):
            self._doubt_comma(value, body[values.index(value)])
        grouped = _GROUPED_BY_DECIMAL.get(decimal)
        if grouped and (value := next(filter(grouped.fullmatch, values), None)):
            message = (
                f"jobs get {show(value)} as it is. "
                "If it is a number, save the table without separators of thousands"
            )
            self._warnings.add(self._place(body[values.index(value)]), message, topic="thousands")
        return values

    def _doubt_comma(self, value: str, row: Row) -> None:
        """Many programs read 0,5 as 0, but it may also be a list."""
        message = (
            f"{show(value)} may have a decimal comma. Write table(decimal=comma) to give jobs a point "
            "in its place, or table(decimal=point) to leave it"
        )
        # Spreadsheets use semicolons where the comma is decimal. A file for HTCondor would have to say sep=;.
        if self._separator == ";" and not self._options.separator:
            raise self._fault(row, message)
        self._warnings.add(self._place(row), message, topic="decimal comma")

    def _shown(self, row: Row) -> str:
        return show(self._lines[row.line - 1])

    def _place(self, row: Row) -> Place:
        return self._source if self._source.line else self._source._replace(line=row.line)

    def _fault(self, row: Row, message: str) -> SubmitError:
        return self._place(row).error(message)


def _below_titles(rows: list[Row]) -> int:
    """The index of the first row that is no title or comment. In a table of one column, none is a title."""
    for index, row in enumerate(rows):
        filled = [cell for cell in row.cells if cell.strip()]
        is_comment = row.cells[0].startswith("# ") and len(row.cells) != len(rows[-1].cells)
        if len(filled) > 1 and not is_comment:
            is_wide_below = any(len(below.cells) > 1 for below in rows[index + 1 :])
            return index if is_wide_below and not _has_number(row) else 0
    return 0


def _has_number(row: Row) -> bool:
    return any(_NUMBER.fullmatch(cell.strip()) for cell in row.cells)


def _name(heading: str) -> str:
    """The macro for a column: `learning rate` is $(learning_rate)."""
    return "_".join(filter(None, _NOT_IN_NAME.split(heading)))
