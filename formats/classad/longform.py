"""Ads as "Name = value" lines with a blank line between ads: `condor_q -long` and `.job.ad`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from roost.formats.classad.core import ClassAd, Expr, Value, parse_old, simplest, unparse
from roost.formats.classad.printer import Style
from roost.formats.classad.values import ClassAdError

_LONGEST_CACHED = 1000


def format_long(ad: ClassAd) -> str:
    """One line for each attribute, in the ad's order."""
    # A worker writes two ads for every run, so the commonest values take a short cut.
    lines = [
        f"{name} = {value}\n"
        if type(value) is int
        else f'{name} = "{value}"\n'
        if type(value) is str and '"' not in value and value.isprintable()
        else (_known_line if _is_worth_caching(value) else _line)(name, value)
        for name, value in ad.pairs()
    ]
    return "".join(lines)


def _line(name: str, value: Value | Expr) -> str:
    # The old syntax has no way to write a line break, and a raw one would pass for another attribute.
    return f"{name} = {unparse(value, Style.OLD)}".replace("\n", "\\n").replace("\r", "\\r") + "\n"


def _is_worth_caching(value: Value | Expr) -> bool:
    return type(value) is bool or (isinstance(value, Expr) and len(str(value)) <= _LONGEST_CACHED)


_known_line: Callable[[str, Any], str] = lru_cache(maxsize=1024, typed=True)(_line)


def parse_long(text: str) -> list[ClassAd]:
    ads = [ClassAd()]
    for number, raw_line in enumerate(text.removeprefix("\ufeff").split("\n"), 1):
        line = raw_line.strip()
        if not line or line.startswith(("***", "-- ")):  # The banners of history files and of condor_q.
            if ads[-1]:
                ads.append(ClassAd())
        elif not line.startswith("#"):
            name, equals, value = (part.strip() for part in line.partition("="))
            if not (equals and name.replace(".", "_").isidentifier()):
                raise ClassAdError(f"line {number}: expected 'Name = value' but found {line[:40]!r}")
            try:
                ads[-1][name] = simplest(parse_old(value))
            except ClassAdError as error:
                raise ClassAdError(f"line {number}, in the value of {name}, {error}") from None
    return ads if ads[-1] else ads[:-1]
