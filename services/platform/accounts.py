"""Which Unix account a user's work runs as, on a machine of a shared pool."""

import contextlib
import errno
import grp
import hashlib
import os
import pwd
from pathlib import Path
from typing import NamedTuple, Protocol

from roost.events.errors import RoostError

# A link for each spare id in use, which names its holder. Every pool and worker on the host shares them.
CLAIMS = Path("/run/roost-uids")
MAX_IDS_TRIED = 10_000
# Not in the pool's folder, which jobs cannot enter, nor in /var/tmp, from which old files are cleared.
DEFAULT_SCRATCH = Path("/var/lib/roost-scratch")


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str | None
    """A spare uid has none."""

    @property
    def is_spare(self) -> bool:
        return self.home is None

    @property
    def ids(self) -> tuple[int, int, list[int]]:
        return self.uid, self.gid, self.groups


class _Settings(Protocol):
    @property
    def trust_users(self) -> bool: ...


def keeps_users_apart(settings: _Settings, is_shared: bool) -> bool:
    """Raises if it should and cannot."""
    if not is_shared or settings.trust_users:
        return False
    if os.geteuid() != 0:
        raise RoostError(
            "only root can run a shared pool's jobs as their owners. Run by you, any job could read your "
            "files and the pool's credentials. Start it as root, or set `trust_users = true` "
            "(ROOST_TRUST_USERS=true) if you trust every user of the pool with both."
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
        first, last = self.spare_uids
        uid = self._claim(user, range(first, (first + last) // 2 + 1))
        return Account(user, uid, uid, [], None)

    def why_spare(self, account: Account) -> str:
        why = "it has no account of that name" if self.sees_files else "it does not see the users' files"
        return (
            f"On this machine {account.name}'s work runs as the unprivileged uid {account.uid}, as "
            f"{'none runs as root' if account.name == 'root' else why}, and reaches only what anyone can"
        )

    def claim_group(self, name: str) -> int:
        first, last = self.spare_uids
        return self._claim(name, range((first + last) // 2 + 1, last + 1))

    def _claim(self, name: str, numbers: range) -> int:
        """The search starts from a hash, so that a name nearly always has one id, everywhere and for good."""
        holder = hashlib.sha256(os.fsencode(f"{self.pool}\0{name}")).hexdigest()
        CLAIMS.mkdir(0o700, exist_ok=True)
        for step in range(min(MAX_IDS_TRIED, len(numbers))):
            number = numbers[(int(holder, 16) + step) % len(numbers)]
            if not _is_known(number):
                with contextlib.suppress(FileExistsError):
                    os.symlink(holder, CLAIMS / str(number))
                with contextlib.suppress(FileNotFoundError):
                    if os.readlink(CLAIMS / str(number)) == holder:
                        return number
        raise OSError(errno.EUSERS, "the machine's `spare_uids` are all taken")


def passwd_with(spare: Account, home: str) -> bytes:
    """/etc/passwd, and an entry for a spare uid. `whoami`, ssh and the container runtimes need one."""
    name = spare.name
    # `sudo` and `newgrp` go by the name, and would give this uid the rights of the machine's own account.
    with contextlib.suppress(KeyError):
        name = f"roost-{pwd.getpwnam(name).pw_name}"
    entry = f"{name}:x:{spare.uid}:{spare.gid}::{home}:/bin/sh\n"
    return b"%s\n%s" % (Path("/etc/passwd").read_bytes().rstrip(), os.fsencode(entry))


def release(number: int) -> None:
    (CLAIMS / str(number)).unlink(missing_ok=True)


def _is_known(number: int) -> bool:
    for look_up in (pwd.getpwuid, grp.getgrgid):
        with contextlib.suppress(KeyError):
            return bool(look_up(number))
    return False
