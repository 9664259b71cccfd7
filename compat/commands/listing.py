"""The output options that `condor_q`, `condor_history` and `condor_status` share."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from roost.compat.commands.fields import Field, auto_field, id_field, printf_field
from roost.compat.commands.options import Options
from roost.compat.commands.restrictions import expression
from roost.compat.commands.terminal import write
from roost.compat.commands.whole_ads import FORMS, by_name, format_ads
from roost.events.errors import RoostError
from roost.formats.classad import ClassAd, Expr, Value

# Headings are as wide as the first rows need, so that a long list still prints as it arrives.
_ROWS_MEASURED = 10_000


class Listing:
    """How ads are to be printed. With `is_custom` false, the command prints its own table."""

    def __init__(self, options: Options, *, has_ids: bool = True) -> None:
        self._fields: list[Field] = []
        self._form: str | None = None
        self._has_headings = False
        self._row_start = self._after_value = self._before_value = self._row_end = ""
        self._chosen = {name.lower() for text in options.all("attributes") for name in _names(text)}
        self._sort_keys = [expression(text) for text in options.all("sort") if text != "no"]
        for name, letters, values, _ in options.given:
            if name in ("af", "autoformat"):
                self._add_auto_fields(letters, values, has_ids)
            elif name == "format":
                self._fields.append(printf_field(*values))
            elif name in FORMS:
                self._form = letters if name == "long" and letters else name
                if self._form not in FORMS:
                    raise RoostError(f"-long:{letters} is not a form; use one of {', '.join(FORMS)}")
        self.is_custom = bool(self._fields or self._form)
        self.is_sorted = bool(self._sort_keys)

    def attributes(self, for_table: Iterable[str] = (), also: Iterable[Expr] = ()) -> list[str] | None:
        """What to ask the pool for; None is everything."""
        exprs = [*(field.expr for field in self._fields), *self._sort_keys, *also]
        if (self._form and not self._chosen and not self._fields) or any(expr.volatile for expr in exprs):
            return None
        return sorted({*self._chosen, *_references(exprs), *(() if self.is_custom else for_table)})

    def in_order(self, ads: Iterable[ClassAd], limit: int | None) -> Iterator[ClassAd]:
        if self._sort_keys:
            ads = sorted(ads, key=lambda ad: [_rank(key.evaluate(ad)) for key in self._sort_keys])
        return islice(ads, limit)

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
        if unknown := set(letters) - set("jlhVro,tng"):
            raise RoostError(f"-af has no letter {min(unknown)!r}; it takes j l h V r , t n g")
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


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _references(exprs: Iterable[Expr]) -> set[str]:
    return {name for expr in exprs for _, name in expr.references()}


def _rank(value: Value) -> tuple[int, float | str]:
    """Numbers, then strings in any case, then all that has no order."""
    if isinstance(value, int | float):
        return 0, value
    return (1, value.lower()) if isinstance(value, str) else (2, 0)
