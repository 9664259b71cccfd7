"""Writing an answer to a file."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from roost.events.errors import RoostError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], mode: int = 0o666) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` only once it is whole."""
    from pathlib import Path

    target = Path(path)
    if os.path.exists(target) and not target.is_file():
        raise RoostError(f"cannot write {target}: it exists and is not a plain file")
    temporary = target.parent / f".roost-{os.urandom(6).hex()}"
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        temporary.replace(target)
    except OSError as error:
        raise RoostError(f"cannot write {target}: {error.strerror}") from None
    finally:
        if os.path.exists(temporary):
            temporary.unlink()
