"""A job's end of its machine's relay; see the worker's `relay`."""

import contextlib
import json
import os
import socket
import time
from typing import Any

RETRY_PAUSE_S = 0.1
# The socket outlives a restart of the worker, so one that is missing for this long is out of reach.
MISSING_PATIENCE_S = 10


class RefusalError(Exception):
    def __init__(self, text: str, may_pass: bool = False) -> None:
        super().__init__(text)
        self.may_pass = may_pass


def ask(word: str, **fields: Any) -> bytes:
    """It waits for as long as the worker or the scheduler is away. The run's lease bounds that."""
    body, began = json.dumps(fields).encode(), time.monotonic()
    while True:
        try:
            status, answer = _exchange(f"{os.environ['ROOST_RUN_KEY']} {word} {len(body)}\n".encode(), body)
        except (OSError, EOFError) as error:
            is_missing = isinstance(error, FileNotFoundError | PermissionError)
            if is_missing and time.monotonic() - began > MISSING_PATIENCE_S:
                raise RefusalError(f"cannot reach this machine's worker: {error}") from None
            time.sleep(RETRY_PAUSE_S)
            continue
        if status != b"last":
            raise RefusalError(answer.decode(), may_pass=status == b"not-now")
        return answer


def _exchange(head: bytes, body: bytes) -> tuple[bytes, bytes]:
    folder, name = os.path.split(os.environ["ROOST_RELAY"])
    with socket.socket(socket.AF_UNIX) as line:
        # By way of a descriptor, since a socket's path may have only 107 bytes.
        folder_fd = os.open(folder, os.O_PATH)
        try:
            line.connect(f"/proc/self/fd/{folder_fd}/{name}")
        finally:
            os.close(folder_fd)
        # A refusal may come before all has been sent.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            line.sendall(head + body)
        with line.makefile("rb") as answer:
            status, _, size = answer.readline().partition(b" ")
            if not size.endswith(b"\n") or len(data := answer.read(int(size))) < int(size):
                raise EOFError
            return status, data
