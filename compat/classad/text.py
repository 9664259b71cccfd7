"""Reading ads from strings and files, and quoting strings."""

import enum
import io
from collections.abc import Iterable, Iterator
from typing import IO

from roost.compat.classad.errors import ClassAdParseError
from roost.compat.classad.objects import ClassAd, parse_expression
from roost.formats import HTCONDOR_VERSION
from roost.formats.classad import ClassAdError, Style, parse_long, syntax, unparse
from roost.formats.classad.parser import ends_record

Source = str | IO[str] | Iterable[str]


class ParserType(enum.IntEnum):
    Auto = -1
    Old = 0
    New = 3


def parseAds(input: Source, parser: ParserType = ParserType.Auto) -> Iterator[ClassAd]:
    """Each ad in the input. Ads in the old format are separated by blank lines."""
    stream = _stream(input)
    return iter(lambda: parseNext(stream, parser), None)


def parseOne(input: Source, parser: ParserType = ParserType.Auto) -> ClassAd:
    """All the ads in the input, merged into one."""
    merged = ClassAd()
    for ad in parseAds(input, parser):
        merged.unwrap().update(ad.unwrap())
    return merged


def parseNext(input: Source, parser: ParserType = ParserType.Auto) -> ClassAd | None:
    """The first ad in the input, or None. A file is left just after that ad."""
    stream = _stream(input)
    while first := stream.read(1):
        if first.isspace() or first == "\ufeff":
            continue
        if parser == ParserType.New or (parser == ParserType.Auto and first in "[/"):
            return _read_new(first, stream)
        if ad := _read_old(first, stream):
            return ad
    return None


def _stream(source: Source) -> IO[str]:
    if hasattr(source, "read"):
        return source  # type: ignore[return-value]
    return io.StringIO(
        source if isinstance(source, str) else "\n".join(line.removesuffix("\n") for line in source)
    )


def _read_new(first: str, stream: IO[str]) -> ClassAd | None:
    characters = [first]
    for character in iter(lambda: stream.read(1), ""):
        characters.append(character)
        if character == "]" and ends_record("".join(characters)):
            break
    only_comments = first == "/" and "[" not in characters
    return None if only_comments else ClassAd("".join(characters))


def _read_old(first: str, stream: IO[str]) -> ClassAd | None:
    lines = [first + stream.readline()]
    while (line := stream.readline()).strip() and not line.startswith("***"):
        lines.append(line)
    try:
        ads = parse_long("".join(lines))
    except ClassAdError as error:
        raise ClassAdParseError(f"Unable to parse input into a ClassAd: {error}") from None
    return ClassAd.wrap(ads[0]) if ads else None


def quote(input: str) -> str:
    """The string as a literal, for use in an expression."""
    return unparse(input, Style.NEW)


def unquote(input: str) -> str:
    """The inverse of `quote`."""
    match parse_expression(input).tree:
        case syntax.Literal(str(text)):
            return text
    raise ClassAdParseError("String does not parse to a ClassAd string literal")


def lastError() -> str:
    """Always empty: here the exception itself says what went wrong."""
    return ""


def version() -> str:
    """That of the `htcondor` modules."""
    return ".".join(map(str, HTCONDOR_VERSION))
