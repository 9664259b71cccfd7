"""Which jobs count as failed, as conditions in SQL on the columns of `jobs`.

A job has failed if it completed without its success exit code, or if the pool or its own policy held or
removed it. What a user, a workflow or an app stopped on purpose has not.
"""

from roost.formats import holds

_REMOVED_BY_POLICY = (
    "starts_with(remove_reason, 'The job attribute ') AND remove_reason NOT LIKE '%(by user %)'"
)

STOPPED_ON_PURPOSE = f"""(
    status = 'held' AND hold_code IN ({holds.USER_REQUEST}, {holds.SUBMITTED_ON_HOLD})
    OR status = 'removed' AND NOT coalesce({_REMOVED_BY_POLICY}, false)
)"""
FAILED = f"(succeeded IS false OR status IN ('held', 'removed') AND NOT {STOPPED_ON_PURPOSE})"
