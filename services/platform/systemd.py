"""Asking systemd about a process or a cgroup."""

import contextlib
import subprocess
from collections.abc import Sequence
from pathlib import Path


def unit_of(pid: int) -> str | None:
    """The service whose main process it is. A process that was started from a service's shell is not."""
    with contextlib.suppress(OSError):
        groups = Path(f"/proc/{pid}/cgroup").read_text().replace("\n", "/").split("/")
        units = [name for name in groups if name.endswith(".service")]
        if units and _property(units, "MainPID") == str(pid):
            return units[-1]
    return None


def has_delegated(cgroup: Path) -> bool:
    """Only the system's manager marks such a cgroup, and a user's does not, so the manager is asked."""
    return cgroup.suffix in (".service", ".scope") and _property(cgroup.parts, "Delegate") == "yes"


def _property(groups: Sequence[str], name: str) -> str:
    """Of the last of these nested cgroups' units. Empty if systemd cannot be asked."""
    manager = ["--user"] if any(group.startswith("user@") for group in groups) else []
    command = ["systemctl", *manager, "show", f"--property={name}", "--value", "--", groups[-1]]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""
