"""A run that an earlier worker took up, and of which the journal has no record.

A worker has killed such a run's processes as it started. A link cannot find such a run's far job.
"""

import math

from roost.events import models as ev
from roost.formats import holds
from roost.protocol.links import SLURM
from roost.services.worker.runs.run import Context, Ending


def must_wait(worker: Context) -> bool:
    """Another pool removes the far job, as its lease has not been renewed since this worker began."""
    if (link := worker.machine.offer.link) is None or link.name == SLURM:
        return False
    outlives_s = math.inf if link.outlives_lease_s is None else link.outlives_lease_s
    return worker.now.monotonic <= worker.lease.worker_began + worker.lease.length_s + outlives_s


def ending(worker: Context) -> Ending:
    if (link := worker.machine.offer.link) and link.name == SLURM:
        reason = "The link to Slurm has lost its record of the job, which may still be running there"
        return Ending(ev.RunFailed, {"reason": reason, "code": holds.JOB_POLICY})
    return Ending(ev.RunLost, {"reason": "the worker has no record of the run"})
