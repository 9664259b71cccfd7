"""The values that Python has no type for, and the limits on what an expression may cost."""

import enum
from typing import Final, NamedTuple

from roost.formats.errors import FormatError

MAX_CHARACTERS = 4_000_000
MAX_TOKENS = 200_000
MAX_NESTING = 150
MAX_PATTERN_SIZE = 100_000
MAX_REFERENCE_DEPTH = 100
MAX_STEPS = 500_000
CHARACTERS_PER_STEP = 32

INT_MIN = -(2**63)
INT_MAX = 2**63 - 1

_ASCII_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}


class ClassAdError(FormatError):
    """Text that is not a ClassAd expression."""


class Special(enum.Enum):
    UNDEFINED = "undefined"
    ERROR = "error"

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.value


UNDEFINED: Final = Special.UNDEFINED
ERROR: Final = Special.ERROR


class AbsTime(NamedTuple):
    """An instant in seconds since 1970, and its time zone in seconds east of Greenwich."""

    seconds: int
    offset: int


class RelTime(NamedTuple):
    """A length of time."""

    seconds: float


Scalar = bool | int | float | str | Special | AbsTime | RelTime


def wrap(number: int) -> int:
    """Overflow as a 64-bit integer does."""
    return number if INT_MIN <= number <= INT_MAX else (number - INT_MIN) % 2**64 + INT_MIN


def fold_case(text: str) -> str:
    """HTCondor ignores the case of ASCII letters only."""
    return text.lower() if text.isascii() else text.translate(_ASCII_LOWER)


def to_bytes(text: str) -> bytes:
    """HTCondor counts, cuts and escapes strings by the byte."""
    return text.encode(errors="replace")


def from_bytes(data: bytes) -> str:
    return data.decode(errors="replace")
