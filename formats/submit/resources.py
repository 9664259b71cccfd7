"""What a job asks for besides cpus, memory and disk, and whom it is charged to."""

from functools import partial

from roost.formats.classad import Stored, parse
from roost.formats.errors import FormatError
from roost.formats.submit.draft import UNDEFINED, Draft
from roost.formats.submit.values import composed, source

_REQUESTS = ("RequestCpus", "RequestMemory", "RequestDisk")
_GPU_BOUNDS = {
    "GPUsMinCapability": "Capability >=",
    "GPUsMaxCapability": "Capability <=",
    "GPUsMinMemory": "GlobalMemoryMb >=",
    "GPUsMinRuntime": "MaxSupportedVersion >=",
    "CUDAVersion": "MaxSupportedVersion >=",
}


def add_resources(draft: Draft) -> None:
    """This comes before the defaults, as it needs to know which requests the user made."""
    draft.derive("DefaultRequests", _unstated, *_REQUESTS)
    draft.derive("RequireGPUs", _gpu_requirement, "RequireGPUs", *_GPU_BOUNDS)
    if draft["RequireGPUs"] is not None and draft["RequestGPUs"] is None:
        message = "the job says what its GPUs must be like, but asks for none. Add request_gpus = 1"
        draft.warnings.add(draft.place("RequireGPUs"), message)
    if "RetryRequestMemory" not in draft.forced:
        steps = ("retry_request_memory", "retry_request_memory_increase", "retry_request_memory_max")
        draft.derive("RetryRequestMemory", _next_memory, *steps, "RequestMemory")
    if draft["retry_request_disk"] is not None:
        draft.derive("RetryRequestDisk", partial(_next_size, "RequestDisk"), "retry_request_disk")
    if "ConcurrencyLimits" not in draft.forced:
        draft.derive("ConcurrencyLimits", _limits, "ConcurrencyLimits", "concurrency_limits_expr")
    _account(draft)


def _unstated(*requests: Stored | None) -> str | None:
    pairs = zip(_REQUESTS, requests, strict=True)
    return ",".join(name for name, value in pairs if value is None or value == UNDEFINED) or None


def _gpu_requirement(own: Stored | None, *bounds: Stored | None) -> Stored | None:
    pairs = zip(_GPU_BOUNDS.values(), bounds, strict=True)
    clauses = [f"{test} {_operand(bound)}" for test, bound in pairs if bound is not None]
    if not clauses:
        return own
    return composed(" && ".join(clauses if own is None else [_operand(own), *clauses]))


def _next_memory(
    sizes: str | None, increase: Stored | None, most: Stored | None, first: Stored | None
) -> Stored | None:
    """An expression for the request that follows the current RequestMemory, undefined after the last."""
    if sizes is not None and (increase, most) != (None, None):
        raise FormatError(
            "retry_request_memory cannot go with retry_request_memory_increase or _max. Remove one of them"
        )
    if increase is None:
        return (
            _next_size("RequestMemory", sizes)
            if most is None
            else _first_above("RequestMemory", [_operand(most)])
        )
    is_whole = any(name == "requestmemory" for _, name in parse(source(increase)).references())
    grown = f"ceiling({source(increase)})" if is_whole else f"RequestMemory + {_operand(increase)}"
    if most is not None:
        grown = f"min({{{grown}, {source(most)}}})"
        return composed(f"{grown} > RequestMemory ? {grown} : undefined")
    if first is None or first == UNDEFINED:
        raise FormatError(
            "retry_request_memory_increase needs to know where to stop. "
            "Add retry_request_memory_max, or request_memory for one increase"
        )
    return composed(f"RequestMemory <= {_operand(first)} && {grown} > RequestMemory ? {grown} : undefined")


def _next_size(request: str, sizes: str | None) -> Stored | None:
    return _first_above(request, sizes.split(",")) if sizes else None


def _first_above(request: str, steps: list[str]) -> Stored:
    return composed("".join(f"{request} < {step} ? {step} : " for step in steps) + "undefined")


def _operand(value: Stored) -> str:
    return f"({value['expr']})" if isinstance(value, dict) else source(value)


def _limits(listed: Stored | None, expression: Stored | None) -> Stored | None:
    if listed is not None and expression is not None:
        raise FormatError("concurrency_limits cannot go with concurrency_limits_expr. Remove one of them")
    return expression if listed is None else listed


def _account(draft: Draft) -> None:
    def joined(group: Stored | None, user: Stored | None) -> Stored | None:
        return ".".join(part for part in (group, user) if isinstance(part, str)) or None

    def group_of(whole: Stored, given: Stored | None) -> Stored | None:
        return whole.rsplit(".", 1)[0] if isinstance(whole, str) and whole else given

    def user_of(whole: Stored, given: Stored | None) -> Stored | None:
        return whole.rsplit(".", 1)[1] if isinstance(whole, str) and "." in whole else given

    if "AccountingGroup" in draft.forced:
        draft.derive("AcctGroup", group_of, "AccountingGroup", "AcctGroup")
        draft.derive("AcctGroupUser", user_of, "AccountingGroup", "AcctGroupUser")
    else:
        draft.derive("AccountingGroup", joined, "AcctGroup", "AcctGroupUser")
