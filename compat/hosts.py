"""Telling this machine's pool from another that a caller has named."""

import os
import re

from roost.protocol.addresses import read_address
from roost.protocol.home import Home


def is_this_host(name: str) -> bool:
    """Whether a name such as `host`, `host:9618`, `user@host` or `<address:port?...>` means this machine.

    The heads of a pool that the user has logged in to count too.
    """
    host = os.uname().nodename.lower()
    named = re.split(r"[:?>]", name.strip().removeprefix("<").rpartition("@")[2])[0].lower()
    return named in (host, host.partition(".")[0], "localhost", "127.0.0.1") or named in _heads()


def _heads() -> set[str]:
    from urllib.parse import urlsplit

    if not (home := Home()).is_logged_in():
        return set()
    address = read_address(home.address_file)
    hosts = {
        address.domain.lower(),
        *(urlsplit(url).hostname or "" for url in (address.url, *address.other_urls)),
    }
    return hosts | {host.partition(".")[0] for host in hosts if not host[:1].isdigit()}
