"""`param`, `version` and the other functions of the `htcondor` modules themselves. Commands use them too."""

import os
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from functools import cached_property

from roost.compat.settings import Setting, defaults
from roost.formats import HTCONDOR_VERSION
from roost.formats.version import platform as platform_of
from roost.formats.version import version as version
from roost.protocol.home import Home

VERSION = ".".join(map(str, HTCONDOR_VERSION))
_OVERRIDE_PREFIX = "_CONDOR_"
_TRUTHS = {"true": True, "false": False}


class Param(MutableMapping[str, Setting]):
    """Those of HTCondor's settings that programs look up. Changing one does not reach the pool."""

    @cached_property
    def defaults(self) -> dict[str, Setting]:
        return defaults(Home(), VERSION)

    @cached_property
    def _values(self) -> dict[str, Setting]:
        overrides = {
            name.upper().removeprefix(_OVERRIDE_PREFIX): text
            for name, text in os.environ.items()
            if name.upper().startswith(_OVERRIDE_PREFIX)
        }
        return self.defaults | {name: self._typed(name, text) for name, text in overrides.items()}

    def _typed(self, name: str, value: Setting) -> Setting:
        """A setting has the type of its default."""
        default = self.defaults.get(name)
        if isinstance(default, bool):
            return _TRUTHS.get(str(value).strip().lower(), value)
        if isinstance(default, int):
            with suppress(ValueError):
                return int(value)
        return value

    def __getitem__(self, key: str) -> Setting:
        if key.upper() not in self._values:
            raise KeyError(key)
        return self._values[key.upper()]

    def __setitem__(self, key: str, value: Setting) -> None:
        self._values[key.upper()] = self._typed(key.upper(), value)

    def __delitem__(self, key: str) -> None:
        del self._values[key.upper()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


param = Param()


def reload_config(root_config_file: object = None) -> None:
    """Drop what was set in `param`, and read the `_CONDOR_*` variables again. No file is read."""
    vars(param).clear()


def platform() -> str:
    return platform_of(os.uname().machine)


def enable_debug(flags: object = None) -> None:
    """Nothing to switch on: each exception already names its cause."""


def disable_debug() -> None:
    """See `enable_debug`."""


def enable_log() -> None:
    """See `enable_debug`."""


def log(level: int, message: str) -> None:
    """Drops the message, as HTCondor does while no log is enabled."""


def set_subsystem(subsystem: str, daemon_type: object = None) -> None:
    """Changes nothing, since no setting depends on the program that reads it."""
