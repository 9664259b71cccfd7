"""The worker's own check that it has room for a run, whatever the scheduler believes."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from roost.events.models import JobMatched, Offer
from roost.services.model import gpu_shares


class Refusal(NamedTuple):
    reason: str
    busy_ports: list[int] | None = None


def lack_of_room(
    match: JobMatched, others: list[JobMatched], offer: Offer, port_user: Callable[[int], str | None]
) -> Refusal | None:
    if not match.slot:
        return None
    holding = [match, *others]
    amounts = {
        "cpus": (held_cpus(holding), offer.cpus),
        "memory": (sum(each.memory_mb for each in holding), offer.memory_mb),
        "disk": (sum(each.disk_kb for each in holding), offer.disk_kb),
    }
    for name in match.resources or ():
        held = sum(each.resources.get(name, 0) for each in holding if each.resources)
        amounts[name] = held, offer.resources.get(name, 0)
    for name, (held, total) in amounts.items():
        if held > total:
            return Refusal(f"the worker has too little free of its {name}")
    if match.gpus:
        for gpu, left in gpu_shares.free(match.gpus, holding).items():
            if left < 0 or all(each["Id"] != gpu for each in offer.gpus):
                return Refusal(f"GPU {gpu} is not free")
    for port in match.ports or ():
        if holder := next((each for each in others if port in (each.ports or ())), None):
            return Refusal(f"job {holder.cluster}.{holder.proc} has port {port}")
    users = {port: user for port in match.ports or () if (user := port_user(port))}
    if busy := list(users):
        return Refusal(f"{users[busy[0]]} has port {busy[0]}", busy)
    return None


def held_cpus(matches: list[JobMatched]) -> int:
    """Cpus that a run borrowed count as its lenders' for as long as those live."""
    held = sum(each.cpus for each in matches)
    if borrowers := [each for each in matches if each.borrowed_cpus]:
        cpus = Counter({(each.cluster, each.proc): each.cpus for each in matches})
        for each in borrowers:
            held -= min(each.borrowed_cpus or 0, sum(cpus[job] for job in each.lenders or ()))
    return held
