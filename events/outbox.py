"""The list that a worker leaves beside a run's outputs, from which access lands them."""

import json
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Outbox:
    folder_mode: int
    stderr: str
    folders: list[str] = field(default_factory=list)
    files: list[tuple[str, str]] = field(default_factory=list)
    """Where each file is, and where it is to go."""
    missing: list[str] = field(default_factory=list)
    """Outputs that the job names and did not make."""

    def write(self, path: str) -> None:
        Path(path).write_text(json.dumps(vars(self)))

    @classmethod
    def read(cls, path: str) -> "Outbox":
        return cls(**json.loads(Path(path).read_text()))
