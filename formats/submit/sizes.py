"""How large a job's program and inputs are at submit, so that its requests can be written from that."""

import os
import stat
from collections.abc import Callable

from roost.formats.classad import Stored
from roost.formats.submit.columns import each
from roost.formats.submit.draft import Draft
from roost.formats.submit.paths import absolute, is_url
from roost.formats.submit.values import file_list

ATTRIBUTES = ("ExecutableSize", "ImageSize", "DiskUsage", "TransferInputSizeMB")


class Sizes:
    def __init__(self, status_of: Callable[[str], os.stat_result | str | None]) -> None:
        self._status_of = status_of
        self._folders: dict[str, int] = {}

    def add(self, draft: Draft) -> None:
        named = ("TransferInput", "In", "Iwd", "ShouldTransferFiles", "skip_filechecks")
        program_kb = draft.compute(lambda path, folder: self._kb(path or os.devnull, folder), "Cmd", "Iwd")
        inputs_kb = draft.compute(self._inputs_kb, *named)
        sent_kb = each(
            lambda program, is_sent, inputs: inputs + (0 if is_sent is False else program),
            *(program_kb, draft["TransferExecutable"], inputs_kb),
        )
        sizes = {
            "ExecutableSize": program_kb,
            "ImageSize": each(lambda kb: max(1, kb), program_kb),
            "DiskUsage": each(lambda kb: max(1, kb), sent_kb),
            "TransferInputSizeMB": each(lambda kb: kb // 1024, sent_kb),
        }
        for name, size in sizes.items():
            draft.attributes[name] = each(lambda given, found: given or found, draft[name], size)

    def _inputs_kb(
        self, listed: str | None, stdin: str, folder: str, should: str, skips: Stored | None
    ) -> int:
        if should == "NO" or skips is True:
            return 0
        return sum(self._kb(name, folder) for name in (*file_list(listed or ""), stdin) if name != os.devnull)

    def _kb(self, name: str, folder: str) -> int:
        """What is missing, or is fetched from elsewhere, counts as nothing."""
        found = None if is_url(name) else self._status_of(path := absolute(folder, name))
        if not isinstance(found, os.stat_result):
            return 0
        if not stat.S_ISDIR(found.st_mode):
            return _whole_kb(found)
        if path not in self._folders:
            files = (os.path.join(top, each) for top, _, names in os.walk(path) for each in names)
            statuses = map(self._status_of, files)
            self._folders[path] = sum(_whole_kb(one) for one in statuses if isinstance(one, os.stat_result))
        return self._folders[path]


def _whole_kb(status: os.stat_result) -> int:
    return (status.st_size + 1023) // 1024
