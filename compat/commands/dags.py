"""How `condor_q` relates a workflow's jobs to its manager job, through any depth of sub-DAGs."""

from collections.abc import Iterable, Mapping

from roost.client.pool import Client
from roost.client.views import OwnConstraint
from roost.compat.commands.listing import number
from roost.compat.commands.restrictions import Wanted, job_id, restrict
from roost.formats.classad import ClassAd

Managers = Mapping[int, ClassAd]

# The first clause spares the projector a look at every job of a large cluster.
_IS_MANAGER = "ProcId == 0 && JobUniverse == 7 && DAG_NodesTotal =!= undefined"
_ATTRIBUTES = ["ClusterId", "DAGManJobId", "DAG_NodesDone", "DAG_NodesTotal"]


def managers_in_queue(client: Client) -> Managers:
    """By cluster."""
    ads = client.ads(constraint=OwnConstraint(_IS_MANAGER), attributes=_ATTRIBUTES)
    return {int(number(ad, "ClusterId")): ad for ad in ads}


def lineage(ad: ClassAd, managers: Managers) -> list[int]:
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
