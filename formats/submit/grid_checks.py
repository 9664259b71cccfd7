"""Refusing at submit the grid jobs that no link could take."""

from functools import partial

from roost.formats.classad import Stored
from roost.formats.errors import FormatError
from roost.formats.submit.commands import GRID
from roost.formats.submit.draft import Draft
from roost.formats.submit.grid import DIRECTIVES, FORMS, resource


def check_grid(draft: Draft) -> None:
    draft.compute(_check_resource, "GridResource", "JobUniverse", "runtime_clause")
    for name in DIRECTIVES:
        draft.compute(partial(_check_directive, name), name)


def _check_directive(name: str, value: Stored | None) -> None:
    if value is not None:
        DIRECTIVES[name](value)


def _check_resource(text: Stored | None, universe: int, runtime_clause: str | None) -> None:
    if universe != GRID:
        return
    if not isinstance(text, str):
        raise FormatError(f"a grid job needs a grid_resource. {FORMS}")
    if not resource(text).pools and runtime_clause:
        raise FormatError("a Slurm job cannot name a container. Have its script start the container")
