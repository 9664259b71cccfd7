"""One command as a job: what is submitted for it, and where it may run."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from roost.events.errors import RoostError
from roost.formats.classad import ClassAd, unparse
from roost.formats.submit import Submission, quote_arguments
from roost.formats.submit.quoting import literal
from roost.protocol.rows import Machine

# A worker points these at the run's scratch folder unless the job sets them.
_TEMPORARY_VARIABLES = ("TMPDIR", "TMP", "TEMP")
# The empty list keeps all that the command makes on its machine, for `roost fetch`.
IN_SCRATCH = {"should_transfer_files": "YES", "transfer_output_files": '""'}


def in_place(executable: str, arguments: Sequence[str]) -> dict[str, object]:
    """Submit commands that run exactly this, in the caller's folder and with the caller's environment."""
    kept = [f"{name}={os.environ[name]}" for name in _TEMPORARY_VARIABLES if name in os.environ]
    return {
        "executable": literal(executable),
        "arguments": quote_arguments(arguments),
        "getenv": True,
        "environment": quote_arguments(kept),
        "should_transfer_files": "NO",
    }


def anywhere(command: Sequence[str], inputs: Sequence[str]) -> dict[str, object]:
    """The same for any machine, which looks for the program itself, and may need copies of the inputs."""
    for name in inputs:
        if not os.path.exists(name):
            raise RoostError(f"the input {name} does not exist")
        if not _can_be_listed(name):
            raise RoostError(f"the input {name!r} cannot be sent by that name; send its folder, or rename it")
    # With a slash at its end, a folder's content would be sent in its place.
    names = dict.fromkeys(map(os.path.normpath, [*inputs, *_files_named(command)]))
    return {
        "executable": "/usr/bin/env",
        "transfer_executable": False,
        "arguments": quote_arguments(["--", *command]),
        "getenv": True,
        "transfer_input_files": literal(",".join(names)),
        "preserve_relative_paths": True,
    }


def on_machine(name: str) -> dict[str, object]:
    return {"requirements": literal(f"TARGET.Machine == {unparse(name)}")}


def can_run_in_place(submission: Submission, machines: Sequence[Machine]) -> bool:
    """Whether a machine that sees the caller's folder takes such a job, however busy it is now."""
    [job] = submission.ads()
    return any(
        not machine.drain_reason
        # Requirements do not mention a request for one cpu, and a head may offer none.
        and machine.cpus != 0
        and job.evaluate("Requirements", ClassAd.from_stored(machine.attributes)) is True
        for machine in machines
    )


def is_shut_out(user: str, machines: Sequence[Machine]) -> bool:
    """Whether the caller's job could not enter the caller's folder, as root's cannot enter /root."""
    if user != "root" or not any(machine.attributes.get("KeepsUsersApart") for machine in machines):
        return False
    return not all(folder.stat().st_mode & stat.S_IXOTH for folder in (Path.cwd(), *Path.cwd().parents))


def _files_named(command: Sequence[str]) -> list[str]:
    """The files below the caller's folder that are words of the command, or follow the = in one."""
    program, *arguments = command
    words = [*[program] * (os.sep in program), *arguments, *(word.partition("=")[2] for word in arguments)]
    return [
        word
        for word in words
        if os.path.isfile(word)
        and os.path.normpath(word).split(os.sep)[0] not in ("", "..")
        and _can_be_listed(word)
    ]


def _can_be_listed(name: str) -> bool:
    return name == name.strip() and not set(name) & set(',\n"')
