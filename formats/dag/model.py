"""A workflow as its files describe it, with splices and includes flattened."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

NodeKind: TypeAlias = Literal["job", "subdag", "final", "service"]

# Parents and children, by index into the nodes. Every child waits for every parent. Neither list is empty or
# repeats a node, but two edges may join the same pair.
Edge: TypeAlias = tuple[list[int], list[int]]


@dataclass(frozen=True, slots=True)
class Script:
    """Runs in its node's directory. If it exits with `defer_status`, it runs again after `defer_seconds`."""

    argv: list[str]
    defer_status: int | None = None
    defer_seconds: int = 0
    debug_file: str | None = None  # Relative to the node's directory. The script's output is appended to it.
    debug_streams: Literal["stdout", "stderr", "all"] = "all"


@dataclass(frozen=True, slots=True)
class Inline:
    """A submit description inside a DAG file. `line` is where its text begins."""

    text: str
    file: str
    line: int


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    directory: str  # Absolute.
    kind: NodeKind = "job"
    submit_file: str = ""  # Relative to `directory`. A subdag's DAG file. Empty if there is `inline`.
    inline: Inline | None = None
    noop: bool = False
    done: bool = False
    vars: dict[str, str] = field(default_factory=dict)  # Set before the description is read.
    append_vars: dict[str, str] = field(default_factory=dict)  # Set after it.
    pre: Script | None = None
    post: Script | None = None
    hold: Script | None = None
    pre_skip: int | None = None
    retries: int = 0
    unless_exit: int | None = None
    abort_on: int | None = None
    abort_return: int | None = None
    priority: int = 0  # Its own, plus the workflow's.
    category: str | None = None
    save_point_file: str | None = None  # Absolute.
    # How many of its jobs may fail, and whether one more removes the rest. None leaves it to the settings.
    tolerance: int | None = None
    tolerance_is_percentage: bool = False
    fails_fast: bool | None = None
    job_tag: str = "-"  # For the job state log.


@dataclass(frozen=True, slots=True)
class Settings:
    """What the options, the CONFIG file and _CONDOR_DAGMAN_* variables come to. A limit of 0 is no limit."""

    max_jobs: int = 0
    max_idle: int = 1000
    max_pre: int = 20
    max_post: int = 20
    max_hold: int = 20
    priority: int = 0
    always_run_post: bool = False
    suppress_notification: bool = False
    suppress_job_logs: bool = False
    append_vars: bool = False
    munge_node_names: bool = True
    autorescue: bool = True
    max_rescue_number: int = 100
    reset_retries: bool = True
    nodes_log: str = ""  # Absolute.
    manager_getenv: str = ""
    config_file: str | None = None  # Absolute.
    tolerance: int = 0
    fails_fast: bool = True
    max_job_holds: int = 0
    one_job_per_node: bool = False
    writes_subdag_submit_files: bool = True
    inherited_attributes: str = ""
    inherited_prefix: str = ""
    machine_attributes: str = ""
    insert_sub_file: str = ""


@dataclass(frozen=True, slots=True)
class StatusFile:
    path: str  # Absolute.
    min_seconds: int = 60
    always_update: bool = False


@dataclass(frozen=True, slots=True)
class DotFile:
    path: str  # Absolute. Without `overwrite`, each version goes to PATH.0, PATH.1 and so on.
    update: bool = False
    overwrite: bool = True
    header_file: str | None = None  # Absolute.


@dataclass(frozen=True, slots=True)
class JobStateLog:
    path: str  # Absolute.
    last_try: int = 0  # The highest number in it so far.


@dataclass(frozen=True, slots=True)
class Dag:
    nodes: list[Node]
    edges: list[Edge] = field(default_factory=list)
    settings: Settings = Settings()
    category_limits: dict[str, int] = field(default_factory=dict)  # Here 0 lets no node start.
    goal: int | None = None  # Job and subdag nodes that must succeed. Those already done count.
    rescue_number: int = 0  # Of the rescue file that was applied.
    status_file: StatusFile | None = None
    dot_file: DotFile | None = None
    # Of its files, includes and splices, by path.
    digests: dict[str, str] = field(default_factory=dict, compare=False)
    warnings: list[str] = field(default_factory=list)
    weak: list[int] = field(default_factory=list)  # The edges that a failed parent meets too, by index.
    job_state_log: str | None = None  # Absolute.


@dataclass(frozen=True, slots=True)
class Addition:
    """More for a live workflow. The new nodes are numbered after its own."""

    nodes: list[Node]
    edges: list[Edge] = field(default_factory=list)
    category_limits: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    weak: list[int] = field(default_factory=list)
