"""What a node's jobs are told about the node and its workflow."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from roost.formats.dag.model import Node, Settings
from roost.formats.dag.options import Options
from roost.formats.dag.scripts import ScriptFacts
from roost.formats.submit import Description
from roost.formats.submit.quoting import literal, literal_string

# DAGMan leaves a longer list of parents out.
_MOST_PARENT_CHARS = 2000
_NODES_LOG_EVENTS = "0,1,2,4,5,7,8,9,10,11,12,13,16,17,24,27,35,36"


@dataclass(frozen=True, slots=True)
class NodeFacts(ScriptFacts):
    """The moment at which a node is submitted."""

    settings: Settings = field(default_factory=Settings)
    parents: Sequence[str] = ()
    batch_name: str = ""  # The manager's JobBatchName, and so on.
    batch_id: str = ""
    accounting_group: str = ""
    accounting_group_user: str = ""
    options: Options = field(default_factory=Options)  # The manager's, which a subdag inherits from.
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)  # The manager's, for a subdag.
    inherited: Mapping[str, str] = field(default_factory=dict)  # Attributes of the manager's, as expressions.

    @classmethod
    def of(cls, facts: ScriptFacts, **more: Any) -> Self:
        return cls(**{each.name: getattr(facts, each.name) for each in fields(ScriptFacts)}, **more)


def describe(node: Node, facts: NodeFacts, submit_file: str) -> Description:
    """The node's inline description, or else `submit_file`, amid the lines that the workflow adds."""
    description = _read(node, facts, submit_file)
    description.node_vars = node.vars | node.append_vars
    return description


def _read(node: Node, facts: NodeFacts, submit_file: str) -> Description:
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
        *(f"MY.{name} = {literal(text)}" for name, text in facts.inherited.items()),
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
    if settings.machine_attributes:
        recorded = [f"MachineAttr{name}0" for name in settings.machine_attributes.replace(",", " ").split()]
        lines += [
            f"job_machine_attrs = $(job_machine_attrs:) {literal(settings.machine_attributes)}",
            f"job_ad_information_attrs = $(job_ad_information_attrs:) {literal(' '.join(recorded))}",
        ]
    if settings.suppress_notification:
        lines.append("notification = never")
    return [*lines, *(f"{name} = {value}" for name, value in node.append_vars.items())]
