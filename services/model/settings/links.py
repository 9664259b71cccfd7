"""The `[flock.NAME]` tables and the `[slurm]` table: where else the pool's jobs may run."""

from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from roost.events.errors import RoostError
from roost.formats.units import Duration, DurationOrZero, Expression
from roost.protocol.addresses import TOKEN_PREFIX, address_in_token
from roost.protocol.links import SLURM
from roost.services.model.settings.machine import MachineName, Text
from roost.services.model.settings.table import Table


def _not_slurm(name: str) -> str:
    if name == SLURM:
        raise ValueError("that name is taken by the link to Slurm; choose another")
    return name


FlockName = Annotated[MachineName, AfterValidator(_not_slurm)]


class FlockSettings(Table):
    token: str = Field(repr=False, description="From `roost users add` in the other pool. Required.")
    after: DurationOrZero = Field(default=10, description="How long a job waits here before it may go there.")
    recall_after: Duration = Field(default=120, description="How long it waits there before it comes back.")
    cpus: int = Field(
        default=1024,
        ge=0,
        le=1_000_000,
        description="The most that jobs hold or wait for there. 0 sends none.",
    )
    start: Expression = Field(default="true", description="Which jobs may go there, as a ClassAd expression.")

    @field_validator("token")
    @classmethod
    def _check_token(cls, token: str) -> str:
        if not token.strip().startswith(TOKEN_PREFIX):
            raise ValueError(
                f"a token begins with {TOKEN_PREFIX}; `roost users add` in the other pool prints one"
            )
        try:
            address_in_token("user", token)
        except RoostError as error:
            raise ValueError(str(error)) from None
        return token


class SlurmSettings(Table):
    cpus: int = Field(
        default=1024, ge=0, le=1_000_000, description="The most that grid jobs hold or wait for in Slurm."
    )
    folder: Text = Field(
        default=".roost-slurm",
        min_length=1,
        description="Where jobs' files go, from their owner's home there. Slurm's nodes must see it.",
    )
    ssh: list[Text] = Field(default=["ssh"], min_length=1, description="The ssh command, with any options.")
    look_every: Duration = Field(default=30, description="The longest between two calls of `squeue`.")
