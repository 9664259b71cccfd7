"""Ads in HTCondor's JSON: `condor_q -json` and `ClassAd.printJson`."""

import json
import math

from roost.formats.classad import syntax
from roost.formats.classad.core import ClassAd, tree_of
from roost.formats.classad.printer import Style, library_order, print_scalar, print_tree
from roost.formats.classad.syntax import Node
from roost.formats.classad.values import UNDEFINED


def format_json(ad: ClassAd, *, keep_order: bool = False) -> str:
    r"""One object, in which whatever JSON has no type for is the string "\/Expr(text)\/"."""
    return _json(tree_of(ad), "\n", keep_order)


def _json(node: Node, margin: str, keep_order: bool = False) -> str:
    inner = margin + "  "
    match node:
        case syntax.Record(attributes):
            ordered = attributes if keep_order else sorted(attributes, key=lambda one: library_order(one[0]))
            members = [f"{inner}{_string(name)}: {_json(value, inner)}" for name, value in ordered]
            return "{" + ",".join(members) + margin + "}"
        case syntax.ListOf(items):
            return "[" + ",".join([inner + _json(item, inner) for item in items]) + margin + "]"
        case syntax.Literal(str(text)):
            return _string(text)
        case syntax.Literal(int() | float() as number) if math.isfinite(number):
            return print_scalar(number, Style.OLD)
        case syntax.Literal(value) if value is UNDEFINED:
            return "null"
    return rf'"\/Expr({_string(print_tree(node, Style.NEW))[1:-1]})\/"'


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
