"""The grid universe: where a job's `grid_resource` sends it, and what it asks of Slurm."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from roost.formats.errors import FormatError, show

SLURM = "slurm"
_LOGIN = re.compile(r"(?:\w[\w.@-]*@)?\w[\w.-]*(?::\d{1,5})?", re.ASCII)
_NAMES = re.compile(r"[\w.,+-]+", re.ASCII)
# With these, sbatch would not make the one job that Roost follows.
_REFUSED_OPTION = re.compile(
    r"""(?:^|\s)["']?(--(?:array|wrap|wait|clusters?|test-only)(?![\w-])|-[aWM]|hetjob|packjob)"""
)
FORMS = "Write `batch slurm`, `batch slurm USER@HOST`, or `condor POOL` for a linked pool"


class Resource(NamedTuple):
    """It has either the names by which a linked pool may be known, or none, for Slurm."""

    pools: tuple[str, ...] = ()
    login: str = ""
    """Where ssh reaches Slurm, as `user@host:port`. Empty for this host."""


def resource(text: str) -> Resource:
    kind, *rest = text.split() or [""]
    if kind.lower() == "batch" and rest:
        kind, *rest = rest
        is_known = kind.lower() == SLURM
    else:
        is_known = kind.lower() in (SLURM, "condor")
    if not is_known:
        raise FormatError(f"Roost cannot send jobs to the grid_resource {show(text)}. {FORMS}")
    if kind.lower() == "condor" and len(rest) in (1, 2):
        return Resource(pools=tuple(rest))
    if kind.lower() == SLURM and len(rest) <= 1 and all(map(_LOGIN.fullmatch, rest)):
        return Resource(login="".join(rest))
    advice = "Put keys and other options of ssh in ~/.ssh/config" if " -" in text else FORMS
    raise FormatError(f"cannot understand the grid_resource {show(text)}. {advice}")


def _named(command: str, option: str, value: object) -> str:
    if not (isinstance(value, str) and _NAMES.fullmatch(value)):
        raise FormatError(f"{command} is {show(str(value))}, which cannot name a Slurm {option}")
    return f"--{option}={value}"


def _time_limit(seconds: object) -> str:
    if not isinstance(seconds, int | float) or not 0 < seconds < 2**31:
        raise FormatError("batch_runtime must be a time, such as 3600 or 2h")
    return f"--time={math.ceil(seconds / 60)}"


def _extra(text: object) -> str:
    if not (isinstance(text, str) and text.replace("\t", " ").isprintable()):
        raise FormatError("batch_extra_submit_args must be one line of sbatch's options")
    if refused := _REFUSED_OPTION.search(text):
        raise FormatError(f"batch_extra_submit_args cannot have {refused[1]}: a job is one Slurm job")
    return text


# What each attribute makes of its value: what follows `#SBATCH` on a line of the batch script.
DIRECTIVES: dict[str, Callable[[object], str]] = {
    "BatchQueue": partial(_named, "batch_queue", "partition"),
    "BatchProject": partial(_named, "batch_project", "account"),
    "BatchRuntime": _time_limit,
    "BatchExtraSubmitArgs": _extra,
}
