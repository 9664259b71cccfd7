"""Ending the processes that an earlier worker left, but for those of the runs that go on."""

from collections.abc import Collection

from roost.services.platform import tags
from roost.services.platform.system import System


async def kill(
    system: System, family: tags.Family, known: set[int], spared: Collection[int]
) -> dict[int, float]:
    """Returns when each of the `known` tags was last seen alive."""
    seen_at = {tag: system.monotonic() for tag, pids in system.find(known).items() if system.living(pids)}
    await system.kill_all(known | {tag + tags.HOOKS for tag in known})
    limits = {tags.limit_under(family.keeper, tag) if tags.is_group(tag) else tag for tag in spared}
    limits |= {tag + tags.HOOKS for tag in spared}
    await system.kill_found(lambda: (pid for pid, limit in family.members().items() if limit not in limits))
    return seen_at
