"""Short names for folders, since programs put sockets in TMPDIR, and those paths may have only 107 bytes."""

import contextlib
import hashlib
import os

_PLACE = "/tmp"
_TRIES = 100


def make(folder: str) -> str | None:
    """A link to the folder, or None if there can be none. Each call gives the same, and renews it."""
    # Another user may have taken a name.
    for attempt in range(_TRIES):
        digest = hashlib.sha256(b"%d %d %s" % (attempt, os.geteuid(), os.fsencode(folder))).hexdigest()
        link = f"{_PLACE}/roost-{digest[:6]}"
        with contextlib.suppress(OSError):
            os.symlink(folder, link)
        with contextlib.suppress(OSError):
            if os.lstat(link).st_uid == os.geteuid() and os.readlink(link) == folder:
                # Cleaners of /tmp go by age.
                os.utime(link, follow_symlinks=False)
                return link
    return None
