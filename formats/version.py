"""How HTCondor words its version and platform, in ads and in `condor_version`."""

from roost.formats import HTCONDOR_VERSION


def version() -> str:
    """The release of HTCondor whose languages, commands and bindings Roost has."""
    number = ".".join(map(str, HTCONDOR_VERSION))
    return f"$CondorVersion: {number} 2025-09-29 BuildID: Roost $"


def platform(architecture: str) -> str:
    return f"$CondorPlatform: {architecture.upper()}-Linux $"
