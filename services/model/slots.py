"""A run's share of its machine, as the attributes of a slot and of its job."""

from roost.events.details import provisioned
from roost.events.facts import slot_name
from roost.events.models import JobMatched, Stored


def slot_attributes(match: JobMatched) -> dict[str, float | str]:
    """They go over the machine's own."""
    found: dict[str, float | str] = {
        "Name": slot_name(match.machine, match.slot),
        "Cpus": match.cpus,
        "Memory": match.memory_mb,
        "Disk": match.disk_kb,
        "SlotWeight": match.cpus,
        **(match.resources or {}),
    }
    for name, given in (("GPUs", match.gpus), ("Ports", match.ports)):
        found[name] = len(given or ())
        if given:
            found[f"Assigned{name}"] = ",".join(map(str, given))
    if match.gpu_share:
        found["GPUs"] = match.gpu_share
    return found


def job_attributes(match: JobMatched) -> dict[str, Stored]:
    """They go over the job's own. Its requests are what it was given, whatever expressions they were."""
    given = provisioned(match.cpus, match.memory_mb, match.disk_kb, match.gpu_share or len(match.gpus or ()))
    if match.slot:
        given |= {"RequestCpus": match.cpus, "RequestMemory": match.memory_mb, "RequestDisk": match.disk_kb}
    return given
