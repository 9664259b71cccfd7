"""The steps around a start of the job that look at its owner's files, and so are a deputy's to take."""

import os
from typing import Any

from roost.services.worker.plan import Plan
from roost.services.worker.process import start_faults


def make_scratch(plan: Plan, spare: str | None) -> bool:
    """Returns `plan.copies_executable`, which depends on the files."""
    if os.access(plan.scratch.path, os.F_OK):
        plan.scratch.delete()
    plan.scratch.make(*plan.ad_texts, spare)
    return plan.copies_executable


def spawn_order(plan: Plan, inherited: dict[str, str], first_start: bool, is_new: bool) -> dict[str, Any]:
    order = plan.spawn_order(inherited, first_start)
    if first_start and is_new:
        start_faults.check_script(plan, order)
    return order


def remove_container(plan: Plan) -> None:
    if plan.container:
        plan.container.remove()
