"""What all tables of settings share."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

# The services run in another folder than `roost up` did.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
