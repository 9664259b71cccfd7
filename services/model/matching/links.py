"""Which jobs a link may take to another pool or to Slurm, and when."""

from collections.abc import Iterator

from roost.events.models import Link
from roost.formats.classad import ClassAd
from roost.formats.errors import FormatError
from roost.formats.submit import grid
from roost.formats.submit.attributes import GETENV_ATTRIBUTE
from roost.formats.submit.commands import GRID, PARALLEL
from roost.formats.submit.paths import BUILT_IN_SCHEMES, METHODS_ATTRIBUTE, SCHEMES_ATTRIBUTE
from roost.protocol.links import SLURM
from roost.protocol.sessions import ATTACHED_ATTRIBUTE

# What a job has that ties it to this pool.
_NEEDS_THE_POOL = {
    "RoostApp": "it is an app's instance",
    "RoostExecutor": "it is an executor's worker",
    "WantProcessCheckpoints": "its processes are saved for it",
    "InteractiveJob": "it is interactive",
    ATTACHED_ATTRIBUTE: "a terminal is attached to it",
    **dict.fromkeys(("WantIOProxy", "WantRemoteUpdates", "WantDelayedUpdates"), "it uses chirp"),
    **dict.fromkeys(("RequestPorts", "HostPorts"), "it asks for ports"),
}
_STREAMED = ("StreamIn", "StreamOut", "StreamErr")
_IN_PLACE = ("TransferIn", "TransferOut", "TransferErr")
_ABOUT_LEAVING = ("WantFlocking", "FlockEnvironment", GETENV_ATTRIBUTE, "X509UserProxy", SCHEMES_ATTRIBUTE)
# The attributes of a job that are read here, besides those that the matcher always reads.
JUDGED = frozenset(map(str.lower, (*_NEEDS_THE_POOL, *_STREAMED, *_IN_PLACE, *_ABOUT_LEAVING)))


def is_grid(job: ClassAd) -> bool:
    return job.get("JobUniverse") == GRID


def resource_of(job: ClassAd) -> grid.Resource | None:
    """None unless it is a grid job with a sound `grid_resource`. An edit can spoil one."""
    try:
        return grid.resource(str(job.get("GridResource"))) if is_grid(job) else None
    except FormatError:
        return None


def is_for_slurm(job: ClassAd) -> bool:
    resource = resource_of(job)
    return resource is not None and not resource.pools


def pool_name(link: Link, job: ClassAd) -> str:
    """Where a run of the job is said to be."""
    resource = resource_of(job)
    return f"{SLURM} {resource.login}" if resource and resource.login else link.name


def sends_environment(job: ClassAd) -> bool:
    return job.get("FlockEnvironment") is True


def schemes_lacking(job: ClassAd, link: ClassAd) -> list[str]:
    had = {"", *BUILT_IN_SCHEMES, *str(link.get(METHODS_ATTRIBUTE, "")).split(",")}
    return [each for each in str(job.get(SCHEMES_ATTRIBUTE, "")).split(",") if each not in had]


def refusals(job: ClassAd, link: Link, now: float) -> Iterator[tuple[str, str, str | None]]:
    """What was tested, why the job cannot go through the link, and what would change that."""
    resource = resource_of(job)
    if link.name == SLURM and not is_for_slurm(job):
        yield "universe", "it takes only grid jobs for Slurm", None
    elif link.name != SLURM and is_grid(job) and not (resource and link.name in resource.pools):
        yield "grid_resource", "the job's grid_resource names another place", None
    if job.get("JobUniverse") == PARALLEL:
        yield "leaving the pool", "a parallel job stays in this pool", None
    for name, what in _NEEDS_THE_POOL.items():
        if job.get(name):
            yield "leaving the pool", f"the job stays in this pool, since {what}", None
    if link.name != SLURM:
        yield from _refusals_of_a_pool(job, now)


def _refusals_of_a_pool(job: ClassAd, now: float) -> Iterator[tuple[str, str, str | None]]:
    if "WantFlocking" in job and job.evaluate("WantFlocking", now=now) is not True:
        yield "want_flocking", "the job's want_flocking forbids it to leave this pool", None
    if any(job.get(name) for name in _STREAMED):
        yield "streaming", "another pool cannot stream the job's files", "drop the stream_ commands"
    if any(job.get(name) is False for name in _IN_PLACE):
        yield "file transfer", "another pool does not see the files of the job's streams", "transfer them"
    # Without what it inherited a job may do something else, so it goes only if it says which it wants.
    if str(job.get(GETENV_ATTRIBUTE, "")).lower() not in ("", "false", "no", "0") and (
        "FlockEnvironment" not in job
    ):
        reason = "the job inherits an environment, which does not leave this pool unless it says so"
        yield "getenv", reason, "set flock_environment to true, or to false to go without it"
    if "X509UserProxy" in job and not sends_environment(job):
        reason = "the job has a proxy, which does not leave this pool unless it says so"
        yield "x509userproxy", reason, "set flock_environment to true"
