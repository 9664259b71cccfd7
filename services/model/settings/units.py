"""The kinds of value that settings have."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from roost.formats.units import Duration, DurationOrZero, Expression, Megabytes

__all__ = ["AbsolutePath", "Duration", "DurationOrZero", "Expression", "Megabytes"]

# The services run in another folder than `roost up` did.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
