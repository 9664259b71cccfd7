"""The NAME=EXPR of `roost edit` and `roost rerun --set`."""

from collections import Counter

from roost.events.errors import RoostError
from roost.formats.classad import ClassAdError, Expr, Value, parse
from roost.formats.classad.core import simplest


def assignments(texts: list[str]) -> dict[str, Value | Expr]:
    pairs = list(map(_assignment, texts))
    for name, times in Counter(name.lower() for name, _ in pairs).items():
        if times > 1:
            raise RoostError(f"{name} is set {times} times, and takes one value")
    return dict(pairs)


def _assignment(text: str) -> tuple[str, Value | Expr]:
    """A size or a time stays text, which the client reads."""
    # Imported late, since the other commands that steer jobs need no submit language.
    from roost.formats.submit.commands import AMOUNTS

    name, equals, value = text.partition("=")
    name = name.strip().removeprefix("+")
    if not equals:
        raise RoostError(f"{text!r} is not of the form NAME=EXPR")
    if amount := AMOUNTS.get(name.lower()):
        return amount[0], value
    try:
        return name, simplest(parse(value))
    except ClassAdError as error:
        raise RoostError(f"the value of {name} is not a ClassAd expression: {error}") from None
