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

# In a worker's folder. The keeper holds it, and it has the keeper's pid.
KEEPER_LOCK_NAME = "keeper.lock"
_RLIMIT_LOCKS = 10
_FIRST_LIMIT = 2**40
# Added to a run's tag for its hooks.
HOOKS = 2**52
_SERIALS = 2**30
_FAMILY_BITS = (2**62 - _SERIALS) & ~HOOKS


class Family:
    """The tags of one worker: its keeper's and its runs'.

    They follow from where its folder is, so its processes can be found when the folder is gone.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        # Not at the top, where it would add a third to the keeper's size.
        import hashlib

        path = above = os.path.realpath(folder)
        while not os.path.exists(above):
            above = os.path.dirname(above)
        # A container's processes are seen from outside it, where the same path is another folder.
        place = f"{os.readlink('/proc/self/ns/pid')} {os.stat(above).st_dev} {path}"
        self.keeper = 2**62 | int.from_bytes(hashlib.sha256(os.fsencode(place)).digest()) & _FAMILY_BITS

    def members(self) -> dict[int, int]:
        """The limit of each process that has one of the family's, and that this one may signal."""
        found = {}
        for pid in _all_pids():
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/limits", "rb") as limits:
                soft = limits.read().partition(b"Max file locks")[2].split()[0]
                if soft.isdigit() and int(soft) & ~(HOOKS | _SERIALS - 1) == self.keeper:
                    os.kill(pid, 0)
                    found[pid] = int(soft)
        return found


def limit_under(keeper: int, number: int) -> int:
    """A limit in a keeper's family. A run whose tag is a group has the one that the group's number gives."""
    return keeper + 1 + number % (_SERIALS - 1)


def own_limit() -> int:
    return resource.getrlimit(_RLIMIT_LOCKS)[0]


def new_tag() -> int:
    return _FIRST_LIMIT + int.from_bytes(os.urandom(6))


def is_group(tag: int) -> bool:
    return tag < _FIRST_LIMIT


def take(tag: int) -> None:
    """For a child that a thread forks, where `inherited_by_children` would mark other threads' too."""
    resource.setrlimit(_RLIMIT_LOCKS, (tag, resource.getrlimit(_RLIMIT_LOCKS)[1]))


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
    for pid in _all_pids():
        if (tag := tag_of(pid, tags, with_groups)) is not None:
            found.setdefault(tag, []).append(pid)
    return found


def _all_pids() -> Iterator[int]:
    return map(int, filter(str.isdecimal, os.listdir("/proc")))


def signal_all(pids: Collection[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
