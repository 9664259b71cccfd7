"""Running the scripts on this host or through ssh. These functions run as the job's owner."""

import base64
import io
import os
import subprocess
import tarfile
import tempfile
from typing import IO, NamedTuple

from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.link import returning
from roost.services.worker.link.slurm import scripts

# A transfer has no limit. It ends if ssh finds the other side silent.
PATIENCE_S = 300
MAX_PROBLEM_BYTES = 1000
# As ssh's own.
UNREACHED = 255


class Shell(NamedTuple):
    """A bash that reads its standard input where Slurm is, and the links' folder there."""

    command: list[str]
    variables: dict[str, str]
    folder: str


class Reply(NamedTuple):
    status: int
    problem: str
    text: str = ""


def ask(shell: Shell, script: str) -> Reply:
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as answer:
        given.write(os.fsencode(script))
        return _with_text(_run(shell, given, answer, PATIENCE_S), answer)


def send(shell: Shell, key: str, plan: LocalPlan, inherited: dict[str, str], first_start: bool) -> Reply:
    batch = os.fsencode(scripts.batch_script(plan, inherited, first_start))
    with _spool(plan) as given, _spool(plan) as answer:
        given.write(os.fsencode(scripts.send(shell.folder, key)))
        with tarfile.open(fileobj=given, mode="w|") as tar:
            header = tarfile.TarInfo("job.sh")
            header.size, header.mode = len(batch), 0o600
            tar.addfile(header, io.BytesIO(batch))
            tar.add(plan.scratch.path, "scratch")
        return _with_text(_run(shell, given, answer), answer)


def fetch(shell: Shell, place: scripts.Place, plan: LocalPlan) -> Reply:
    with _spool(plan) as given, _spool(plan) as answer:
        given.write(os.fsencode(scripts.fetch(shell.folder, place)))
        reply = _run(shell, given, answer)
        if reply.status == 0:
            deleted = os.fsdecode(base64.b64decode(answer.readline())).split("\0")
            returning.take_in(plan.scratch, deleted, answer)
        return reply


def _spool(plan: LocalPlan) -> io.BufferedRandom:
    return tempfile.TemporaryFile(dir=os.path.dirname(plan.scratch.path))


def _run(shell: Shell, given: IO[bytes], answer: IO[bytes], patience_s: float | None = None) -> Reply:
    """Leaves `answer` at what the script itself printed."""
    given.seek(0)
    own = {
        name: os.environ[name] for name in ("HOME", "USER", "LOGNAME", "SSH_AUTH_SOCK") if name in os.environ
    }
    try:
        done = subprocess.run(
            shell.command,
            stdin=given,
            stdout=answer,
            stderr=subprocess.PIPE,
            env=shell.variables | own,
            cwd="/",
            timeout=patience_s,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        return Reply(UNREACHED, f"no answer came in {patience_s:g} s")
    except FileNotFoundError:
        return Reply(127, f"{shell.command[0]} is not installed on this host")
    problem = " ".join(done.stderr[-MAX_PROBLEM_BYTES:].decode(errors="replace").split())
    answer.seek(0)
    if f"{scripts.MARK}\n".encode() not in iter(answer.readline, b"") and done.returncode == 0:
        return Reply(1, f"the login ran no bash. {problem}")
    return Reply(UNREACHED if done.returncode < 0 else done.returncode, problem)


def _with_text(reply: Reply, answer: IO[bytes]) -> Reply:
    return reply._replace(text=answer.read().decode(errors="replace"))
