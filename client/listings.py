"""What queries and listings return. Every command loads this, so converting and drawing are loaded late."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar, overload

from roost.formats.lazy_dataclasses import dataclass
from roost.protocol.rows import Column

if TYPE_CHECKING:
    from roost.client.columns import TypedColumn

Row = TypeVar("Row")


class Tabular(ABC):
    """Converts to data frames, and shows as a table in a notebook."""

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame`. It needs pandas, and not pyarrow."""
        from roost.client import frames

        return frames.to_pandas(self._columns())

    def to_polars(self) -> Any:
        """A `polars.DataFrame`. It needs Polars, and not pyarrow."""
        from roost.client import frames

        return frames.to_polars(self._columns())

    def to_arrow(self) -> Any:
        """A `pyarrow.Table`."""
        from roost.client import frames

        return frames.to_arrow(self._columns())

    def _repr_html_(self) -> str:
        from roost.client.previews import Preview

        return Preview(self._columns, self._count()).html()

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """A notebook stores this beside the HTML, and would otherwise store every row."""
        from roost.client.previews import Preview

        printer.text(Preview(self._columns, self._count()).text())

    @abstractmethod
    def _count(self) -> int: ...

    @abstractmethod
    def _columns(self, part: slice = slice(None)) -> list["TypedColumn"]: ...


class Rows(Tabular, list[Row]):
    """A list of rows of one `kind`, by default that of the first. An empty one takes its columns from it."""

    def __init__(self, rows: Iterable[Row] = (), kind: type[Row] | None = None) -> None:
        super().__init__(rows)
        self._kind = kind

    @overload
    def __getitem__(self, index: SupportsIndex, /) -> Row: ...

    @overload
    def __getitem__(self, index: slice, /) -> "Rows[Row]": ...

    def __getitem__(self, index: SupportsIndex | slice, /) -> "Row | Rows[Row]":
        if isinstance(index, slice):
            return Rows(super().__getitem__(index), self._kind)
        return super().__getitem__(index)

    def _count(self) -> int:
        return len(self)

    def _columns(self, part: slice = slice(None)) -> list["TypedColumn"]:
        from roost.client import columns

        kind = self._kind or (type(self[0]) if self else None)
        return [] if kind is None else columns.of_rows(kind, self[part])


@dataclass(frozen=True)
class SqlResult(Tabular):
    """Times, dates, NaN and infinities are Python's; other values are as in JSON."""

    columns: list[Column]
    rows: list[tuple[Any, ...]]

    # IPython prefers a class's own `__repr__` to a method that it inherits.
    _repr_pretty_ = Tabular._repr_pretty_

    def records(self) -> list[dict[str, Any]]:
        """Each row by the names of its columns."""
        names = [column.name for column in self.columns]
        return [dict(zip(names, row, strict=True)) for row in self.rows]

    def _count(self) -> int:
        return len(self.rows)

    def _columns(self, part: slice = slice(None)) -> list["TypedColumn"]:
        from roost.client import columns

        return columns.of_sql(self.columns, self.rows[part])
