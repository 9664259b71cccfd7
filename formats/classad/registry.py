"""The table of built-in functions, and the checks on arguments that they share."""

import sys
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from roost.formats.classad.core import Value
from roost.formats.classad.run import Run
from roost.formats.classad.values import ERROR, UNDEFINED, Special

_Body = TypeVar("_Body", bound=Callable[..., Value])


class Function(NamedTuple):
    body: Callable[..., Value]
    kinds: tuple[type, ...]
    fewest: int
    most: int
    undefined: Special
    uses_run: bool

    def call(self, arguments: list[Value], run: Run) -> Value:
        if not self.fewest <= len(arguments) <= self.most:
            return ERROR
        run.spend_on(arguments)
        wrong = [
            value
            for value, kind in zip(arguments, self.kinds, strict=False)
            if kind is not object and type(value) is not kind
        ]
        if wrong:
            return self.undefined if UNDEFINED in wrong and ERROR not in wrong else ERROR
        return self.body(run, *arguments) if self.uses_run else self.body(*arguments)


FUNCTIONS: dict[str, Function] = {}


def builtin(
    name: str,
    *kinds: type,
    optional: int = 0,
    variadic: bool = False,
    undefined: Special = UNDEFINED,
    uses_run: bool = False,
) -> Callable[[_Body], _Body]:
    """Enter a function that takes arguments of these `kinds`, where `object` is any value at all.

    An argument of another kind gives ERROR, except that UNDEFINED gives `undefined`.
    """

    def enter(body: _Body) -> _Body:
        most = sys.maxsize if variadic else len(kinds)
        FUNCTIONS[name.lower()] = Function(body, kinds, len(kinds) - optional, most, undefined, uses_run)
        return body

    return enter
