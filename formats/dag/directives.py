"""The commands that speak of a workflow as a whole, and of no node."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from roost.formats.classad import parse
from roost.formats.dag.errors import Report
from roost.formats.dag.model import DotFile, StatusFile
from roost.formats.dag.reading import Source
from roost.formats.dag.words import Goal, Words, first_word, goal, keyword, natural, path_in
from roost.formats.errors import FormatError, show
from roost.formats.submit.errors import Place
from roost.formats.submit.quoting import split_words, unquote, variables


@dataclass
class Directives:
    cwd: str  # The status and DOT files are relative to this, even with -UseDagDir.
    configs: dict[str, Place] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)
    getenv: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    goal: tuple[Goal, Place] | None = None
    status_file: StatusFile | None = None
    dot_file: DotFile | None = None
    job_state_log: str | None = None

    def read(self, source: Source, report: Report) -> None:
        for command in source.commands:
            if command.keyword in DIRECTIVES:
                try:
                    DIRECTIVES[command.keyword](self, command.rest, source.directory, command.place)
                except FormatError as fault:
                    report.fault(command.place, f"{command.keyword}: {fault}")


def environment_entries(text: str) -> dict[str, str]:
    """NAME=value pairs, parted by ';' or by whichever mark the text begins with."""
    if text.startswith('"'):
        return variables(split_words(unquote(text)))
    separator = text[0] if re.match(r"[^\w\s]", text) else ";"
    entries = variables(entry.strip() for entry in text.split(separator) if entry.strip())
    return {name.strip(): value.strip() for name, value in entries.items()}


def _path(words: Words, directory: str) -> str:
    return path_in(directory, words.path("the file"))


def _config(found: Directives, text: str, directory: str, place: Place) -> None:
    words = Words(text)
    found.configs.setdefault(_path(words, directory), place)
    words.end()


def _attribute(found: Directives, text: str, directory: str, place: Place) -> None:
    match = re.fullmatch(r"([A-Za-z_]\w*)\s*=\s*(.+)", text)
    if not match:
        raise FormatError(f"{show(text)} is not of the form Name = value")
    if "$" not in match[2]:
        parse(match[2])
    found.attributes[match[1]] = match[2]


def _env(found: Directives, text: str, directory: str, place: Place) -> None:
    action, rest = first_word(text)
    if not rest or keyword(action) not in ("GET", "SET"):
        raise FormatError("write ENV GET NAME ... or ENV SET NAME=value;NAME=value")
    if keyword(action) == "GET":
        found.getenv += rest.replace(",", " ").split()
    else:
        found.environment |= environment_entries(rest)


def _stop_at(found: Directives, text: str, directory: str, place: Place) -> None:
    found.goal = goal(text), place


def _status_file(found: Directives, text: str, directory: str, place: Place) -> None:
    words = Words(text)
    file = StatusFile(_path(words, found.cwd))
    while words:
        if words.accept("ALWAYS-UPDATE"):
            file = replace(file, always_update=True)
        else:
            file = replace(file, min_seconds=natural(words.take("the seconds between updates")))
    found.status_file = found.status_file or file


def _job_state_log(found: Directives, text: str, directory: str, place: Place) -> None:
    words = Words(text)
    path = _path(words, found.cwd)
    words.end()
    found.job_state_log = found.job_state_log or path


def _dot(found: Directives, text: str, directory: str, place: Place) -> None:
    words = Words(text)
    file = DotFile(_path(words, found.cwd))
    while words:
        if (update := words.accept("UPDATE")) or words.accept("DONT-UPDATE"):
            file = replace(file, update=update)
        elif (overwrite := words.accept("OVERWRITE")) or words.accept("DONT-OVERWRITE"):
            file = replace(file, overwrite=overwrite)
        elif words.accept("INCLUDE"):
            file = replace(file, header_file=_path(words, found.cwd))
        else:
            words.end()
    found.dot_file = file


DIRECTIVES: dict[str, Callable[[Directives, str, str, Place], None]] = {
    "CONFIG": _config,
    "SET-JOB-ATTR": _attribute,
    "ENV": _env,
    "STOP-AT": _stop_at,
    "NODE-STATUS-FILE": _status_file,
    "DOT": _dot,
    "JOBSTATE-LOG": _job_state_log,
}
