"""Asking a worker for the files that it keeps of a run that is over."""

from typing import Literal, NamedTuple

from roost.formats.lazy_dataclasses import dataclass
from roost.protocol.calls import MachineRequest


class KeptFile(NamedTuple):
    kind: Literal["file", "link"]
    name: str
    size_bytes: int
    mode: int
    modified_ns: int
    link: str


@dataclass(frozen=True)
class ListKept(MachineRequest):
    """List the files that are kept of a run. The answer is a `KeptFile` a line."""

    subject = "roost.worker.kept"
    run_id: tuple[int, int, int]


@dataclass(frozen=True)
class ReadKept(MachineRequest):
    """Read part of a kept file. The answer is the bytes, at most a page of them."""

    subject = "roost.worker.read"
    run_id: tuple[int, int, int]
    name: str
    """Its bytes in hexadecimal, since a file's name need not be UTF-8."""
    offset: int
