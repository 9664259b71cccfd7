"""Options of `roost up` and `roost worker` that hold until they are changed.

A start after a crash or a reboot, which rarely repeats them, must not offer jobs the whole machine.
"""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from roost.events.errors import RoostError
from roost.protocol.home import Home, write_private

LIMITS = ("cpus", "memory")


class Limit(BaseModel):
    value: int | str
    overrode: Any = None
    """What the file or a variable said when it was given. If they say something new, that counts."""


class Remembered(BaseModel):
    config: Path | None = None
    limits: dict[str, Limit] = {}

    @classmethod
    def read(cls, home: Home) -> "Remembered":
        try:
            return cls.model_validate_json(home.options_file.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except (OSError, ValidationError):
            raise RoostError(
                f"{home.options_file} cannot be read. Delete it, and give the limits again."
            ) from None

    def save(self, home: Home) -> None:
        if self.config or self.limits:
            write_private(home.options_file, self.model_dump_json().encode())
        else:
            home.options_file.unlink(missing_ok=True)

    def in_force(self, written: dict[str, Any]) -> dict[str, Limit]:
        """`written` has the settings of the file and the variables."""
        return {key: each for key, each in self.limits.items() if written.get(key) in (None, each.overrode)}

    def after(self, config: Path | None, flags: dict[str, Any], written: dict[str, Any]) -> "Remembered":
        given = {
            key: Limit(value=flags[key], overrode=written.get(key))
            for key in LIMITS
            if flags.get(key) is not None
        }
        return Remembered(config=config, limits=self.in_force(written) | given)
