"""Fair share: which account is served next.

An account's score is its factor times its usage, past and present. Serving the lowest score makes shares
settle in inverse proportion to the factors. The present counts too, so that each round is shared out.
"""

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
    ledgers = world.accounts.ledgers.items()
    return sum(ledger.running_cpus for account, ledger in ledgers if group_of(world, account) == group)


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


def may_preempt(world: World, job: ClassAd, account: str, now: float) -> bool:
    """Whether it could have grounds, save in a machine's Rank. This spares a look at every run."""
    if job.get("Urgent") is True:
        return True
    tier, score = standing(world, account, now)
    for other, ledger in world.accounts.ledgers.items():
        if ledger.running_cpus and other != account:
            their_tier, their_score = standing(world, other, now)
            is_ahead = their_tier > tier or their_score > PREEMPTION_MARGIN * score
            if their_tier == NICE != tier or (world.settings.preempt and is_ahead):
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
