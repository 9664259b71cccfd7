"""Fair share: which account is served next.

An account's score is its factor times its usage, past and present. Serving the lowest score makes shares
settle in inverse proportion to the factors. The present counts too, so that each round is shared out.
"""

import math
from collections.abc import Hashable

from roost.formats.classad import ClassAd
from roost.protocol.sharing import Account
from roost.services.model.accounts import NICE_GROUP
from roost.services.model.world import World

# A group below its quota is served before everyone, and one above it after all but nice users.
WITHIN_QUOTA, ORDINARY, SURPLUS, NICE = range(4)
# The victim's score must stay this far above the winner's, or the two would take turns evicting each other.
PREEMPTION_MARGIN = 1.2

Standing = tuple[int, float]


def account_of(job: ClassAd) -> str:
    owner, group, user = (job.get(name) for name in ("Owner", "AcctGroup", "AcctGroupUser"))
    if job.get("NiceUser") is True:
        return f"{NICE_GROUP}.{owner}"
    user = user if isinstance(user, str) else owner
    return f"{group}.{user}" if isinstance(group, str) else str(user)


def group_of(world: World, account: str) -> str | None:
    """The longest configured group that the account's name begins with."""
    groups = (name for name in world.settings.groups if account.lower().startswith(f"{name.lower()}."))
    return max(groups, key=len, default=None)


def group_cpus(world: World, group: str) -> int:
    return sum(cpus for account, cpus in world.accounts.running.items() if group_of(world, account) == group)


def factor(world: World, account: str) -> float:
    chosen, settings = world.accounts.factors, world.settings
    own = chosen.get(account) or settings.factors.get(account, 1.0)
    group = group_of(world, account)
    return own * (chosen.get(group) or settings.groups[group].factor) if group else own


def standing(world: World, account: str, now: float, more_cpus: int = 0) -> Standing:
    """Lower is served first. `more_cpus` asks how it would stand with that many more, or fewer."""
    ledger, group = world.accounts.at(account, now), group_of(world, account)
    tier = NICE if account.startswith(f"{NICE_GROUP}.") else ORDINARY
    if group and (quota := world.settings.groups[group].quota) is not None:
        tier = WITHIN_QUOTA if group_cpus(world, group) + more_cpus < quota else SURPLUS
    return tier, factor(world, account) * (ledger.usage + ledger.running_cpus + more_cpus)


def lasting_order(world: World, account: str) -> tuple[Hashable, float]:
    """Of an account that runs nothing: its kind, and a number that sorts that kind as `standing` does.

    The number is the logarithm of its score, taken back to the time 0.
    """
    accounts, group = world.accounts, group_of(world, account)
    has_quota = group and world.settings.groups[group].quota is not None
    kind = group if has_quota else account.startswith(f"{NICE_GROUP}.")
    ledger = accounts.ledgers.get(account)
    if ledger is None or (score := factor(world, account) * ledger.usage) <= 0:
        return kind, -math.inf
    return kind, math.log2(score) + ledger.since / accounts.half_life_s


def may_lose_runs(world: World) -> bool:
    """Whether any account could lose a run to a job that is not urgent, save by a machine's Rank."""
    return world.settings.preempt or any(each.startswith(f"{NICE_GROUP}.") for each in world.accounts.running)


def may_preempt(world: World, job: ClassAd, account: str, now: float) -> bool:
    """Whether it could have grounds, save in a machine's Rank. This spares a look at every run."""
    if job.get("Urgent") is True:
        return True
    tier, score = standing(world, account, now)
    for other in world.accounts.running:
        if other != account:
            their_tier, their_score = standing(world, other, now)
            is_ahead = their_tier > tier or their_score > PREEMPTION_MARGIN * score
            if (their_tier == NICE and tier != NICE) or (world.settings.preempt and is_ahead):
                return True
    return False


def describe(world: World, idle_jobs: dict[str, int], now: float) -> list[Account]:
    names = {*world.accounts.ledgers, *world.settings.factors, *idle_jobs}
    names |= world.accounts.factors.keys() - world.settings.groups.keys()
    rows = []
    for name in sorted(names, key=lambda name: (standing(world, name, now), name)):
        ledger, group = world.accounts.at(name, now), group_of(world, name)
        quota = world.settings.groups[group].quota if group else None
        score, idle = standing(world, name, now)[1], idle_jobs.get(name, 0)
        rows.append(
            Account(
                name,
                group,
                factor(world, name),
                ledger.usage,
                ledger.running_cpus,
                score,
                quota,
                idle,
                ledger.cpu_s / 3600,
            )
        )
    return rows
