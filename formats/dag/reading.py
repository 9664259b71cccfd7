"""Turns DAG files into commands, with includes put in place and splices linked.

A file is read once however often it is used, and its flattened size is known before anything is flattened.
So a few files that splice each other twice over are refused at once.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from roost.formats.dag.errors import Report
from roost.formats.dag.limits import MAX_COMMANDS, MAX_NESTING, MAX_NODES
from roost.formats.dag.model import Inline
from roost.formats.dag.words import Words, first_word, keyword, path_in
from roost.formats.errors import FormatError, show
from roost.formats.submit.errors import Place
from roost.formats.text import read_text, split_lines

NODE_KEYWORDS = {"JOB", "NODE", "SUBDAG", "FINAL", "SERVICE", "PROVISIONER"}

_DESCRIBED = (NODE_KEYWORDS - {"SUBDAG"}) | {"SUBMIT-DESCRIPTION"}
_OPENING = re.compile(r"(\S+)\s+(\{|@=\S*)(.*)")
_COMMENTS = ("#", "//")


class Command(NamedTuple):
    place: Place
    keyword: str
    rest: str  # For a SPLICE, only its name.
    inline: Inline | None = None
    splice: "Source | None" = None


@dataclass
class Source:
    """A DAG file's commands. Paths in them are relative to `directory`."""

    directory: str
    commands: list[Command] = field(default_factory=list)
    node_count: int = 0  # These three take in the splices.
    command_count: int = 0
    depth: int = 0


def read_dag(path: str) -> str:
    return read_text(path, comments="|".join(_COMMENTS))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Reader:
    def __init__(self, cwd: str, report: Report) -> None:
        self._cwd = cwd
        self._report = report
        self._sources: dict[tuple[str, str], Source] = {}
        self._open: dict[tuple[str, str], str] = {}
        self.digests: dict[str, str] = {}  # Of each file that was read, by its path.

    def file(self, name: str, directory: str, place: Place) -> Source:
        """A file that cannot be read is a fault of `place`, and has no commands."""
        path = path_in(directory, name)
        shown = path.removeprefix(os.path.join(self._cwd, ""))
        key = os.path.realpath(path), os.path.realpath(directory)
        if key in self._open:
            chain = [*list(self._open.values())[list(self._open).index(key) :], shown]
            self._report.fault(place, f"{shown} includes itself: {' -> '.join(chain)}")
            return Source(directory)
        if key not in self._sources:
            self._check_depth(len(self._open), place)
            try:
                text = read_dag(path)
            except FormatError as fault:
                self._report.fault(place, str(fault))
                return Source(directory)
            self._open[key], self.digests[path] = shown, digest(text)
            self._sources[key] = self.text(text, shown, directory)
            del self._open[key]
        return self._sources[key]

    def text(self, text: str, name: str, directory: str) -> Source:
        source = Source(directory)
        for command in self._commands(text, name):
            if command.keyword in ("INCLUDE", "SPLICE"):
                self._nest(command, source)
            else:
                source.commands.append(command)
                source.command_count += 1
                source.node_count += command.keyword in NODE_KEYWORDS
                self.check_size(source.node_count, source.command_count, command.place)
        return source

    def check_size(self, nodes: int, commands: int, place: Place) -> None:
        if nodes > MAX_NODES or commands > MAX_COMMANDS:
            raise self._report.give_up(
                place,
                f"the workflow grows past the limit of {MAX_NODES:,} nodes or {MAX_COMMANDS:,} commands",
            )

    def _check_depth(self, depth: int, place: Place) -> None:
        if depth > MAX_NESTING:
            raise self._report.give_up(place, f"splices and includes nest more than {MAX_NESTING} deep")

    def _nest(self, command: Command, source: Source) -> None:
        words, directory, name = Words(command.rest), source.directory, None
        try:
            if command.keyword == "SPLICE":
                name = words.take("the splice's name")
            file = words.path("the DAG file")
            if name and words.accept("DIR"):
                directory = path_in(directory, words.path("the folder after DIR"))
                if not os.path.isdir(directory):
                    raise FormatError(f"there is no folder {show(directory)}")
            words.end()
        except FormatError as fault:
            self._report.fault(command.place, f"{command.keyword}: {fault}")
            inner = Source(directory)
        else:
            inner = self.file(file, directory, command.place)
        source.node_count += inner.node_count
        source.command_count += inner.command_count + 1
        source.depth = max(source.depth, inner.depth + 1)
        self.check_size(source.node_count, source.command_count, command.place)
        self._check_depth(source.depth, command.place)
        if name:
            source.commands.append(command._replace(rest=name, splice=inner))
        else:
            source.commands += inner.commands

    def _commands(self, text: str, name: str) -> Iterator[Command]:
        lines = enumerate(split_lines(text), 1)
        for number, line in lines:
            # Files that were joined end to end have a byte order mark at each joint.
            line = line.lstrip("\ufeff").strip()
            if not line or line.startswith(_COMMENTS):
                continue
            word, rest = first_word(_continued(line, lines) if line.endswith("\\") else line)
            command = Command(Place(name, number), keyword(word), rest)
            if command.keyword in _DESCRIBED and (opening := _OPENING.fullmatch(rest)):
                command = self._described(command, opening, lines)
            if word:
                yield command

    def _described(
        self, command: Command, opening: re.Match[str], lines: Iterator[tuple[int, str]]
    ) -> Command:
        name, opener, options = opening.groups()
        closer = "}" if opener == "{" else f"@{opener[2:]}"
        body: list[str] = []
        first_line = 0
        for number, line in lines:
            first_line = first_line or number
            word, rest = first_word(line)
            if word == closer:
                options += f" {rest}"
                break
            body.append(line)
        else:
            self._report.fault(
                command.place, f"this submit description never ends. Close it with a line that reads {closer}"
            )
        inline = Inline("\n".join(body), command.place.source, first_line)
        return command._replace(rest=f"{name} {options}", inline=inline)


def _continued(line: str, lines: Iterator[tuple[int, str]]) -> str:
    """An indent after the break parts two words, except inside a quoted value."""
    pieces: list[str] = []
    quotes = 0
    while line.endswith("\\"):
        pieces.append(line[:-1])
        quotes += line.count('"') - line.count('\\"')
        following = next((text for _, text in lines if not text.lstrip().startswith("#")), "")
        if following[:1].isspace() and quotes % 2 == 0:
            pieces.append(" ")
        line = following.strip()
    return ("".join(pieces) + line).strip()
