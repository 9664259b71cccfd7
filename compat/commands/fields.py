"""One value of an ad as text: an argument of `-af`, or a `-format` with its printf conversion."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from roost.compat.commands.restrictions import expression
from roost.compat.commands.terminal import date, duration, number
from roost.events.errors import RoostError
from roost.formats.classad import UNDEFINED, ClassAd, Expr, Style, Value, parse, unparse
from roost.formats.classad.syntax import Name

_CONVERSION = re.compile(
    r"(?P<before>(?:[^%]|%%)*)%(?!%)(?P<flags>[-+ #0]*)(?P<width>[0-9]{0,4})(?P<precision>\.[0-9]{0,4})?"
    r"[hlLqjz]*(?P<letter>.?)(?P<after>.*)",
    re.DOTALL,
)
_ESCAPE = re.compile(r"""\\([abfnrtv\\'"]|[0-7]{1,3}|x[0-9a-fA-F]{1,2})""")
_LAST_DATE = 2**37


class Field(NamedTuple):
    heading: str
    expr: Expr
    text: Callable[[ClassAd], str]


def auto_field(source: str, letters: str) -> Field:
    expr = expression(source)
    show: Callable[[Expr, ClassAd], str]
    show = _raw if "r" in letters or "o" in letters else _quoted if "V" in letters else _plain
    if kind := next((letter for letter in letters if letter in "TY"), None):
        show = partial(_as_time, kind)
    label = f"{source} = " if "l" in letters else ""
    return Field(source, expr, lambda ad: label + show(expr, ad))


def id_field(letters: str) -> Field:
    form = "{:4}.{:<3}" if "h" in letters else "ID = {}.{}" if "l" in letters else "{}.{}"
    return Field(
        " ID",
        parse("{ClusterId, ProcId}"),
        lambda ad: form.format(number(ad, "ClusterId"), number(ad, "ProcId")),
    )


def printf_field(form: str, source: str) -> Field:
    """It prints nothing, not even the text around it, for a value that its conversion cannot take."""
    expr = expression(source)
    show, width = printf(form, expr)
    return Field("", expr, lambda ad: " " * width if (text := show(ad)) is None else text)


def printf(form: str, expr: Expr) -> tuple[Callable[[ClassAd], str | None], int]:
    """An ad's text, which is None for a value that the conversion cannot take; and the conversion's width."""
    form = _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), form)
    found = _CONVERSION.fullmatch(form)
    if not found:
        return lambda _: form.replace("%%", "%"), 0
    if found["letter"] not in set("diuoxXceEfFgGsvVrRTY"):
        raise RoostError(f"-format {form!r} has no conversion that is known, such as %s, %d, %f or %v")
    before, after = found["before"].replace("%%", "%"), found["after"].replace("%%", "%")
    spec = f"%{found['flags']}{found['width']}{found['precision'] or ''}"

    def text(ad: ClassAd) -> str | None:
        converted = _convert(spec, found["letter"], expr, ad)
        return None if converted is None else before + converted + after

    return text, int(found["width"] or 0)


def _convert(spec: str, letter: str, expr: Expr, ad: ClassAd) -> str | None:
    if show := {"v": _plain, "V": _quoted, "r": _raw, "R": _raw}.get(letter):
        return f"{spec}s" % show(expr, ad)
    value = expr.evaluate(ad)
    if letter == "s":
        if isinstance(value, str):
            return f"{spec}s" % value
        is_attribute = isinstance(expr.tree, Name) and str(expr) in ad
        return f"{spec}s" % _raw(expr, ad) if is_attribute else None
    if not isinstance(value, int | float):
        return None
    if letter in "eEfFgG":
        return f"{spec}{letter}" % value
    if not math.isfinite(value):
        return None
    whole = int(value)
    if letter == "T":
        return f"{spec}s" % f"{duration(whole):>12}"
    if letter == "Y":
        return f"{spec}s" % date(whole) if 0 <= whole < _LAST_DATE else None
    if letter == "c":
        return f"{spec}c" % (whole % 256)
    return f"{spec}{letter}" % (whole if letter in "di" else whole % 2**64)


def _as_time(letter: str, expr: Expr, ad: ClassAd) -> str:
    return (_convert("%", letter, expr, ad) or _plain(expr, ad)).strip()


def _plain(expr: Expr, ad: ClassAd) -> str:
    value = expr.evaluate(ad)
    return value if isinstance(value, str) else _old(value)


def _quoted(expr: Expr, ad: ClassAd) -> str:
    return _old(expr.evaluate(ad))


def _raw(expr: Expr, ad: ClassAd) -> str:
    return _old(ad.get(str(expr), UNDEFINED) if isinstance(expr.tree, Name) else expr)


def _old(value: Value | Expr) -> str:
    return unparse(value, Style.OLD)
