"""Landing an accepted run's outputs. Each file appears whole, by rename, and landing twice does no harm."""

import errno
import os
import re
import shutil
import signal
import stat
import time
from typing import IO

from roost.events import models as ev
from roost.events.commands import MAX_REASON_CHARS
from roost.events.outbox import Outbox

STDERR_TAIL_BYTES = 400
MAX_MISSING_NAMED = 5


def land(accepted: ev.ExitAccepted) -> ev.OutputsLanded | ev.OutputsFailed:
    """Land all that can be landed, whatever else fails. Runs on a thread."""
    assert accepted.outbox
    try:
        outbox = Outbox.read(accepted.outbox)
    except (OSError, ValueError) as error:
        return _failed(accepted, f"The job's outputs are gone from the worker: {error}", errno.ENOENT)
    faults: list[tuple[str, OSError]] = []
    output_bytes = 0
    for source, target in [*((None, folder) for folder in outbox.folders), *outbox.files]:
        try:
            if not os.path.isabs(target):
                raise OSError(errno.EPROTONOSUPPORT, "outputs can go to paths and file:// URLs only")
            _make_folders(target if source is None else os.path.dirname(target), outbox.folder_mode)
            if source is not None:
                output_bytes += _land_file(source, target, ".roost-{}.{}.{}".format(*accepted.run_id))
        except OSError as error:
            faults.append((target, error))
    if outbox.missing:
        return _failed(accepted, _missing_reason(accepted, outbox), errno.ENOENT)
    if faults:
        target, fault = faults[0]
        return _failed(
            accepted, f"Cannot write the output {target}: {fault.strerror or fault}", fault.errno or 0
        )
    cluster, proc, run = accepted.run_id
    return ev.OutputsLanded(
        occurred_at=time.time(),
        cluster=cluster,
        proc=proc,
        run=run,
        files=len(outbox.files),
        output_bytes=output_bytes,
    )


def _make_folders(path: str, mode: int) -> None:
    # Each gets the mode that the job's umask gives, not ours.
    if not os.path.isdir(path):
        _make_folders(os.path.dirname(path.rstrip("/")), mode)
        os.makedirs(path, mode, exist_ok=True)
        os.chmod(path, mode | os.stat(path).st_mode & stat.S_ISGID)


def _land_file(source: str, target: str, temporary_name: str) -> int:
    target = os.path.realpath(target)
    if os.path.isdir(target):
        raise IsADirectoryError(errno.EISDIR, "a folder of that name is in the way")
    if os.path.exists(target) and not os.path.isfile(target):
        # A device such as /dev/null must be written to, never replaced.
        with (
            open(source, "rb") as content,
            open(os.open(target, os.O_WRONLY | os.O_NONBLOCK), "wb") as device,
        ):
            os.set_blocking(device.fileno(), True)
            shutil.copyfileobj(content, device)
        return os.path.getsize(source)
    temporary = os.path.join(os.path.dirname(target), temporary_name)
    try:
        _remove(temporary)
        if not _linked(source, temporary):
            os.close(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            shutil.copy2(source, temporary)
        os.replace(temporary, target)
    finally:
        _remove(temporary)
    return os.path.getsize(source)


def _linked(source: str, temporary: str) -> bool:
    """On one file system a hard link saves the copy, unless the file is a link to something else."""
    try:
        if os.path.islink(source) or os.stat(source).st_nlink > 1:
            return False
        os.link(source, temporary)
    except OSError:
        return False
    return True


def _remove(path: str) -> None:
    if os.path.lexists(path):
        os.unlink(path)


def _missing_reason(accepted: ev.ExitAccepted, outbox: Outbox) -> str:
    names = ", ".join(outbox.missing[:MAX_MISSING_NAMED])
    if len(outbox.missing) > MAX_MISSING_NAMED:
        names += f" and {len(outbox.missing) - MAX_MISSING_NAMED} more"
    if accepted.exit_code == 0:
        return f"The job exited with code 0 but did not make {names}, which transfer_output_files lists"
    if accepted.exit_signal is None:
        ending = f"The job exited with code {accepted.exit_code}"
    else:
        ending = (
            f"The job was killed by signal {accepted.exit_signal} ({signal.strsignal(accepted.exit_signal)})"
        )
    if os.path.isfile(outbox.stderr) and os.access(outbox.stderr, os.R_OK):
        with open(outbox.stderr, "rb") as stderr:
            if said := last_words(stderr):
                ending += f", and its stderr ends: {said}"
    return f"{ending}. It did not make {names}, which transfer_output_files lists"


def last_words(stderr: IO[bytes]) -> str:
    """The end of an error stream, on one line of plain text."""
    stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - STDERR_TAIL_BYTES))
    uncoloured = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", stderr.read().decode(errors="replace"))
    text = " ".join(uncoloured.split())
    return "".join(character for character in text if character.isprintable())


def _failed(accepted: ev.ExitAccepted, reason: str, number: int) -> ev.OutputsFailed:
    cluster, proc, run = accepted.run_id
    text = reason[:MAX_REASON_CHARS].encode(errors="replace").decode()
    return ev.OutputsFailed(
        occurred_at=time.time(), cluster=cluster, proc=proc, run=run, reason=text, errno=number
    )
