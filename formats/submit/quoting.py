"""The two syntaxes of `arguments` and `environment`, and text that macros must leave alone.

The new syntax has two layers. Double quotes mark it in a submit file and are gone in the job ad. Single
quotes group words and stay in the ad.
"""

import re
from collections.abc import Iterable

from roost.formats.errors import FormatError, show

SPACE = " \t\r\n"

ESCAPES = {"$": "$(DOLLAR)", "\n": "$(Roost.Newline)", "\r": "$(Roost.Return)"}
_LITERAL = str.maketrans(ESCAPES)
_OLD_WORD = re.compile(r"[^ \t\r\n]+")
_NEW_WORD = re.compile(r"(?:[^ \t\r\n']+|'[^']*')+")
_GROUP = re.compile(r"'((?:[^']+|'')*+)'")
_NEEDS_GROUP = re.compile(r"[ \t\r\n']+")
_NOT_SIMPLE = re.compile(r"[\t\r\n]|  |''|\$'?\$")


def literal(text: str) -> str:
    """Text that a submit description takes as it is, and not for macros."""
    return text.translate(_LITERAL)


def literal_string(text: str) -> str:
    """The same, as a ClassAd string. In a submit description only a double quote is escaped."""
    return '"' + literal(text).replace('"', '\\"') + '"'


def unquote(text: str) -> str:
    """Take the double-quote layer off a value in the new syntax."""
    if len(text) < 2 or not text.endswith('"') or '"' in text[1:-1].replace('""', ""):
        raise FormatError(
            f"the double quotes in {show(text)} do not enclose the whole value. "
            "Put one pair around everything, "
            'group words with single quotes, and write "" for a literal double quote'
        )
    return text[1:-1].replace('""', '"')


def split_words(text: str) -> list[str]:
    if text.count("'") % 2:
        raise FormatError(
            f"a single quote in {show(text)} is never closed. "
            "Close it, or write '' inside quotes for a literal one"
        )
    return [_GROUP.sub(_ungroup, word) if "'" in word else word for word in _NEW_WORD.findall(text)]


def split_old_words(text: str) -> list[str]:
    return _OLD_WORD.findall(text)


def join_words(words: Iterable[str]) -> str:
    return " ".join([_NEEDS_GROUP.sub(_group, word) or "''" for word in words])


def old_arguments(text: str) -> str | None:
    """The value of Args, if the command is in the old syntax."""
    if not text or text[0] == '"':
        return None
    if '"' not in text and not _NOT_SIMPLE.search(text):
        return text
    if '"' in text.replace('\\"', ""):
        raise FormatError(
            f"{show(text)} has a bare double quote. To group words, put the whole value in double quotes "
            'and the group in single ones; for a literal double quote, write \\"'
        )
    return " ".join(split_old_words(text.replace('\\"', '"')))


def new_arguments(text: str) -> str | None:
    """The value of Arguments, if the command is in the new syntax."""
    if not text.startswith('"'):
        return None
    inner = unquote(text)
    pieces = inner.split("'")
    if len(pieces) % 2 and not _NOT_SIMPLE.search(inner):
        # The usual case, which needs no splitting into words: only the quoted spaces stay quoted.
        pieces[1::2] = [piece.replace(" ", "' '") for piece in pieces[1::2]]
        return "".join(pieces).strip(" ")
    words = split_words(inner)
    # Requoting could break up a $$([...]), or make a $$() of dollars that quotes had kept apart.
    return inner if "$$" in inner.replace("'", "") else join_words(words)


def any_arguments(text: str) -> str:
    """Arguments in either syntax, as the ad holds the new one."""
    old = old_arguments(text)
    return (new_arguments(text) or "") if old is None else join_words(split_old_words(old))


def environment_attribute(text: str) -> str:
    entries = split_words(unquote(text)) if text.startswith('"') else split_old_environment(text)
    return join_words(f"{name}={value}" for name, value in sorted(variables(entries).items()))


def split_old_environment(text: str) -> list[str]:
    return [entry.lstrip(SPACE) for entry in re.split("[;\n]", text) if entry.strip(SPACE)]


def variables(entries: Iterable[str]) -> dict[str, str]:
    found = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not name or not equals:
            raise FormatError(
                f"{show(entry)} in the environment is not NAME=value. "
                "Put a value with spaces in single quotes, and use getenv to pass on your own variables"
            )
        found[name] = value
    return found


def _ungroup(match: re.Match[str]) -> str:
    return match[1].replace("''", "'")


def _group(match: re.Match[str]) -> str:
    return "'" + match[0].replace("'", "''") + "'"
