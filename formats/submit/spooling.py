"""The files that are made at submit: a log's folder, and copies for `copy_to_spool` and `spool_files`.

A spool folder mirrors whole paths. `in` has the inputs as they were, and `out/PROC` takes a job's outputs
until they are collected. So the pool sees an ordinary job, whose folders are these.
"""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from roost.formats.errors import FormatError, show
from roost.formats.submit.mirror import is_device, link_text, remap_text, resolved
from roost.formats.submit.paths import is_url, local_path
from roost.formats.submit.submission import COPY_ATTRIBUTE, SPOOL_ATTRIBUTE, JobGroup, Submission, make_group
from roost.formats.submit.values import file_list, remaps
from roost.formats.syncing import sync_path

# A rerun has another ProcId, and the same folder for its outputs.
FOLDER_ATTRIBUTE, OUTPUTS_ATTRIBUTE = "SpoolFolder", "SpooledOutputs"
Job = dict[str, Any]


def spool_of(home: str) -> str:
    return os.path.join(home, "spool")


def prepare(submission: Submission, home: str | None) -> Submission:
    """Do it as the submitter, whose `ROOST_HOME` is `home`. All is on disk when it returns."""
    spool = _Spool(home)
    try:
        for folder in submission.log_folders:
            _make_folder(folder, spool.unsynced)
        groups = [spool.take(group) for group in submission.groups]
        _sync(spool.unsynced)
    except BaseException as error:
        spool.discard()
        if isinstance(error, OSError):
            path = show(str(error.filename or spool_of(home or "")))
            raise FormatError(f"cannot prepare the jobs' files: {path}: {error.strerror or error}") from None
        raise
    return replace(submission, groups=groups, log_folders=[])


def collect(top: str) -> None:
    """Copy a job's outputs to where they would have landed. They are on disk when it returns."""
    waiting, unsynced = [top] if os.path.isdir(top) else [], set[str]()
    while waiting:
        for entry in list(os.scandir(waiting.pop())):
            target = entry.path.removeprefix(top)
            if entry.is_dir(follow_symlinks=False):
                _make_folder(target, unsynced)
                waiting.append(entry.path)
            else:
                _replace(entry.path, target if entry.is_symlink() else os.path.realpath(target), unsynced)
    _sync(unsynced)


