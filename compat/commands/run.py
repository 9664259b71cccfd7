"""`condor_run`: one shell command as a job in the current folder, and then its output."""

import os
import shutil
import signal
import sys
from contextlib import ExitStack, suppress

from roost.client.pool import Client
from roost.compat.commands.options import Options, command
from roost.compat.commands.terminal import complain, one_line, warn
from roost.events.errors import RoostError
from roost.formats.classad import quote
from roost.formats.submit import Description

_OPTIONS = {
    "u|niverse NAME": "the universe (vanilla)",
    "a|ppend LINE": "add this line to the submit description",
    "g|etenv": "accepted; the job always has this shell's environment",
}
_STOPPING = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


class _Stopped(BaseException):
    pass


@command('condor_run [options] "SHELL COMMAND"', _OPTIONS)
def condor_run(options: Options) -> int:
    if not options.words:
        raise RoostError("give a shell command, in quotes")
    script, out, error = (f".condor_{part}.{os.getpid()}" for part in ("run", "out", "error"))
    for number in _STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    try:
        with Client() as client, ExitStack() as afterwards:
            for path in (script, out, error):
                afterwards.callback(_delete, path)
            with open(os.open(script, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "w") as file:
                file.write(f"#!{os.environ.get('SHELL') or '/bin/sh'}\n{' '.join(options.words)}\n")
            # A signal now would leave a job whose id is not known yet.
            signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
            submitted = client.submit(_description(options, script, out, error))
            afterwards.callback(_remove, client, submitted.cluster)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPPING)
            warn(*submitted.warnings)
            client.wait(submitted.cluster, progress=False)
            for path, stream in ((out, sys.stdout), (error, sys.stderr)):
                with suppress(FileNotFoundError), open(path, "rb") as written:
                    shutil.copyfileobj(written, stream.buffer)
                    stream.flush()
            return _status(client, submitted.cluster)
    except _Stopped as stopped:
        complain(f"Killed by {signal.Signals(stopped.args[0]).name}.")
        return 128 + int(stopped.args[0])


def _description(options: Options, script: str, out: str, error: str) -> Description:
    clauses = [os.environ.get("CONDOR_REQUIREMENTS")]
    for name in ("Arch", "OpSys"):
        if value := os.environ.get(f"CONDOR_{name.upper()}"):
            clauses.append(f"{name} == {quote(value)}")
    lines = [
        f"universe = {options.last('universe') or 'vanilla'}",
        f"executable = {script}",
        f"output = {out}",
        f"error = {error}",
        "getenv = true",
        "should_transfer_files = NO",
        f"requirements = {' && '.join(f'({clause})' for clause in clauses if clause)}",
    ]
    return Description.from_text(
        "\n".join(lines), name="<condor_run>", append=options.all("append"), queue=""
    )


def _status(client: Client, cluster: int) -> int:
    [job] = client.jobs(cluster)
    if job.status != "completed":
        reason = job.hold_reason if job.status == "held" else job.remove_reason
        raise RoostError(f"job {cluster}.0 was {job.status}: {one_line(reason)}")
    if job.exit_signal is not None:
        complain(f"Job {cluster}.0 was killed by signal {job.exit_signal}.")
        return 128 + job.exit_signal
    return job.exit_code or 0


def _stop(number: int, _: object) -> None:
    raise _Stopped(number)


def _remove(client: Client, cluster: int) -> None:
    """It waits, or the end of the job would make its files anew."""
    if client.remove(cluster, reason="condor_run ended").changed:
        client.wait(cluster, progress=False)


def _delete(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)
