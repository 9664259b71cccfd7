"""Syntax tree to text, spaced as HTCondor spaces it."""

import enum
import math
import re
import time

from roost.formats.classad import syntax
from roost.formats.classad.syntax import Node
from roost.formats.classad.values import AbsTime, RelTime, Scalar, to_bytes

_ESCAPES = {
    character: "\\" + letter for character, letter in zip("\a\b\f\n\r\t\v\\\"'", "abfnrtv\\\"'", strict=True)
}
_RESERVED = frozenset({"error", "false", "is", "isnt", "true", "undefined"})
_WORD_OPERATORS = {"=?=": "is", "=!=": "isnt"}


class Style(enum.Enum):
    NORMAL = enum.auto()
    """As OLD, but with escapes in strings and every digit of a real: `parse` reads it back exactly."""
    OLD = enum.auto()
    """As `condor_q -long` prints."""
    NEW = enum.auto()
    """As HTCondor's library and Python bindings print: `is`, `1.500000000000000E+00`, only ASCII."""
    PRETTY = enum.auto()
    """As NEW, with a line for each attribute of an ad and each item of a list."""


_LIBRARY = (Style.NEW, Style.PRETTY)


def quote(text: str) -> str:
    """The string literal that `parse` reads as `text`."""
    return _quote(text, '"', Style.NORMAL)


def print_name(name: str) -> str:
    if name.isascii() and name.isidentifier() and name.lower() not in _RESERVED:
        return name
    return _quote(name, "'", Style.NORMAL)


def print_tree(node: Node, style: Style, indent: int = 0) -> str:
    match node:
        case syntax.Literal(value):
            return print_scalar(value, style)
        case syntax.Name(name):
            return print_name(name)
        case syntax.Chain(operators, operands):
            words = [print_tree(operands[0], style, indent)]
            for operator, operand in zip(operators, operands[1:], strict=True):
                words.append(_WORD_OPERATORS.get(operator, operator) if style in _LIBRARY else operator)
                words.append(print_tree(operand, style, indent))
            return " ".join(words)
        case syntax.Parens(inner):
            return f"({print_tree(inner, style, indent)})"
        case syntax.Select(base, name):
            gap = " " if isinstance(base, syntax.Literal) else ""  # "1.x" would read as a faulty number.
            return f"{print_tree(base, style, indent)}{gap}.{print_name(name)}"
        case syntax.RootName(name):
            return "." + print_name(name)
        case syntax.Subscript(base, key):
            return f"{print_tree(base, style, indent)}[{print_tree(key, style, indent)}]"
        case syntax.Unary(operator, operand):
            return f" {operator}{print_tree(operand, style, indent)}"
        case syntax.Fallback(first, default):
            return f"{print_tree(first, style, indent)} ?: {print_tree(default, style, indent)}"
        case syntax.Conditional(branches, otherwise):
            steps = [
                f"{print_tree(test, style, indent)} ? {print_tree(then, style, indent)} : "
                for test, then in branches
            ]
            return "".join(steps) + print_tree(otherwise, style, indent)
        case syntax.Call(name, arguments):
            return f"{print_name(name)}({','.join([print_tree(each, style, indent) for each in arguments])})"
        case syntax.ListOf(items) if style is Style.PRETTY:
            return _block("{}", ",", [print_tree(each, style, indent + 6) for each in items], indent, 3)
        case syntax.ListOf(items):
            return "{ " + ",".join([print_tree(each, style) for each in items]) + " }"
        case syntax.Record(attributes):
            if style is not Style.NORMAL:
                attributes = tuple(sorted(attributes, key=lambda attribute: library_order(attribute[0])))
            lines = [
                f"{print_name(name)} = {print_tree(each, style, indent + 8)}" for name, each in attributes
            ]
            return (
                _block("[]", "; ", lines, indent, 4) if style is Style.PRETTY else f"[ {'; '.join(lines)} ]"
            )


def library_order(name: str) -> tuple[int, str]:
    """The order in which HTCondor's library holds an ad's attributes."""
    return len(name), name.lower()


def _block(brackets: str, separator: str, lines: list[str], indent: int, step: int) -> str:
    margin = "\n" + " " * (indent + step)
    return (
        margin
        + brackets[0]
        + separator.join(margin + " " * step + line for line in lines)
        + margin
        + brackets[1]
    )


def print_scalar(value: Scalar, style: Style) -> str:
    if isinstance(value, str):
        return _quote(value, '"', style)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return _print_real(value, style)
    if isinstance(value, AbsTime):
        return f'absTime("{print_abstime(value)}")'
    if isinstance(value, RelTime):
        return f'relTime("{print_reltime(value)}")'
    return str(value)


def print_abstime(value: AbsTime) -> str:
    hours, minutes = divmod(abs(value.offset) // 60, 60)
    zone = f"{'+' if value.offset > 0 else '-'}{hours:02}:{minutes:02}"
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(value.seconds + value.offset)) + zone


def print_reltime(value: RelTime) -> str:
    fraction, whole = math.modf(abs(value.seconds))
    minutes, seconds = divmod(int(whole), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    text = f"{seconds + fraction:02g}"
    if days:
        text = f"{days}+{hours:02}:{minutes:02}:{text}"
    elif hours:
        text = f"{hours:02}:{minutes:02}:{text}"
    elif minutes:
        text = f"{minutes:02}:{text}"
    return "-" + text if value.seconds < 0 else text


def _print_real(value: float, style: Style) -> str:
    if math.isnan(value):
        return 'real("NaN")'
    if math.isinf(value):
        return 'real("INF")' if value > 0 else 'real("-INF")'
    if style in _LIBRARY and value:
        return f"{value:.15E}"
    text = f"{value:.16G}"
    if style is Style.NORMAL and float(text) != value:
        text = f"{value:.17G}"
    return text if "." in text or "E" in text else text + ".0"


def _quote(text: str, mark: str, style: Style) -> str:
    if style is Style.OLD:
        return mark + text.replace(mark, "\\" + mark) + mark
    unprintable = r"[^ -~]" if style in _LIBRARY else r"[\x00-\x1f\x7f-\x9f]"
    return mark + re.sub(rf"[\\{mark}]|{unprintable}", _escape, text) + mark


def _escape(character: re.Match[str]) -> str:
    return _ESCAPES.get(character[0]) or "".join(f"\\{byte:03o}" for byte in to_bytes(character[0]))
