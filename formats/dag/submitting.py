"""What a node's jobs and scripts are told about the node and its workflow."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from roost.formats.dag.model import Node, Script, Settings
from roost.formats.dag.options import Options
from roost.formats.submit import Description
from roost.formats.submit.macros import literal, literal_string

# DAGMan leaves a longer list of parents out.
_MOST_PARENT_CHARS = 2000
_NODES_LOG_EVENTS = "0,1,2,4,5,7,8,9,10,11,12,13,16,17,24,27,35,36"


@dataclass(frozen=True, slots=True)
class NodeFacts:
    """The moment at which a node is submitted or one of its scripts is run."""

    manager_id: int = 0
    retry: int = 0
    dag_status: int = 0
    failed_count: int = 0

    # For a description.
    settings: Settings = field(default_factory=Settings)
    parents: Sequence[str] = ()
    batch_name: str = ""  # The manager's JobBatchName, and so on.
    batch_id: str = ""
    accounting_group: str = ""
    accounting_group_user: str = ""
    options: Options = field(default_factory=Options)  # The manager's, which a subdag inherits from.
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)  # The manager's, for a subdag.

    # For any script.
    name: str = ""  # The node's.
    max_retries: int = 0
    node_count: int = 0
    queued_count: int = 0
    done_count: int = 0
    futile_count: int = 0

    # For a POST or HOLD script.
    cluster: int = -1
    exit_codes: Sequence[int | None] = ()  # By ProcId. None for a job that was removed, or has not ended.
    returned: int = 0  # Minus a signal; -1001 if not submitted, -1002 if removed, -1004 if PRE failed.
    pre_script_returned: int = -1


def script_argv(script: Script, facts: NodeFacts) -> list[str]:
    """The script's words, with each that is a macro replaced. Run them in the node's directory."""
    counts = sorted(Counter(code for code in facts.exit_codes if code is not None).items())
    macros = {
        "$JOB": facts.name,
        "$NODE": facts.name,
        "$RETRY": facts.retry,
        "$MAX_RETRIES": facts.max_retries,
        "$DAGID": facts.manager_id,
        "$DAG_STATUS": facts.dag_status,
        "$NODE_COUNT": facts.node_count,
        "$QUEUED_COUNT": facts.queued_count,
        "$DONE_COUNT": facts.done_count,
        "$FAILED_COUNT": facts.failed_count,
        "$FUTILE_COUNT": facts.futile_count,
        "$CLUSTERID": facts.cluster,
        "$JOBID": f"{facts.cluster}.{max(len(facts.exit_codes) - 1, min(facts.cluster, 0))}",
        "$JOB_COUNT": len(facts.exit_codes),
        "$JOB_ABORT_COUNT": facts.exit_codes.count(None),
        "$SUCCESS": facts.returned == 0,
        "$RETURN": facts.returned,
        "$PRE_SCRIPT_RETURN": facts.pre_script_returned,
        "$EXIT_CODES": ",".join(str(code) for code, _ in counts),
        "$EXIT_CODE_COUNTS": ",".join(f"{code}:{count}" for code, count in counts),
        "$EXIT_CODE_LIST": ",".join("" if code is None else str(code) for code in facts.exit_codes),
    }
    program, *arguments = (str(macros.get(word.upper(), word)) for word in script.argv)
    # A bare name is a file in that directory, and is not looked for in PATH.
    return [program if "/" in program else f"./{program}", *arguments]


def describe(node: Node, facts: NodeFacts, submit_file: str) -> Description:
    """The node's inline description, or else `submit_file`, amid the lines that the workflow adds."""
    before, append = _before(node, facts), _after(node, facts)
    if node.inline is None:
        return Description.from_file(os.path.join(node.directory, submit_file), before=before, append=append)
    inline = node.inline
    # An inline description loses even to prepended VARS and to PRIORITY, where a file would win.
    winners = {"priority": node.priority, **node.vars} if node.priority else node.vars
    append = [*(f"{name} = {value}" for name, value in winners.items()), *append]

    def read(queue: str | None) -> Description:
        return Description.from_text(
            inline.text, name=inline.file, first_line=inline.line, before=before, append=append, queue=queue
        )

    description = read(None) if "queue" in inline.text.lower() else None
    return description if description and description.queue_arguments is not None else read("")


def _before(node: Node, facts: NodeFacts) -> list[str]:
    parents = ",".join(facts.parents[:_MOST_PARENT_CHARS])
    parents = parents if len(parents) <= _MOST_PARENT_CHARS else ""
    # There is no $(MAX_RETRIES): that name is the submit command which retries the job itself.
    values = {
        "JOB": node.name,
        "NODE_NAME": node.name,
        "RETRY": str(facts.retry),
        "DAG_STATUS": str(facts.dag_status),
        "FAILED_COUNT": str(facts.failed_count),
        "DAG_PARENT_NAMES": parents,
        "DAGManJobId": str(facts.manager_id),
        "batch_name": facts.batch_name,
        "batch_id": facts.batch_id,
        "accounting_group": facts.accounting_group,
        "accounting_group_user": facts.accounting_group_user,
        "priority": str(node.priority or ""),
    }
    return [
        *(f"{name} = {literal(value)}" for name, value in values.items() if value),
        f"MY.DAGParentNodeNames = {literal_string(parents)}",
        f"MY.DAGManNodeRetry = {facts.retry}",
        f"MY.DAG_Status = {facts.dag_status}",
        *(f"{name} = {value}" for name, value in node.vars.items()),
    ]


def _after(node: Node, facts: NodeFacts) -> list[str]:
    settings = facts.settings
    lines = [
        f"dag_node_name = {literal(node.name)}",
        f"MY.DAGNodeName = {literal_string(node.name)}",
        f"MY.DAGManJobId = {facts.manager_id}",
        f"submit_event_notes = DAG Node: {literal(node.name)}",
    ]
    if settings.nodes_log:
        lines += [
            f"MY.DAGManNodesLog = {literal_string(settings.nodes_log)}",
            f'MY.DAGManNodesMask = "{_NODES_LOG_EVENTS}"',
        ]
    if settings.suppress_job_logs and node.kind != "subdag":
        lines.append("log =")
    if settings.suppress_notification:
        lines.append("notification = never")
    return [*lines, *(f"{name} = {value}" for name, value in node.append_vars.items())]
