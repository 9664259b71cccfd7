"""Submit files and DAGs can run commands and name any path. A fuzzed one gets a folder and nothing else."""

import contextlib
import errno
import os
import sys
from unittest import mock

_READS = ("open", "os.listdir", "os.scandir")
_NEVER = ("subprocess.", "socket.", "shutil.", "os.")
_folder = None


@contextlib.contextmanager
def confined_to(folder):
    """Anything else fails as if permission were denied, which the parsers must cope with anyway."""
    global _folder
    with mock.patch("os.stat", _guarded(os.stat)), mock.patch("os.access", _access):
        _folder = os.path.join(folder, "")
        try:
            yield
        finally:
            _folder = None


def _is_inside(path):
    # The folder holds no links, so the names alone say where a path leads.
    return not isinstance(path, int) and (os.path.abspath(os.fsdecode(path or ".")) + "/").startswith(_folder)


def _refuse():
    raise PermissionError(errno.EACCES, "outside the fuzzer's folder")


def _guarded(look):
    return lambda path, **options: look(path, **options) if _is_inside(path) else _refuse()


def _access(path, mode, look=os.access):
    return _is_inside(path) and look(path, mode)


def _audit(event, arguments):
    if _folder is None or not event.startswith(_READS + _NEVER):
        return
    is_import = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if not is_import and (event not in _READS or writes or not _is_inside(arguments[0])):
        _refuse()


sys.addaudithook(_audit)
