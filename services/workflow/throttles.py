"""Whether a node that is in line may take its next step. The code that says no also says why."""

from roost.services.model.workflow import Line, Workflow

# Enough to keep access busy while earlier ones go through the log. More would only let nodes of lower
# priority get ahead.
MAX_SUBMISSIONS_UNDER_WAY = 128


def obstacle(workflow: Workflow, line: Line) -> str | None:
    what, category = line
    if workflow.held:
        return "the workflow's manager job is held"
    if workflow.paused and what != "post" and not workflow.stopping:
        return "the workflow is paused"
    if workflow.is_halted and what != "post":
        return "the workflow's halt file exists"
    if what in ("pre", "post"):
        return scripts_obstacle(workflow, what)
    if what != "submit":
        return None
    limits, jobs = workflow.limits, workflow.job_statuses
    if 0 < limits["max_jobs"] <= workflow.statuses["queued"]:
        return f"{workflow.statuses['queued']} nodes are in the queue, and max_jobs is {limits['max_jobs']}"
    if workflow.is_full(category):
        in_category, limit = workflow.queued_by_category[category], workflow.category_limits[category or ""]
        return f"{in_category} nodes of category {category} are in the queue, and its MAXJOBS is {limit}"
    idle = jobs["idle"] + jobs["held"] + len(workflow.submissions)
    if 0 < limits["max_idle"] <= idle:
        return f"{idle} of the workflow's jobs are idle or held, and max_idle is {limits['max_idle']}"
    if len(workflow.submissions) >= MAX_SUBMISSIONS_UNDER_WAY:
        return "nodes ahead of it are being submitted"
    return None


def scripts_obstacle(workflow: Workflow, kind: str) -> str | None:
    limit = workflow.limits[f"max_{kind}"]
    if 0 < limit <= sum(asked.script == kind for asked in workflow.scripts.values()):
        return f"max_{kind} is {limit}, and that many {kind.upper()} scripts are running"
    return None
