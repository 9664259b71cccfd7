"""A deputy. It imports what it will need as root, becomes its user for good, and only then takes calls."""

import contextlib
import importlib
import json
import logging
import os
import socket
import tempfile
import threading

from roost.services.platform import switch_user
from roost.services.platform.accounts import Account, passwd_with
from roost.services.runtime.deputies import wire

LATE_IMPORTS = (
    "bz2",
    "difflib",
    "encodings.ascii",
    "encodings.idna",
    "encodings.latin_1",
    "encodings.utf_8_sig",
    "encodings.utf_16",
    "encodings.utf_32",
    "glob",
    "gzip",
    "http.client",
    "lzma",
    "platform",
    "random",
    "roost.formats.classad.calls",
    "roost.formats.classad.compiler",
    "urllib.request",
)
MAX_GREETING_BYTES = 1 << 20
MAX_WARNINGS = 100
NO_HOME = "/nonexistent"

_call = threading.local()


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        getattr(_call, "warnings", []).append(record.getMessage())


def main() -> None:
    line = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    account, modules = json.loads(line.recv(MAX_GREETING_BYTES))
    for name in (*modules, *LATE_IMPORTS):
        importlib.import_module(name)
    wire.success(main, None)  # Pydantic loads some of itself at first use.
    _become(Account(*account))
    while fds := socket.recv_fds(line, 1, 1)[1]:
        os.set_inheritable(fds[0], False)
        threading.Thread(target=_serve, args=(socket.socket(fileno=fds[0]),)).start()
    os._exit(0)


def _become(account: Account) -> None:
    if account.is_spare:
        # The mount outlasts the file's name.
        with contextlib.suppress(OSError), tempfile.NamedTemporaryFile() as passwd:
            passwd.write(passwd_with(account, NO_HOME))
            passwd.flush()
            os.chmod(passwd.name, 0o644)
            switch_user.see_as_passwd(passwd.name)
    switch_user.become(*account.ids)
    logging.root.addHandler(_Warnings())
    os.umask(0o022)
    os.environ.update(HOME=account.home or NO_HOME, USER=account.name, LOGNAME=account.name)


def _serve(channel: socket.socket) -> None:
    with contextlib.suppress(OSError, EOFError), channel:
        while True:
            channel.sendall(_answer(wire.Unpacker(channel)))


def _answer(call: wire.Unpacker) -> bytes:
    _call.warnings = []
    try:
        with contextlib.ExitStack() as files:
            for file in call.files:
                files.enter_context(file)
            function, args = call.load()
            outcome = wire.success(function, function(*args))
    except Exception as error:
        outcome = wire.failure(error)
    return wire.reply(outcome, _call.warnings[:MAX_WARNINGS])


if __name__ == "__main__":
    main()
