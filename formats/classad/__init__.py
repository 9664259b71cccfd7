"""HTCondor's ClassAd language. See docs/classads.md."""

from roost.formats.classad.core import (
    ClassAd,
    Code,
    Expr,
    Stored,
    Value,
    from_stored,
    parse,
    parse_old,
    to_stored,
    unparse,
)
from roost.formats.classad.jsonform import format_json
from roost.formats.classad.longform import format_long, parse_long
from roost.formats.classad.printer import Style, quote
from roost.formats.classad.syntax import Node
from roost.formats.classad.values import ERROR, UNDEFINED, AbsTime, ClassAdError, RelTime


def _compile(tree: Node) -> Code:
    # Imported late, since many commands never evaluate anything.
    from roost.formats.classad.compiler import compile_tree

    return compile_tree(tree)


Expr.compile = _compile
