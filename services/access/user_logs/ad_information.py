"""The record that follows each of a job's others if it has `job_ad_information_attrs`."""

import re

from roost.events import models as ev
from roost.events.facts import JobFacts
from roost.formats.classad import ClassAd, Expr, Value, format_long
from roost.formats.userlog import writing
from roost.formats.userlog.fields import attributes_of
from roost.formats.userlog.kinds import JobEventType
from roost.formats.userlog.writing import Body
from roost.services.model.cluster import Cluster
from roost.services.model.folds.changes import held, moved
from roost.services.model.pool import Pool

ATTRIBUTE = "JobAdInformationAttrs"
MAX_NAMES = 100


def record(pool: Pool, cluster: Cluster, proc: int, trigger: Body, event: ev.Event, at: float) -> Body:
    """It has the attributes of the `trigger`, and those that the job lists. The event is not applied yet."""
    job = _job(pool, cluster, proc, event, at)
    listed = job.evaluate(ATTRIBUTE, now=at)
    told = ClassAd(attributes_of(trigger.code, trigger.text))
    if isinstance(listed, str):
        for name in re.findall(r"\w+", listed, re.ASCII)[:MAX_NAMES]:
            value: Value | Expr = job.get(f"MATCH_EXP_{name}") or job.evaluate(name, now=at)
            if isinstance(value, int | float | str):
                told[name] = value
    told.update(
        Cluster=cluster.number,
        Proc=proc,
        Subproc=0,
        EventTime=writing.local_time(int(at)).replace(" ", "T"),
        EventTypeNumber=JobEventType.JOB_AD_INFORMATION.value,
        TriggerEventTypeNumber=trigger.code,
        TriggerEventTypeName=f"ULOG_{JobEventType(trigger.code).name}",
    )
    return writing.ad_information(sorted(format_long(told).split("\n")[:-1], key=str.lower))


def _job(pool: Pool, cluster: Cluster, proc: int, event: ev.Event, at: float) -> ClassAd:
    if cluster.record(proc) is None:
        return cluster.ad_on_arrival(proc, JobFacts("idle", at, at))
    facts = pool.facts_now(cluster, proc)
    match event:
        case ev.JobsHeld():
            facts = held(facts, event, at)
        case ev.JobsReleased():
            facts = moved(facts, event, at, release_reason=event.reason)
        case ev.JobsRemoved():
            facts = moved(facts, event, at, remove_reason=event.reason)
    return cluster.ad(proc, facts)
