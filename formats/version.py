"""How HTCondor words its version and platform, in ads and in `condor_version`."""

import os

from roost.formats import HTCONDOR_VERSION

_RELEASED = {(23, 9, 6): "2024-08-08", (25, 0, 1): "2025-09-29"}


def version() -> str:
    """The version of HTCondor whose behaviour Roost follows."""
    number = ".".join(map(str, HTCONDOR_VERSION))
    return f"$CondorVersion: {number} {_RELEASED[HTCONDOR_VERSION]} BuildID: Roost $"


def platform() -> str:
    return f"$CondorPlatform: {os.uname().machine.upper()}-Linux $"
