"""The namespaces in which a job looks the same on every machine: its ids, pids, paths and clocks.

They belong to a user namespace that the job's owner makes, with no help from root. What CRIU needs of
capabilities it has there alone, so the kernel keeps any image from gaining a right that its owner lacks.
"""

import ctypes
import os
import time
from collections.abc import Mapping
from pathlib import Path

# Where the job sees its scratch folder, and the files of its three streams.
SCRATCH, OWN = "/roost-scratch", "/.roost"
_CLOCKS = {"monotonic": time.CLOCK_MONOTONIC, "boottime": time.CLOCK_BOOTTIME}
_NEW_TIME, _NEW_MOUNTS, _NEW_USERS, _NEW_PIDS = 0x80, 0x20000, 0x10000000, 0x20000000
_MS_NOSUID_NODEV_NOEXEC, _MS_BIND, _MS_REC, _MS_UNBINDABLE, _MS_SLAVE = 0xE, 0x1000, 0x4000, 0x20000, 0x80000
_MNT_DETACH = 2
_PR_SET_DUMPABLE, _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 4, 47, 2
_PR_SET_SECUREBITS, _NO_ROOT = 28, 1
# CAP_SETPCAP, CAP_SYS_PTRACE, CAP_SYS_ADMIN and CAP_CHECKPOINT_RESTORE.
_CRIUS_CAPABILITIES = (8, 19, 21, 40)
_CAPABILITY_VERSION = 0x20080522
_libc = ctypes.CDLL(None, use_errno=True)


def clocks_ns() -> dict[str, int]:
    return {name: time.clock_gettime_ns(clock) for name, clock in _CLOCKS.items()}


def enter(uid: int, gid: int, clocks: Mapping[str, int] | None) -> None:
    """This account is called `uid` in there. The next child is pid 1, and its clocks go on from `clocks`."""
    own_uid, own_gid = os.geteuid(), os.getegid()
    # A process that has given up root could not otherwise write its own maps.
    _check(_libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0))
    _check(_libc.unshare(_NEW_USERS | _NEW_MOUNTS | _NEW_PIDS | (_NEW_TIME if clocks else 0)))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {own_uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {own_gid} 1")
    # A job that is root in there must have no capability that CRIU could not give back.
    _check(_libc.prctl(_PR_SET_SECUREBITS, _NO_ROOT, 0, 0, 0))
    _mount(None, "/", None, _MS_REC | _MS_SLAVE)
    if clocks:
        offsets, now = Path("/proc/self/timens_offsets"), clocks_ns()
        for name, seconds, nanoseconds in map(str.split, offsets.read_text().splitlines()):
            offset_ns = int(seconds) * 10**9 + int(nanoseconds) + clocks[name] - now[name]
            offsets.write_text(f"{name} {offset_ns // 10**9} {offset_ns % 10**9}")


def change_root(root: Path, scratch: str, streams: Mapping[str, int]) -> None:
    """To a copy of the machine's tree that also has `SCRATCH` and `OWN`. Only pid 1 can mount its /proc."""
    root.mkdir(exist_ok=True)
    _mount("tmpfs", root, "tmpfs", 0, "size=1m")
    _mount(None, root, None, _MS_UNBINDABLE)
    for path in Path("/").iterdir():
        if path.is_symlink():
            (root / path.name).symlink_to(path.readlink())
        elif str(path) not in ("/proc", SCRATCH, OWN):
            _bind(path, root / path.name)
    _bind(Path(scratch), Path(f"{root}{SCRATCH}"))
    Path(f"{root}{OWN}").mkdir(0o700)
    for name, fd in streams.items():
        _bind(Path(f"/proc/self/fd/{fd}"), Path(f"{root}{OWN}", name))
    (root / "proc").mkdir()
    _mount("proc", root / "proc", "proc", _MS_NOSUID_NODEV_NOEXEC)
    root.chmod(0o555)
    os.chdir(root)
    _check(_libc.pivot_root(b".", b"."))
    _check(_libc.umount2(b".", _MNT_DETACH))
    os.chdir("/")


def pass_capabilities_on() -> None:
    """To the program that this process is about to become. They count in the user namespace alone."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    _check(_libc.capget(header, sets))
    # Effective, permitted and inheritable, for the lower and the upper 32.
    sets[2], sets[5] = sets[1], sets[4]
    _check(_libc.capset(header, sets))
    for number in _CRIUS_CAPABILITIES:
        _check(_libc.prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, number, 0, 0))


def _bind(source: Path, target: Path) -> None:
    if source.is_dir():
        target.mkdir()
    else:
        target.touch()
    _mount(source, target, None, _MS_BIND | _MS_REC)


def _mount(
    source: str | Path | None, target: str | Path, kind: str | None, flags: int, options: str | None = None
) -> None:
    texts = [None if each is None else os.fsencode(each) for each in (source, target, kind, options)]
    _check(_libc.mount(*texts[:3], ctypes.c_ulong(flags), texts[3]))


def _check(result: int) -> None:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
