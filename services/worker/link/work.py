"""Where a link's work on a run differs from a worker's."""

import os
from typing import Any

from roost.events.errors import RefusedError
from roost.formats import submit
from roost.formats.classad import ClassAd, Stored
from roost.formats.submit import urls
from roost.formats.submit.containers import IMAGE_ATTRIBUTES
from roost.formats.submit.paths import SECRETS_ATTRIBUTE
from roost.protocol.orders import Start
from roost.services.model.matching import links
from roost.services.worker.link.far_end import Cargo
from roost.services.worker.link.far_jobs import Record
from roost.services.worker.run_work import RunWork


class LinkWork(RunWork):
    async def spawn_order(self) -> dict[str, Any]:
        run, resource = self._run, links.resource_of(self.plan.job)
        far_job = {
            "key": "{}.{}.{}-{}".format(*run.id, self._tools.system.random_bytes(8).hex()),
            "route": (run.owner, resource.login if resource else ""),
            "may_be_recalled": resource is None,
        }
        return {"argv": [self.plan.command], "far_job": far_job}

    async def entry_order(
        self, command: list[str], more: dict[str, str], has_terminal: bool
    ) -> dict[str, Any]:
        raise RefusedError(
            f"the job runs in {self._run.match.pool}, where it cannot be entered from this pool"
        )

    async def cargo(self, job: Record, with_environment: bool) -> Cargo:
        may_leave = links.is_for_slurm(self.plan.job) or links.sends_environment(self.plan.job)
        is_needed = with_environment and (may_leave or SECRETS_ATTRIBUTE in self.plan.job)
        stored = await self._stored_environment() if is_needed else {}
        return Cargo(job, self.plan, self._run.order.job, urls.for_program(stored, only_own=not may_leave))


def for_staging(order: Start) -> Start:
    """The order as the link itself is to carry it out: it gathers files, and starts no container."""
    job, changed = ClassAd.from_stored(order.job), dict[str, Stored]()
    resource = links.resource_of(job)
    # Only a Slurm on this host is taken to see the submit folder.
    if not links.is_for_slurm(job) or (resource and resource.login):
        changed["FileSystemDomain"] = ""
    if changed or str(job.get("ShouldTransferFiles")).upper() == "YES":
        changed |= dict.fromkeys(("StreamIn", "StreamOut", "StreamErr"), False)
    if image := image_to_send(job):
        changed["TransferInput"] = ",".join([*submit.file_list(str(job.get("TransferInput", ""))), image])
    kept = {name: value for name, value in order.job.items() if name not in IMAGE_ATTRIBUTES}
    return order.model_copy(update={"job": kept | changed})


def image_to_send(job: ClassAd) -> str | None:
    """The path of a container's image, if that is one of the user's files."""
    image = str(job.get("ContainerImage") or job.get("SingularityImage") or "").removeprefix("file://")
    is_everywhere = "://" in image or image.startswith("/cvmfs/") or job.get("TransferContainer") is False
    return None if not image or is_everywhere else os.path.normpath(os.path.join(str(job.get("Iwd")), image))
