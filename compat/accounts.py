"""Accounts, as HTCondor's negotiator describes them."""

import os

from roost.formats.classad import ClassAd
from roost.protocol.sharing import Account


def account_name(name: str) -> str:
    """HTCondor names a submitter with a domain, and a pool has only one."""
    return name.rpartition("@")[0] or name


def account_ad(account: Account) -> ClassAd:
    ad = ClassAd(
        {
            "Name": f"{account.account}@{os.uname().nodename}",
            "AccountingGroup": account.group or "<none>",
            "IsAccountingGroup": False,
            "Priority": account.score,
            "RealPriority": account.score / account.factor,
            "PriorityFactor": account.factor,
            "WeightedResourcesUsed": float(account.running_cpus),
            "WeightedAccumulatedUsage": account.cpu_hours * 3600,
        }
    )
    if account.quota is not None:
        ad["ConfigQuota"] = float(account.quota)
    return ad
