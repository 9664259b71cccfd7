"""Functions that take a regular expression."""

import re
from functools import partial
from itertools import islice

from roost.formats.classad.core import Value
from roost.formats.classad.functions.lists import split_list
from roost.formats.classad.regexp import compile_regex
from roost.formats.classad.registry import builtin
from roost.formats.classad.run import Run
from roost.formats.classad.values import CHARACTERS_PER_STEP, ERROR, UNDEFINED, from_bytes, to_bytes


@builtin("regexp", str, str, str, optional=1, uses_run=True)
def _regexp(run: Run, pattern: str, text: str, options: str = "") -> Value:
    regex = compile_regex(pattern, options)
    return ERROR if regex is None else regex.occurs_in(to_bytes(text), run)


@builtin("regexpMember", str, list, str, optional=1, uses_run=True)
def _regexp_member(run: Run, pattern: str, items: list[Value], options: str = "") -> Value:
    for item in items:
        if not isinstance(item, str):
            if item is not UNDEFINED:
                return ERROR
        elif _regexp(run, pattern, item, options) is True:
            return True
    return UNDEFINED if UNDEFINED in items else False


@builtin("stringList_regexpMember", str, str, str, str, optional=2, undefined=ERROR, uses_run=True)
def _string_list_regexp_member(
    run: Run, pattern: str, text: str, delimiters: str = ", ", options: str = ""
) -> Value:
    regex = compile_regex(pattern, options)
    if regex is None:
        return ERROR
    words = split_list(text, delimiters)
    return any(regex.occurs_in(to_bytes(word), run) for word in words) if words else UNDEFINED


def _substitute(
    implied: str, run: Run, pattern: str, text: str, replacement: str, options: str = ""
) -> Value:
    """Option f keeps the text around the matches, and g goes on past the first match."""
    regex = compile_regex(pattern, options)
    if regex is None:
        return ERROR
    options = options.lower() + implied
    data = to_bytes(text)
    template = re.split(rb"\\(\d)", to_bytes(replacement))
    output, position = bytearray(), 0
    for spans in islice(regex.matches(data, run), None if "g" in options else 1):
        if "f" in options:
            output += data[position : spans[0][0]]
        position = spans[0][1]
        last_group = max(group for group, (start, _) in enumerate(spans) if start >= 0)
        for index, piece in enumerate(template):
            if index % 2:
                if int(piece) > last_group:
                    return ERROR
                piece = data[slice(*spans[int(piece)])]
            run.spend(1 + len(piece) // CHARACTERS_PER_STEP)
            output += piece
    return from_bytes(bytes(output) + (data[position:] if "f" in options else b""))


for _name, _implied in (("regexps", ""), ("replace", "f"), ("replaceAll", "fg")):
    builtin(_name, str, str, str, str, optional=1, uses_run=True)(partial(_substitute, _implied))
