"""Telling this machine's pool from another that a caller has named."""

import os
import re


def is_this_host(name: str) -> bool:
    """Whether a name such as `host`, `host:9618`, `user@host` or `<address:port?...>` means this machine."""
    host = os.uname().nodename.lower()
    named = re.split(r"[:?>]", name.strip().removeprefix("<").rpartition("@")[2])[0].lower()
    return named in (host, host.partition(".")[0], "localhost", "127.0.0.1")
