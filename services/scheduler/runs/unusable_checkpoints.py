"""What becomes of a checkpoint that could not be restored."""

from collections.abc import Generator

from roost.events import models as ev
from roost.protocol.object_names import parse_name
from roost.services.model.pool import Pool
from roost.services.model.run import Run
from roost.services.scheduler.jobs.changes import about_job


def give_up(pool: Pool, run: Run, reason: str, now: float) -> Generator[ev.Event, None, bool]:
    """Returns whether the job is to run again at once, from an earlier one.

    A process image may fail for a cause that can be mended, such as a missing file. So a job is never left
    with none: when both of its last two have failed, it is held, and a release tries the later one again.
    """
    failed, record = run.match.checkpoint, pool.clusters[run.match.cluster].queued_record(run.match.proc)
    if failed is None or failed.process is None:
        yield ev.CheckpointDiscarded(**about_job(run, now), reason=reason)
        return False
    # A scheduler that died may have come this far.
    other = record.spare_image if record.checkpoint == failed else record.checkpoint
    if other and other != record.checkpoint:
        yield ev.CheckpointDiscarded(**about_job(run, now), reason=reason, instead=other)
    return other is not None and _place_in_order(other) < _place_in_order(failed)


def _place_in_order(checkpoint: ev.Checkpoint) -> list[int]:
    return parse_name(checkpoint.object or "")[1]
