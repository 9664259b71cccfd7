"""Ads as "Name = value" lines with a blank line between ads: `condor_q -long` and `.job.ad`."""

from roost.formats.classad.core import ClassAd, parse_old, simplest, unparse
from roost.formats.classad.printer import Style
from roost.formats.classad.values import ClassAdError


def format_long(ad: ClassAd) -> str:
    """One line for each attribute, in the ad's order."""
    lines = (f"{name} = {unparse(value, Style.OLD)}" for name, value in ad.items())
    # The old syntax has no way to write a line break, and a raw one would pass for another attribute.
    return "".join(line.replace("\n", "\\n").replace("\r", "\\r") + "\n" for line in lines)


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
