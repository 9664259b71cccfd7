"""Finding all the processes of a run or a script, detached ones too, without root or cgroups.

Each gets a number of its own as its soft limit on file locks. Linux has ignored that limit since 2.4.25,
yet it is inherited across fork and exec, and neither `setsid` nor `env -i` sheds it.

A process can change that limit, and copy another's. So where users are kept apart, a tag is instead a
supplementary group, which only root can give or take. Its number tells the two kinds apart.

The keeper loads this, so it uses the standard library alone.
"""

import contextlib
import os
import resource
from collections.abc import Collection, Iterator

_RLIMIT_LOCKS = 10
_FIRST_LIMIT = 2**40


def new_tag() -> int:
    return _FIRST_LIMIT + int.from_bytes(os.urandom(6))


def is_group(tag: int) -> bool:
    return tag < _FIRST_LIMIT


@contextlib.contextmanager
def inherited_by_children(tag: int) -> Iterator[None]:
    soft, hard = resource.getrlimit(_RLIMIT_LOCKS)
    resource.setrlimit(_RLIMIT_LOCKS, (tag, hard))
    try:
        yield
    finally:
        resource.setrlimit(_RLIMIT_LOCKS, (soft, hard))


def tag_of(pid: int, among: Collection[int], with_groups: bool) -> int | None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        soft, hard = resource.prlimit(pid, _RLIMIT_LOCKS)
        if soft in among and not is_group(soft):
            return soft
        # Whatever is given a group is given a hard limit too, which it cannot raise. That saves most reads.
        if hard == resource.RLIM_INFINITY:
            return None
    if with_groups:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
            groups = status.read().partition(b"\nGroups:")[2].partition(b"\n")[0]
            return next((group for group in map(int, groups.split()) if group in among), None)
    return None


def find(tags: Collection[int]) -> dict[int, list[int]]:
    """The pids that carry each tag, zombies included."""
    found: dict[int, list[int]] = {}
    with_groups = any(map(is_group, tags))
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        if (tag := tag_of(pid, tags, with_groups)) is not None:
            found.setdefault(tag, []).append(pid)
    return found


def signal_all(pids: Collection[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
