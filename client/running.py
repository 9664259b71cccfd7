"""One command as a job whose output reaches the caller while it runs.

The job writes to named pipes. Unlike files, they take no disk, slow a job that outruns its reader, and lose
nothing when the job is restarted or reopens `/dev/stderr`.
"""

import contextlib
import os
import platform
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from roost.formats.submit import quote_arguments
from roost.formats.submit.quoting import literal
from roost.protocol.rows import Machine

CHUNK_BYTES = 64 * 1024
# A worker points these at the run's scratch folder unless the job sets them.
_TEMPORARY_VARIABLES = ("TMPDIR", "TMP", "TEMP")


def describe(executable: str, arguments: Sequence[str], stdout: Path, stderr: Path) -> dict[str, object]:
    """Submit commands that run exactly this, in the caller's folder and with the caller's environment."""
    kept = [f"{name}={os.environ[name]}" for name in _TEMPORARY_VARIABLES if name in os.environ]
    return {
        "executable": literal(executable),
        "arguments": quote_arguments(arguments),
        "getenv": True,
        "environment": quote_arguments(kept),
        "should_transfer_files": "NO",
        "output": literal(str(stdout)),
        "error": literal(str(stderr)),
    }


def uid_for_root(machines: Sequence[Machine]) -> int | None:
    """The spare uid as which this host runs root's jobs, if it keeps users apart."""
    from roost.protocol.orders import ROOT_UID_ATTRIBUTE

    for machine in sorted(machines, key=lambda each: not each.present):
        uid = machine.attributes.get(ROOT_UID_ATTRIBUTE)
        if isinstance(uid, int) and machine.attributes.get("UtsnameNodename") == platform.node():
            return uid
    return None


@contextlib.contextmanager
def pipe_to(descriptor: int, writer_uid: int | None = None) -> Iterator[Path]:
    """A named pipe that is copied to a descriptor. Leaving waits until every writer has closed it."""
    # Another account may be unable to enter the caller's TMPDIR.
    with tempfile.TemporaryDirectory(prefix="roost-run-", dir="/tmp" if writer_uid else None) as folder:
        path = Path(folder, "pipe")
        os.mkfifo(path, 0o600)
        if writer_uid:
            os.chown(path, writer_uid, -1)
            os.chmod(folder, 0o711)
        reading = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(reading, True)
        faults: list[OSError] = []
        copier = threading.Thread(target=_copy, args=(reading, descriptor, faults), daemon=True)
        # With no writer, the pipe would end before the job starts and between its runs.
        with path.open("wb"):
            copier.start()
            yield path
        copier.join()
        if faults:
            raise faults[0]


def _copy(reading: int, writing: int, faults: list[OSError]) -> None:
    try:
        while chunk := os.read(reading, CHUNK_BYTES):
            while chunk:
                chunk = chunk[os.write(writing, chunk) :]
    except OSError as fault:
        faults.append(fault)
    finally:
        # After a fault, the job's next write fails as it would in a shell's pipeline.
        os.close(reading)
