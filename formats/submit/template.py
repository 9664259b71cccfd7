"""Compiles a value with macros in it, once, into literal text, references and function calls."""

import re
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from roost.formats.errors import FormatError
from roost.formats.submit.limits import MAX_MACRO_DEPTH


class Reference(NamedTuple):
    name: "Template"
    default: "Template | None"


class Call(NamedTuple):
    function: str
    body: "Template"


Template: TypeAlias = tuple[str | Reference | Call, ...]

# $$ is matched so that it is stepped over: it belongs to match time.
_OPENING = re.compile(
    r"\$\$|\$(|ENV|INT|REAL|STRING|EVAL|SUBSTR|CHOICE|RANDOM_CHOICE|RANDOM_INTEGER|BASENAME|DIRNAME"
    r"|F[fpduwnxbqaFPDUWNXBQA]*)\("
)
_NAME = re.compile(r"[\w.]*")


@lru_cache(maxsize=1024)
def compile_template(text: str) -> Template:
    closing: dict[int, int] = {}
    opened = []
    for parenthesis in re.finditer(r"[()]", text):
        if parenthesis[0] == "(":
            opened.append(parenthesis.end())
        elif opened:
            closing[opened.pop()] = parenthesis.start()
    return _compile(text, 0, len(text), closing, 0)


def _compile(text: str, start: int, end: int, closing: dict[int, int], depth: int) -> Template:
    if depth > MAX_MACRO_DEPTH:
        raise FormatError(f"macros nest more than {MAX_MACRO_DEPTH} deep")
    parts: list[str | Reference | Call] = []
    position = start
    while opening := _OPENING.search(text, position, end):
        position = opening.end()
        if opening[1] is None or position not in closing:
            continue
        body = _compile(text, position, closing[position], closing, depth + 1)
        macro = Call(opening[1], body) if opening[1] else _reference(body)
        if macro is None:
            parts += [text[start:position], *body, ")"]
        else:
            parts += [text[start : opening.start()], macro]
        start = position = closing[position] + 1
    return tuple(part for part in (*parts, text[start:end]) if part)


def _reference(body: Template) -> Reference | None:
    """Nothing if the body cannot be a name, as in a shell's $(ls -l), which stays as it is."""
    for index, part in enumerate(body):
        if isinstance(part, str):
            name, colon, default = part.partition(":")
            if not _NAME.fullmatch(name):
                return None
            if colon:
                return Reference((*body[:index], name), (default, *body[index + 1 :]))
    return Reference(body, None)


def render(template: Template) -> str:
    """The text that the template was compiled from."""
    return "".join(map(_render_part, template))


def _render_part(part: str | Reference | Call) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, Call):
        return f"${part.function}({render(part.body)})"
    return f"$({render(part.name)}{'' if part.default is None else ':' + render(part.default)})"


def replace_self(template: Template, name: str, earlier: Template) -> Template:
    """In `name = $(name) more`, the reference means the earlier value and is settled at once."""
    parts: list[str | Reference | Call] = []
    for part in template:
        if isinstance(part, Reference):
            default = None if part.default is None else replace_self(part.default, name, earlier)
            if render(part.name).lower() == name:
                parts += earlier or default or ()
            else:
                parts.append(Reference(part.name, default))
        elif isinstance(part, Call):
            parts.append(Call(part.function, replace_self(part.body, name, earlier)))
        else:
            parts.append(part)
    return tuple(parts)
