"""What the text of each kind of record says, as the attributes that HTCondor's own reader makes of it.

Lines came and went between HTCondor's versions, so each is known by its words rather than by its place,
and one that is absent or unreadable only leaves its attribute out.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from roost.formats.classad import ClassAd, ClassAdError, Expr, Value, parse, parse_old
from roost.formats.classad.core import simplest
from roost.formats.userlog.kinds import JobEventType as Kind

Attributes = dict[str, Value | Expr]


class _Form(NamedTuple):
    my_type: str
    # Each named group of a pattern that matches is an attribute.
    patterns: tuple[str, ...] = ()
    more: Callable[[list[str]], Attributes] | None = None
    defaults: Mapping[str, Value] = {}


def attributes_of(code: int, text: str) -> Attributes:
    form = _FORMS.get(code, _UNKNOWN)
    found: Attributes = {"MyType": form.my_type, **form.defaults}
    for pattern in form.patterns:
        if match := re.search(pattern, text, re.MULTILINE):
            for name, word in match.groupdict().items():
                if word is not None:
                    found[name] = _TYPES.get(name, str.strip)(word)
    if form.more:
        found |= form.more(text.removesuffix("\n").split("\n"))
    return found


def _value(text: str) -> Value | Expr | None:
    with suppress(ClassAdError):
        return simplest(parse_old(text))
    return None


def _assignments(lines: list[str]) -> Attributes:
    found: Attributes = {}
    for line in lines:
        name, equals, text = (part.strip() for part in line.partition("="))
        if equals and name.isidentifier() and (value := _value(text)) is not None:
            found[name] = value
    return found


def _notes(lines: list[str]) -> Attributes:
    found: Attributes = {}
    for place, note in enumerate(line.strip() for line in lines[1:]):
        if note.startswith("WARNING: Committed job submission"):
            found["Warnings"] = note
        elif (structured := _structured(note)) is not None:
            found |= {"LogNotes": note, "StructuredNotes": structured}
        elif note and place < 2:
            found[("LogNotes", "UserNotes")[place]] = note
    return found


def _structured(note: str) -> ClassAd | None:
    if note.startswith("DAG Node: "):
        return ClassAd({"DAGNodeName": note.removeprefix("DAG Node: ").strip()})
    if note.startswith("["):
        with suppress(ClassAdError):
            ad = parse(note).evaluate()
            return ad if isinstance(ad, ClassAd) else None
    return None


def _slot(lines: list[str]) -> Attributes:
    properties = _assignments(lines[1:])
    return {"ExecuteProps": ClassAd(properties)} if properties else {}


def _ending(lines: list[str]) -> Attributes:
    return {"TerminatedNormally": any(line.lstrip().startswith("(1) Normal termination") for line in lines)}


def _resources(lines: list[str]) -> Attributes:
    """The table of resources. A cell may be empty, so a column is known by where its title ends."""
    start = next((n for n, line in enumerate(lines) if line.lstrip().startswith("Partitionable Res")), None)
    if start is None:
        return {}
    titles = lines[start].partition(":")[2]
    edges = [(title[0], title.end()) for title in re.finditer(r"Usage|Request|Allocated", titles)]
    edges.append(("Assigned", -1))
    found: Attributes = {}
    for line in lines[start + 1 :]:
        label, colon, cells = line.partition(" : ")
        if not colon or not label.strip():
            break
        left, cells = 0, f" {cells} "
        for title, edge in edges:
            # A number wider than its column pushes past the title's end.
            right = cells.find(" ", edge)
            if (cell := cells[left:right].strip()) and (value := _value(cell)) is not None:
                found[_CELL_NAMES[title].format(label.split()[0])] = value
            left = right
    return found


def _termination(lines: list[str]) -> Attributes:
    return _ending(lines) | _resources(lines)


def _eviction(lines: list[str]) -> Attributes:
    how = lines[1].strip() if len(lines) > 1 else ""
    found = _ending(lines)
    found["Checkpointed"] = how.startswith("(1)")
    found["TerminatedAndRequeued"] = "terminated and was requeued" in how
    for line in map(str.strip, lines[2:]):
        if line.startswith("Partitionable Res"):
            break
        if line and not re.match(r"\([01]\) |Usr \d|\d+  -  Run ", line):
            return found | {"Reason": line.removeprefix("Reason: ")}
    return found


def _remote_error(lines: list[str]) -> Attributes:
    said = [line.removeprefix("\t") for line in lines[1:] if not re.match(_CODES, line)]
    found: Attributes = {"ErrorMsg": "\n".join(said)} if said else {}
    return found if lines[0].startswith("Error") else found | {"CriticalError": 0}


def _transfer(lines: list[str]) -> Attributes:
    return {"Type": _TRANSFERS.get(lines[0].strip(), 0)}


def _completion(lines: list[str]) -> Attributes:
    last_word = "".join(lines[1:2]).split()[-1:]
    return {"Completion": {"Complete": 1, "Paused": 2, "Incomplete": 0}.get("".join(last_word), -1)}


_CELL_NAMES = {"Usage": "{}Usage", "Request": "Request{}", "Allocated": "{}", "Assigned": "Assigned{}"}
_TRANSFERS = {
    "Entered queue to transfer input files": 1,
    "Started transferring input files": 2,
    "Finished transferring input files": 3,
    "Entered queue to transfer output files": 4,
    "Started transferring output files": 5,
    "Finished transferring output files": 6,
}
_WHOLE_NUMBERS = """ExecuteErrorType HoldCode HoldReasonCode HoldReasonSubCode MemoryUsage NextProcId NextRow
    Node NumberOfPIDs PauseCode ProportionalSetSize QueueingDelay ReasonCode ReasonSubCode ResidentSetSize
    ReturnValue Size TerminatedBySignal"""
_TYPES: dict[str, Callable[[str], Value]] = {
    **dict.fromkeys(_WHOLE_NUMBERS.split(), int),
    **dict.fromkeys(("SentBytes", "ReceivedBytes", "TotalSentBytes", "TotalReceivedBytes"), float),
}

_N = r"-?\d{1,18}"
_CODES = rf"^\s*Code (?P<HoldReasonCode>{_N}) Subcode (?P<HoldReasonSubCode>{_N})$"
_SECOND_LINE = r"\A.*\n[ \t]*(?P<{}>\S.*)"
_REASON = _SECOND_LINE.format("Reason")
_SUBMIT_HOST = r"\A.*? from host: (?P<SubmitHost>.+)"
_EXECUTE = (
    rf"\A(?:Node (?P<Node>{_N}))?.*? on host: (?P<ExecuteHost>.+)",
    r"^[ \t]+SlotName: (?P<SlotName>.+)",
)
_EXIT = (
    rf"^[ \t]*\(1\) Normal termination \(return value (?P<ReturnValue>{_N})\)",
    rf"^[ \t]*\(0\) Abnormal termination \(signal (?P<TerminatedBySignal>{_N})\)",
    r"^[ \t]*\(1\) Corefile in: (?P<CoreFile>.+)",
)
_GRID = (r"^ +GridResource: (?P<GridResource>.+)", r"^ +GridJobId: (?P<GridJobId>.+)")


def _figure(name: str, label: str) -> str:
    return rf"^[ \t]*(?P<{name}>{_N}) +- +{label}"


def _usage(scope: str) -> tuple[str, ...]:
    prefix = scope.removeprefix("Run")
    return (
        rf"^[ \t]*(?P<{scope}RemoteUsage>Usr .*?)  -  {scope} Remote Usage",
        rf"^[ \t]*(?P<{scope}LocalUsage>Usr .*?)  -  {scope} Local Usage",
        _figure(f"{prefix}SentBytes", f"{scope} Bytes Sent"),
        _figure(f"{prefix}ReceivedBytes", f"{scope} Bytes Received"),
    )


_TERMINATED = (rf"\ANode (?P<Node>{_N})", *_EXIT, *_usage("Run"), *_usage("Total"))
_UNKNOWN = _Form("FutureEvent", (r"\A(?P<EventHead>.*)",), lambda lines: _assignments(lines[1:]))
_FORMS: dict[int, _Form] = {
    Kind.SUBMIT: _Form("SubmitEvent", (_SUBMIT_HOST,), _notes),
    Kind.EXECUTE: _Form("ExecuteEvent", _EXECUTE, _slot),
    Kind.EXECUTABLE_ERROR: _Form("ExecutableErrorEvent", (rf"\A\((?P<ExecuteErrorType>{_N})\)",)),
    Kind.CHECKPOINTED: _Form("CheckpointedEvent", _usage("Run")),
    Kind.JOB_EVICTED: _Form(
        "JobEvictedEvent",
        (
            rf"\AJob was evicted\. Code (?P<ReasonCode>{_N}) Subcode (?:0|(?P<ReasonSubCode>{_N}))",
            *_EXIT,
            *_usage("Run"),
        ),
        _eviction,
    ),
    Kind.JOB_TERMINATED: _Form("JobTerminatedEvent", _TERMINATED, _termination),
    Kind.IMAGE_SIZE: _Form(
        "JobImageSizeEvent",
        (
            rf"\AImage size of job updated: (?P<Size>{_N})",
            *(_figure(name, name) for name in ("MemoryUsage", "ResidentSetSize", "ProportionalSetSize")),
        ),
        defaults={"ResidentSetSize": 0},
    ),
    Kind.SHADOW_EXCEPTION: _Form("ShadowExceptionEvent", (_SECOND_LINE.format("Message"), *_usage("Run"))),
    Kind.GENERIC: _Form("GenericEvent", (r"\A(?P<Info>.+)",)),
    Kind.JOB_ABORTED: _Form("JobAbortedEvent", (_REASON,)),
    Kind.JOB_SUSPENDED: _Form("JobSuspendedEvent", (rf"actually suspended: (?P<NumberOfPIDs>{_N})",)),
    Kind.JOB_UNSUSPENDED: _Form("JobUnsuspendedEvent"),
    Kind.JOB_HELD: _Form(
        "JobHeldEvent",
        (r"\A.*\n[ \t]*(?!Reason unspecified$)(?P<HoldReason>\S.*)", rf"\A.*\n.*\n{_CODES}"),
        defaults={"HoldReasonCode": 0, "HoldReasonSubCode": 0},
    ),
    Kind.JOB_RELEASED: _Form("JobReleaseEvent", (_REASON,)),
    Kind.NODE_EXECUTE: _Form("NodeExecuteEvent", _EXECUTE, _slot),
    Kind.NODE_TERMINATED: _Form("NodeTerminatedEvent", _TERMINATED, _termination),
    Kind.POST_SCRIPT_TERMINATED: _Form(
        "PostScriptTerminatedEvent", (*_EXIT, r"^ +DAG Node: (?P<DAGNodeName>.+)"), _ending
    ),
    Kind.REMOTE_ERROR: _Form(
        "RemoteErrorEvent", (r"\A\w+ from (?P<Daemon>\S+) on (?P<ExecuteHost>.*?):?$", _CODES), _remote_error
    ),
    Kind.JOB_DISCONNECTED: _Form(
        "JobDisconnectedEvent",
        (
            _SECOND_LINE.format("DisconnectReason"),
            r"^ +Trying to reconnect to (?P<StartdName>\S+) (?P<StartdAddr>.+)",
        ),
        defaults={"EventDescription": "Job disconnected, attempting to reconnect"},
    ),
    Kind.JOB_RECONNECTED: _Form(
        "JobReconnectedEvent",
        (
            r"\AJob reconnected to (?P<StartdName>.+)",
            r"^ +startd address: (?P<StartdAddr>.+)",
            r"^ +starter address: (?P<StarterAddr>.+)",
        ),
        defaults={"EventDescription": "Job reconnected"},
    ),
    Kind.JOB_RECONNECT_FAILED: _Form(
        "JobReconnectFailedEvent",
        (_REASON, r"^ +Can not reconnect to (?P<StartdName>[^,\n]+)"),
        defaults={"EventDescription": "Job reconnect impossible: rescheduling job"},
    ),
    Kind.GRID_RESOURCE_UP: _Form("GridResourceUpEvent", _GRID),
    Kind.GRID_RESOURCE_DOWN: _Form("GridResourceDownEvent", _GRID),
    Kind.GRID_SUBMIT: _Form("GridSubmitEvent", _GRID),
    Kind.JOB_AD_INFORMATION: _Form(
        "JobAdInformationEvent", more=lambda lines: _assignments(lines) | {"MyType": "JobAdInformationEvent"}
    ),
    **dict.fromkeys(range(Kind.JOB_STATUS_UNKNOWN, Kind.JOB_STAGE_OUT + 1), _Form("FutureEvent")),
    Kind.ATTRIBUTE_UPDATE: _Form(
        "AttributeUpdateEvent", (r"\A\w+ job attribute (?P<Attribute>\S+) (?:from .*? )?to (?P<Value>.+)",)
    ),
    Kind.PRESKIP: _Form("FutureEvent", (_SECOND_LINE.format("SkipEventLogNotes"),)),
    Kind.CLUSTER_SUBMIT: _Form("ClusterSubmitEvent", (_SUBMIT_HOST,)),
    Kind.CLUSTER_REMOVE: _Form(
        "ClusterRemoveEvent",
        (rf"Materialized (?P<NextProcId>{_N}) jobs from (?P<NextRow>{_N})", r"\A.*\n.*\n\t(?P<Notes>.+)"),
        _completion,
    ),
    Kind.FACTORY_PAUSED: _Form(
        "FactoryPausedEvent",
        (_REASON, rf"^\tPauseCode (?P<PauseCode>{_N})", rf"^\tHoldCode (?P<HoldCode>{_N})"),
        defaults={"PauseCode": 0, "HoldCode": 0},
    ),
    Kind.FACTORY_RESUMED: _Form("FactoryResumedEvent", (_REASON,)),
    Kind.FILE_TRANSFER: _Form(
        "FileTransferEvent",
        (rf"Seconds spent in queue: (?P<QueueingDelay>{_N})", r"Transferring to host: (?P<Host>.+)"),
        _transfer,
    ),
    Kind.DATAFLOW_JOB_SKIPPED: _Form("DataflowJobSkippedEvent", (_REASON,)),
    Kind.COMMON_FILES: _Form("CommonFilesEvent", (r"\ACommon files event: (?P<Type>.+)",)),
}
