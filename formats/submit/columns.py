"""A column holds one thing for all jobs of a queue statement: a single value, or a list with one a job.

Work is done on whole columns, so whatever the jobs have in common is computed once.
"""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Column: TypeAlias = T | list[T]


def each(function: Callable[..., T], *columns: Any) -> Column[T]:
    """Call the function once for every job, or just once if no column varies."""
    if not any(isinstance(column, list) for column in columns):
        return function(*columns)
    return collapse(list(map(function, *map(cells, columns))))


def cells(column: Column[T]) -> Iterable[T]:
    return column if isinstance(column, list) else repeat(column)


def combinations(*columns: Any) -> Iterable[tuple[Any, ...]]:
    """Each distinct row of values that some job has."""
    if not any(isinstance(column, list) for column in columns):
        return [columns]
    return dict.fromkeys(zip(*map(cells, columns), strict=False))


def collapse(values: list[T]) -> Column[T]:
    first = values[0]
    equal = values[-1] == first and values.count(first) == len(values)
    # Python holds 1, 1.0 and True equal, but they are different ClassAd values.
    return first if equal and len(set(map(type, values))) == 1 else values
