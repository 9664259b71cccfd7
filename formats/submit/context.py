"""Everything outside a description that its jobs depend on: the submitter, files and command output."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO

from roost.formats.errors import FormatError
from roost.formats.submit.errors import show
from roost.formats.submit.limits import MAX_FILE_BYTES, MAX_FILE_LINES
from roost.formats.submit.quoting import split_words, unquote


@dataclass(frozen=True)
class Context:
    """Who submits, and from where. `cwd` is absolute."""

    cluster: int
    cwd: str
    environ: Mapping[str, str]
    umask: int
    host: str


class Sources:
    """Reads each file and runs each command once, however often a description is checked and expanded."""

    def __init__(self) -> None:
        self._files: dict[str, str] = {}
        self._outputs: dict[tuple[str, str], str] = {}

    def file(self, name: str, context: Context) -> str:
        path = name if name == "-" else os.path.join(context.cwd, name)
        if path not in self._files:
            self._files[path] = read_file(path)
        return self._files[path]

    def output(self, command: str, context: Context) -> str:
        if (command, context.cwd) not in self._outputs:
            self._outputs[command, context.cwd] = _run(command, context)
        return self._outputs[command, context.cwd]


def read_file(path: str) -> str:
    """The text of a file, or of standard input for "-"."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            return _read(file, show(path))
    except OSError as fault:
        raise FormatError(f"cannot read {show(path)}: {fault.strerror}") from None


def check_text(text: str, what: str) -> str:
    """Refuse text that neither a process's arguments nor the log can carry."""
    if "\0" in text:
        raise FormatError(f"{what} holds a NUL character. Use plain UTF-8 text")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise FormatError(f"{what} holds bytes that are not UTF-8. Use plain UTF-8 text") from None
    return text


def split_lines(text: str) -> list[str]:
    # str.splitlines would also break at form feeds and Unicode separators, which are data here.
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _read(file: IO[bytes], what: str) -> str:
    data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES or max(data.count(b"\n"), data.count(b"\r")) > MAX_FILE_LINES:
        raise FormatError(
            f"{what} is over the limit of {MAX_FILE_BYTES >> 20} MiB or {MAX_FILE_LINES:,} lines"
        )
    try:
        return check_text(data.decode("utf-8-sig"), what)
    except UnicodeDecodeError as fault:
        line = fault.object.count(b"\n", 0, fault.start) + 1
        raise FormatError(f"line {line} of {what} is not UTF-8 text. Save it as UTF-8") from None


def _run(command: str, context: Context) -> str:
    import subprocess

    words = split_words(unquote(command)) if command.startswith('"') else command.split()
    if not words:
        raise FormatError("there is no command to run. Name one before the '|'")
    try:
        process = subprocess.Popen(
            words, cwd=context.cwd, env=context.environ, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
    except OSError as fault:
        raise FormatError(
            f"cannot run {show(words[0])}: {fault.strerror}. A script in this folder needs ./ before its name"
        ) from None
    with process:
        assert process.stdout is not None
        try:
            text = _read(process.stdout, f"the output of {show(command)}")
        except FormatError:
            process.kill()
            raise
    if process.returncode:
        raise FormatError(
            f"{show(command)} failed with status {process.returncode}. "
            "It runs without a shell, so put wildcards, quotes and pipes in a script"
        )
    return text
