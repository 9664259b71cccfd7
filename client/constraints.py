"""Doubts about a constraint: a name that no job has is undefined, so the constraint fails in silence."""

from roost.formats.classad import ClassAdError, parse
from roost.protocol.attributes import KEPT_BY_POOL

# Columns of the tables whose attributes have quite other names.
_FOR_COLUMNS = {
    "status": "JobStatus",
    "cluster": "ClusterId",
    "proc": "ProcId",
    "command": "Cmd",
    "executable": "Cmd",
    "batchname": "JobBatchName",
    "priority": "JobPrio",
    "machine": "RemoteHost",
    "submittedat": "QDate",
    "completedat": "CompletionDate",
    "runtimes": "RemoteWallClockTime",
    "starts": "NumJobStarts",
    "holdcode": "HoldReasonCode",
    "node": "DAGNodeName",
    "workflow": "DAGManJobId",
}


def names_to_look_for(constraint: str) -> list[str]:
    """Those that are not the pool's or Roost's own, in lower case. Others report a fault in the text."""
    try:
        names = {name for scope, name in parse(constraint).references() if scope != "target"}
    except ClassAdError:
        return []
    return sorted(
        name for name in names - KEPT_BY_POOL if name.isidentifier() and not name.startswith("roost")
    )


def doubt(name: str, constraint: str) -> str | None:
    """What to say of a name that no job has. Nothing, if it is one that a job may well come to have."""
    # Loaded late, since they bring the whole submit language.
    import difflib

    from roost.formats.submit.attributes import NEVER_SET, WELL_KNOWN

    if name in NEVER_SET:
        likely = NEVER_SET[name]
    elif name in WELL_KNOWN:
        return None
    else:
        plain, known = name.replace("_", ""), WELL_KNOWN.keys() - NEVER_SET.keys()
        close = difflib.get_close_matches(plain, known, n=1, cutoff=0.8)
        likely = _FOR_COLUMNS.get(plain) or (WELL_KNOWN[close[0]] if close else None)
    start = constraint.lower().find(name)
    typed = constraint[start : start + len(name)] if start >= 0 else name
    advice = f"Did you mean {likely}?" if likely else "If it is meant as text, put it in double quotes."
    return f"no job has the attribute {typed}, so it is undefined in the constraint. {advice}"
