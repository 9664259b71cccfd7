"""Putting a run's executable and inputs in its scratch folder, and readying its container."""

import os
import re
import shutil
import stat
import threading
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from roost.formats import holds, submit
from roost.services.worker import checkpoints
from roost.services.worker.containers import ContainerError
from roost.services.worker.plan import HOSTFILE, Plan, RunError

URL_TIMEOUT_S = 60
CHUNK_BYTES = 1024 * 1024
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


def copy_in(plan: Plan, cancelled: threading.Event) -> int:
    """Copy the executable and, with file transfer, the inputs. Returns their size. Runs on a thread."""
    sources = [plan.command] if plan.copies_executable else []
    if plan.transfers:
        sources += [plan.destination("In")] if plan.is_transferred("In") else []
        sources += submit.file_list(plan.text("TransferInput")) + submit.file_list(plan.text("JarFiles"))
    folder, keeps_paths = Path(plan.scratch.path), plan.flag("PreserveRelativePaths")
    for source in dict.fromkeys(sources):
        try:
            if _URL.match(source):
                _download(source, folder, cancelled)
            else:
                _copy(plan.in_iwd(source), folder / arrival_name(source, keeps_paths), cancelled)
        except (OSError, ValueError) as error:
            raise _input_error(source if _URL.match(source) else plan.in_iwd(source), error) from None
    if plan.copies_executable and not cancelled.is_set():
        os.chmod(plan.executable, os.stat(plan.executable).st_mode | stat.S_IRWXU)
    if plan.match.hosts:
        (folder / HOSTFILE).write_text("".join(f"{host}\n" for host in plan.match.hosts))
    if plan.transfers:
        plan.scratch.note_baseline()
    if plan.first_checkpoint and not cancelled.is_set():
        checkpoints.unpack_first(plan)
    if not cancelled.is_set() and plan.container:
        try:
            plan.container.prepare(plan.program_inside, cancelled)
        except ContainerError as error:
            raise RunError(str(error), error.code) from None
    return plan.scratch.size_bytes()


def arrival_name(path: str, keeps_paths: bool) -> str:
    """Where a listed path arrives, in or out. For a folder with a trailing slash, only its contents do."""
    pure = PurePosixPath(path)
    if keeps_paths and not pure.is_absolute() and ".." not in pure.parts:
        return str(pure)
    return "." if path.endswith("/") or pure.name in ("", "..") else pure.name


def _copy(source: str, target: Path, cancelled: threading.Event) -> None:
    if cancelled.is_set():
        return
    if os.path.isdir(source):
        target.mkdir(parents=True, exist_ok=True)
        for entry in os.scandir(source):
            # A link to a folder may lead in a circle, so it is copied as a link.
            if entry.is_symlink() and entry.is_dir():
                (target / entry.name).symlink_to(os.readlink(entry))
            else:
                _copy(entry.path, target / entry.name, cancelled)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        # The last of two inputs with one name wins, and is never written through a link.
        target.unlink(missing_ok=True)
        shutil.copy2(source, target)


def _download(url: str, folder: Path, cancelled: threading.Event) -> None:
    parts = urlsplit(url)
    if parts.scheme == "file":
        _copy(unquote(parts.path), folder / arrival_name(unquote(parts.path), False), cancelled)
        return
    if parts.scheme not in ("http", "https"):
        raise ValueError(f"Roost fetches file, http and https URLs, not {parts.scheme}")
    import http.client
    import urllib.request

    name = arrival_name(unquote(parts.path), False)
    if name == ".":
        raise ValueError("the URL does not end in a file's name")
    try:
        with (
            urllib.request.urlopen(url, timeout=URL_TIMEOUT_S) as response,
            (folder / name).open("wb") as file,
        ):
            while not cancelled.is_set() and (chunk := response.read(CHUNK_BYTES)):
                file.write(chunk)
            if response.length and not cancelled.is_set():
                raise ValueError(f"the server stopped {response.length} bytes short")
    except http.client.HTTPException as error:
        raise ValueError(repr(error)) from None


def _input_error(source: str, error: Exception) -> RunError:
    path, problem = getattr(error, "filename", None) or source, getattr(error, "strerror", None) or error
    reason = f"Cannot transfer the input {path}: {problem}"
    return RunError(reason, holds.TRANSFER_INPUT_ERROR, getattr(error, "errno", 0))
