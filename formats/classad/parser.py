"""Text to syntax tree.

The two syntaxes differ only inside quotes. The new one has C's escapes. The old one, that of submit files
and of `condor_q -long`, keeps every backslash but one that stands before a quote.
"""

import re
from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import NoReturn, TypeVar

from roost.formats.classad import syntax
from roost.formats.classad.syntax import PRECEDENCE, Node
from roost.formats.classad.values import (
    ERROR,
    INT_MAX,
    INT_MIN,
    MAX_CHARACTERS,
    MAX_NESTING,
    MAX_TOKENS,
    UNDEFINED,
    ClassAdError,
    Scalar,
    from_bytes,
    to_bytes,
)

_Item = TypeVar("_Item")

_TOKEN = r"""(?sx) (?: \s++ | //[^\n]*+ | /\*.*?\*/ )*+
    (?: (?P<word> [A-Za-z_]\w*+ )
      | (?P<number> \.?\d (?: [eE][+-]\d | [\w.] )*+ )
      | (?P<string> %s ) | (?P<quoted> %s )
      | (?P<unclosed> (?: ["'] | /\* ) .* )
      | (?P<symbol> =[?!]= | >>> | [<>=!]= | << | >> | && | \|\| | \?\s*+: | . )
      | (?P<end> \Z ) )"""
_NEW_QUOTES = r"Q (?: [^Q\\]++ | \\. )*+ Q"
# A backslash and a quote at the very end close the string, as in "C:\dir\".
_OLD_QUOTES = r"Q (?: [^Q\\]++ | \\Q(?!\s*\Z) | \\ )*+ Q"

_KEYWORDS: dict[str, Scalar] = {"true": True, "false": False, "undefined": UNDEFINED, "error": ERROR}
_WORD_OPERATORS = {"is": "=?=", "isnt": "=!="}
_ESCAPES = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
TOO_LONG = f"the expression is longer than the limit of {MAX_CHARACTERS:,} characters"
_TOO_DEEP = f"the expression is nested deeper than the limit of {MAX_NESTING} levels"
_HINTS = {
    "=": "; write == to compare",
    "and": "; write &&",
    "or": "; write ||",
    "$": "; a macro was not expanded",
    "\N{LEFT DOUBLE QUOTATION MARK}": '; write a plain "',
}


def parse_tree(text: str, *, old: bool = False) -> Node:
    if len(text) > MAX_CHARACTERS:
        raise ClassAdError(TOO_LONG)
    parser = _Parser(text, old)
    tree = parser.expression()
    if parser.kind != "end":
        parser.expected("an operator or the end")
    # In `((a * b + c) * d + e)`, the operators deepen the tree only after the parser has left each bracket.
    if len(text) > 2 * MAX_NESTING and syntax.height(tree) > 2 * MAX_NESTING:
        raise ClassAdError(_TOO_DEEP)
    return tree


def ends_record(text: str) -> bool:
    """Whether the last character of `text` closes the `[` that its first ad opens."""
    tokens = [token for token in _token_pattern(False).finditer(text) if token["symbol"] in ("[", "]")]
    depth = sum(1 if token["symbol"] == "[" else -1 for token in tokens)
    return depth <= 0 and bool(tokens) and tokens[-1].end() == len(text)


@cache
def _token_pattern(old: bool) -> re.Pattern[str]:
    quotes = _OLD_QUOTES if old else _NEW_QUOTES
    return re.compile(_TOKEN % (quotes.replace("Q", '"'), quotes.replace("Q", "'")), re.ASCII)


def _unescape(escape: re.Match[bytes]) -> bytes:
    octal, character = escape.groups()
    return bytes([int(octal, 8) if octal else _ESCAPES.get(character[0], character[0])])


