"""Where a job's outputs go, when that is not its own folder."""

import re
from functools import partial

from roost.formats.errors import FormatError, show
from roost.formats.submit.commands import LOCAL, SCHEDULER
from roost.formats.submit.draft import Draft
from roost.formats.submit.paths import absolute, is_remote_url, is_url, local_path
from roost.formats.submit.values import remaps

_STREAMS = {"Out": "StreamOut", "Err": "StreamErr"}


def add_destinations(draft: Draft) -> None:
    """This comes before the default of `should_transfer_files`, as a destination turns transfer on."""
    for stream in _STREAMS:
        if draft[stream] != "/dev/null":
            draft.derive(stream, _without_scheme, stream)
    if draft["TransferOutputRemaps"] is not None:
        draft.compute(_check_remaps, "TransferOutputRemaps")
    if draft["OutputDirectory"] is not None:
        _tell_from_macro(draft)
    if draft["OutputDirectory"] is None and draft["OutputDestination"] is None:
        return
    names = ("OutputDestination", "OutputDirectory")
    draft.derive("ShouldTransferFiles", _transfers, *names, "ShouldTransferFiles", "JobUniverse")
    draft.derive("OutputDirectory", lambda path, start: path and absolute(start, path), names[1], "Iwd")
    for stream, streamed in _STREAMS.items():
        draft.derive(stream, partial(_delivered, stream), stream, streamed, *names)


def _tell_from_macro(draft: Draft) -> None:
    """Before HTCondor had this command, many files had a macro of that name."""
    given = {one.name.lower(): one.value for one in draft.given}
    is_macro = any(re.search(r"\$\w*\(output_directory\b", text, re.IGNORECASE) for text in given.values())
    if not is_macro or "output_directory" not in given or "OutputDirectory" in draft.forced:
        return
    if draft["ShouldTransferFiles"] not in (None, "NO", "IF_NEEDED"):
        raise draft.place("OutputDirectory").error(
            "output_directory is used as a macro, and is also the command that moves all outputs there. "
            "Give the macro another name; to move the outputs too, set output_directory from it"
        )
    del draft.attributes["OutputDirectory"]


def _transfers(url: str | None, folder: str | None, should: str | None, universe: int) -> str | None:
    if not (url or folder):
        return should
    if url and folder:
        raise FormatError("output_destination cannot go with output_directory. Remove one of them")
    if url and not is_url(url):
        raise FormatError(f"output_destination is {show(url)}, which is no URL. Use output_directory")
    _check_target(url)
    command = "output_destination" if url else "output_directory"
    if universe in (LOCAL, SCHEDULER):
        raise FormatError(f"a local or scheduler job transfers no files, so {command} would do nothing")
    if should and should.upper() == "NO":
        raise FormatError(f"{command} needs file transfer. Set should_transfer_files to YES")
    return "YES"


def _delivered(stream: str, path: str, is_streamed: bool | None, url: str | None, folder: str | None) -> str:
    if url and path.rstrip("/") == local_path(url).rstrip("/"):
        return absolute(path, f"_condor_std{stream.lower()}")
    return absolute(folder, path) if folder and not is_streamed else path


def _without_scheme(target: str | None) -> str | None:
    if not target or not is_url(target):
        return target
    if not target.startswith("file:///"):
        raise FormatError(
            f"Roost cannot send an output to {show(target)}. Use a path or a file:/// URL. "
            "Other URLs are for output_destination and transfer_output_remaps"
        )
    return local_path(target)


def _check_remaps(text: str | None) -> None:
    if text and "://" in text:
        for target in remaps(text).values():
            _check_target(target)


def _check_target(target: str | None) -> None:
    if target and not is_remote_url(target):
        _without_scheme(target)
