"""The words and numbers on one line of a DAG file."""

import os
import re
from fractions import Fraction
from typing import NamedTuple

from roost.formats.errors import FormatError, show
from roost.formats.submit.mirror import as_seen_from
from roost.formats.submit.values import TRUTHS

_WORD = re.compile(r"""(?:"[^"]+"|'[^']+')(?!\S)|\S+""")
_INTEGER = re.compile(r"[+-]?[0-9]{1,10}")
_GOAL = re.compile(r"([0-9]{1,10})|([0-9]{1,3}(?:\.[0-9]{1,9})?)\s*%")


def keyword(word: str) -> str:
    """Keywords are in any case, and '-' and '_' are the same in them."""
    return word.upper().replace("_", "-")


class Words:
    """The rest of a line, taken a word at a time. Quotes around a path let it hold spaces."""

    def __init__(self, text: str) -> None:
        is_quoted = '"' in text or "'" in text
        self._left = _WORD.findall(text) if is_quoted else text.split()
        self._left.reverse()

    def __bool__(self) -> bool:
        return bool(self._left)

    def take(self, what: str) -> str:
        if not self._left:
            raise FormatError(f"{what} is missing")
        return self._left.pop()

    def path(self, what: str) -> str:
        word = self.take(what)
        return word[1:-1] if len(word) > 2 and word[0] == word[-1] and word[0] in "\"'" else word

    def accept(self, wanted: str) -> bool:
        is_next = bool(self._left) and keyword(self._left[-1]) == wanted
        if is_next:
            self._left.pop()
        return is_next

    def end(self) -> None:
        if self._left:
            advice = ". A comment needs a line of its own" if self._left[-1].startswith("#") else ""
            raise FormatError(f"{show(self._left[-1])} is not expected here{advice}")


def path_in(directory: str, name: str) -> str:
    """Links are followed only to get past "..", which cannot be tidied away without them."""
    path = os.path.join(directory, as_seen_from(directory, name))
    return os.path.realpath(path) if ".." in name.split("/") else os.path.normpath(path)


def first_word(text: str) -> tuple[str, str]:
    """The first word, and the text after it."""
    word, rest, *_ = *text.split(None, 1), "", ""
    return word, rest


def integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise FormatError(f"{show(text)} is not a whole number of up to ten digits")
    return int(text)


def natural(text: str) -> int:
    if (number := integer(text)) < 0:
        raise FormatError(f"{show(text)} is negative")
    return number


def truth(text: str) -> bool:
    value = TRUTHS.get(text.lower(), {"0": False, "1": True}.get(text))
    if value is None:
        raise FormatError(f"{show(text)} is neither true nor false")
    return value


class Goal(NamedTuple):
    amount: Fraction
    is_percentage: bool

    def nodes(self, total: int) -> int:
        """A share is rounded up, so that it is always reached."""
        return -(-self.amount * total // 100) if self.is_percentage else int(self.amount)


def goal(text: str) -> Goal:
    match = _GOAL.fullmatch(text.strip())
    amount = Fraction(match[1] or match[2]) if match else Fraction(0)
    if not match or not amount or (match[2] and amount > 100):
        raise FormatError(
            f"{show(text)} is neither a count of nodes, such as 750, nor a share up to 100%, such as 75%"
        )
    return Goal(amount, bool(match[2]))
