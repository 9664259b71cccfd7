"""Expands macros for all jobs of a queue statement at once.

Each macro is expanded once, to a column. What a macro yields is never scanned for macros again, so neither a
file name nor a variable of the environment can act as one.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import TypeAlias

from roost.formats.errors import FormatError, check_text, show
from roost.formats.submit import functions
from roost.formats.submit.columns import Column, cells, collapse, each
from roost.formats.submit.context import Context
from roost.formats.submit.errors import Place
from roost.formats.submit.limits import MAX_COLUMN_CHARS, MAX_MACRO_DEPTH, MAX_VALUE_CHARS
from roost.formats.submit.quoting import ESCAPES
from roost.formats.submit.syntax import Assignment
from roost.formats.submit.template import Call, Reference, Template, compile_template, render, replace_self

Definitions: TypeAlias = dict[str, Assignment]  # By name in lower case.
Lazy: TypeAlias = Callable[[], Column[str]]


_FIXED = {macro[2:-1].lower(): char for char, macro in ESCAPES.items()}
_FORMATTERS = {"INT": functions.as_integer, "REAL": functions.as_real, "STRING": functions.as_string}
_WORD_LISTS = frozenset(["arguments", "arguments2", "args", "environment", "environment2", "env"])
# A pair stays, since a table for HTCondor must double its own quotes.
_QUOTE = re.compile(r"""(['"])\1?""")
_TOO_LONG = (
    f"a value grows past the limit of {MAX_VALUE_CHARS:,} characters. Look for macros that repeat each other"
)


def define(definitions: Definitions, assignment: Assignment) -> None:
    name, value = assignment.name.lower(), assignment.value
    repeats = value.lower().count(f"$({name})") + value.lower().count(f"$({name}:")
    earlier = definitions[name].value if repeats and name in definitions else ""
    if len(value) + repeats * len(earlier) > MAX_VALUE_CHARS:
        raise FormatError(_TOO_LONG)
    if repeats:
        value = render(replace_self(compile_template(value), name, (earlier,) if earlier else ()))
        assignment = assignment._replace(value=value.strip())
    definitions[name] = assignment


class NumberNeededError(Exception):
    """The description uses its cluster's number, and there is none yet."""


class Session:
    """What stays the same through one expansion of a description, and which macros it has asked for."""

    def __init__(self, context: Context, submit_file: str, is_numbered: bool = True) -> None:
        self._is_numbered = is_numbered
        self.context = context
        self.submit_file = submit_file
        self.used: set[str] = set()
        self.undefined: dict[str, Place] = {}
        self.unset: dict[str, Place] = {}  # Variables of the environment.
        now = time.time()
        self.predefined: dict[str, Callable[[], str]] = {
            "submit_file": lambda: submit_file,
            "submit_time": lambda: str(int(now)),
            "year": lambda: time.strftime("%Y", time.localtime(now)),
            "month": lambda: time.strftime("%m", time.localtime(now)),
            "day": lambda: time.strftime("%d", time.localtime(now)),
            "arch": architecture,
            "opsys": operating_system,
            "opsysmajorver": lambda: str(_distribution()[1]),
            "opsysver": lambda: str(_distribution()[1] * 100 + _distribution()[2]),
            "opsysandver": lambda: f"{_distribution()[0]}{_distribution()[1]}",
            "islinux": lambda: str(int(sys.platform == "linux")),
            "iswindows": lambda: "0",
            "joblistid": self.cluster,
        }

    def cluster(self) -> str:
        if not self._is_numbered:
            raise NumberNeededError
        return str(self.context.cluster)


class Macros:
    """The macros of a run of jobs: `steps` jobs for each item, numbered from `first_proc`.

    In the parallel universe, each `ranks` of them stand for one job of the queue statement. With `is_table`,
    a macro between the single quotes of `arguments` or `environment` stays one word, quotes and all.
    """

    def __init__(
        self,
        session: Session,
        definitions: Definitions,
        *,
        first_proc: int = 0,
        steps: int = 1,
        ranks: int = 0,
        indexes: Sequence[int] = (0,),
        variables: Mapping[str, list[str]] | None = None,
        is_table: bool = False,
    ) -> None:
        self._is_table = is_table
        self.count = steps * len(indexes)
        self._session = session
        self._definitions = definitions
        self._variables = variables or {}
        self._steps = steps
        self._expanded: dict[str, Column[str] | None] = {}
        self._expanding: list[str] = []
        self._depth = 0
        self._place = Place("")
        procs = range(first_proc, first_proc + self.count)
        self._ids: dict[str, Lazy] = {
            "cluster": session.cluster,
            "clusterid": session.cluster,
            "process": lambda: collapse(list(map(str, procs))),
            "procid": lambda: collapse(list(map(str, procs))),
        }
        self._defaults: dict[str, Lazy] = {
            **session.predefined,
            "jobid": lambda: collapse([f"{session.cluster()}.{proc}" for proc in procs]),
            "step": lambda: collapse([str(step // (ranks or 1)) for step in range(steps)] * len(indexes)),
            "itemindex": lambda: self._by_job(list(map(str, indexes))),
            "row": lambda: self._by_job(list(map(str, indexes))),
        }
        if ranks:
            self._ids["node"] = self._ids["process"]

    def value(self, name: str, place: Place) -> Column[str]:
        """The macro's value for each job, empty if it has none."""
        self._place = place
        with place:
            return self._lookup(name, None) or ""

    def text(self, text: str, place: Place) -> str:
        """Expand text for the first job."""
        self._place = place
        with place:
            return next(iter(cells(self._expand(compile_template(text), None))))

    def as_used(self, name: str, given: list[str]) -> Column[str]:
        """The value that jobs got. A macro that nothing used is not expanded, and has the text `given`."""
        used = self._expanded.get(name.lower())
        return self._by_job(given) if used is None else used

    def is_defined(self, name: str) -> bool:
        name = name.lower()
        self._session.used.add(name)
        if name in self._definitions:
            return bool(self._definitions[name].value)
        return name in self._ids or name in self._defaults

    def _by_job(self, by_item: list[str]) -> Column[str]:
        column = collapse(by_item)
        if isinstance(column, str) or self._steps == 1:
            return column
        _check_total(sum(map(len, column)) * self._steps)
        return [value for value in column for _ in range(self._steps)]

    # Below, `jobs` narrows a result to the jobs at those positions. None stands for all of them.

    def _lookup(self, name: str, jobs: list[int] | None) -> Column[str] | None:
        name = name.lower()
        if name not in self._expanded:
            if name in self._expanding:
                cycle = " -> ".join([*self._expanding[self._expanding.index(name) :], name])
                raise FormatError(f"macros refer to each other without end: {cycle}")
            self._expanding.append(name)
            self._expanded[name] = self._compute(name)
            self._expanding.pop()
            self._session.used.add(name)
        column = self._expanded[name]
        return [column[job] for job in jobs] if jobs is not None and isinstance(column, list) else column

    def _compute(self, name: str) -> Column[str] | None:
        if name in _FIXED:
            return _FIXED[name]
        if name in self._variables:
            items = self._variables[name]
            if "$" not in "".join(items):
                return self._by_job(items)
            return self._by_value(self._by_job(items), None, self._expand_text)
        if name in self._ids:
            return self._ids[name]()
        if name in self._definitions:
            outer, self._place = self._place, self._definitions[name].place
            text = self._definitions[name].value
            with self._place:
                if self._is_table and name in _WORD_LISTS and text.startswith('"'):
                    column = self._expand_words(text)
                else:
                    column = self._expand_text(text, None)
            self._place = outer
            return column
        return self._defaults[name]() if name in self._defaults else None

    def _expand_words(self, text: str) -> Column[str]:
        parts, quotes = [], 0
        for part in compile_template(text):
            column = self._expand((part,), None)
            if isinstance(part, str):
                quotes += part.count("'")
            elif quotes % 2 and _QUOTE.search(column if isinstance(column, str) else "".join(column)):
                column = each(lambda value: _QUOTE.sub(r"\1\1", value), column)
            parts.append(column)
        return _concatenate(parts)

    def _expand_text(self, text: str, jobs: list[int] | None) -> Column[str]:
        return self._expand(compile_template(text), jobs) if "$" in text else text

    def _expand(self, template: Template, jobs: list[int] | None) -> Column[str]:
        if self._depth > MAX_MACRO_DEPTH:
            raise FormatError(f"macros nest more than {MAX_MACRO_DEPTH} deep")
        self._depth += 1
        parts: list[Column[str]] = []
        for part in template:
            if isinstance(part, str):
                parts.append(part)
            elif isinstance(part, Reference):
                parts.append(self._by_value(self._expand(part.name, jobs), jobs, partial(self._refer, part)))
            else:
                parts.append(self._by_value(self._expand(part.body, jobs), jobs, partial(self._call, part)))
        self._depth -= 1
        return _concatenate(parts)

    def _by_value(
        self,
        column: Column[str],
        jobs: list[int] | None,
        expand: Callable[[str, list[int] | None], Column[str]],
    ) -> Column[str]:
        """Expand each distinct text of the column for just the jobs that have it."""
        if isinstance(column, str):
            return expand(column, jobs)
        positions: dict[str, list[int]] = {}
        for position, text in enumerate(column):
            positions.setdefault(text, []).append(position)
        result = [""] * len(column)
        for text, sharing in positions.items():
            expanded = expand(text, sharing if jobs is None else [jobs[position] for position in sharing])
            for position, value in zip(sharing, cells(expanded), strict=False):
                result[position] = value
        return collapse(result)

    def _refer(self, reference: Reference, name: str, jobs: list[int] | None) -> Column[str]:
        column = self._lookup(name, jobs)
        if reference.default is None:
            if column is None:
                self._session.undefined.setdefault(name, self._place)
            return column or ""
        if column and (isinstance(column, str) or all(column)):
            return column
        return each(lambda value, default: value or default, column, self._expand(reference.default, jobs))

    def _argument(self, text: str, jobs: list[int] | None) -> Column[str]:
        """A function's argument is the name of a macro or, failing that, stands for itself."""
        name = text.strip().lower()
        tables = (self._variables, self._definitions, self._ids, self._defaults)
        return self._lookup(name, jobs) or "" if any(name in table for table in tables) else text.strip()

    def _call(self, call: Call, body: str, jobs: list[int] | None) -> Column[str]:
        function = call.function
        first, comma, rest = body.partition(",")
        if function == "ENV":
            name, colon, default = body.partition(":")
            if not colon and name.strip() not in self._session.context.environ:
                self._session.unset.setdefault(name.strip(), self._place)
            value = self._session.context.environ.get(name.strip(), default if colon else "UNDEFINED")
            return check_text(value, f"the environment variable {name}")
        if function in _FORMATTERS:
            form = functions.checked_format(function, rest) if comma else ""
            return each(_FORMATTERS[function], self._argument(first, jobs), form)
        if function == "EVAL":
            return each(cache(functions.evaluated), self._argument(body, jobs))
        if function == "SUBSTR":
            if body.count(",") not in (1, 2):
                raise FormatError(f"$SUBSTR({body}) needs a macro's name, a start and optionally a length")
            bounds = [self._argument(bound, jobs) for bound in rest.split(",")]
            return each(functions.substring, self._refer(Reference((), None), first.strip(), jobs), *bounds)
        if function == "CHOICE":
            listed = rest if "," in rest else self._lookup(rest.strip(), jobs)
            if listed is None:
                raise FormatError(
                    f"$CHOICE finds no list named {show(rest.strip())}. Define it, or list the items"
                )
            return each(functions.choice, self._argument(first, jobs), listed)
        if function.startswith("RANDOM"):
            return self._draw(function, body, jobs)
        if function == "BASENAME" and "," in body:
            return each(functions.without_suffix, self._argument(first, jobs), rest.strip())
        options = {"BASENAME": "nx", "DIRNAME": "p"}.get(function, function[1:].lower())
        return each(functions.path_parts, options, self._argument(body, jobs), self._session.context.cwd)

    def _draw(self, function: str, body: str, jobs: list[int] | None) -> Column[str]:
        import random

        draws = range(self.count if jobs is None else len(jobs))
        if function == "RANDOM_INTEGER":
            numbers = functions.integer_range([bound.strip() for bound in body.split(",")])
            return collapse([str(random.choice(numbers)) for _ in draws])
        if not body.strip():
            raise FormatError(
                "$RANDOM_CHOICE has nothing to choose from. List the items between its parentheses"
            )
        lists = cells(body if "," in body else self._argument(body, jobs))
        return collapse(
            [random.choice(listed.split(",")).strip() for listed, _ in zip(lists, draws, strict=False)]
        )


def _concatenate(parts: list[Column[str]]) -> Column[str]:
    if len(parts) == 1:
        return parts[0]
    fixed = [part for part in parts if isinstance(part, str)]
    varying = [part for part in parts if isinstance(part, list)]
    fixed_chars = sum(map(len, fixed))
    longest, total = fixed_chars, 0
    for column in varying:
        sizes = list(map(len, column))
        longest += max(sizes)
        total += sum(sizes)
        if longest > MAX_VALUE_CHARS:
            break
    if longest > MAX_VALUE_CHARS:
        raise FormatError(_TOO_LONG)
    if not varying:
        return "".join(fixed)
    _check_total(total + fixed_chars * len(varying[0]))
    return list(map("".join, zip(*map(cells, parts), strict=False)))


def _check_total(chars: int) -> None:
    if chars > MAX_COLUMN_CHARS:
        raise FormatError(
            f"this value differs by job and comes to more than {MAX_COLUMN_CHARS:,} characters in all. "
            "Submit fewer jobs at a time"
        )


def architecture() -> str:
    machine = os.uname().machine
    return "X86_64" if machine == "x86_64" else machine


def operating_system() -> str:
    return os.uname().sysname.upper()


@cache
def _distribution() -> tuple[str, int, int]:
    import platform

    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return "LINUX", 0, 0
    numbers = [int(part) for part in release.get("VERSION_ID", "").split(".") if part.isdecimal()]
    major, minor = [*numbers, 0, 0][:2]
    return release["NAME"].split(" ")[0], major, minor
