"""The output options that `condor_q`, `condor_history` and `condor_status` share."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING

from roost.compat.commands.fields import Field, auto_field, id_field, printf_field
from roost.compat.commands.options import Options
from roost.compat.commands.restrictions import expression
from roost.compat.commands.terminal import one_line, write
from roost.compat.commands.whole_ads import FORMS, by_name, format_ads
from roost.events.errors import RoostError
from roost.formats.classad import ClassAd, Expr

if TYPE_CHECKING:
    from roost.compat.commands.print_format import PrintFormat

# Headings are as wide as the first rows need, so that a long list still prints as it arrives.
_ROWS_MEASURED = 10_000


class Listing:
    """How ads are to be printed. With `is_custom` false, the command prints its own table."""

    def __init__(self, options: Options, *, has_ids: bool = True, view: "PrintFormat | None" = None) -> None:
        """`view` is a built-in table that the options chose."""
        self._appended: list[Field] = []
        self._fields: list[Field] = []
        self._form: str | None = None
        self._has_headings = False
        self._row_start = self._after_value = self._before_value = self._row_end = ""
        self._chosen = {name.lower() for text in options.all("attributes") for name in _names(text)}
        self._sort_keys = [(expression(text), False) for text in options.all("sort") if text != "no"]
        for name, letters, values, _ in options.given:
            if name in ("af", "autoformat"):
                self._add_auto_fields(letters, values, has_ids)
            elif name == "aaf":
                if unknown := set(letters) - set("VrTY"):
                    raise RoostError(f"-aaf has no letter {min(unknown)!r}; it takes V r T Y")
                self._appended += [auto_field(source, letters) for source in values]
            elif name == "format":
                self._fields.append(printf_field(*values))
            elif name in FORMS:
                self._form = letters if name == "long" and letters else name
                if self._form not in FORMS:
                    raise RoostError(f"-long:{letters} is not a form; use one of {', '.join(FORMS)}")
        self.is_custom = bool(self._fields or self._form)
        if self._appended and self.is_custom:
            raise RoostError("-aaf adds to a table, so it does not go with -af, -format or whole ads")
        path = options.last("print-format")
        chosen = view if path is None else _read_format(path)
        self.format = None if self.is_custom else chosen
        self.conditions = chosen.conditions if chosen else []
        if chosen:
            self._sort_keys += chosen.order
        self.is_sorted = bool(self._sort_keys)

    def names(self) -> list[str]:
        """The attributes that are shown or ordered by, in lower case."""
        exprs = [*(field.expr for field in self._fields), *(key for key, _ in self._sort_keys)]
        columns = [column.expr for column in self.format.columns] if self.format else []
        return sorted(_references([*exprs, *columns]))

    def attributes(self, for_table: Iterable[str] = (), also: Iterable[Expr] = ()) -> list[str] | None:
        """What to ask the pool for; None is everything."""
        exprs = [*(field.expr for field in (*self._fields, *self._appended)), *self.conditions, *also]
        exprs += [key for key, _ in self._sort_keys]
        if self.format:
            from roost.compat.commands.renderers import ATTRIBUTES

            exprs, for_table = [*exprs, *self.format.exprs()], ATTRIBUTES
        if (self._form and not self._chosen and not self._fields) or any(expr.volatile for expr in exprs):
            return None
        return sorted({*self._chosen, *_references(exprs), *(() if self.is_custom else for_table)})

    def chosen(self, ads: Iterable[ClassAd]) -> Iterable[ClassAd]:
        """Those that a print format's WHERE lets through."""
        for condition in self.conditions:
            ads = filter(condition.holds, ads)
        return ads

    def in_order(self, ads: Iterable[ClassAd], limit: int | None) -> Iterator[ClassAd]:
        for key, is_descending in reversed(self._sort_keys):
            ads = sorted(ads, key=partial(_rank, key), reverse=is_descending)
        return islice(ads, limit)

    def show_table(self, ads: Iterable[ClassAd], heading: str, row: Callable[[ClassAd], str]) -> None:
        """The command's own table or else the print format's, with the columns of -aaf."""
        if self._appended:
            ads = list(ads)
        if self.format:
            lines = self.format.lines(ads)
        else:
            rows = (f"{row(ad)}\n" for ad in ads)
            # A query that fails prints no heading.
            first = list(islice(rows, 1))
            lines = chain([f"{heading}\n"], first, rows)
        for line in self._extended(list(lines), ads) if self._appended else lines:
            write(line)

    def _extended(self, lines: list[str], ads: Iterable[ClassAd]) -> Iterator[str]:
        more = [[one_line(field.text(ad)) for field in self._appended] for ad in ads]
        if len(lines) > len(more):
            more.insert(0, [field.heading for field in self._appended])
        texts = [line.rstrip("\n") for line in lines]
        rows = [[text, *cells] for text, cells in zip(texts, more, strict=False)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for line, text, cells in zip(lines, texts, rows, strict=True):
            yield " ".join(map(str.ljust, cells, widths)).rstrip() + line[len(text) :]

    def show(self, ads: Iterable[ClassAd], *, frame_if_empty: bool = False) -> None:
        if self._form:
            keys = self._chosen | _references(field.expr for field in self._fields)
            chosen = (by_name(ad, keys or None) for ad in ads)
            texts = format_ads(FORMS[self._form], chosen, frame_if_empty=frame_if_empty)
        else:
            texts = self._rows(ads)
        for text in texts:
            write(text)

    def _add_auto_fields(self, letters: str, sources: list[str], has_ids: bool) -> None:
        if unknown := set(letters) - set("jlhVroTY,tng"):
            raise RoostError(f"-af has no letter {min(unknown)!r}; it takes j l h V r T Y , t n g")
        if "j" in letters and has_ids:
            self._fields.append(id_field(letters))
        self._fields += [auto_field(source, letters) for source in sources]
        self._has_headings |= "h" in letters
        self._row_start, self._after_value, self._before_value, self._row_end = "", "", " ", "\n"
        for letter in letters:
            if letter in ",n":
                self._after_value = "," if letter == "," else "\n"
            elif letter == "t":
                self._before_value = "\t"
            elif letter == "g":
                self._row_start, self._before_value = "\n", ""

    def _rows(self, ads: Iterable[ClassAd]) -> Iterator[str]:
        rows: Iterator[list[str]] = ([field.text(ad) for field in self._fields] for ad in ads)
        if self._has_headings:
            first = [[field.heading for field in self._fields], *islice(rows, _ROWS_MEASURED)]
            widths = [max(map(len, column)) for column in zip(*first, strict=True)]
            rows = (list(map(str.ljust, row, widths)) for row in chain(first, rows))
        between = self._after_value + self._before_value
        return (self._row_start + between.join(row) + self._row_end for row in rows)


def _read_format(path: str) -> "PrintFormat":
    from roost.compat.commands.print_format import MAX_FILE_BYTES, PrintFormat
    from roost.formats.text import read_text

    return PrintFormat(read_text(path, MAX_FILE_BYTES), path)


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _references(exprs: Iterable[Expr]) -> set[str]:
    return {name for expr in exprs for _, name in expr.references()}


def _rank(key: Expr, ad: ClassAd) -> tuple[int, float | str]:
    """Numbers, then strings in any case, then all that has no order."""
    value = key.evaluate(ad)
    if isinstance(value, int | float):
        return 0, value
    return (1, value.lower()) if isinstance(value, str) else (2, 0)
