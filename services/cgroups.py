"""Memory cgroups for runs, in either version of the interface, made only inside the pool's own cgroup."""

import contextlib
import os
from pathlib import Path

from roost.services import tags

# In version 2, a cgroup whose children have limits may hold no process itself, so the pool's go here.
SERVICES_GROUP = "roost-services"


class Cgroup:
    """One run's cgroup. The kernel takes its page cache back before it kills, so that never counts."""

    def __init__(self, parent: str, tag: int) -> None:
        self.path = Path(parent, f"roost-{tag:x}")
        self._is_v2 = _is_v2(self.path.parent)

    def make(self, limit_mb: int) -> None:
        self.path.mkdir(exist_ok=True)
        limit = str(limit_mb * 2**20)
        (self.path / ("memory.max" if self._is_v2 else "memory.limit_in_bytes")).write_text(limit)
        swap, most = ("memory.swap.max", "0") if self._is_v2 else ("memory.memsw.limit_in_bytes", limit)
        if (self.path / swap).exists():
            (self.path / swap).write_text(most)

    @property
    def doors(self) -> tuple[str, str]:
        """The files through which a process with one thread enters it, and goes back."""
        if self._is_v2:
            return str(self.path / "cgroup.procs"), str(self.path.parent / SERVICES_GROUP / "cgroup.procs")
        # Moving a thread takes no global lock, which moving a process does, for milliseconds.
        return str(self.path / "tasks"), str(self.path.parent / "tasks")

    def killed_at_limit(self) -> bool:
        """Whether the kernel killed a process for this limit, as against the whole machine's want of memory."""
        try:
            if self._is_v2:
                events = _counts(self.path / "memory.events")
                return events["oom_kill"] > 0 and events["oom"] > 0
            if not _counts(self.path / "memory.oom_control")["oom_kill"]:
                return False
            peak, limit = (
                int((self.path / f"memory.{name}_in_bytes").read_text()) for name in ("max_usage", "limit")
            )
        except OSError:
            return False
        return peak > 0.9 * limit

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self.path.rmdir()


def step_aside(proc: Path = Path("/proc/self")) -> None:
    """Make a delegated version 2 cgroup usable, if it holds only this process and the one that started it."""
    own = _own(proc)
    if own is None or not _is_v2(own) or own.name == SERVICES_GROUP:
        return
    with contextlib.suppress(OSError):
        pids = set((own / "cgroup.procs").read_text().split())
        has_memory = "memory" in (own / "cgroup.controllers").read_text().split()
        if has_memory and pids <= {str(os.getpid()), str(os.getppid())}:
            (own / SERVICES_GROUP).mkdir(exist_ok=True)
            for pid in pids:
                (own / SERVICES_GROUP / "cgroup.procs").write_text(pid)
            (own / "cgroup.subtree_control").write_text("+memory")


def usable_parent(proc: Path = Path("/proc/self")) -> str | None:
    """The cgroup in which this process may make those of runs, if there is one."""
    own = _own(proc)
    if own is None or (_is_v2(own) and own.name != SERVICES_GROUP):
        return None
    parent = str(own.parent if _is_v2(own) else own)
    trial = Cgroup(parent, tags.new_tag())
    try:
        trial.make(128)
    except OSError:
        return None
    finally:
        trial.remove()
    return parent


def _own(proc: Path) -> Path | None:
    """This process's cgroup, in the hierarchy that has the memory controller."""
    try:
        memberships = [line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (proc / "mountinfo").read_text().splitlines()]
    except OSError:
        return None
    paths = {controller: path for _, listed, path in memberships for controller in listed.split(",")}
    path = paths.get("memory") or paths.get("")
    for _, _, _, root, point, *_, kind, _, options in mounts:
        has_memory = kind == "cgroup" and "memory" in options.split(",")
        if (has_memory if "memory" in paths else kind == "cgroup2") and path and Path(path).is_relative_to(root):
            return Path(point, Path(path).relative_to(root))
    return None


def _is_v2(group: Path) -> bool:
    return (group / "cgroup.controllers").exists()


def _counts(file: Path) -> dict[str, int]:
    return {name: int(count) for name, count in map(str.split, file.read_text().splitlines())}
