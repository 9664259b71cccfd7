"""What a node's scripts are told about the node and its workflow."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from roost.formats.dag.model import Script


@dataclass(frozen=True, slots=True)
class ScriptFacts:
    manager_id: int = 0
    retry: int = 0
    dag_status: int = 0
    failed_count: int = 0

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


def script_argv(script: Script, facts: ScriptFacts) -> list[str]:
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
