"""Autoclusters: an ad for each set of jobs that have some attributes in common."""

from collections.abc import Iterable, Sequence

from roost.formats.classad import UNDEFINED, ClassAd, Expr, unparse

# What decides where a job can run.
MATCHED_BY = (
    "Requirements",
    "Rank",
    "JobUniverse",
    "RequestCpus",
    "RequestMemory",
    "RequestDisk",
    "RequestGPUs",
)
ADDED = ("AutoClusterId", "JobCount", "JobIds")


def autoclusters(jobs: Iterable[ClassAd], names: Sequence[str]) -> list[ClassAd]:
    """Each has those attributes, what they refer to in its first job, and those in `ADDED`."""
    names = [name for name in names if name.lower() not in map(str.lower, ADDED)]
    groups: dict[tuple[str, ...], tuple[ClassAd, list[str]]] = {}
    for job in jobs:
        key = tuple(f"{unparse(job.get(name, UNDEFINED))} {unparse(job.evaluate(name))}" for name in names)
        groups.setdefault(key, (job, []))[1].append(f"{job['ClusterId']}.{job['ProcId']}")
    ads = []
    for number, (first, ids) in enumerate(groups.values(), 1):
        ad = projected(first, names)
        listed = " ".join(ids) if len(ids) < 3 else f"{ids[0]} ... {ids[-1]}"
        ad.update(AutoClusterId=number, JobCount=len(ids), JobIds=listed)
        ads.append(ad)
    return ads


def projected(ad: ClassAd, names: Sequence[str]) -> ClassAd:
    """These attributes, spelled as they are asked for, and those that their expressions refer to."""
    spellings = {name.lower(): name for name in ad} | {name.lower(): name for name in names}
    keys = [name.lower() for name in names]
    for key in keys:
        if isinstance(value := ad.get(key), Expr):
            keys += [name for scope, name in value.references() if scope != "target" and name not in keys]
    return ClassAd({spellings[key]: ad[key] for key in keys if key in ad})
