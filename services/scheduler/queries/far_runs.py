"""What `roost why` says of runs in other pools and in Slurm."""

from roost.protocol import links
from roost.services.model.cluster import Cluster
from roost.services.model.run import Machine, Run


def explain(run: Run, machine: Machine) -> str | None:
    """None if there is no more to say than of any other run."""
    if run.match.pool is None or run.final_report:
        return None
    news = run.forwarded
    where = f"Run {run.match.run} in {run.match.pool}"
    where += f", as job {news.far_job}," if news and news.far_job else ""
    if machine.is_silent:
        return f"{where} is out of reach: the service {machine.name} fell silent. It may still be alive."
    trouble = f"\nThe link is absent: {machine.absent_reason}." if machine.absent_reason else ""
    if run.eviction:
        return f"{where} is being stopped: {run.eviction.reason}{trouble}"
    if news and run.waits_afar:
        reason = f"\n{news.reason}" if news.reason else ""
        return f"{where} has not started there yet.{reason}{trouble}"
    if run.started_at is None or run.is_told_to_freeze:
        return None
    return f"{where} is running.{trouble}"


def last_try(cluster: Cluster, proc: int) -> list[str]:
    """For an idle job that has come back from another pool."""
    facts = cluster.facts(proc)
    run = facts.details.last_run if facts.details else None
    if run and run.reason and (facts.machine or "").startswith(links.PREFIX):
        return [f"Its last run came back: {run.reason}"]
    return []
