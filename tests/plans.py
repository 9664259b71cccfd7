"""A worker's plan for a submit file, with no pool."""

from roost.events import models as ev
from roost.formats.classad import ClassAd, to_stored
from roost.formats.submit import Context, Description
from roost.protocol.orders import Start
from roost.services.model import settings
from roost.services.worker.files.local_plan import LocalPlan


def plan_of(folder, text, **given):
    """The job is submitted from `folder`, which also holds its scratch folder. `given` adds to its match."""
    context = Context(cluster=1, cwd=str(folder), environ={}, umask=0o022, host="here")
    [ad] = Description.from_text(f"{text}\nqueue", name="job.sub").expand(context).ads()
    share = {"slot": 1, "cpus": 2, "memory_mb": 256, "disk_kb": 1024, **given}
    match = ev.JobMatched(occurred_at=0, cluster=1, proc=0, run=1, machine="a", **share)
    order = Start(match=match, job={name: to_stored(value) for name, value in ad.items()})
    machine = ClassAd({"FileSystemDomain": "here", "HasDocker": True})
    plan = LocalPlan(order, machine, f"{folder}/1.0.1", settings.load(None, {}))
    plan.scratch.make(*plan.ad_texts)
    return plan
