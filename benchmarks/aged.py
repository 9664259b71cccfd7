"""As `crowded`, but every job in the history has a whole life. The pool takes minutes to read that log."""

from collections.abc import Iterator

from benchmarks import crowded
from benchmarks.measuring import Bench, Row


def measure(bench: Bench) -> Iterator[Row]:
    return crowded.measure(bench, share_that_ran=1)
