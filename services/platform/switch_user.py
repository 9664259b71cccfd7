"""Giving up root for a user's account, for good.

The keeper loads this, and access runs it to start a script, so it uses the standard library alone.
"""

import ctypes
import json
import os
import resource
import signal
import sys
from collections.abc import Sequence

CANNOT_START = 127
_PR_SET_DUMPABLE = 4
_RLIMIT_LOCKS = 10
_CLONE_NEWNS, _MS_BIND, _MS_REC, _MS_SLAVE = 0x20000, 0x1000, 0x4000, 0x80000
_libc = ctypes.CDLL(None)


def become(uid: int, gid: int, groups: Sequence[int], tag: int | None = None, limit: int = 0) -> None:
    """The `tag` is a group, and the `limit` goes with it; see `tags`."""
    if tag is not None:
        resource.setrlimit(_RLIMIT_LOCKS, (limit, limit))
    os.setgroups(groups if tag is None else [*groups, tag])
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    # Until it starts another program, the user can neither trace this process nor read its memory.
    _libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def see_as_passwd(path: str) -> None:
    """For this process and its children alone. It does nothing where root may not mount."""
    if not _libc.unshare(_CLONE_NEWNS) and not _libc.mount(None, b"/", None, _MS_REC | _MS_SLAVE, None):
        _libc.mount(os.fsencode(path), b"/etc/passwd", None, _MS_BIND, None)


def why_it_cannot_start(path: str, error: Exception) -> str:
    if isinstance(error, FileNotFoundError) and os.path.isfile(path):
        return f"cannot start {path}: the interpreter after #! does not exist, or that line ends in CRLF"
    return f"cannot start {path}: {getattr(error, 'strerror', None) or error}"


def main() -> None:
    """Become the program that standard input describes. `Popen(user=...)` would enter its folder as root."""
    account, folder, argv, variables = json.load(sys.stdin)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        become(*account)
        os.chdir(folder)
        os.execve(argv[0], argv, variables)
    except (OSError, ValueError) as error:
        print(why_it_cannot_start(os.path.join(folder, argv[0]), error), file=sys.stderr)
        sys.exit(CANNOT_START)


if __name__ == "__main__":
    main()
