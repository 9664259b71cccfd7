"""The job that a link submits to another pool for one start of a run's program."""

import os
import re

from roost.formats import submit
from roost.formats.classad import ClassAd, Stored, to_stored
from roost.formats.submit import urls
from roost.formats.submit.attributes import FROM_MATCHES, WELL_KNOWN
from roost.formats.submit.commands import GRID, VANILLA
from roost.formats.submit.containers import IMAGE_ATTRIBUTES
from roost.formats.submit.mirror import id_of
from roost.formats.submit.paths import SCHEMES_ATTRIBUTE, SPOOL_ID_ATTRIBUTE
from roost.formats.submit.values import source
from roost.protocol import attributes
from roost.protocol.links import FLOCKED_JOB_ATTRIBUTE
from roost.protocol.spool.sending import DOMAIN
from roost.services.worker.link.far_end import Cargo
from roost.services.worker.link.pool.packing import INPUTS, OUTPUTS, STATE, Packed
from roost.services.worker.link.work import image_to_send
from roost.services.worker.plan import NO_FILE

LEASE_ATTRIBUTE = "LinkLeaseEnds"
# What a machine needs to run the program. Policy, logs, accounts and the places of outputs stay at home.
_PASSED_ON = frozenset(
    """
    args arguments env environment jobumask rank jobprio defaultrequests stacksize coresize remoteiwd
    javavmarguments maxcputime maxwalltime maxstalltime requestgpus requiregpus gpusmincapability
    gpusmaxcapability gpusminmemory gpusminruntime wantdocker wantcontainer wantdockerimage wantsif
    wantsandboximage containertargetdir mountunderscratch dockernetworktype dockerpullpolicy
    dockeroverrideentrypoint
    """.split()  # noqa: SIM905
)
_OF_THIS_POOL = ("roost", "dag", "submit_", "spool", "avoidmachines", "checkpointedinplace", *FROM_MATCHES)
# It starts once, so that its own pool knows of every run. It is gone when its lease ends.
_MAY_START = f"NumJobStarts == 0 && time() < {LEASE_ATTRIBUTE}"
_FIXED: dict[str, Stored] = {
    "PeriodicRemove": {"expr": f"time() >= {LEASE_ATTRIBUTE}"},
    "WantGracefulRemoval": False,
    # So no job goes round in a circle.
    "WantFlocking": False,
    # With no list of outputs, all that it makes comes back.
    "ShouldTransferFiles": "IF_NEEDED",
    "WhenToTransferOutput": "ON_EXIT",
    "FileSystemDomain": DOMAIN,
    "TransferExecutable": False,
    "JobNotification": 0,
    "LeaveJobInQueue": False,
}


def batch_name(spool: str) -> str:
    return f"flocked-{spool}"


def far_ad(cargo: Cargo, packed: Packed, root: str, lease_ends: int) -> dict[str, Stored]:
    """`root` is the spool's folder there, and `lease_ends` is by that pool's clock."""
    plan, match, own = cargo.plan, cargo.plan.match, f"{root}/{cargo.job.key}"
    shared = {name: f"{root}/{path}" for name, path in packed.shared.items()}
    stdin = (
        shared.pop(os.path.basename(plan.stream_path("In")), NO_FILE)
        if plan.is_transferred("In")
        else NO_FILE
    )
    universe = cargo.ad.get("JobUniverse", VANILLA)
    ad: dict[str, Stored] = {
        **{name: to_stored(plan.job[name]) for name in cargo.ad if _is_passed_on(name)},
        **_FIXED,
        **_image(cargo),
        "JobUniverse": VANILLA if universe == GRID else universe,
        "Cmd": os.path.basename(plan.command) if plan.flag("TransferExecutable", True) else plan.text("Cmd"),
        "Iwd": f"{own}/{OUTPUTS}",
        "In": stdin,
        **{name: _stream(cargo, name) for name in ("Out", "Err")},
        "TransferInput": ",".join([*shared.values(), *[f"{own}/{INPUTS}/"] * packed.has_inputs]),
        "RequestCpus": match.cpus,
        "RequestMemory": match.memory_mb,
        "RequestDisk": match.disk_kb,
        "Requirements": {"expr": f"({_requirements(cargo)}) && {_MAY_START}"},
        "JobBatchName": batch_name(id_of(root)),
        FLOCKED_JOB_ATTRIBUTE: f"{match.cluster}.{match.proc}",
        "FlockedOwner": plan.owner,
        "LinkedPool": match.pool or "",
        SPOOL_ID_ATTRIBUTE: id_of(root),
        LEASE_ATTRIBUTE: lease_ends,
    }
    if packed.has_state:
        ad["StartFromCheckpoint"] = f"{own}/{STATE}"
    for name in ("JarFiles", "X509UserProxy"):
        names = [os.path.basename(each) for each in submit.file_list(plan.text(name))]
        if paths := [shared[each] for each in names if each in shared]:
            ad[name] = ",".join(paths)
    return ad


def _requirements(cargo: Cargo) -> str:
    """No machine there has the link's URL schemes, or its `LinkedPool`. The far job itself has the latter."""
    own = re.sub(r"(?i)\bTARGET\.(?=LinkedPool\b)", "MY.", source(cargo.ad.get("Requirements", True)))
    return urls.without_clauses(own, cargo.plan.text(SCHEMES_ATTRIBUTE))


def _is_passed_on(name: str) -> bool:
    """A name that Roost does not know is the user's own, or a custom request. Requirements may read it."""
    key = name.lower()
    is_own = (
        key not in WELL_KNOWN and key not in attributes.KEPT_BY_POOL and not key.startswith(_OF_THIS_POOL)
    )
    return is_own or key in _PASSED_ON


def _stream(cargo: Cargo, name: str) -> str:
    """It lands under the name that it has in the scratch folder here."""
    return os.path.basename(cargo.plan.stream_path(name)) if cargo.plan.is_transferred(name) else NO_FILE


def _image(cargo: Cargo) -> dict[str, Stored]:
    named = {name: cargo.ad[name] for name in IMAGE_ATTRIBUTES if name in cargo.ad}
    if named and (sent := image_to_send(ClassAd.from_stored(cargo.ad))):
        return dict.fromkeys(named, os.path.basename(sent))
    return named | ({"TransferContainer": False} if named else {})
