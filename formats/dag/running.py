"""Two workflows of one DAG file would share its rescue files and logs, and -force would delete them."""

import os
from collections.abc import Iterable
from contextlib import suppress

from roost.formats.classad import ClassAd
from roost.formats.dag.errors import DagError
from roost.formats.dag.options import Options
from roost.formats.errors import FormatError
from roost.formats.submit import argv
from roost.formats.submit.errors import Place
from roost.formats.submit.mirror import original

# A removed manager job is among them, since its FINAL node and its rescue file may be still to come.
LIVE_MANAGERS = 'JobUniverse == 7 && JobStatus != 4 && regexp("(^|/)condor_dagman$", Cmd)'


def refuse_if_running(options: Options, cwd: str, managers: Iterable[ClassAd]) -> None:
    """`managers` are the queue's jobs of which `LIVE_MANAGERS` is true."""
    path = _first_file(options, cwd)
    for ad in managers:
        other = None
        with suppress(FormatError):
            other = _first_file(Options.from_arguments(argv(ad)), str(ad.evaluate("Iwd")))
        if other == path:
            number = ad["ClusterId"]
            message = (
                f"is running already, as workflow {number}. Wait for it to leave the queue, or remove it"
            )
            raise DagError(Place(options.dag_files[0]).say(message))


def _first_file(options: Options, cwd: str) -> str:
    # The workflow's files lie beside a link to a DAG file, and not beside its target.
    folder, name = os.path.split(original(os.path.join(cwd, options.dag_files[0])))
    return os.path.join(os.path.realpath(folder), name)
