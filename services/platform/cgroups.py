"""Memory cgroups (version 2) for runs.

They are made only inside a cgroup that was delegated to the pool, and that it has to itself. Any other
belongs to whoever made it, even if the pool may write it.
"""

import contextlib
import os
from pathlib import Path

from roost.services.platform import systemd, tags

# A cgroup whose children have limits may hold no process itself, so the pool's go here.
SERVICES_GROUP = "roost-services"
_SELF = Path("/proc/self")


class Cgroup:
    """One run's cgroup. The kernel takes its page cache back before it kills, so that never counts."""

    def __init__(self, parent: str, tag: int) -> None:
        self.path = Path(parent, f"roost-{tag:x}")

    def make(self, limit_mb: int) -> None:
        self.path.mkdir(exist_ok=True)
        (self.path / "memory.max").write_text(str(limit_mb * 2**20))
        if (swap := self.path / "memory.swap.max").exists():
            swap.write_text("0")

    @property
    def doors(self) -> tuple[str, str]:
        """The files through which a process enters it, and goes back."""
        return str(self.path / "cgroup.procs"), str(self.path.parent / SERVICES_GROUP / "cgroup.procs")

    def killed_at_limit(self) -> bool:
        """Whether the kernel killed a process for this limit, and not for the whole machine's want."""
        try:
            counts = dict(map(str.split, (self.path / "memory.events").read_text().splitlines()))
        except OSError:
            return False
        return int(counts["oom_kill"]) > 0 and int(counts["oom"]) > 0

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self.path.rmdir()


def step_aside() -> None:
    """Make a delegated cgroup usable, if it holds only this process and the one that started it."""
    own = _own()
    if own is None:
        return
    with contextlib.suppress(OSError):
        if own.name == SERVICES_GROUP:
            # systemd's DelegateSubgroup puts the pool here, and leaves the rest to it.
            (own.parent / "cgroup.subtree_control").write_text("+memory")
            return
        pids = set((own / "cgroup.procs").read_text().split())
        has_memory = "memory" in (own / "cgroup.controllers").read_text().split()
        if has_memory and pids <= {str(os.getpid()), str(os.getppid())} and systemd.has_delegated(own):
            (own / SERVICES_GROUP).mkdir(exist_ok=True)
            for pid in pids:
                (own / SERVICES_GROUP / "cgroup.procs").write_text(pid)
            (own / "cgroup.subtree_control").write_text("+memory")


def usable_parent() -> str | None:
    """The cgroup in which this process may make those of runs, if there is one."""
    own = _own()
    if own is None or own.name != SERVICES_GROUP:
        return None
    trial = Cgroup(str(own.parent), tags.new_tag())
    try:
        trial.make(128)
    except OSError:
        return None
    finally:
        trial.remove()
    return str(own.parent)


def _own() -> Path | None:
    try:
        memberships = (_SELF / "cgroup").read_text().splitlines()
        mounts = [line.split() for line in (_SELF / "mountinfo").read_text().splitlines()]
    except OSError:
        return None
    for path in (Path(line.removeprefix("0::")) for line in memberships if line.startswith("0::")):
        for _, _, _, root, point, *_, kind, _, _ in mounts:
            if kind == "cgroup2" and path.is_relative_to(root):
                return Path(point, path.relative_to(root))
    return None
