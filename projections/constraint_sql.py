"""As much of a constraint as SQL can tell from a job's columns.

That is whole-number arithmetic on the pool's attributes, and comparisons with the owner. Any other clause is
NULL, which SQL's logic takes for "unknown" just as is needed here.
"""

from typing import NamedTuple

from roost.events.facts import STATUS_CODES
from roost.formats.classad import Expr, syntax
from roost.formats.classad.syntax import Node
from roost.projections.statements import literal
from roost.protocol.selection import MAX_NUMBER

MAX_NODES = 200

_STATUSES = " ".join(f"WHEN '{name}' THEN {code}" for name, code in STATUS_CODES.items())
# Where one of these is NULL, the job's description may have an attribute of that name.
_INTEGERS = {
    "clusterid": "cluster",
    "procid": "proc",
    "jobstatus": f"CASE status {_STATUSES} END",
    "exitcode": "exit_code",
    "exitsignal": "exit_signal",
    "numjobstarts": "starts",
}
_LOGIC = {"&&": " AND ", "||": " OR "}
_COMPARISONS = {"==": "=", "=?=": "=", "!=": "<>", "=!=": "<>", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
# ClassAds wrap around and SQL does not, so nothing may overflow: no products, and no large numbers.
_ARITHMETIC = {"+": "+", "-": "-", "/": "//", "%": "%"}


class Translation(NamedTuple):
    may_meet: str
    """False only of jobs that do not meet the constraint."""
    is_sure: str
    """True of jobs for which every clause is known, so that `may_meet` is the whole answer."""


def translate(constraint: Expr) -> Translation:
    if constraint.size > MAX_NODES:
        return Translation("true", "false")
    doubtful: list[str] = []
    truth = _truth(constraint.tree, doubtful)
    is_sure = " AND ".join(f"{each} IS NOT NULL" for each in doubtful)
    return Translation(f"{truth} IS NOT false", is_sure or "true")


def _truth(node: Node, doubtful: list[str]) -> str:
    match node := syntax.without_parens(node):
        case syntax.Unary("!", operand):
            return f"(NOT {_truth(operand, doubtful)})"
        case syntax.Chain((symbol, *_), operands) if symbol in _LOGIC:
            return f"({_LOGIC[symbol].join(_truth(operand, doubtful) for operand in operands)})"
    clause = _clause(node)
    if not _is_always_known(node):
        doubtful.append(clause)
    return clause


def _is_always_known(node: Node) -> bool:
    """A comparison of a job's id or status with a number, as most constraints that tools write are."""
    match node:
        case syntax.Chain((symbol,), (left, syntax.Literal(value))) if symbol in _COMPARISONS:
            return _attribute(left) in ("clusterid", "procid", "jobstatus") and _is_small(value)
    return False


def _is_small(value: object) -> bool:
    return type(value) is int and abs(value) <= MAX_NUMBER


def _clause(node: Node) -> str:
    match node:
        case syntax.Chain((("==" | "!=") as symbol,), (left, syntax.Literal(str(name)))):
            # Beyond ASCII, the two languages may not agree on case.
            if _attribute(left) == "owner" and name.isascii():
                same = f"lower(owner) {_COMPARISONS[symbol]} {literal(name.lower())}"
                return f"(CASE WHEN strlen(owner) = length(owner) THEN {same} END)"
        case syntax.Chain((symbol,), (left, right)) if symbol in _COMPARISONS:
            # A division by zero is left to the evaluator.
            return f"try({_integer(left)} {_COMPARISONS[symbol]} {_integer(right)})"
    return "NULL::BOOLEAN"


def _integer(node: Node) -> str:
    match syntax.without_parens(node):
        case syntax.Literal(value) if _is_small(value):
            return f"({value})::BIGINT"
        case syntax.Chain(symbols, operands) if _ARITHMETIC.keys() >= set(symbols):
            first, *others = map(_integer, operands)
            steps = (f" {_ARITHMETIC[symbol]} {other}" for symbol, other in zip(symbols, others, strict=True))
            return f"({first}{''.join(steps)})"
    return f"({_INTEGERS.get(_attribute(node), 'NULL')})::BIGINT"


def _attribute(node: Node) -> str:
    """The lower-case name of the job's attribute that this is, if any."""
    scope, name = syntax.scoped_name(syntax.without_parens(node)) or ("", "")
    return "" if scope == "target" else name