class _Spool:
    def __init__(self, home: str | None) -> None:
        self._home, self._folder = home, ""
        self._programs: dict[str, str] = {}
        self._copied: set[str] = set()
        self.unsynced: set[str] = set()

    def take(self, group: JobGroup) -> JobGroup:
        if not group.is_spooled:
            return group
        attributes: dict[str, Any] = {**group.shared, **group.columns}
        changed: dict[str, list[Any]] = {}
        for row in range(group.count):
            job = group.shared | {name: column[row] for name, column in group.columns.items()}
            for name, value in self._changes(job, group.first_proc + row).items():
                if name not in changed:
                    changed[name] = list(group.columns.get(name) or [group.shared.get(name)] * group.count)
                changed[name][row] = value
        return make_group(
            group.first_proc, group.count, attributes | changed, group.held, group.inherited, group.params
        )

    def discard(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _changes(self, job: Job, proc: int) -> Job:
        changes: Job = {}
        if job.get(SPOOL_ATTRIBUTE) is True:
            changes = self._inputs(job) | self._outputs(job, proc) | {FOLDER_ATTRIBUTE: self._folder}
        elif job.get(COPY_ATTRIBUTE) is True and job.get("TransferExecutable") is not False:
            copy = self._program(job["Cmd"])
            changes = {"Cmd": copy, FOLDER_ATTRIBUTE: os.path.dirname(copy)}
        originals = {f"SUBMIT_{name}": job[name] for name in ("Cmd", "Iwd") if name in changes}
        # A rerun takes the job as it is now.
        return changes | originals | {COPY_ATTRIBUTE: None, SPOOL_ATTRIBUTE: None}

    def _top(self) -> str:
        if not self._home:
            raise FormatError("there is no folder to spool to. Set ROOST_HOME")
        _make_folder(top := spool_of(self._home), self.unsynced)
        os.chmod(top, 0o700)
        return top

    def _program(self, path: str) -> str:
        """A workflow's nodes are submitted one by one, and share the copy for as long as it is current."""
        if path not in self._programs:
            _require_final(path)
            with open(path, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
            _make_folder(folder := f"{self._top()}/program-{digest}", self.unsynced)
            os.utime(folder)
            copy = self._programs[path] = f"{folder}/{os.path.basename(path)}"
            if not os.path.exists(copy):
                _replace(os.path.realpath(path), copy, self.unsynced)
        return self._programs[path]

    def _inputs(self, job: Job) -> Job:
        if not self._folder:
            self._folder = tempfile.mkdtemp(prefix="files-", dir=self._top())
            self.unsynced.add(self._top())
        mirror, start = f"{self._folder}/in", resolved(job["Iwd"])
        _make_folder(mirror + start, self.unsynced)

        def spooled(name: str) -> str:
            if is_url(name) or name == os.devnull:
                return name
            _require_final(name)
            path = resolved(os.path.join(start, name))
            if path not in self._copied:
                self._copied.add(path)
                self._copy(path, mirror + path, path)
            is_inside = not name.startswith("/") and ".." not in name.split("/")
            return name if is_inside else mirror + path + "/" * name.endswith(("/", ".."))

        def listed(names: str) -> str:
            copies = [spooled(name) for name in file_list(names)]
            if comma := next((name for name in copies if "," in name), None):
                raise FormatError(f"a list of files cannot name {show(comma)}, as its path has a comma")
            return ",".join(copies)

        def image(name: str) -> str:
            path = os.path.join(start, local_path(name))
            stays = job.get("TransferContainer") is False or path.startswith("/cvmfs/")
            return name if not os.path.exists(path) else path if stays else spooled(local_path(name))

        ways: dict[str, Callable[[str], str]] = {
            **dict.fromkeys(("StartFromCheckpoint", "X509UserProxy"), spooled),
            **dict.fromkeys(("TransferInput", "JarFiles"), listed),
            **dict.fromkeys(("ContainerImage", "SingularityImage"), image),
            "In": spooled if job.get("TransferIn") is not False else lambda name: os.path.join(start, name),
            "Cmd": spooled if job.get("TransferExecutable") is not False else str,
            "DAGManNodesLog": lambda name: os.path.join(start, name),
        }
        copies = {name: way(job[name]) for name, way in ways.items() if isinstance(job.get(name), str)}
        return copies | {"Iwd": mirror + start}

    def _outputs(self, job: Job, proc: int) -> Job:
        top = f"{self._folder}/out/{proc}"

        def spooled(folder: str, name: str) -> str:
            path = resolved(os.path.join(folder, local_path(name)))
            return path if is_device(path) else top + path + "/" * name.endswith("/")

        changes = {OUTPUTS_ATTRIBUTE: top}
        for stream in ("Out", "Err"):
            if job.get(f"Transfer{stream}") is False:
                changes[stream] = os.path.join(job["Iwd"], job[stream])
                continue
            changes[stream] = spooled(job["Iwd"], job[stream])
            if job.get(f"Stream{stream}"):
                _make_folder(os.path.dirname(changes[stream]), self.unsynced)
        if not job.get("OutputDestination"):
            folder = job.get("OutputDirectory") or job["Iwd"]
            changes["OutputDirectory"] = spooled(folder, ".")
            if targets := remaps(job.get("TransferOutputRemaps") or ""):
                moved = {name: spooled(folder, target) for name, target in targets.items()}
                changes["TransferOutputRemaps"] = remap_text(moved)
        return changes

    def _copy(self, source: str, target: str, tree: str, above: tuple[str, ...] = ()) -> None:
        """As in a transfer, a link within the tree stays a link, and what one reaches outside is copied."""
        real = os.path.realpath(source)
        _make_folder(folder := os.path.dirname(target), self.unsynced)
        if real == os.path.realpath(self._folder) or os.path.islink(target) or os.path.isfile(target):
            return
        if above and os.path.islink(source):
            if text := link_text(source, real, os.path.realpath(tree), above):
                os.symlink(text, target)
                self.unsynced.add(folder)
                return
            tree = source
        if os.path.isdir(source):
            _make_folder(target, self.unsynced)
            for name in os.listdir(source):
                self._copy(f"{source}/{name}", f"{target}/{name}", tree, (*above, real))
        elif stat.S_ISREG(os.stat(source).st_mode):
            shutil.copy2(source, target)
            self.unsynced |= {target, folder}
        else:
            raise FormatError(f"the input {show(source)} is neither a file nor a folder")


def _require_final(name: str) -> None:
    if "$$(" in name:
        raise FormatError(f"{show(name)} cannot be spooled, as its name depends on the machine")


def _replace(source: str, target: str, unsynced: set[str]) -> None:
    temporary = f"{os.path.dirname(target)}/.roost-{os.urandom(8).hex()}"
    try:
        shutil.copy2(source, temporary, follow_symlinks=False)
        if not os.path.islink(temporary):
            sync_path(temporary)
        os.replace(temporary, target)
    except OSError as error:
        with suppress(OSError):
            os.unlink(temporary)
        raise OSError(error.errno, error.strerror, target) from None
    unsynced.add(os.path.dirname(target))


def _make_folder(folder: str, unsynced: set[str]) -> None:
    if not os.path.isdir(folder):
        _make_folder(parent := os.path.dirname(folder), unsynced)
        os.makedirs(folder, exist_ok=True)
        unsynced.add(parent)


def _sync(paths: set[str]) -> None:
    for path in paths:
        sync_path(path)
