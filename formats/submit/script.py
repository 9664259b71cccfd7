"""Follows a description's statements in order, through its conditions and includes."""

import os
import re
from collections.abc import Iterator, Sequence

from roost.formats import HTCONDOR_VERSION
from roost.formats.classad.operators import COMPARISONS
from roost.formats.errors import FormatError, show
from roost.formats.submit.context import Sources
from roost.formats.submit.errors import Warnings
from roost.formats.submit.limits import MAX_INCLUDE_DEPTH, MAX_INCLUDES
from roost.formats.submit.macros import Definitions, Macros, Session, define
from roost.formats.submit.syntax import COMMENT, Assignment, Branch, Include, Message, Queue, Statement, parse
from roost.formats.submit.values import TRUTHS

_VERSION = re.compile(r"version\s*(==|!=|>=|<=|>|<)\s*([0-9]{1,9}(?:\.[0-9]{1,9}){1,2})")


class Script:
    def __init__(self, session: Session, sources: Sources, warnings: Warnings) -> None:
        self.definitions: Definitions = {}
        self._session = session
        self._sources = sources
        self._warnings = warnings
        self._includes = 0

    def macros(self) -> Macros:
        """The macros as they stand now, outside any job."""
        return Macros(self._session, self.definitions)

    def run(self, statements: Sequence[Statement], depth: int = 0) -> Iterator[Queue]:
        """Pauses at each queue statement, with `definitions` as that statement sees them."""
        # For each open `if`: True in the chosen branch, None before it, and False once there can be none.
        chosen: list[bool | None] = []
        for statement in statements:
            with statement.place:
                if isinstance(statement, Branch):
                    self._branch(statement, chosen)
                elif chosen and not chosen[-1]:
                    self._skip(statement)
                elif isinstance(statement, Assignment):
                    define(self.definitions, statement)
                elif isinstance(statement, Include):
                    yield from self.run(self._included(statement, depth), depth + 1)
                elif isinstance(statement, Message):
                    text = self.macros().text(statement.text, statement.place)
                    if statement.is_error:
                        raise FormatError(text)
                    self._warnings.add(statement.place, text)
                else:
                    yield statement

    def _skip(self, statement: Statement) -> None:
        """A macro that only a skipped line refers to is still no mistake."""
        if isinstance(statement, Assignment):
            self._session.used.update(re.findall(r"\$\w*\(([\w.]+)", statement.value.lower()))

    def _branch(self, branch: Branch, chosen: list[bool | None]) -> None:
        if branch.keyword == "endif":
            chosen.pop()
            return
        if branch.keyword == "if":
            chosen.append(False if chosen and not chosen[-1] else None)
        if chosen[-1] is not None:
            chosen[-1] = False
        elif branch.keyword == "else" or self._holds(branch):
            chosen[-1] = True

    def _holds(self, branch: Branch) -> bool:
        macros = self.macros()
        condition = macros.text(branch.condition, branch.place).strip()
        is_negated = condition.startswith("!")
        text = condition.removeprefix("!").strip().lower()
        if defined := re.fullmatch(r"defined(?:\s+(\+?[\w.]+))?", text):
            name = (defined[1] or "").replace("+", "my.")
            holds = macros.is_defined(name) or _literal(name) is not None
        elif version := _VERSION.fullmatch(text):
            wanted = tuple(map(int, version[2].split(".")))
            holds = COMPARISONS[version[1]](HTCONDOR_VERSION[: len(wanted)], wanted)
        elif not text or _literal(text) is not None:
            holds = bool(_literal(text))
        else:
            raise FormatError(
                f"{show(condition)} is not a condition. Use true, false, a number, defined NAME or "
                "version >= X.Y; for a comparison, put it in a macro and write if $INT(NAME)"
            )
        return holds != is_negated

    def _included(self, include: Include, depth: int) -> list[Statement]:
        self._includes += 1
        if depth == MAX_INCLUDE_DEPTH:
            raise FormatError(
                f"includes nest more than {MAX_INCLUDE_DEPTH} deep. Does a file include itself?"
            )
        if self._includes > MAX_INCLUDES:
            raise FormatError(f"this is over the limit of {MAX_INCLUDES:,} includes in one submission")
        context = self._session.context
        target = self.macros().text(include.target, include.place)
        if include.is_command:
            return parse(self._sources.output(target, context), f"<output of {target}>")
        if include.is_optional and not os.path.exists(context.path_of(target)):
            return []
        return parse(self._sources.file(target, context, COMMENT), target)


def _literal(text: str) -> bool | None:
    return float(text) != 0 if re.fullmatch(r"[+-]?[0-9]+(\.[0-9]*)?", text) else TRUTHS.get(text)
