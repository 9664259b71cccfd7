"""HTCondor's `classad2` module. `version1` is its `classad`."""

from roost.compat.classad.errors import ClassAdException
from roost.compat.classad.objects import ClassAd, ExprTree, Value
from roost.compat.classad.text import (
    ParserType,
    lastError,
    parseAds,
    parseNext,
    parseOne,
    quote,
    unquote,
    version,
)

Parser = ParserType

__all__ = [
    "ClassAd",
    "ClassAdException",
    "ExprTree",
    "Parser",
    "ParserType",
    "Value",
    "lastError",
    "parseAds",
    "parseNext",
    "parseOne",
    "quote",
    "unquote",
    "version",
]
