"""Which Unix account a user's work runs as, on a machine of a shared pool."""

import contextlib
import errno
import grp
import hashlib
import os
import pwd
from pathlib import Path
from typing import NamedTuple

from roost.events.errors import RoostError
from roost.services.settings import Settings

# A link for each spare uid in use, which names its holder. Every pool and worker on the host shares them.
CLAIMS = Path("/run/roost/uids")
MAX_UIDS_TRIED = 10_000


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str | None
    """A spare uid has none."""


def keeps_users_apart(settings: Settings, is_shared: bool) -> bool:
    """Raises if it should and cannot."""
    if not is_shared or settings.trust_users:
        return False
    if os.geteuid() != 0:
        raise RoostError(
            "only root can run a shared pool's jobs as their owners. Run by you, any job could read your files "
            "and the pool's credentials. Start it as root, or set `trust_users = true` (ROOST_TRUST_USERS=true) "
            "if you trust every user of the pool with both."
        )
    return True


class Policy(NamedTuple):
    pool: str
    spare_uids: tuple[int, int]
    sees_files: bool

    def account_of(self, user: str) -> Account:
        with contextlib.suppress(KeyError, ValueError):
            if self.sees_files and (entry := pwd.getpwnam(user)).pw_uid != 0:
                groups = os.getgrouplist(user, entry.pw_gid)
                return Account(user, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)
        uid = self._claim_uid(user)
        return Account(user, uid, uid, [], None)

    def _claim_uid(self, user: str) -> int:
        """The search starts from a hash, so that a user nearly always has one uid, everywhere and for good."""
        holder = hashlib.sha256(f"{self.pool}\0{user}".encode()).hexdigest()
        first, last = self.spare_uids
        CLAIMS.mkdir(0o700, parents=True, exist_ok=True)
        for step in range(min(MAX_UIDS_TRIED, last - first + 1)):
            uid = first + (int(holder, 16) + step) % (last - first + 1)
            if not _is_known(uid):
                with contextlib.suppress(FileExistsError):
                    os.symlink(holder, CLAIMS / str(uid))
                if os.readlink(CLAIMS / str(uid)) == holder:
                    return uid
        raise OSError(errno.EUSERS, f"no uid is left for {user}; widen the machine's `spare_uids`")


def _is_known(number: int) -> bool:
    for look_up in (pwd.getpwuid, grp.getgrgid):
        with contextlib.suppress(KeyError):
            return bool(look_up(number))
    return False
