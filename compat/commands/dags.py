"""How `condor_q` relates a workflow's jobs to its manager job, through any depth of sub-DAGs."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from roost.client.job_views import OwnConstraint
from roost.client.pool import Client
from roost.compat.commands.restrictions import Wanted, job_id, restrict
from roost.compat.commands.terminal import number
from roost.protocol.commands import MANAGER_COMMAND
from roost.protocol.rows import Summary

if TYPE_CHECKING:
    from roost.formats.classad import ClassAd

Managers = Mapping[int, "ClassAd"]

_IS_MANAGER = "JobUniverse == 7 && DAG_NodesTotal =!= undefined"
_ATTRIBUTES = ["ClusterId", "DAGManJobId", "DAG_NodesDone", "DAG_NodesTotal"]


def may_be_manager(part: Summary) -> bool:
    return os.path.basename(part.command or "") == MANAGER_COMMAND


def managers_among(client: Client, queued: list[Summary]) -> Managers:
    """By cluster. The pool is asked only about jobs that may be one."""
    ids = [f"{part.cluster}.0" for part in queued if may_be_manager(part)]
    ads = client.ads(ids, constraint=OwnConstraint(_IS_MANAGER), attributes=_ATTRIBUTES) if ids else []
    return {int(number(ad, "ClusterId")): ad for ad in ads}


def managers_in(ads: Iterable["ClassAd"]) -> Managers:
    return {int(number(ad, "ClusterId")): ad for ad in ads if "DAG_NodesTotal" in ad}


def lineage(ad: "ClassAd", managers: Managers) -> list[int]:
    """The clusters from a job's outermost manager down to its own."""
    clusters = [int(number(ad, "ClusterId"))]
    while (above := int(number(ad, "DAGManJobId"))) in managers and above < clusters[0]:
        clusters.insert(0, above)
        ad = managers[above]
    return clusters


def with_their_nodes(names: list[str], constraints: Iterable[str], managers: Managers) -> Wanted:
    """As `restrict`, but the id of a manager job stands for all of its workflow."""
    named = {jobs.first_cluster for name in names if (jobs := job_id(name))}
    within = [cluster for cluster, ad in managers.items() if not named.isdisjoint(lineage(ad, managers))]
    return restrict(names, constraints, also=[f"DAGManJobId =?= {cluster}" for cluster in within])
