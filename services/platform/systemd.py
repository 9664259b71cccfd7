"""Asking systemd about a process."""

import contextlib
import subprocess
from pathlib import Path


def unit_of(pid: int) -> str | None:
    """The service whose main process it is. A process that was started from a service's shell is not."""
    with contextlib.suppress(OSError):
        groups = Path(f"/proc/{pid}/cgroup").read_text().replace("\n", "/").split("/")
        if units := [name for name in groups if name.endswith(".service")]:
            manager = ["--user"] if units[0].startswith("user@") else []
            command = ["systemctl", *manager, "show", "--property=MainPID", "--value", "--", units[-1]]
            if subprocess.run(command, capture_output=True, text=True).stdout.strip() == str(pid):
                return units[-1]
    return None
