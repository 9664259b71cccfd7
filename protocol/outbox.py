"""The list that a worker leaves beside a run's outputs, from which access lands them."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

STDERR_TAIL_BYTES = 400
# In the job's folder. It has a folder for each day, and in that one for each run.
REPLACED_FOLDER = ".roost-replaced"
REPLACED_KEPT_S = 7 * 86400


@dataclass
class Outbox:
    folder_mode: int
    folders: list[str] = field(default_factory=list)
    files: list[tuple[str, str]] = field(default_factory=list)
    """Where each file is, and where it is to go."""
    missing: list[str] = field(default_factory=list)
    """Outputs that the job names and did not make."""
    last_words: str = ""
    links: list[tuple[str, str]] = field(default_factory=list)
    """The text of each link, and where it is to go."""
    folder_modes: dict[str, int] = field(default_factory=dict)
    """Of the folders that do not have `folder_mode`."""
    unsendable: list[tuple[str, int]] = field(default_factory=list)
    """Where each output that cannot be sent was to go, and the number of the error."""
    kept_as: dict[str, str] = field(default_factory=dict)
    """Where to keep each file that is replaced, which in place the job might have added to instead."""

    @property
    def is_empty(self) -> bool:
        return not (self.files or self.folders or self.links or self.missing or self.unsendable)

    def write(self, path: str) -> None:
        Path(path).write_bytes(json.dumps(vars(self)).encode())

    @classmethod
    def read(cls, path: str) -> "Outbox":
        return cls(**json.loads(Path(path).read_bytes()))


def last_words(stderr: IO[bytes]) -> str:
    """The end of an error stream, on one line of plain text."""
    stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - STDERR_TAIL_BYTES))
    uncoloured = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", stderr.read().decode(errors="replace"))
    text = " ".join(uncoloured.split())
    return "".join(character for character in text if character.isprintable())
