"""The process that moves a run's files to or from URLs, with the job's account and variables alone.

It reads an `Order` on its standard input, and prints a failure as JSON. As a deputy does, it imports what it
needs before it gives up root.
"""

import importlib
import ipaddress
import json
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from roost.formats.submit.paths import scheme_of
from roost.services.platform import switch_user
from roost.services.runtime.transfer.schemes import Handler
from roost.services.worker.urls import filesystems, plugins, web
from roost.services.worker.urls.order import Order, Transfer, TransferError

LATE_IMPORTS = (
    "encodings.ascii",
    "encodings.idna",
    "encodings.latin_1",
    "encodings.utf_8_sig",
    "roost.formats.classad.compiler",
)
RETRY_PAUSES_S = (1, 4)
# The clouds' metadata services that are not at a link-local address.
_METADATA = {ipaddress.ip_address(each) for each in ("fd00:ec2::254", "fd00:ec2::23", "100.100.100.200")}


def main() -> None:
    handler, is_upload, transfers, account, folder, variables = json.load(sys.stdin)
    order = Order(
        Handler(*handler), is_upload, [Transfer(*each) for each in transfers], account, folder, variables
    )
    for name in LATE_IMPORTS:
        importlib.import_module(name)
    if order.handler.kind == "fsspec":
        filesystems.load({scheme_of(each.url) for each in order.transfers})
    if order.account:
        switch_user.become(*order.account)
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    sys.addaudithook(_refuse_metadata)
    os.chdir(order.folder)
    # An empty home, since the account's may be the worker's, and hold its keys.
    with tempfile.TemporaryDirectory(prefix=".roost-urls-", dir=order.folder) as home:
        os.environ.clear()
        os.environ.update(order.variables, HOME=home)
        try:
            _carry_out(order, home)
        except TransferError as error:
            print("\n" + json.dumps([error.index, error.status, str(error)[:1000]]))


def is_metadata_address(host: str) -> bool:
    """There a cloud hands out the machine's own credentials."""
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        plain = getattr(address, "ipv4_mapped", None) or address
        return plain.is_link_local or plain in _METADATA
    return False


def _carry_out(order: Order, home: str) -> None:
    for index, transfer in enumerate(order.transfers):
        _attempt(index, partial(_check_host, transfer.url))
    if order.handler.kind == "plugin":
        _attempt(0, partial(plugins.move_all, order, home))
        return
    ways = {"http": web.move, "fsspec": filesystems.move}
    move = ways.get(order.handler.kind) or partial(plugins.move_one, order.handler.program)
    for index, transfer in enumerate(order.transfers):
        _attempt(index, partial(move, transfer, order.is_upload))


def _attempt(index: int, work: Callable[[], None]) -> None:
    for pause_s in (*RETRY_PAUSES_S, None):
        try:
            work()
            return
        except TransferError as error:
            error.index += index
            if not error.may_pass or pause_s is None:
                raise
        except Exception as error:
            # Each of fsspec's back ends has errors of its own.
            problem = str(getattr(error, "strerror", None) or error) or type(error).__name__
            raise TransferError(problem, index, getattr(error, "errno", None) or 0) from None
        time.sleep(pause_s)


def _check_host(url: str) -> None:
    with suppress(ValueError):
        _refuse_metadata("socket.connect", (None, (urlsplit(url).hostname or "",)))


def _refuse_metadata(event: str, arguments: tuple[Any, ...]) -> None:
    """At the connection, so that no name and no redirect leads there."""
    if event == "socket.connect" and isinstance(arguments[1], tuple) and is_metadata_address(arguments[1][0]):
        raise TransferError(f"{arguments[1][0]} is the machine's own metadata service, which no job may use")


def _end_with(worker: int) -> None:
    """Its run may be given up once the worker has died, and another run's outputs must not be overwritten."""
    while os.getppid() == worker:
        time.sleep(1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
