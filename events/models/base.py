"""What events have in common. Stored events are a public format: fields are added, never changed."""

from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

Role = Literal["scheduler", "worker", "access", "workflow", "apps", "cloud", "archive"]
# pydantic tries them in this order, so the commonest come first.
Stored = str | int | bool | float | dict[str, str]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Number = Annotated[int, Field(ge=0, lt=2**31)]
Code = Annotated[int, Field(ge=-(2**31), lt=2**31)]
Seconds = Annotated[float, Field(ge=0, lt=1e11)]
ProcRanges = list[tuple[int, int]]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)


class Event(Model):
    """A fact, in the past tense."""

    written_by: ClassVar[Role] = "scheduler"

    type: str
    occurred_at: Seconds = Field(description="The writer's own clock, in seconds since 1970.")


class ClusterEvent(Event):
    cluster: Number


class JobsEvent(ClusterEvent):
    """One fact about several jobs of a cluster."""

    procs: ProcRanges = Field(description="Ranges of proc numbers, both ends included.")
    by: str = Field(description="The user who asked, or `policy` or `pool`.")


class JobEvent(ClusterEvent):
    proc: Number


class RunEvent(JobEvent):
    run: Number

    @property
    def run_id(self) -> tuple[int, int, int]:
        return self.cluster, self.proc, self.run


class Usage(Model):
    """What all of a run's processes have used so far."""

    user_cpu_s: Seconds = 0.0
    system_cpu_s: Seconds = 0.0
    peak_memory_kb: Count = 0
    disk_kb: Count = 0
    gpu_busy_s: Seconds | None = None
    peak_gpu_memory_kb: Count | None = None


class ProcessImage(Model):
    """What is known of a checkpoint that holds the job's processes themselves."""

    platform: str = Field(description="The `CheckpointPlatform` of the machines that can restore it.")
    has_streams: bool = Field(description="Whether the job's output and error so far are in it too.")


class Checkpoint(Model):
    """A saved state from which a job can resume."""

    object: str | None = Field(
        default=None, description="Its name in the Object Store; none if the files stay in place."
    )
    sha256: str | None = None
    size_bytes: Count = 0
    stdout_bytes: Count = Field(default=0, description="How much standard output a resumed run keeps.")
    stderr_bytes: Count = 0
    process: ProcessImage | None = None
    exit_status: Code | None = Field(
        default=None,
        description="Set if the program has exited, and only its upload is left. Negative for a signal.",
    )
