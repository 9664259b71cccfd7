"""One odd workflow fails alone. If it ended the service, the next would replay the log and meet it again."""

import logging
from collections.abc import Iterable, Iterator

from roost.events import models as ev
from roost.events.commits import MAX_EVENTS_BYTES, encode_event
from roost.events.errors import RefusedError
from roost.protocol.commands import MAX_REASON_CHARS
from roost.services.model.workflow import Workflow
from roost.services.workflow import nodes

# These hold text of any length from a workflow's files.
_UNBOUNDED = (ev.ScriptAsked, ev.WorkflowEnded, ev.WorkflowStopping)

logger = logging.getLogger(__name__)


def contained(workflow: Workflow, decider: Iterable[ev.Event], now: float) -> Iterator[ev.Event]:
    """The decider's events, and if it raises, those that stop the workflow's nodes and fail it."""
    try:
        for event in decider:
            if isinstance(event, _UNBOUNDED) and len(encode_event(event)) >= MAX_EVENTS_BYTES:
                is_script = isinstance(event, ev.ScriptAsked)
                what = "a script's arguments are" if is_script else "the names of its nodes are"
                raise RefusedError(f"{what} longer than {MAX_EVENTS_BYTES // 1024} KiB")
            yield event
    except RefusedError as error:
        yield from _give_up(workflow, str(error), now)
    except Exception as error:
        logger.exception("workflow %d met an internal error", workflow.number)
        yield from _give_up(workflow, f"internal error, recorded in the pool's logs folder: {error!r}", now)


def _give_up(workflow: Workflow, reason: str, now: float) -> Iterator[ev.Event]:
    if workflow.ended:
        return
    reason = reason[:MAX_REASON_CHARS]
    for node in [workflow.nodes[number] for number in sorted(workflow.under_way)]:
        about = nodes.about(workflow, node, now)
        if (attempt := node.attempt) and attempt.cluster and attempt.jobs and not attempt.jobs_are_over:
            yield ev.RemovalAsked(**about, job_cluster=attempt.cluster, reason=reason)
        yield ev.NodeStopped(**about, reason=reason)
    yield ev.WorkflowEnded(
        occurred_at=now, cluster=workflow.number, outcome="failed", exit_code=1, reason=reason
    )
