"""The ads of HTCondor's daemons. One pool plays all their parts."""

import os
from typing import TYPE_CHECKING

from roost.compat import config
from roost.formats.classad import ClassAd, Value

if TYPE_CHECKING:
    from roost.client.views import Views

LOCATION = ("Name", "MyType", "Machine", "MyAddress", "CondorVersion", "CondorPlatform")


def location_of(my_type: str) -> dict[str, Value]:
    host = os.uname().nodename
    values = host, my_type, host, f"<127.0.0.1:0?alias={host}>", config.version(), config.platform()
    return dict(zip(LOCATION, values, strict=True))


def submitter_ads(views: "Views") -> list[ClassAd]:
    parts, host = views.summary(), os.uname().nodename
    ads = []
    for owner in sorted({part.owner for part in parts}):
        own = [part for part in parts if part.owner == owner]
        counts = {
            f"{status.title()}Jobs": sum(getattr(part, status) for part in own)
            for status in ("running", "idle", "held")
        }
        ads.append(ClassAd({**location_of("Submitter"), "Name": f"{owner}@{host}", **counts}))
    return ads


def job_totals(views: "Views") -> dict[str, Value]:
    parts = views.summary()
    return {
        "TotalJobAds": sum(part.jobs for part in parts),
        **{
            f"Total{status.title()}Jobs": sum(getattr(part, status) for part in parts)
            for status in ("idle", "running", "held", "removed")
        },
    }
