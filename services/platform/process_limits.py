"""The resource limits with which jobs start, whichever shell started the pool.

The keeper loads this, so it uses the standard library alone.
"""

import resource
import sys
from collections.abc import Mapping

UNLIMITED = resource.RLIM_INFINITY
# Those of a job under HTCondor as it is packaged.
_OF_EVERY_JOB = {
    "stack": (resource.RLIMIT_STACK, UNLIMITED),
    "open files": (resource.RLIMIT_NOFILE, 32768),
    "core": (resource.RLIMIT_CORE, 0),
    "cpu time": (resource.RLIMIT_CPU, UNLIMITED),
    "file size": (resource.RLIMIT_FSIZE, UNLIMITED),
    "data": (resource.RLIMIT_DATA, UNLIMITED),
    "address space": (resource.RLIMIT_AS, UNLIMITED),
}


def set_for_children() -> None:
    """Only root can lift a hard limit. Anyone else gets as near as that allows."""
    for name, (kind, wanted) in _OF_EVERY_JOB.items():
        hard = resource.getrlimit(kind)[1]
        try:
            resource.setrlimit(kind, (wanted, hard if _allows(hard, wanted) else wanted))
        except ValueError:
            resource.setrlimit(kind, (hard, hard))
            print(f"jobs' limit on {name} is {hard:,}, the hard limit of this process", file=sys.stderr)


def set_own(limits: Mapping[str, int]) -> None:
    """Those that one job asks for, in bytes. A negative one stands for no limit."""
    for name, size in limits.items():
        kind, wanted = _OF_EVERY_JOB[name][0], UNLIMITED if size < 0 else size
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (wanted if _allows(hard, wanted) else hard, hard))


def _allows(hard: int, wanted: int) -> bool:
    return hard == UNLIMITED or (wanted != UNLIMITED and wanted <= hard)
