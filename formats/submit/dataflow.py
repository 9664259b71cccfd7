"""`skip_if_dataflow`: whether a job's outputs are newer than all that they are made from."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from roost.formats.classad import ClassAd
from roost.formats.submit.attributes import RERUN_OF_ATTRIBUTE
from roost.formats.submit.paths import arrival_name, is_url, local_path
from roost.formats.submit.values import file_list, remaps


class Files(NamedTuple):
    inputs: list[str]
    outputs: list[str]


def files_of(job: ClassAd) -> Files | None:
    """None if the job is to run in any case. One that has run before may have left its outputs half made."""

    def text(name: str) -> str:
        return value if isinstance(value := job.evaluate(name), str) else ""

    has_run = job.evaluate("NumJobStarts") != 0 or job.get("DAGManNodeRetry") or RERUN_OF_ATTRIBUTE in job
    if job.evaluate("SkipIfDataflow") is not True or has_run:
        return None
    named = [text("Cmd"), text("In"), *file_list(text("TransferInput")), *file_list(text("JarFiles"))]
    if not text("Cmd").startswith("/") and text("Cmd") in map(os.path.basename, named[1:]):
        del named[0]
    inputs = [path for path in map(local_path, named) if path not in ("", os.devnull) and not is_url(path)]
    keeps_paths = job.evaluate("PreserveRelativePaths") is True
    targets = {} if text("OutputDestination") else remaps(text("TransferOutputRemaps"))
    folder = local_path(text("OutputDestination")) or text("OutputDirectory") or text("Iwd")
    outputs = []
    for name in file_list(text("TransferOutput")):
        arrival = arrival_name(name, keeps_paths)
        target = local_path(targets.get(name) or targets.get(arrival) or arrival)
        if target == ".":
            return None  # There is no telling which files of the folder are the job's.
        outputs.append(
            os.path.join(folder, target, arrival) if target[-1] == "/" else os.path.join(folder, target)
        )
    return (
        Files([os.path.join(text("Iwd"), path) for path in inputs], outputs) if inputs and outputs else None
    )


def is_up_to_date(files: Files) -> bool:
    """Ask as the job's owner. A file that is missing or out of reach means that the job must run."""
    try:
        oldest = min(min(_times(path, False), default=0) for path in files.outputs)
        return all(time < oldest for path in files.inputs for time in _times(path, True))
    except OSError:
        return False


def _times(path: str, of_folders: bool) -> Iterator[int]:
    """A folder's own time tells of a file that was deleted from it, but not of one that was changed."""
    if of_folders or not os.path.isdir(path):
        yield os.stat(path).st_mtime_ns
    if os.path.isdir(path):
        for name in os.listdir(path):
            yield from _times(os.path.join(path, name), of_folders)
