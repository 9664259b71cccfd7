"""Finding all the processes of a run or a script, detached ones too, without root or cgroups.

Each gets a number of its own as its soft limit on file locks. Linux has ignored that limit since 2.4.25,
yet it is inherited across fork and exec, and neither `setsid` nor `env -i` sheds it.

The keeper loads this, so it uses the standard library alone.
"""

import contextlib
import os
import resource
from collections.abc import Collection, Iterator

_RLIMIT_LOCKS = 10


def new_tag() -> int:
    return 2**40 + int.from_bytes(os.urandom(6))


@contextlib.contextmanager
def inherited_by_children(tag: int) -> Iterator[None]:
    soft, hard = resource.getrlimit(_RLIMIT_LOCKS)
    resource.setrlimit(_RLIMIT_LOCKS, (tag, hard))
    try:
        yield
    finally:
        resource.setrlimit(_RLIMIT_LOCKS, (soft, hard))


def tag_of(pid: int) -> int | None:
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    except (ProcessLookupError, PermissionError):
        return None


def find(tags: Collection[int]) -> dict[int, list[int]]:
    """The pids that carry each tag, zombies included."""
    found: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        if (tag := tag_of(pid)) is not None and tag in tags:
            found.setdefault(tag, []).append(pid)
    return found


def signal_all(pids: Collection[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
