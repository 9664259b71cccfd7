"""Checks the files and folders that jobs name. Nothing is created, and no path is looked at twice."""

import os
import re
import stat

from roost.formats.errors import show
from roost.formats.submit.columns import combinations, each
from roost.formats.submit.draft import Draft
from roost.formats.submit.errors import Place, Warnings
from roost.formats.submit.paths import absolute, is_url
from roost.formats.submit.sizes import Sizes
from roost.formats.submit.values import file_list

_LISTS = ("TransferInput", "JarFiles")


class FileChecks:
    def __init__(self, warnings: Warnings) -> None:
        self._warnings = warnings
        self._found: dict[str, os.stat_result | str] = {}
        self._programs: set[str] = set()
        self._unsettled = re.compile(r"\$\$\(")
        self.sizes = Sizes(self._stat)
        self.log_folders: dict[str, None] = {}  # Those that are to be made at submit.

    def pass_over(self, text: str) -> None:
        """From now on, do not judge a path with this in it, as it is not the job's final one."""
        self._unsettled = re.compile(rf"\$\$\(|{re.escape(text)}")

    def check(self, draft: Draft) -> None:
        for (folder,) in combinations(draft["Iwd"]):
            if fault := self._folder_fault(folder):
                raise draft.place("Iwd").error(f"initialdir {show(folder)}: {fault}. Create the folder first")
        is_sent = each(lambda setting: setting is not False, draft["TransferExecutable"])
        for path, sent in combinations(draft["Cmd"], is_sent):
            if path and sent and path not in self._programs:
                self._programs.add(path)
                self._check_program(path, draft.place("Cmd"))
        if draft["skip_filechecks"] is not True:
            self._check_log(draft)
            self._check_stream(draft, "output", "Out", "StreamOut")
            self._check_stream(draft, "error", "Err", "StreamErr")
            self._check_inputs(draft)
            self._check_proxy(draft)

    def _check_program(self, path: str, place: Place) -> None:
        found = self._stat(path)
        if found is None:
            return
        if isinstance(found, str):
            raise place.error(f"executable {show(path)}: {found}. {_program_advice(os.path.basename(path))}")
        if not stat.S_ISREG(found.st_mode) or not found.st_size:
            raise place.error(f"executable {show(path)} is empty or not a file. Name a program or a script")
        try:
            with open(path, "rb") as file:
                first_line = file.readline(256)
        except OSError:
            return  # A program can be runnable without being readable.
        if first_line.startswith(b"#!") and first_line.endswith(b"\r\n"):
            message = f"{show(path)} has CRLF line ends and will not start. Run dos2unix on it"
            self._warnings.add(place, message, topic="CRLF")

    def _check_log(self, draft: Draft) -> None:
        log, place = draft["UserLog"], draft.place("UserLog")
        for (folder,) in combinations(each(_parent, log)):
            if folder and (fault := self._folder_fault(folder)):
                if not _can_be_made(folder):
                    raise place.error(f"the folder for log, {show(folder)}: {fault}. Create it first")
                self.log_folders[absolute("/", folder)] = None
            elif folder and self._stat(folder) and not os.access(folder, os.W_OK):
                # Only a file that exists can be written there, such as /dev/null.
                for (path,) in combinations(log):
                    if _parent(path) == folder and isinstance(self._stat(path), str):
                        raise place.error(f"the folder for log, {show(folder)}, is read-only. Work elsewhere")
        found = self._stat(log) if isinstance(log, str) else None
        if isinstance(found, os.stat_result):
            if stat.S_ISDIR(found.st_mode):
                raise place.error(f"the log {show(str(log))} is a folder. Name a file")
            if not os.access(str(log), os.W_OK):
                raise place.error(f"the log {show(str(log))} is read-only. Name another file")

    def _check_stream(self, draft: Draft, command: str, attribute: str, streamed: str) -> None:
        # File transfer makes the folder when the output comes back.
        is_made = draft.compute(
            lambda should, live: should == "YES" and not live, "ShouldTransferFiles", streamed
        )
        parents = each(_parent, draft[attribute])
        for parent, start, made, held in combinations(parents, draft["Iwd"], is_made, draft["hold"]):
            if not parent or made:
                continue
            folder = absolute(start, parent)
            if folder not in self.log_folders and (fault := self._folder_fault(folder)):
                message = f"the folder for {command}, {show(folder)}: {fault}. Create it first"
                if not held:
                    raise draft.place(attribute).error(message)
                self._warnings.add(draft.place(attribute), message, topic=f"folder for {command}")

    def _check_inputs(self, draft: Draft) -> None:
        for attribute in ("In", "TransferInput", "JarFiles", "StartFromCheckpoint"):
            place = draft.place(attribute)
            if draft[attribute]:
                for listed, start in combinations(draft[attribute], draft["Iwd"]):
                    for name in file_list(listed or "") if attribute in _LISTS else filter(None, [listed]):
                        self._check_input(name, start, place)

    def _check_proxy(self, draft: Draft) -> None:
        for (path,) in combinations(draft["X509UserProxy"]):
            if path and isinstance(fault := self._stat(path), str):
                place = draft.place("X509UserProxy", "use_x509userproxy")
                raise place.error(f"the proxy {show(path)}: {fault}. Make one, as with voms-proxy-init")

    def _check_input(self, name: str, start: str, place: Place) -> None:
        """An input may yet appear before its job starts, so a missing one is only a warning."""
        if not is_url(name) and isinstance(fault := self._stat(path := absolute(start, name)), str):
            message = f"input {show(path)}: {fault}. A job that starts without its input is held"
            self._warnings.add(place, message, topic="missing input")

    def _folder_fault(self, path: str) -> str | None:
        found = self._stat(path)
        if found is None or isinstance(found, str):
            return found
        return None if stat.S_ISDIR(found.st_mode) else "Not a directory"

    def _stat(self, path: str) -> os.stat_result | str | None:
        """The path's status, or why it has none, or nothing if the path is not final yet."""
        if self._unsettled.search(path):
            return None
        if path not in self._found:
            try:
                self._found[path] = os.stat(path)
            except OSError as fault:
                self._found[path] = fault.strerror or str(fault)
        return self._found[path]


def _parent(path: str | None) -> str | None:
    return path and path[: path.rfind("/") + 1]


def _can_be_made(folder: str) -> bool:
    folder = folder.rstrip("/")
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    return os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)


def _program_advice(name: str) -> str:
    import shutil

    if found := shutil.which(name):
        return f"PATH is not searched; did you mean {found}?"
    if " " in name or '"' in name:
        return "Give only the path, without quotes; the rest goes in arguments"
    return "For a program that only the machine has, set transfer_executable = false"
