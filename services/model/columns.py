"""A column of a submission, kept small: a Python string costs 57 bytes more than its text."""

from array import array
from collections.abc import Iterable, Sequence
from itertools import accumulate

from roost.formats.classad import Stored

SHORTEST_PACKED = 64


class Texts:
    """Strings, end to end."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.joined = "".join(texts)
        self._starts = array("I", accumulate(map(len, texts), initial=0))

    def __getitem__(self, row: int) -> str:
        return self.joined[self._starts[row] : self._starts[row + 1]]


Column = Sequence[Stored | None] | Texts


def packed(values: Sequence[Stored | None]) -> Column:
    texts = [each for each in values if type(each) is str]
    return Texts(texts) if len(texts) == len(values) >= SHORTEST_PACKED else values


def texts_in(column: Column) -> Iterable[str]:
    """To be searched: packed strings come as one."""
    return [column.joined] if isinstance(column, Texts) else (each for each in column if type(each) is str)
