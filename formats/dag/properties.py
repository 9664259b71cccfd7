"""The commands that set properties of a node. Each gives the node's name and the fields that it sets."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from roost.formats.dag.model import Script
from roost.formats.dag.words import Words, first_word, integer, keyword, natural
from roost.formats.errors import FormatError, show

Properties: TypeAlias = tuple[str, dict[str, Any]]

# A variable's key among a node's properties is this, and then its name in lower case.
VARIABLE = "$"

_PAIR = re.compile(
    r"""\s*(\+?[\w.]+)\s*=\s*(?:"((?:[^"\\]++|\\.)*+)"|'([^']*)'(?!\S)|([^\s"'\u201c\u201d\u2018]+)(?!\S))"""
)
_ESCAPE = re.compile(r'\\(["\\])')
_PLACEMENT = re.compile(r"(prepend|append)\s+(?![\s=])", re.IGNORECASE)


class Variable(NamedTuple):
    name: str
    value: str
    is_appended: bool | None


def _vars(text: str) -> Properties:
    node, text = first_word(text)
    placement = _PLACEMENT.match(text)
    is_appended = placement[1].lower() == "append" if placement else None
    position = placement.end() if placement else 0
    variables: dict[str, Variable] = {}
    while position < len(text) or not variables:
        pair = _PAIR.match(text, position)
        if not pair:
            raise FormatError(
                f'{show(text[position:].strip())} is not of the form name="value". '
                'Use straight double quotes, and write \\" for one inside the value'
            )
        name, quoted, single_quoted, bare = pair.groups("")
        if name.lower().startswith("queue"):
            raise FormatError(f"a variable's name cannot begin with queue, as {show(name)} does")
        name = f"MY.{name[1:]}" if name.startswith("+") else name
        value = _ESCAPE.sub(r"\1", quoted) if "\\" in quoted else quoted or single_quoted or bare
        variables[VARIABLE + name.lower()] = Variable(name, value, is_appended)
        position = pair.end()
    return node, variables


def _script(text: str) -> Properties:
    # Quotes mean nothing on a SCRIPT line: the script gets them as they are.
    words = text.split()
    options: dict[str, Any] = {}
    while len(words) > 2 and keyword(words[0]) in ("DEFER", "DEBUG"):
        option, first, second, *words = words
        if keyword(option) == "DEFER":
            options |= {"defer_status": integer(first), "defer_seconds": natural(second)}
        elif second.lower() in ("stdout", "stderr", "all"):
            options |= {"debug_file": first, "debug_streams": second.lower()}
        else:
            raise FormatError(f"DEBUG takes a file and then STDOUT, STDERR or ALL, not {show(second)}")
    if len(words) < 3 or words[0].lower() not in ("pre", "post", "hold"):
        raise FormatError("write PRE, POST or HOLD, then the node, then the program and its arguments")
    return words[1], {words[0].lower(): Script(words[2:], **options)}


def _retry(words: Words) -> dict[str, Any]:
    properties = {"retries": natural(words.take("the number of retries"))}
    if words.accept("UNLESS-EXIT"):
        properties["unless_exit"] = integer(words.take("the code after UNLESS-EXIT"))
    return properties


def _abort(words: Words) -> dict[str, Any]:
    code = integer(words.take("the exit code"))
    returned = integer(words.take("the code after RETURN")) if words.accept("RETURN") else None
    if returned is not None and not 0 <= returned <= 255:
        raise FormatError(f"RETURN takes a code from 0 to 255, not {returned}")
    return {"abort_on": code, "abort_return": returned}


def _pre_skip(words: Words) -> dict[str, Any]:
    code = integer(words.take("the exit code"))
    if not 1 <= code <= 255:
        raise FormatError(f"the exit code must be from 1 to 255, not {code}")
    return {"pre_skip": code}


def _tolerance(words: Words) -> dict[str, Any]:
    text = words.take("the number or share of jobs that may fail")
    amount, is_percentage = natural(text.removesuffix("%")), text.endswith("%")
    if is_percentage and amount > 100:
        raise FormatError(f"{text} is more than all of the node's jobs")
    fails_fast = True if words.accept("FAIL-FAST") else False if words.accept("WAIT") else None
    return {"tolerance": amount, "tolerance_is_percentage": is_percentage, "fails_fast": fails_fast}


def _after_node(read: Callable[[Words], dict[str, Any]]) -> Callable[[str], Properties]:
    def properties(text: str) -> Properties:
        words = Words(text)
        found = words.take("the node's name"), read(words)
        words.end()
        return found

    return properties


PROPERTIES: dict[str, Callable[[str], Properties]] = {
    "VARS": _vars,
    "SCRIPT": _script,
    "RETRY": _after_node(_retry),
    "ABORT-DAG-ON": _after_node(_abort),
    "TOLERANCE": _after_node(_tolerance),
    "PRE-SKIP": _after_node(_pre_skip),
    "PRIORITY": _after_node(lambda words: {"priority": integer(words.take("the priority"))}),
    "CATEGORY": _after_node(lambda words: {"category": words.take("the category")}),
    "DONE": _after_node(lambda _: {"done": True}),
}
