"""Everything outside a description that its jobs depend on: the submitter, files and command output."""

import os
from collections.abc import Mapping

from roost.formats.errors import FormatError, show
from roost.formats.lazy_dataclasses import dataclass
from roost.formats.submit.mirror import as_seen_from
from roost.formats.submit.quoting import split_words, unquote
from roost.formats.text import read_stream, read_text


@dataclass(frozen=True)
class Context:
    """Who submits, and from where. `cwd` is absolute."""

    cluster: int
    cwd: str
    environ: Mapping[str, str]
    umask: int
    host: str
    first_proc: int = 0  # Above 0 for jobs that are added to a cluster.

    def path_of(self, name: str) -> str:
        return os.path.join(self.cwd, as_seen_from(self.cwd, name))


class Sources:
    """Reads each file and runs each command once, however often a description is checked and expanded."""

    def __init__(self) -> None:
        self._files: dict[str, str] = {}
        self._outputs: dict[tuple[str, str], str] = {}

    @property
    def files_read(self) -> list[str]:
        return list(self._files)

    def file(self, name: str, context: Context, comments: str = "") -> str:
        path = name if name == "-" else context.path_of(name)
        if path not in self._files:
            self._files[path] = read_text(path, comments=comments)
        return self._files[path]

    def output(self, command: str, context: Context) -> str:
        if (command, context.cwd) not in self._outputs:
            self._outputs[command, context.cwd] = _run(command, context)
        return self._outputs[command, context.cwd]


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
            text = read_stream(process.stdout, f"the output of {show(command)}")
        except FormatError:
            process.kill()
            raise
    if process.returncode:
        raise FormatError(
            f"{show(command)} failed with status {process.returncode}. "
            "It runs without a shell, so put wildcards, quotes and pipes in a script"
        )
    return text
