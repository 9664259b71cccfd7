"""Faults in a submit description, and the place that each is blamed on."""

from collections.abc import Iterable
from types import TracebackType
from typing import NamedTuple

from roost.formats.errors import FormatError


class SubmitError(FormatError):
    """Reads "FILE:LINE: cause. Likely fix"."""


class Place(NamedTuple):
    """A line of a file. As a context manager, it takes the blame for faults that name no place yet."""

    source: str
    line: int | None = None

    def say(self, message: str) -> str:
        text = f"{self.source}: {message}" if self.line is None else f"{self.source}:{self.line}: {message}"
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

    def error(self, message: str) -> SubmitError:
        return SubmitError(self.say(message))

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, fault: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(fault, FormatError) and not isinstance(fault, SubmitError):
            raise self.error(str(fault)) from None


class Warnings:
    """One warning for each topic, so that a mistake repeated by every job is reported once."""

    def __init__(self) -> None:
        self._by_topic: dict[str, str] = {}

    def add(self, place: Place, message: str, topic: str | None = None) -> None:
        if (topic or message) not in self._by_topic:
            self._by_topic[topic or message] = place.say(message)

    def extend(self, others: "Warnings") -> None:
        for topic, message in others._by_topic.items():
            self._by_topic.setdefault(topic, message)

    def messages(self) -> list[str]:
        return list(self._by_topic.values())


def closest(word: str, choices: Iterable[str], cutoff: float = 0.75) -> str | None:
    import difflib

    spellings = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:100].lower(), spellings, n=1, cutoff=cutoff)
    return spellings[matches[0]] if matches else None
