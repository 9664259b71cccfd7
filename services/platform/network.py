"""This host's ports and addresses."""

import contextlib
import errno
import socket

import psutil


def port_user(port: int) -> str | None:
    """The program that has the port, if any has."""
    if not _is_taken(port):
        return None
    with contextlib.suppress(psutil.Error):
        for each in psutil.net_connections():
            if each.pid and each.laddr and each.laddr.port == port:
                return f"{psutil.Process(each.pid).name()} (pid {each.pid})"
    return "another program"


def address_towards(host: str | None) -> str | None:
    """This host's own, on the route to that one."""
    with contextlib.suppress(OSError):
        family, kind, _, _, target = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            # It sends nothing, but has the kernel choose the route.
            probe.connect(target)
            return str(probe.getsockname()[0])
    return None


def _is_taken(port: int) -> bool:
    for family in (socket.AF_INET, socket.AF_INET6):
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            try:
                with socket.socket(family, kind) as probe:
                    # Or the closed connections of the port's last job would count for a minute.
                    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
                    probe.bind(("", port))
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    return True
    return False
