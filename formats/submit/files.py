"""Checks that the files and folders a job names are there. Nothing is created, and no path is looked at twice."""

import os
import re
import stat
from collections.abc import Iterable
from typing import Any

from roost.formats.submit.columns import cells, distinct, each
from roost.formats.submit.draft import Draft
from roost.formats.submit.errors import Place, Warnings, show
from roost.formats.submit.translate import absolute
from roost.formats.submit.values import file_list

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_SCHEMES = ("file", "http", "https")


class FileChecks:
    def __init__(self, warnings: Warnings) -> None:
        self._warnings = warnings
        self._found: dict[str, os.stat_result | str] = {}
        self._programs: set[str] = set()
        self._unsettled = re.compile(r"\$\$\(")

    def pass_over(self, text: str) -> None:
        """From now on, do not judge a path with this in it, as it is not the job's final one."""
        self._unsettled = re.compile(rf"\$\$\(|{re.escape(text)}")

    def check(self, draft: Draft) -> None:
        for folder in distinct(draft["Iwd"]):
            if fault := self._folder_fault(str(folder)):
                raise draft.place("Iwd").error(
                    f"initialdir {show(str(folder))}: {fault}. Create the folder first"
                )
        for path, is_sent in _rows(
            draft["Cmd"], each(lambda sent: sent is not False, draft["TransferExecutable"])
        ):
            if path and is_sent:
                self._check_program(path, draft.place("Cmd"))
        if draft["skip_filechecks"] is True:
            return
        for path in distinct(each(_parent, draft["UserLog"])):
            if path and (fault := self._folder_fault(path)):
                raise draft.place("UserLog").error(f"the log's folder {show(path)}: {fault}. Create it first")
        if isinstance(log := draft["UserLog"], str) and not self._folder_fault(log, unsettled="unknown"):
            raise draft.place("UserLog").error(f"the log {show(log)} is a folder. Name a file")
        self._check_stream(draft, "Out", "output")
        self._check_stream(draft, "Err", "error")
        self._check_inputs(draft)

    def _check_program(self, path: str, place: Place) -> None:
        if path in self._programs or self._unsettled.search(path):
            return
        self._programs.add(path)
        found = self._stat(path)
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
            self._warnings.add(
                place, f"{show(path)} has CRLF line ends and will not start. Run dos2unix on it", "CRLF"
            )

    def _check_stream(self, draft: Draft, attribute: str, command: str) -> None:
        stream = "StreamOut" if attribute == "Out" else "StreamErr"
        is_sent_back = draft.compute(
            lambda should, is_live: should == "YES" and not is_live, "ShouldTransferFiles", stream
        )
        for parent, folder, is_made, is_held in _rows(
            each(_parent, draft[attribute]), draft["Iwd"], is_sent_back, draft["hold"]
        ):
            path = absolute(folder, parent or ".")
            if not is_made and not _URL.match(parent or "") and (fault := self._folder_fault(path)):
                message = f"the folder for {command}, {show(path)}: {fault}. Create it first"
                if not is_held:
                    raise draft.place(attribute).error(message)
                self._warnings.add(draft.place(attribute), message, f"folder for {command}")

    def _check_inputs(self, draft: Draft) -> None:
        """An input may yet appear before its job starts, so a missing one is only a warning."""
        for attribute in ("In", "TransferInput", "JarFiles"):
            place = draft.place(attribute)
            for listed, folder in _rows(draft[attribute] or "", draft["Iwd"]):
                for name in [listed] if attribute == "In" else file_list(listed or ""):
                    if url := _URL.match(name):
                        if url[1].lower() not in _SCHEMES:
                            self._warnings.add(
                                place, f"Roost does not fetch {url[0]} inputs, so the job will be held"
                            )
                    elif not self._unsettled.search(path := absolute(folder, name)):
                        if isinstance(fault := self._stat(path), str):
                            message = (
                                f"input {show(path)}: {fault}. A job that starts without its input is held"
                            )
                            self._warnings.add(place, message, f"missing {attribute}")

    def _folder_fault(self, path: str, unsettled: str | None = None) -> str | None:
        if self._unsettled.search(path):
            return unsettled
        found = self._stat(path)
        return found if isinstance(found, str) else None if stat.S_ISDIR(found.st_mode) else "Not a directory"

    def _stat(self, path: str) -> os.stat_result | str:
        if path not in self._found:
            try:
                self._found[path] = os.stat(path)
            except OSError as fault:
                self._found[path] = fault.strerror or str(fault)
        return self._found[path]


def _parent(path: str | None) -> str | None:
    return path and path[: path.rfind("/") + 1]


def _rows(*columns: Any) -> Iterable[tuple[Any, ...]]:
    """Each distinct combination of values that some job has."""
    if not any(isinstance(column, list) for column in columns):
        return [columns]
    return dict.fromkeys(zip(*map(cells, columns), strict=False))


def _program_advice(name: str) -> str:
    import shutil

    if found := shutil.which(name):
        return f"PATH is not searched; did you mean {found}?"
    if " " in name or '"' in name:
        return "Give only the path, without quotes; the rest goes in arguments"
    return "The path counts from the folder you submit in. For a program that only the machine has, set transfer_executable = false"
