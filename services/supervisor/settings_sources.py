"""Where a process's settings come from, and the options of `roost up` and `roost worker` that are remembered.

A start after a crash or a reboot, which rarely repeats them, must not offer jobs the whole machine.
"""

import contextlib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from roost.events.errors import RoostError
from roost.protocol.home import Home, write_private
from roost.services.model import settings
from roost.services.model.settings import Settings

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


class Sources(BaseModel):
    """Where a process's settings came from, besides the variables that it still has."""

    config: Path | None
    default_file: Path
    flags: dict[str, Any]
    folder: Path
    remembered: Remembered = Remembered()

    @classmethod
    def of(cls, home: Home, config: Path | None, flags: dict[str, Any]) -> "Sources":
        folder = Path("/")
        with contextlib.suppress(FileNotFoundError):
            folder = Path.cwd()
        return cls(
            config=config and folder / config, default_file=home.settings_file, flags=flags, folder=folder
        )

    @classmethod
    def read(cls, home: Home) -> "Sources":
        return cls.model_validate_json(home.sources_file.read_bytes())

    def remembering(self, home: Home) -> "Sources":
        """With the options that `home` was last started with, where these do not change them."""
        before = Remembered.read(home)
        if before.config and not self.config and not before.config.exists():
            raise RoostError(
                f"the settings file that was last given, {before.config}, is gone. "
                "Name another with --config, or add --forget."
            )
        return self.model_copy(update={"config": self.config or before.config, "remembered": before})

    @property
    def file(self) -> Path | None:
        return self.config or (self.default_file if self.default_file.exists() else None)

    def save(self, home: Home) -> None:
        write_private(home.sources_file, self.model_dump_json().encode())
        self.to_remember().save(home)

    def to_remember(self) -> Remembered:
        written, before = settings.written(self.file), self.remembered.limits
        limits = {key: each for key, each in before.items() if written.get(key) in (None, each.overrode)}
        for key in LIMITS:
            if self.flags.get(key) is not None:
                limits[key] = Limit(value=self.flags[key], overrode=written.get(key))
        return Remembered(config=self.config, limits=limits)

    def load(self) -> Settings:
        with contextlib.chdir(self.folder if self.folder.is_dir() else "/"):
            limits = {key: each.value for key, each in self.to_remember().limits.items()}
            return settings.load(self.file, self.flags | limits)
