"""Standard output and error that cannot be written, which must not make a success a failure."""

import os
import sys
from typing import TextIO


def stand_in_for_closed() -> None:
    """Python leaves a closed one as None. Writing to this fails, as it does for any other fault."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDONLY), "w"))


def drop_unwritten(stream: TextIO) -> None:
    """Python would try to write it again as it exits, and then exit with 120."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def to_stderr(text: str) -> None:
    """There is nowhere to say that this failed."""
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except OSError:
        drop_unwritten(sys.stderr)
