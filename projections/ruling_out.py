"""A condition in SQL that is false only of jobs which cannot meet a constraint.

It knows whole-number arithmetic on the pool's attributes, and comparisons with the owner. All else is NULL,
which SQL's logic takes for "unknown" just as is needed here.
"""

from roost.events.facts import STATUS_CODES
from roost.formats.classad import Expr, syntax
from roost.formats.classad.syntax import Node
from roost.projections.statements import literal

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
_ARITHMETIC = {"+": "+", "-": "-", "*": "*", "/": "//", "%": "%"}


def may_meet(constraint: Expr) -> str:
    return f"{_truth(constraint.tree)} IS NOT false" if constraint.size <= MAX_NODES else "true"


def _truth(node: Node) -> str:
    match syntax.without_parens(node):
        case syntax.Unary("!", operand):
            return f"(NOT {_truth(operand)})"
        case syntax.Chain((symbol, *_), operands) if symbol in _LOGIC:
            return f"({_LOGIC[symbol].join(map(_truth, operands))})"
        case syntax.Chain((("==" | "!=") as symbol,), (left, syntax.Literal(str(name)))):
            # Beyond ASCII, the two languages may not agree on case.
            if _attribute(left) == "owner" and name.isascii():
                same = f"lower(owner) {_COMPARISONS[symbol]} {literal(name.lower())}"
                return f"(CASE WHEN strlen(owner) = length(owner) THEN {same} END)"
        case syntax.Chain((symbol,), (left, right)) if symbol in _COMPARISONS:
            # An overflow or a division by zero is left to the evaluator.
            return f"try({_integer(left)} {_COMPARISONS[symbol]} {_integer(right)})"
    return "NULL::BOOLEAN"


def _integer(node: Node) -> str:
    match syntax.without_parens(node):
        case syntax.Literal(value) if type(value) is int:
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
