"""A submit description: read once, then checked and expanded for a submitter."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from roost.formats.errors import FormatError, check_text
from roost.formats.submit import lint
from roost.formats.submit.commands import COMMANDS, SPELLINGS, Command
from roost.formats.submit.context import Context, Sources
from roost.formats.submit.errors import Place, Warnings
from roost.formats.submit.expansion import Batch, Expansion
from roost.formats.submit.items import TOO_MANY_JOBS, Items, Matching, as_text, given_items, read_items
from roost.formats.submit.limits import MAX_JOBS
from roost.formats.submit.macros import Definitions, Macros, NumberNeededError, Session
from roost.formats.submit.script import Script
from roost.formats.submit.submission import Submission
from roost.formats.submit.syntax import COMMENT, Assignment, Queue, Statement, assignment, parse
from roost.formats.text import read_text

_COMMAND_LINE = Place("<command line>")
_MAPPING = Place("<description>")


class Description:
    """Made by `from_file`, `from_text` or `from_mapping`.

    `before` and `append` hold "name = value" lines, read before the text and before each queue statement.
    `queue` is what follows the word in a queue statement, for a text that has none of its own.
    """

    def __init__(self, name: str, statements: list[Statement]) -> None:
        self._name = name
        self._statements = statements
        self._appended: list[Assignment] = []
        self._outside_queue: Queue | None = None
        self._given_items: Items | None = None
        self._submit_file = ""
        self._is_first_job = False
        self._sources = Sources()
        self._tables: dict[tuple[Queue, str, str], tuple[Items, Warnings]] = {}
        # They are among its lines already. These are recorded as its jobs' parameters.
        self.node_vars: Mapping[str, str] = {}

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        before: Sequence[str] = (),
        append: Sequence[str] = (),
        queue: str | None = None,
    ) -> Self:
        """A path of "-" reads standard input."""
        path = os.fspath(path)
        name = "<stdin>" if path == "-" else path
        with Place(name):
            text = read_text(check_text(path, "the file's name"), comments=COMMENT)
        description = cls.from_text(text, name=name, before=before, append=append, queue=queue)
        description._submit_file = "" if path == "-" else path
        return description

    @classmethod
    def from_text(
        cls,
        text: str,
        *,
        name: str = "<text>",
        before: Sequence[str] = (),
        append: Sequence[str] = (),
        queue: str | None = None,
        first_line: int = 1,
    ) -> Self:
        """`name` and `first_line` say where the text came from, for messages."""
        with Place(name):
            statements = parse(check_text(text, "the text"), name, first_line)
        description = cls(name, [*(_given(_COMMAND_LINE, line) for line in before), *statements])
        for line in append:
            if line.lower().split()[:1] == ["queue"] and queue is None:
                queue = line.lstrip()[len("queue") :]
            elif line.strip() and not line.lstrip().startswith("#"):
                description._appended.append(_given(_COMMAND_LINE, line))
        if queue is not None:
            description._outside_queue = _queue(_COMMAND_LINE, queue)
        return description

    @classmethod
    def from_mapping(
        cls,
        mapping: Mapping[str, object],
        *,
        count: int = 1,
        items: Iterable[Mapping[str, object] | str] | None = None,
        queue: str | None = None,
    ) -> Self:
        """`count` jobs for each of the `items`, or whatever `queue` says. A string item sets $(Item)."""
        lines = [f"{name} = {as_text(value)}" for name, value in mapping.items()]
        description = cls(_MAPPING.source, [_given(_MAPPING, line) for line in lines])
        description._outside_queue = _queue(_MAPPING, queue or "")
        if queue is None:
            with _MAPPING:
                description._given_items = given_items(count, items)
        return description

    @property
    def queue_arguments(self) -> str | None:
        """What follows the word in the first queue statement, with any inline list. None if there is none."""
        queue = next((one for one in self._statements if isinstance(one, Queue)), self._outside_queue)
        if queue is None:
            return None
        return queue.arguments if queue.rows is None else "\n".join([queue.arguments, *queue.rows, ")"])

    @property
    def files_read(self) -> list[str]:
        """By its includes and queue statements, so far."""
        return self._sources.files_read

    def first_job(self) -> Self:
        """A description of its first job alone. It needs no queue statement."""
        first = copy.copy(self)
        first._is_first_job = True
        if self.queue_arguments is None:
            first._outside_queue = _queue(_COMMAND_LINE, "")
        return first

    def values(self, context: Context) -> dict[str, str]:
        """Each name's unexpanded value at the first queue statement. +Name appears as MY.Name."""
        return {one.name: one.value for one in self._first_definitions(context).values()}

    def expanded(self, name: str, context: Context) -> str:
        """One name's value at the first queue statement, with its macros expanded."""
        macros = Macros(Session(context, self._submit_file), self._first_definitions(context))
        return str(macros.value(f"MY.{name[1:]}" if name.startswith("+") else name, Place(self._name)))

    def items(self, context: Context) -> list[dict[str, str]]:
        """The variables of each item of the first queue statement."""
        warnings, session = Warnings(), Session(context, self._submit_file)
        batch = next(self._batches(Script(session, self._sources, warnings), context, warnings), None)
        variables = batch.items.variables if batch else {}
        return [dict(zip(variables, row, strict=True)) for row in zip(*variables.values(), strict=True)]

    def check(self, context: Context) -> None:
        """Raise what `expand` would for the first job. `context.cluster` need not be the final number."""
        self._expand(context, is_trial=True, first_only=True)

    def rehearse(self, context: Context) -> Submission:
        """As `expand`, but a path with `context.cluster` in it is not judged, as that is only a stand-in."""
        return self._expand(context, is_trial=True)

    def expand(self, context: Context) -> Submission:
        """All jobs, or a SubmitError. There may be none, as after `queue 0`, and a warning then says so."""
        return self._expand(context, is_trial=False)

    def expand_unnumbered(self, context: Context, most_jobs: int) -> Submission | None:
        """As `expand`, whatever `context.cluster` is. None if that matters, or if there are more jobs."""
        try:
            return self._expand(context, is_trial=False, most_unnumbered=most_jobs)
        except NumberNeededError:
            return None

    def _expand(
        self,
        context: Context,
        *,
        is_trial: bool,
        first_only: bool = False,
        most_unnumbered: int | None = None,
    ) -> Submission:
        first_only |= self._is_first_job
        with Place(self._name):
            check_text(context.cwd, "the name of the current folder")
        warnings, session = Warnings(), Session(context, self._submit_file, most_unnumbered is None)
        script = Script(session, self._sources, warnings)
        batches, jobs = [], 0
        for batch in self._batches(script, context, warnings):
            batches.append(batch.with_ranks(session))
            jobs += batches[-1].items.jobs
            if jobs > MAX_JOBS:
                raise batch.place.error(TOO_MANY_JOBS)
            if most_unnumbered is not None and jobs > most_unnumbered:
                raise NumberNeededError
        if not batches:
            raise Place(self._name).error(
                "there is no queue statement. End the file with a line that reads queue"
            )

        ranks = jobs if any(batch.ranks for batch in batches) else 0
        expansion = Expansion(session, warnings, self.node_vars, is_trial=is_trial, ranks=ranks)
        filled = [batch for batch in batches if batch.items.jobs]
        for batch in [first.first_job() for first in filled[:1]] if first_only else filled:
            expansion.add(batch)
        if not filled:
            warnings.add(
                batches[-1].place, "no jobs are queued, as the count is 0 or the list of items is empty"
            )
        elif not first_only:
            self._lint(batches, script.definitions, session, warnings)
        return expansion.finish()

    def _batches(self, script: Script, context: Context, warnings: Warnings) -> Iterator[Batch]:
        for queue in self._queues(script):
            list(script.run(self._appended))
            with queue.place:
                arguments = script.macros().text(queue.arguments, queue.place)
                items = self._given_items or self._read_items(queue, arguments, script, context, warnings)
            yield Batch(queue.place, dict(script.definitions), items)

    def _read_items(
        self, queue: Queue, arguments: str, script: Script, context: Context, warnings: Warnings
    ) -> Items:
        """A table is read once, though a submission is checked before it is expanded."""
        key = queue, arguments, context.cwd
        items, own = self._tables.get(key, (None, Warnings()))
        matching = _matching(script, queue.place) if "matching" in arguments.lower() else Matching()
        items = items or read_items(arguments, queue.rows, queue.place, context, self._sources, own, matching)
        if items.table:
            self._tables[key] = items, own
        warnings.extend(own)
        return items

    def _queues(self, script: Script) -> Iterator[Queue]:
        for queue in script.run(self._statements):
            if self._outside_queue:
                raise queue.place.error(
                    "the command line also gives a queue statement. Remove one of the two"
                )
            yield queue
        if self._outside_queue:
            yield self._outside_queue

    def _first_definitions(self, context: Context) -> Definitions:
        script = Script(Session(context, self._submit_file), self._sources, Warnings())
        next(script.run(self._statements), None)
        list(script.run(self._appended))
        return script.definitions

    def _lint(self, batches: list[Batch], final: Definitions, session: Session, warnings: Warnings) -> None:
        last = batches[-1].definitions
        variables = [Assignment(batch.place, name, "") for batch in batches for name in batch.items.variables]
        lint.unused_lines(final.values(), variables, session, warnings)
        lint.changed_executable([batch.definitions for batch in batches], session, warnings)
        for name, late in final.items():
            if late is not last.get(name) and (name in SPELLINGS or name.startswith("my.")):
                warnings.add(
                    late.place, f"{late.name} comes after the last queue statement, so no job gets it"
                )


def _matching(script: Script, place: Place) -> Matching:
    rules: dict[str, Any] = {}
    for name, given in script.definitions.items():
        attribute, read, _ = COMMANDS[SPELLINGS[name]] if name in SPELLINGS else Command(None)
        if attribute in Matching._fields and (text := script.macros().text(given.value, place).strip()):
            with given.place:
                rules[attribute] = read(text)
    return Matching(**rules)


def _given(place: Place, line: str) -> Assignment:
    with place:
        return assignment(place, check_text(line, "a value"))


def _queue(place: Place, arguments: str) -> Queue:
    with place:
        queue, *rest = parse(f"queue {check_text(arguments, 'the queue statement')}", place.source)
        if rest or not isinstance(queue, Queue):
            raise FormatError("there is more here than one queue statement")
    return queue._replace(place=place)
