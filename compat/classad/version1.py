"""HTCondor's first `classad` module, in which Python's operators build expressions."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from typing import Any

from roost.compat.classad import objects, text
from roost.compat.classad.errors import (
    ClassAdEnumError,
    ClassAdEvaluationError,
    ClassAdException,
    ClassAdInternalError,
    ClassAdOSError,
    ClassAdParseError,
    ClassAdTypeError,
    ClassAdValueError,
)
from roost.compat.classad.objects import from_python
from roost.compat.classad.text import ParserType as Parser
from roost.compat.classad.text import Source, lastError, quote, unquote, version
from roost.formats import classad as language
from roost.formats.classad import ERROR, Expr, registry, syntax
from roost.formats.classad.core import tree_of
from roost.formats.classad.syntax import PRECEDENCE, Node

__all__ = [
    "Attribute",
    "ClassAd",
    "ClassAdEnumError",
    "ClassAdEvaluationError",
    "ClassAdException",
    "ClassAdInternalError",
    "ClassAdOSError",
    "ClassAdParseError",
    "ClassAdTypeError",
    "ClassAdValueError",
    "ExprTree",
    "Function",
    "Literal",
    "Parser",
    "Value",
    "lastError",
    "parse",
    "parseAds",
    "parseNext",
    "parseOld",
    "parseOldAds",
    "parseOne",
    "quote",
    "register",
    "unquote",
    "version",
]


class Value(enum.IntEnum):
    Error = 1
    Undefined = 2

    def __bool__(self) -> bool:
        return self is Value.Error

    def __str__(self) -> str:
        return self.name


def _operator(symbol: str, reflected: bool = False) -> Callable[[ExprTree, object], Any]:
    def build(self: ExprTree, other: object) -> ExprTree:
        operands = self.unwrap().tree, tree_of(from_python(other))
        return self.wrap(Expr(_join(symbol, *(reversed(operands) if reflected else operands))), self._scope)

    return build


def _join(symbol: str, left: Node, right: Node) -> Node:
    level = PRECEDENCE[symbol]
    right = _bracketed(right, level)
    if isinstance(left, syntax.Chain) and PRECEDENCE[left.operators[0]] == level:
        return syntax.Chain((*left.operators, symbol), (*left.operands, right))
    return syntax.Chain((symbol,), (_bracketed(left, level), right))


def _bracketed(node: Node, level: int) -> Node:
    """In parentheses if its text would otherwise come apart beside an operator of this level."""
    loose = isinstance(node, syntax.Chain) and PRECEDENCE[node.operators[0]] <= level
    return syntax.Parens(node) if loose or isinstance(node, syntax.Conditional) else node


class ExprTree(objects.ExprTree):
    """An expression that remembers the ad it came from."""

    and_, or_, is_, isnt_ = map(_operator, ("&&", "||", "=?=", "=!="))
    __eq__ = _operator("==")
    __ne__ = _operator("!=")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __and__, __rand__ = _operator("&"), _operator("&", reflected=True)
    __or__, __ror__ = _operator("|"), _operator("|", reflected=True)
    __xor__, __rxor__ = _operator("^"), _operator("^", reflected=True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", reflected=True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", reflected=True)
    __hash__ = object.__hash__

    def sameAs(self, expr: objects.ExprTree) -> bool:
        """Whether the two are written alike."""
        return self.unwrap() == expr.unwrap()

    def __bool__(self) -> bool:
        value = self.eval()
        if value is Value.Error:
            raise ClassAdEvaluationError("Unable to evaluate expression.")
        return bool(value)

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def _number(self) -> int | float | str:
        value = self._evaluate()
        if not isinstance(value, int | float | str):
            raise ClassAdValueError("Unable to convert expression to numeric type.")
        return value

    def __getitem__(self, index: Any) -> Any:
        value = self.eval()
        if not isinstance(value, list | str | ClassAd):
            raise ClassAdValueError("ClassAd expression is unsubscriptable.")
        return value[index]


class ClassAd(objects.ClassAd):
    _tree_type = ExprTree
    _undefined = Value.Undefined
    _error = Value.Error
    _zone = None
    _lends_scope = True


ExprTree._ad_type = ClassAd


def Attribute(name: str) -> ExprTree:
    """A reference to the attribute of this name."""
    return ExprTree.wrap(Expr(syntax.Name(name)))


def Function(name: str, *args: object) -> ExprTree:
    """A call of the function of this name."""
    return ExprTree.wrap(Expr(syntax.Call(name, tuple(tree_of(from_python(argument)) for argument in args))))


def Literal(obj: object) -> ExprTree:
    """A Python value, or the value of an expression, as an expression."""
    return obj.simplify() if isinstance(obj, ExprTree) else ExprTree.wrap(Expr(tree_of(from_python(obj))))


def register(function: Callable[..., object], name: str | None = None) -> None:
    """Let expressions in this process call a Python function. If it raises, the call gives Error."""

    def call(*arguments: language.Value) -> language.Value:
        try:
            result = from_python(function(*(ClassAd._to_python(argument, None) for argument in arguments)))
        except Exception:
            return ERROR
        return result.evaluate() if isinstance(result, Expr) else result

    registry.builtin(name or function.__name__, variadic=True)(call)


def parseAds(input: Source, parser: Parser = Parser.Auto) -> Iterator[ClassAd]:
    """Each ad in the input."""
    return (ClassAd.wrap(ad.unwrap()) for ad in text.parseAds(input, parser))


def parseOne(input: Source, parser: Parser = Parser.Auto) -> ClassAd:
    """All the ads in the input, merged into one."""
    return ClassAd.wrap(text.parseOne(input, parser).unwrap())


def parseNext(input: Source, parser: Parser = Parser.Auto) -> ClassAd:
    """The first ad in the input. Raises StopIteration if there is none."""
    return next(parseAds(input, parser))


def parse(input: Source) -> ClassAd:
    return parseOne(input, Parser.New)


def parseOld(input: Source) -> ClassAd:
    return parseOne(input, Parser.Old)


def parseOldAds(input: Source) -> Iterator[ClassAd]:
    return parseAds(input, Parser.Old)
