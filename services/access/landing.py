"""Landing an accepted run's outputs. Each file appears whole, by rename, and landing twice does no harm."""

import contextlib
import errno
import glob
import os
import shutil
import signal
import stat
import threading
import time
from typing import Any

from roost.events import models as ev
from roost.events.commands import MAX_REASON_CHARS
from roost.events.outbox import Outbox
from roost.services.transfer import bundles
from roost.services.transfer.bundles import Bundle, Content

MAX_MISSING_NAMED = 5

Outcome = ev.OutputsLanded | ev.OutputsFailed


class _OnThisHost:
    """The files of a scratch folder."""

    def write(self, source: str, device: Bundle) -> int:
        with open(source, "rb") as content:
            shutil.copyfileobj(content, device)
            return content.tell()

    def make(self, source: str, temporary: str) -> None:
        bundles.require_plain_file(source, os.stat(source))
        if not _linked(source, temporary):
            os.close(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            shutil.copy2(source, temporary)


class _InBundle:
    """The files that a worker sent. No path in it is ever read here."""

    def __init__(self, bundle: Bundle, contents: dict[str, Any], cancelled: threading.Event) -> None:
        self._bundle, self._contents, self._cancelled = bundle, contents, cancelled

    def write(self, source: str, device: Bundle) -> int:
        bundles.copy_out(self._bundle, content := self._content(source), device, self._cancelled)
        return content.size_bytes

    def make(self, source: str, temporary: str) -> None:
        bundles.extract(self._bundle, self._content(source), temporary, self._cancelled)

    def _content(self, source: str) -> Content:
        if isinstance(content := self._contents[source], int):
            raise OSError(content, bundles.NOT_PLAIN if content == errno.EINVAL else os.strerror(content))
        return Content(*content)


def land(
    accepted: ev.ExitAccepted, bundle: Bundle | None, again: bool, cancelled: threading.Event
) -> Outcome:
    """Land all that can be landed, whatever else fails. It runs as the job's owner."""
    assert accepted.outbox
    files: _OnThisHost | _InBundle
    try:
        if bundle is None:
            outbox, files = Outbox.read(accepted.outbox), _OnThisHost()
        else:
            fields, contents = bundles.read_index(bundle)
            outbox, files = Outbox(**fields), _InBundle(bundle, contents, cancelled)
    except (OSError, ValueError, TypeError) as error:
        return failed(accepted, f"The job's outputs are gone from the worker: {error}", errno.ENOENT)
    # An access that was paused and replaced may still be writing a temporary file of its own.
    stem = ".roost-{}.{}.{}-".format(*accepted.run_id)
    if again:
        _remove_temporaries(outbox, stem)
    faults: list[tuple[str, OSError]] = []
    output_bytes, temporary_name = 0, stem + os.urandom(4).hex()
    for source, target in [*((None, folder) for folder in outbox.folders), *outbox.files]:
        try:
            if not os.path.isabs(target):
                raise OSError(errno.EPROTONOSUPPORT, "outputs can go to paths and file:// URLs only")
            _make_folders(target if source is None else os.path.dirname(target), outbox.folder_mode)
            if source is not None:
                output_bytes += _land_file(files, source, target, temporary_name)
        except OSError as error:
            faults.append((target, error))
    if outbox.missing:
        return failed(accepted, _missing_reason(accepted, outbox), errno.ENOENT)
    if faults:
        target, fault = faults[0]
        return failed(accepted, f"Cannot write the output {target}: {fault.strerror or fault}", fault.errno)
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
        # Making a folder that is only out of reach would say that it exists.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.stat(path)
        _make_folders(os.path.dirname(path.rstrip("/")), mode)
        os.makedirs(path, mode, exist_ok=True)
        os.chmod(path, mode | os.stat(path).st_mode & stat.S_ISGID)


def _remove_temporaries(outbox: Outbox, stem: str) -> None:
    for folder in {os.path.dirname(os.path.realpath(target)) for _, target in outbox.files}:
        for name in glob.glob(f"{stem}*", root_dir=folder):
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(folder, name))


def _land_file(files: _OnThisHost | _InBundle, source: str, target: str, temporary_name: str) -> int:
    target = os.path.realpath(target)
    if os.path.isdir(target):
        raise IsADirectoryError(errno.EISDIR, "a folder of that name is in the way")
    if os.path.exists(target) and not os.path.isfile(target):
        # A device such as /dev/null must be written to, never replaced.
        with open(os.open(target, os.O_WRONLY | os.O_NONBLOCK), "wb") as device:
            os.set_blocking(device.fileno(), True)
            return files.write(source, device)
    temporary = os.path.join(os.path.dirname(target), temporary_name)
    try:
        files.make(source, temporary)
        size_bytes = os.path.getsize(temporary)
        os.replace(temporary, target)
    finally:
        _remove(temporary)
    return size_bytes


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
    if outbox.last_words:
        ending += f", and its stderr ends: {outbox.last_words}"
    return f"{ending}. It did not make {names}, which transfer_output_files lists"


def failed(accepted: ev.ExitAccepted, reason: str, number: int | None) -> ev.OutputsFailed:
    cluster, proc, run = accepted.run_id
    text = reason[:MAX_REASON_CHARS].encode(errors="replace").decode()
    return ev.OutputsFailed(
        occurred_at=time.time(), cluster=cluster, proc=proc, run=run, reason=text, errno=number or 0
    )
