"""Whole ads, in the forms of `-long`, `-json`, `-jsonl`, `-xml` and `-long:new`."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from roost.formats.classad import ERROR, UNDEFINED, ClassAd, Style, format_json, format_long, syntax, unparse
from roost.formats.classad.core import tree_of
from roost.formats.classad.printer import print_scalar, print_tree

_XML_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class Form(NamedTuple):
    text: Callable[[ClassAd], str]
    opening: str = ""
    between: str = ""
    closing: str = ""


def _xml(ad: ClassAd) -> str:
    members = (f'    <a n="{name}">{_xml_value(tree_of(value))}</a>\n' for name, value in ad.items())
    return f"<c>\n{''.join(members)}</c>\n"


def _xml_value(node: syntax.Node) -> str:
    match node:
        case syntax.ListOf(items):
            return f"<l>{''.join(map(_xml_value, items))}</l>"
        case syntax.Literal(bool(truth)):
            return f'<b v="{"t" if truth else "f"}"/>'
        case syntax.Literal(int() | float() as number):
            tag = "i" if isinstance(number, int) else "r"
            return f"<{tag}>{print_scalar(number, Style.NEW)}</{tag}>"
        case syntax.Literal(str(text)):
            return f"<s>{text.translate(_XML_ESCAPES)}</s>"
        case syntax.Literal(value) if value in (UNDEFINED, ERROR):
            return "<un/>" if value is UNDEFINED else "<er/>"
    return f"<e>{print_tree(node, Style.NORMAL).translate(_XML_ESCAPES)}</e>"


FORMS = {
    "long": Form(lambda ad: format_long(ad) + "\n"),
    "json": Form(lambda ad: format_json(ad, keep_order=True) + "\n", "[\n", ",\n", "]\n"),
    "jsonl": Form(lambda ad: re.sub(r"\n *", "", format_json(ad, keep_order=True)) + "\n"),
    "new": Form(lambda ad: unparse(ad) + "\n", "{\n", ",\n", "}\n"),
    "xml": Form(
        _xml,
        '<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n',
        "",
        "</classads>\n",
    ),
}


def by_name(ad: ClassAd, keys: set[str] | None = None) -> ClassAd:
    """The ad in alphabetical order, with only the attributes that `keys` names in lower case."""
    names = sorted(ad, key=str.lower)
    return ClassAd({name: ad[name] for name in names if keys is None or name.lower() in keys})


def format_ads(form: Form, ads: Iterable[ClassAd], *, frame_if_empty: bool) -> Iterator[str]:
    is_first = True
    for ad in ads:
        yield (form.opening if is_first else form.between) + form.text(ad)
        is_first = False
    if not is_first:
        yield form.closing
    elif frame_if_empty or form is FORMS["xml"]:
        yield form.opening + form.closing
