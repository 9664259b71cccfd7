"""Which objects in the Object Store a job in the queue still needs. Inputs and pieces are swept elsewhere."""

from roost.protocol import object_names
from roost.services.model.pool import Pool


def is_needed(pool: Pool, name: str) -> bool:
    match object_names.parse_name(name):
        case "environment", [cluster, _]:
            return cluster in pool.clusters
        case "outputs" | "sources", [cluster, proc, run]:
            return pool.run_with_outputs(cluster, proc, run) is not None
        case "checkpoint", [cluster, proc, run, number]:
            record = pool.clusters[cluster].record(proc) if cluster in pool.clusters else None
            if record is None:
                return False
            good = record.checkpoint and record.checkpoint.object
            newer = not good or [run, number] > object_names.parse_name(good)[1][2:]
            if record.spare_image and name == record.spare_image.object:
                return True
            # A newer one of the live run may be stored and not yet reported.
            return name == good or (newer and run == record.facts.runs and (cluster, proc) in pool.runs)
    return True
