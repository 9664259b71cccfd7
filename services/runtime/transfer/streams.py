"""The two ends of streamed output, for a job on a machine that does not see its files."""

import contextlib
import errno
import io
import os
import stat
import threading
from collections.abc import Iterator

from roost.formats import holds
from roost.formats.syncing import sync_descriptor
from roost.protocol.transfers import Source, Stream
from roost.services.platform import syncing
from roost.services.runtime.transfer.sources import Parcel, TransferError, survey


def begin(streams: list[Stream]) -> None:
    """A file that cannot be written holds the job before it starts, as it would in place."""
    for stream in streams:
        try:
            if stream.is_live:
                _cut_back(stream)
            elif os.path.isfile(stream.path):
                os.close(os.open(stream.path, os.O_WRONLY))
        except OSError as error:
            reason = f"Cannot open the job's {stream.kind} file {stream.path}: {error.strerror}"
            raise TransferError(reason, holds.UNABLE_TO_OPEN_OUTPUT, error.errno) from None


def survey_and_begin(inputs: list[Source], streams: list[Stream], cancelled: threading.Event) -> list[Parcel]:
    """Two steps before a run that are each too small for a call of their own."""
    parcels = survey(inputs, cancelled)
    begin(streams)
    return parcels


def write(stream: Stream, offset: int, data: bytes) -> None:
    """At an offset, so that a part sent twice is there once."""
    with _opened(stream) as file:
        if file.seekable():
            file.seek(offset)
        file.write(data)
        file.flush()
        sync_descriptor(file.fileno())


def read(path: str, offset: int, most_bytes: int) -> tuple[bytes, int]:
    """With the size of the whole."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return os.pread(file.fileno(), most_bytes, offset), os.fstat(file.fileno()).st_size
    except OSError as error:
        if error.errno != errno.ENOENT:
            raise
        return b"", 0


def pad(path: str, size_bytes: int) -> None:
    """Stand in for what an earlier run wrote in place, so that the offsets agree."""
    with open(path, "ab") as file:
        file.truncate(size_bytes)


def _cut_back(stream: Stream) -> None:
    with _opened(stream) as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size > stream.keep_bytes:
            file.truncate(stream.keep_bytes)
    syncing.sync([stream.path, os.path.dirname(stream.path)])


@contextlib.contextmanager
def _opened(stream: Stream) -> Iterator[io.BufferedWriter]:
    is_new = not os.path.exists(stream.path)
    flags = os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY
    with open(os.open(stream.path, flags, stream.mode & 0o666), "wb") as file:
        os.set_blocking(file.fileno(), True)
        if is_new:
            os.chmod(file.fileno(), stream.mode & 0o666)
        yield file
