"""What the keeper asks of Linux about itself and its children. It uses the standard library alone."""

import contextlib
import ctypes

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """From now on, a descendant whose parent ends becomes this process's child."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def pids() -> set[int] | None:
    """None if this kernel does not tell."""
    with contextlib.suppress(FileNotFoundError), open("/proc/thread-self/children", "rb", 0) as children:
        return set(map(int, children.readall().split()))
    return None


def command_line(pid: int, most_bytes: int) -> str | None:
    """None for a process that has ended."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        if command := file.read(most_bytes):
            return command.replace(b"\0", b" ").decode(errors="replace").strip()
    return None


def own_peak_kb() -> int:
    # Not getrusage, whose figure would in turn be that of this process's parent.
    with open("/proc/self/status", "rb") as status:
        return int(status.read().partition(b"VmHWM:")[2].split()[0])
