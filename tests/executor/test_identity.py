"""A changed value never has an old digest, and an unchanged one has it in any process."""

import os
import subprocess
import sys

import pytest

from roost.client.executor import identity

CELL = """
import collections, dataclasses, enum, functools, math, re, typing
RATE, WORDS = 0.1, {"ash", "birch", "cedar", frozenset("xyz")}
class Colour(enum.Enum):
    RED = 1
@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: int = 1
    def norm(self): return abs(self.x)
    @property
    def half(self): return self.x / 2
class Pair(typing.NamedTuple):
    left: int
T = typing.TypeVar("T")
@functools.cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def helper(x): return x * RATE
def make(offset):
    def fit(x: T, scale=2, *, power=1):
        if x in {"p", "q", "r"}: return fib(3)
        return [helper(each) + offset for each in (x, len(WORDS))], Point(), Colour.RED, math.sin(x), Pair
    return fit
loop = [1]; loop.append(loop)
value = functools.partial(make(5), 7), {Point(2), Point(3)}, loop, re.compile("a+")
value += {"k": 0.0, "l": 1}, list(range(30))
unused = 1
"""
CHANGES = [
    *(
        "0.1>0.2",
        '"ash">"elm"',
        "RED = 1>RED = 2",
        "x: int = 1>x: int = 2",
        "abs(self.x)>-self.x",
        "x / 2>x / 3",
    ),
    *("n < 2>n < 3", "x * RATE>x + RATE", "scale=2>scale=3", "power=1>power=2", '"q">"s"', "make(5)>make(6)"),
    *("), 7)>), 7.0)", "Point(3)>Point(4)", "a+>a*", "0.0,>-0.0,", '"l": 1>"l": True', "math.sin>math.cos"),
    *(
        '"k": 0.0, "l": 1>"l": 1, "k": 0.0',
        "range(30)>range(1, 31)",
        "left: int>right: int",
        "loop = [1]>loop = [2]",
    ),
]


def digest(source):
    exec(compile(source, f"<cell {len(source)}>", "exec"), names := {"__name__": "__main__"})
    return identity.digest(names["value"])


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_gives_another_digest(change):
    old, new = change.split(">")
    assert old in CELL
    assert digest(CELL.replace(old, new, 1)) != digest(CELL)


def test_the_digest_is_the_same_in_another_process_and_place():
    assert digest(CELL) == digest("\n\n# Moved.\n" + CELL.replace("unused = 1", "unused = 2"))
    show = "\nfrom roost.client.executor import identity\nprint(identity.digest(value))"
    # Pickling leaves marks on classes, and a call fills a cache.
    used = "\nimport cloudpickle; cloudpickle.dumps((Point, Point(), Colour, Pair, helper)); fib(9)"
    found = {
        subprocess.check_output(
            [sys.executable, "-c", source + show], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed, source in [("1", CELL), ("2", "\n" + CELL + used)]
    }
    assert len(found) == 1
