import _roost_path  # type: ignore[import-not-found]  # noqa: F401

from roost.protocol.chirp.client import HTChirp
from roost.protocol.chirp.command import condor_chirp

__all__ = ["HTChirp", "condor_chirp"]
