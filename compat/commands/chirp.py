"""`condor_chirp`, which talks to the worker of the job that calls it, and needs no pool."""

from roost.protocol.chirp.command import main


def condor_chirp(arguments: list[str]) -> int:
    return main(arguments)
