"""Finding forgotten jobs by their ids, and blanking what the files in `logs/` say of them."""

import contextlib
import os
import re
from pathlib import Path

from roost.events.archive.catalog import Catalog
from roost.protocol.history import ERASED
from roost.protocol.selection import MAX_NUMBER, covers, merge_ranges

# As 12.3, as a run's 12.3.1 or (12, 3, 1), or as a whole cluster. A number of seconds is none.
_MENTION = re.compile(
    rb"(?<![\d.:])(\d{1,10})\.(\d{1,10})(?!\d| s\b)|\((\d{1,10}), (\d{1,10}), \d+\)"
    rb"|(?i:cluster|workflow) (\d{1,10})\b"
)
# What comes before the text of a record in a service's log, and of a message in a mailbox.
_HEADING = re.compile(rb"^(?:\d{4}-\d\d-\d\d [\d:,]+ [A-Z]+ [\w.]+: |From \S+ .*\n)", re.MULTILINE)
_SUBJECT = re.compile(rb"^Subject: .*", re.MULTILINE)


class Mentions:
    def __init__(self, catalog: Catalog, after_edition: int) -> None:
        """Of the clusters in which jobs were forgotten after that edition."""
        clusters = {
            cluster for each in catalog.erasures if each.edition > after_edition for cluster in each.jobs
        }
        self.jobs = {cluster: merge_ranges(catalog.forgotten(cluster)) for cluster in clusters}

    def has_job(self, cluster: int, proc: int) -> bool:
        return covers(self.jobs.get(cluster, ()), proc, proc)

    def has_cluster(self, cluster: int) -> bool:
        return self.jobs.get(cluster) == [(0, MAX_NUMBER)]

    def are_in(self, text: bytes) -> bool:
        for found in _MENTION.finditer(text):
            match [int(number) for number in found.groups() if number]:
                case [cluster, proc] if self.has_job(cluster, proc):
                    return True
                case [cluster] if cluster in self.jobs:
                    return True
        return False

    def blank_in_logs(self, folder: Path) -> None:
        for path in folder.glob("*"):
            with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                self._blank(path)

    def _blank(self, path: Path) -> None:
        """In place, since processes append to it meanwhile."""
        with path.open("r+b") as file:
            text = file.read()
            headings = list(_HEADING.finditer(text))
            ends = [*(heading.start() for heading in headings[1:]), len(text)]
            for heading, end in zip(headings, ends, strict=False):
                record = text[heading.end() : end].rstrip(b"\n")
                subject = _SUBJECT.search(record) if heading[0].startswith(b"From") else None
                if self.are_in(subject[0] if subject else record):
                    file.seek(heading.end())
                    file.write(ERASED.encode().ljust(len(record))[: len(record)])
            file.flush()
            os.fsync(file.fileno())
