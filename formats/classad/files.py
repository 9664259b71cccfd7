"""Files of ads, as `condor_q`, `condor_history` and `condor_status` print them with `-long` or `-json`."""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

from roost.formats.classad.core import ClassAd, Expr, Value, parse, simplest
from roost.formats.classad.longform import parse_long
from roost.formats.classad.values import UNDEFINED, ClassAdError
from roost.formats.errors import FormatError, show

MAX_LINE_CHARS = 16 * 2**20
_LONGEST_CACHED = 1000
_JSON_EXPRESSION = re.compile(r"/Expr\((.*)\)/", re.DOTALL)
# Strings, so that the brackets inside them are passed over.
_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]]', re.DOTALL)


def read_ads(path: str | os.PathLike[str]) -> Iterator[ClassAd]:
    """The ads of a file, or of standard input for "-". A history file's banners and headings are skipped."""
    what = "standard input" if path == "-" else show(os.fspath(path))
    try:
        with open(
            0 if path == "-" else path, encoding="utf-8-sig", errors="replace", closefd=path != "-"
        ) as file:
            yield from _ads(file)
    except OSError as error:
        raise FormatError(f"cannot read {what}: {error.strerror}") from None
    except (ClassAdError, ValueError, RecursionError) as error:
        raise FormatError(f"{what} does not hold ads as -long or -json prints them: {error}") from None


def _ads(file: io.TextIOBase) -> Iterator[ClassAd]:
    lines = enumerate(iter(lambda: file.readline(MAX_LINE_CHARS), ""), 1)
    number, first = next(((number, line) for number, line in lines if line.strip()), (0, ""))
    if not first.lstrip().startswith(("[", "{")):
        return _long_ads(chain([(number, first)], lines))
    text = first + file.read()
    is_json = re.match(r'\s*(?:\[\s*[{\]]|\{\s*")', text)
    return _json_ads(text) if is_json else _new_ads(text)


def _long_ads(lines: Iterable[tuple[int, str]]) -> Iterator[ClassAd]:
    found: dict[str, Value | Expr] = {}
    for number, raw_line in lines:
        line = raw_line.strip()
        if not line or line.startswith(("***", "-- ")):
            if found:
                yield ClassAd(found)
            found = {}
        else:
            try:
                found.update((_known_line if len(line) <= _LONGEST_CACHED else _line)(line))
            except ClassAdError as error:
                raise ClassAdError(f"line {number}{str(error).removeprefix('line 1')}") from None
    if found:
        yield ClassAd(found)


def _line(line: str) -> list[tuple[str, Value | Expr]]:
    name, _, value = line.partition(" = ")
    # Most lines that differ from one ad to the next are dates and sizes.
    if name.isidentifier() and value.isascii() and value.isdigit() and len(value) < 19 and value[0] != "0":
        return [(name, int(value))]
    return [pair for ad in parse_long(line) for pair in ad.pairs()]


_known_line = lru_cache(maxsize=4096)(_line)


def _json_ads(text: str) -> Iterator[ClassAd]:
    """An array of objects, or objects one after another."""
    decoder, gap, place = json.JSONDecoder(), re.compile(r"\s*"), 0
    while (skipped := gap.match(text, place)) and skipped.end() < len(text):
        found, place = decoder.raw_decode(text, skipped.end())
        for each in found if isinstance(found, list) else [found]:
            ad = _from_json(each)
            if not isinstance(ad, ClassAd):
                raise ClassAdError(f"{str(each)[:40]!r} is not an object")
            yield ad


def _from_json(value: object) -> Value | Expr:
    match value:
        case dict():
            return ClassAd({name: _from_json(each) for name, each in value.items()})
        case list():
            return [_from_json(each) for each in value]  # type: ignore[misc]
        case str() if written := _JSON_EXPRESSION.fullmatch(value):
            return simplest(parse(written[1]))
        case str() | int() | float():
            return value
    return UNDEFINED


def _new_ads(text: str) -> Iterator[ClassAd]:
    depth = start = 0
    for token in _BRACKETS.finditer(text):
        if token[0] == "[":
            start = start if depth else token.start()
            depth += 1
        elif token[0] == "]" and not (depth := depth - 1):
            ad = parse(text[start : token.end()]).evaluate()
            assert isinstance(ad, ClassAd)
            yield ad
    if depth:
        raise ClassAdError("its square brackets do not pair up")