class _Parser:
    """Precedence climbing, with `kind` and `text` describing the next token."""

    def __init__(self, source: str, old: bool) -> None:
        self.source = source
        self.old = old
        self.depth = 0
        # The two differ only at a backslash, and to compile a second pattern would slow a short script.
        pattern = _token_pattern(old and "\\" in source)
        tokens = list(islice(pattern.finditer(source), MAX_TOKENS + 3))
        if len(tokens) > MAX_TOKENS + 2:
            raise ClassAdError(f"the expression has more than the limit of {MAX_TOKENS:,} words and symbols")
        self.tokens = iter(tokens)
        self.advance()

    def advance(self) -> None:
        token = next(self.tokens)
        assert token.lastgroup
        self.kind: str = token.lastgroup
        self.text: str = token[self.kind]
        self.offset: int = token.start(self.kind)
        if self.kind == "word" and self.text.lower() in _WORD_OPERATORS:
            self.kind, self.text = "symbol", _WORD_OPERATORS[self.text.lower()]
        elif self.kind == "unclosed":
            self.fail(f"this {'comment' if self.text[0] == '/' else 'quote'} is never closed")
        elif self.text.startswith("?") and self.text.endswith(":"):
            self.text = "?:"

    def accept(self, symbol: str) -> bool:
        if self.text != symbol:
            return False
        self.advance()
        return True

    def require(self, symbol: str) -> None:
        if not self.accept(symbol):
            self.expected(repr(symbol))

    def fail(self, cause: str) -> NoReturn:
        line = self.source.count("\n", 0, self.offset) + 1
        column = self.offset - self.source.rfind("\n", 0, self.offset)
        raise ClassAdError(f"{f'line {line}, ' if line > 1 else ''}column {column}: {cause}")

    def expected(self, what: str) -> NoReturn:
        found = "the end" if self.kind == "end" else repr(self.text[:40])
        self.fail(f"expected {what} but found {found}{_HINTS.get(self.text.lower(), '')}")

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            self.fail(_TOO_DEEP)

    def expression(self) -> Node:
        branches = []
        node = self.binary(1)
        while self.accept("?"):
            self.descend()
            branches.append((node, self.expression()))
            self.depth -= 1
            self.require(":")
            node = self.binary(1)
        return syntax.Conditional(tuple(branches), node) if branches else node

    def binary(self, lowest: int) -> Node:
        node = self.operand()
        while (level := PRECEDENCE.get(self.text, 0)) >= lowest:
            operators, operands = [], [node]
            self.descend()
            while PRECEDENCE.get(self.text) == level:
                operators.append(self.text)
                self.advance()
                operands.append(self.binary(level + 1))
            self.depth -= 1
            node = syntax.Chain(tuple(operators), tuple(operands))
        return node

    def operand(self) -> Node:
        depth = self.depth
        self.descend()
        node: Node
        if self.text in ("-", "+", "!", "~"):
            operator, offset = self.text, self.offset
            self.advance()
            if operator == "-" and self.kind == "number" and self.offset == offset + 1:
                node = self.suffixes(self.number("-"))
            else:
                node = syntax.Unary(operator, self.operand())
        else:
            node = self.suffixes(self.primary())
        self.depth = depth
        return node

    def suffixes(self, node: Node) -> Node:
        while True:
            if self.accept("."):
                node = syntax.Select(node, self.name())
            elif self.accept("["):
                node = syntax.Subscript(node, self.expression())
                self.require("]")
            elif self.accept("?:"):
                node = syntax.Fallback(node, self.operand())
            else:
                return node
            self.descend()

    def primary(self) -> Node:
        if self.kind == "number":
            return self.number("")
        if self.kind == "string":
            return syntax.Literal(self.quoted())
        if self.kind == "word" and (keyword := self.text.lower()) in _KEYWORDS:
            self.advance()
            return syntax.Literal(_KEYWORDS[keyword])
        if self.kind in ("word", "quoted"):
            name = self.name()
            if self.accept("("):
                return syntax.Call(name, self.series(self.expression, ",", ")"))
            return syntax.Name(name)
        if self.accept("("):
            inner = self.expression()
            self.require(")")
            return syntax.Parens(inner)
        if self.accept("{"):
            return syntax.ListOf(self.series(self.expression, ",", "}"))
        if self.accept("["):
            self.descend()
            return syntax.Record(self.series(self.attribute, ";", "]"))
        if not self.accept("."):
            self.expected("a value")
        return syntax.RootName(self.name())

    def series(self, item: Callable[[], _Item], separator: str, closer: str) -> tuple[_Item, ...]:
        items = []
        while not self.accept(closer):
            if separator == ";" and self.accept(";"):
                continue
            items.append(item())
            if self.text != closer:
                if not self.accept(separator):
                    self.expected(f"{separator!r} or {closer!r}")
                if separator == "," and self.text == closer:
                    self.expected("a value")
        return tuple(items)

    def attribute(self) -> tuple[str, Node]:
        name = self.name()
        self.require("=")
        return name, self.expression()

    def name(self) -> str:
        if self.kind == "quoted":
            return self.quoted()
        if self.kind != "word" or self.text.lower() in _KEYWORDS:
            self.expected("an attribute name")
        name = self.text
        self.advance()
        return name

    def quoted(self) -> str:
        kind = self.kind
        pieces: list[str] = []
        while self.kind == kind and not (self.old and pieces):
            quote, body = self.text[0], self.text[1:-1]
            if self.old:
                body = body.replace("\\" + quote, quote)
            elif "\\" in body:
                body = from_bytes(
                    re.sub(rb"(?s)\\(?:([0-3][0-7]{2}|[0-7]{1,2})|(.))", _unescape, to_bytes(body))
                )
            if "\0" in body:
                self.fail("a string cannot hold a null character")
            pieces.append(body)
            self.advance()
        return "".join(pieces)

    def number(self, sign: str) -> Node:
        text = self.text
        value: int | float
        if text.isdigit():
            if text.startswith("0") and text != "0":
                self.fail(f"{text[:40]} starts with a zero; drop the zero, or put it in quotes to keep it")
            if len(text) > 19 or not INT_MIN <= (value := int(sign + text)) <= INT_MAX:
                self.fail(f"{text[:40]} does not fit in a 64-bit integer; write it as a real or in quotes")
        elif re.fullmatch(r"(?:\d*+\.)?\d++(?:[eE][+-]?\d+)?", text):
            value = float(sign + text)
        else:
            self.fail(f"{text[:40]!r} is not a number; numbers have no units here, and text needs quotes")
        self.advance()
        return syntax.Literal(value)
