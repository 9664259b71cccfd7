"""`param`, `version` and the other functions of the `htcondor` modules themselves. Commands use them too."""

import os
from collections.abc import Iterator, MutableMapping
from functools import cached_property

from roost.formats import HTCONDOR_VERSION
from roost.protocol.home import Home

_OVERRIDE_PREFIX = "_CONDOR_"


class Param(MutableMapping[str, str]):
    """The few of HTCondor's settings that mean something here. Changing one does not reach the pool."""

    @cached_property
    def _values(self) -> dict[str, str]:
        host, home = os.uname().nodename, Home()
        hosts = ("FULL_HOSTNAME", "CONDOR_HOST", "COLLECTOR_HOST", "UID_DOMAIN", "FILESYSTEM_DOMAIN")
        return {
            **dict.fromkeys(hosts, host),
            "HOSTNAME": host.partition(".")[0],
            "CONDOR_VERSION": version().split()[1],
            "LOCAL_DIR": str(home.path),
            "LOG": str(home.logs),
            **{
                name.upper().removeprefix(_OVERRIDE_PREFIX): value
                for name, value in os.environ.items()
                if name.upper().startswith(_OVERRIDE_PREFIX)
            },
        }

    def __getitem__(self, key: str) -> str:
        if key.upper() not in self._values:
            raise KeyError(key)
        return self._values[key.upper()]

    def __setitem__(self, key: str, value: str) -> None:
        self._values[key.upper()] = value

    def __delitem__(self, key: str) -> None:
        del self._values[key.upper()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


param = Param()


def reload_config() -> None:
    """Drop what was set in `param`, and read the `_CONDOR_*` variables again."""
    vars(param).clear()


def version() -> str:
    """The version of HTCondor whose behaviour Roost follows."""
    return f"$CondorVersion: {'.'.join(map(str, HTCONDOR_VERSION))} 2024-08-08 BuildID: Roost $"


def platform() -> str:
    return f"$CondorPlatform: {os.uname().machine.upper()}-Linux $"


def enable_debug() -> None:
    """Nothing to switch on: each exception already names its cause."""


def disable_debug() -> None:
    """See `enable_debug`."""


def enable_log() -> None:
    """See `enable_debug`."""
