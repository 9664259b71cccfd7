"""The URL schemes that this machine has, and what serves each."""

import functools
import importlib.util
import logging
import subprocess
from pathlib import Path
from typing import Literal, NamedTuple

from roost.formats.classad import parse_long
from roost.formats.submit import file_list
from roost.formats.submit.paths import BUILT_IN_SCHEMES

QUERY_TIMEOUT_S = 20
# With the package that each needs. Many of fsspec's others would read the machine's own files.
FSSPEC_PACKAGES = {
    "s3": "s3fs",
    **dict.fromkeys(("gs", "gcs"), "gcsfs"),
    **dict.fromkeys(("az", "abfs"), "adlfs"),
    "ftp": "fsspec",
    "sftp": "paramiko",
}

logger = logging.getLogger(__name__)


class Handler(NamedTuple):
    kind: Literal["http", "fsspec", "plugin", "single-file plugin"]
    program: str = ""


@functools.cache
def handlers(plugins: tuple[Path, ...]) -> dict[str, Handler]:
    """Of two that have a scheme, the later plug-in serves it. Roost itself reads file:// URLs."""
    found = dict.fromkeys(BUILT_IN_SCHEMES, Handler("http"))
    if importlib.util.find_spec("fsspec"):
        present = (scheme for scheme, package in FSSPEC_PACKAGES.items() if importlib.util.find_spec(package))
        found |= dict.fromkeys(present, Handler("fsspec"))
    for plugin in plugins:
        try:
            found |= _ask(str(plugin))
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            logger.warning("the transfer plug-in %s is not used: %s", plugin, error)
    return found


def _ask(program: str) -> dict[str, Handler]:
    said = subprocess.run(
        [program, "-classad"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=QUERY_TIMEOUT_S,
        check=True,
    )
    for ad in parse_long(said.stdout.decode(errors="replace")):
        if isinstance(methods := ad.evaluate("SupportedMethods"), str):
            handler = Handler(
                "plugin" if ad.evaluate("MultipleFileSupport") is True else "single-file plugin", program
            )
            return dict.fromkeys(file_list(methods.lower()), handler)
    raise ValueError("its answer to -classad has no SupportedMethods")
