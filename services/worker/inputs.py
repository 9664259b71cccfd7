"""Making a run's scratch folder and putting its inputs there."""

import contextlib
import json
import os
import re
import shutil
import stat
import threading
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from roost.formats import holds, submit
from roost.formats.classad import format_long
from roost.services.worker.plan import JOB_AD, MACHINE_AD, SCRATCH_STREAMS, Plan, RunError

URL_TIMEOUT_S = 60
CHUNK_BYTES = 1024 * 1024
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_BASELINE = "baseline.json"


def make_scratch(plan: Plan) -> None:
    plan.folder.mkdir(0o700)
    plan.scratch.mkdir(0o700)
    (plan.scratch / JOB_AD).write_bytes(format_long(plan.job).encode())
    (plan.scratch / MACHINE_AD).write_bytes(format_long(plan.slot).encode())


def copy_in(plan: Plan, cancelled: threading.Event) -> int:
    """Copy the executable and, with file transfer, the inputs. Returns their size. Runs on a thread."""
    sources = [plan.command] if plan.copies_executable else []
    if plan.transfers:
        sources += [plan.destination("In")] if plan.is_transferred("In") else []
        sources += submit.file_list(plan.text("TransferInput")) + submit.file_list(plan.text("JarFiles"))
    keeps_paths = plan.flag("PreserveRelativePaths")
    for source in dict.fromkeys(sources):
        try:
            if _URL.match(source):
                _download(source, plan.scratch, cancelled)
            else:
                _copy(plan.in_iwd(source), plan.scratch / arrival_name(source, keeps_paths), cancelled)
        except (OSError, ValueError) as error:
            raise _input_error(source if _URL.match(source) else plan.in_iwd(source), error) from None
    if plan.copies_executable and not cancelled.is_set():
        os.chmod(plan.executable, os.stat(plan.executable).st_mode | stat.S_IRWXU)
    (plan.folder / _BASELINE).write_text(json.dumps(_fingerprints(plan.scratch)))
    return size_bytes(plan.scratch)


def arrival_name(path: str, keeps_paths: bool) -> str:
    """Where a listed path arrives, in or out. For a folder with a trailing slash, only its contents do."""
    pure = PurePosixPath(path)
    if keeps_paths and not pure.is_absolute() and ".." not in pure.parts:
        return str(pure)
    return "." if path.endswith("/") or pure.name in ("", "..") else pure.name


def changed_names(plan: Plan) -> list[str]:
    """What the job made or changed at the top of its scratch folder."""
    baseline = json.loads((plan.folder / _BASELINE).read_text())
    ours = {JOB_AD, MACHINE_AD, *SCRATCH_STREAMS.values()}
    ours |= {os.path.basename(plan.executable)} if plan.copies_executable else set()
    return sorted(
        name
        for name, now in _fingerprints(plan.scratch).items()
        if name not in ours and now != baseline.get(name)
    )


def size_bytes(folder: Path) -> int:
    return sum(status.st_size for status in _files_below(str(folder)))


def delete_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # Jobs leave read-only folders behind, as Go's module cache does.
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                with contextlib.suppress(OSError):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)


def _fingerprints(folder: Path) -> dict[str, list[int]]:
    """For each name, a value that changes whenever something in or below it is written."""
    found = {}
    for entry in os.scandir(folder):
        below = _files_below(entry.path) if entry.is_dir(follow_symlinks=False) else []
        statuses = [entry.stat(follow_symlinks=False), *below]
        found[entry.name] = [
            sum(each.st_mtime_ns for each in statuses),
            sum(each.st_size for each in statuses),
        ]
    return found


def _files_below(folder: str) -> list[os.stat_result]:
    statuses = []
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                statuses.append(os.lstat(os.path.join(parent, name)))
    return statuses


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
