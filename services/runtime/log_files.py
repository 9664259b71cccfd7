"""A process's own log. Each service has a file of its name in `logs/`, whichever process hosts it."""

import contextlib
import logging
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from roost.protocol.home import Home

FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


def author(module: str, services: Sequence[str]) -> str | None:
    """Which of a process's services this module or logger speaks for. None if it speaks for them all."""
    package = module.removeprefix("roost.services.").partition(".")[0]
    return package if package in services else services[0] if len(services) == 1 else None


def to_stderr() -> None:
    logging.basicConfig(level=logging.INFO, format=FORMAT)


def to_folder(home: Home, services: Sequence[str]) -> None:
    """Standard error is the first one's file already. What concerns them all is written for each."""
    handlers = [logging.StreamHandler(), *(_File(home.logs / f"{name}.log") for name in services[1:])]
    for name, handler in zip(services, handlers, strict=True):
        handler.addFilter(lambda record, name=name: author(record.name, services) in (name, None))  # type: ignore[misc]
    logging.basicConfig(level=logging.INFO, format=FORMAT, handlers=handlers)


def reopen(home: Home, name: str) -> None:
    """If the file that is this process's standard error has been deleted."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG((status := os.fstat(2)).st_mode) and not status.st_nlink:
            with (home.logs / f"{name}.log").open("ab") as log:
                for stream in (1, 2):
                    if os.path.sameopenfile(stream, 2):
                        os.dup2(log.fileno(), stream)


class _File(logging.Handler):
    """It is opened for each record, since it or its folder may be deleted at any time."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def emit(self, record: logging.LogRecord) -> None:
        try:
            with self._path.open("a", errors="backslashreplace") as file:
                print(self.format(record), file=file)
        except Exception:
            self.handleError(record)
