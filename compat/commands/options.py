"""HTCondor's options: one or two dashes, any abbreviation down to a fixed length, and `-name:letters`.

A command lists its options as `{"c|onstraint EXPR": "help"}`. What stands before the bar must be typed, each
capital word is a value, and a word that ends in dots takes arguments up to the next option.
"""

import functools
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from roost.compat.commands.terminal import say, warn
from roost.compat.hosts import is_this_host
from roost.events.errors import RoostError

Table = Mapping[str, str]

# In place of help: the command stops, as it cannot give what was asked, or it goes on after a warning.
REFUSED = "refused"
IGNORED = "ignored"

ANY_POOL: Table = {
    "n|ame NAME": "this host; the pool is always that of ROOST_HOME",
    "p|ool HOST": "this host, as for -name",
}
# What `Listing` reads.
OUTPUT: Table = {
    "af EXPR...": "values; after -af: j ids, l labels, h headings, V quotes, r raw, T Y times, and , t n g",
    "autof|ormat EXPR...": "the same as -af",
    "f|ormat FORMAT EXPR": "a value, by a printf format",
    "l|ong": "whole ads; -long:FORM takes json, xml or new",
    "js|on": "whole ads, as a JSON array",
    "jsonl": "whole ads, as a JSON object a line",
    "xml": "whole ads, as XML",
    "at|tributes NAMES": "only these attributes of whole ads, with commas between",
    "so|rt EXPR": "order by this value; later ones break ties",
    "lim|it COUNT": "no more than this many",
    "c|onstraint EXPR": "only those for which this is true",
    "w|ide": "accepted; nothing is ever cut short",
    "pr|int-format FILE": "a table that this file describes",
    "aaf EXPR...": "these values, as more columns of the usual table",
}
_EVERYWHERE: Table = {"h|elp": "show this text", "v|ersion": "show the version", "d|ebug": IGNORED}
_ANALYSES = ("analyze", "analyse", "better-analyze", "better-analyse")
_TAKE_LETTERS = (*_ANALYSES, "af", "aaf", "autoformat", "long", "wide", "echo", "debug", "natural")
_OPTION = re.compile(r"--?([A-Za-z][A-Za-z-]*)(?::(.*))?", re.DOTALL)


class Given(NamedTuple):
    name: str
    letters: str
    values: list[str]
    words_before: int


class Options:
    """A command line: its options in order, under their full names, and the words between them."""

    def __init__(self, table: Table, arguments: list[str]) -> None:
        self.given: list[Given] = []
        self.words: list[str] = []
        pending = arguments[::-1]
        while pending:
            argument = pending.pop()
            if typed := _OPTION.fullmatch(argument):
                spec = _find(table, typed[1], argument)
                name, *slots = spec.replace("|", "").split()
                if table[spec] == REFUSED:
                    raise RoostError(f"-{name} is an HTCondor option that Roost does not honour")
                if typed[2] and name not in _TAKE_LETTERS:
                    raise RoostError(f"-{name}:{typed[2]} is an option that Roost does not honour")
                if table[spec] == IGNORED:
                    warn(f"-{name} is an HTCondor option that Roost does not honour")
                self.given.append(Given(name, typed[2] or "", _take(pending, name, slots), len(self.words)))
            elif re.match(r"-[^0-9]", argument):
                raise RoostError(f"unrecognized argument {argument}; -help lists the options")
            else:
                self.words.append(argument)

    def has(self, *names: str) -> bool:
        return any(option.name in names for option in self.given)

    def all(self, *names: str) -> list[str]:
        return [value for option in self.given if option.name in names for value in option.values]

    def last(self, *names: str) -> str | None:
        """As in HTCondor, a later value replaces an earlier one, but not in silence."""
        values = self.all(*names)
        if len(set(values)) > 1:
            warn(f"-{self.choice(*names)} takes one value, so only {values[-1]!r} counts")
        return values[-1] if values else None

    def choice(self, *names: str) -> str | None:
        """The last given of options that exclude each other."""
        return next((option.name for option in reversed(self.given) if option.name in names), None)

    def number(self, *names: str, least: int = -(2**31)) -> int | None:
        text = self.last(*names)
        return None if text is None else whole_number(text, f"-{self.choice(*names)}", least)


def whole_number(text: str, what: str, least: int = -(2**31)) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,10}", text) or not least <= int(text) < 2**31:
        raise RoostError(f"{what} needs a whole number from {least} to {2**31 - 1}, not {text!r}")
    return int(text)


def command(
    usage: str, table: Table, *, changes_jobs: bool = False
) -> Callable[[Callable[[Options], int]], Callable[[list[str]], int]]:
    """Make a function of `Options` into a command. The first entry that an abbreviation fits is taken."""
    table = {**table, **{spec: text for spec, text in _EVERYWHERE.items() if spec not in table}}

    def decorate(run: Callable[[Options], int]) -> Callable[[list[str]], int]:
        @functools.wraps(run)
        def parse_and_run(arguments: list[str]) -> int:
            options = Options(table, arguments)
            if options.has("help"):
                say(f"Usage: {usage}", *_help(table))
                return 0
            if options.has("version"):
                from roost.compat import config

                say(config.version(), config.platform())
                return 0
            if changes_jobs or table.keys() & ANY_POOL.keys():
                check_hosts(options.all("name", "pool"), changes_jobs)
            return run(options)

        return parse_and_run

    return decorate


def _find(table: Table, typed: str, argument: str) -> str:
    for spec in table:
        shortest, _, rest = spec.split()[0].partition("|")
        if typed.startswith(shortest) and (shortest + rest).startswith(typed):
            return spec
    raise RoostError(f"unrecognized argument {argument}; -help lists the options")


def _take(pending: list[str], name: str, slots: list[str]) -> list[str]:
    values = []
    for slot in slots:
        if not pending or (slot.endswith("...") and _OPTION.fullmatch(pending[-1])):
            raise RoostError(f"-{name} needs {' '.join(slots)}")
        values.append(pending.pop())
        while slot.endswith("...") and pending and not _OPTION.fullmatch(pending[-1]):
            values.append(pending.pop())
    return values


def _help(table: Table) -> list[str]:
    honoured = {
        spec.replace("|", ""): text for spec, text in table.items() if text not in (REFUSED, IGNORED, "")
    }
    others = sorted(
        f"-{spec.replace('|', '').split()[0]}" for spec in table if table[spec] in (REFUSED, IGNORED)
    )
    return [
        *(f"  -{spec:<24} {text}" for spec, text in honoured.items()),
        f"Not honoured: {' '.join(others)}",
    ]


def check_hosts(names: list[str], changes_jobs: bool) -> None:
    """What was meant for another pool's jobs must not befall this one's, which may have the same ids."""
    for name in names:
        if name and not is_this_host(name):
            message = f"Roost does not look for {name}; it uses the pool in ROOST_HOME"
            if changes_jobs:
                raise RoostError(
                    f"{message}. Nothing was changed. Leave out -name, -pool and -remote to use that pool"
                )
            warn(message)
