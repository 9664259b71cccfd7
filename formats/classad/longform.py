"""Ads as "Name = value" lines with a blank line between ads: `condor_q -long` and `.job.ad`."""

from functools import lru_cache
from typing import TypeGuard

from roost.formats.classad.core import ClassAd, Expr, Value, parse_old, simplest, unparse
from roost.formats.classad.printer import Style
from roost.formats.classad.values import ClassAdError

_LONGEST_CACHED = 1000


def format_long(ad: ClassAd) -> str:
    """One line for each attribute, in the ad's order."""
    return "".join(
        [
            _known_line(name, value) if type(value) is int or _is_worth_caching(value) else _line(name, value)
            for name, value in ad.pairs()
        ]
    )


def _line(name: str, value: Value | Expr) -> str:
    # The old syntax has no way to write a line break, and a raw one would pass for another attribute.
    return f"{name} = {unparse(value, Style.OLD)}".replace("\n", "\\n").replace("\r", "\\r") + "\n"


def _is_worth_caching(value: Value | Expr) -> TypeGuard[int | str | Expr]:
    return isinstance(value, int) or (isinstance(value, str | Expr) and len(str(value)) <= _LONGEST_CACHED)


# Jobs of a cluster share most of their lines, and a worker writes them for every run.
_known_line = lru_cache(maxsize=1024, typed=True)(_line)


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
