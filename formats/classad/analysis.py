"""What can be said of an expression without evaluating it."""

from collections.abc import Iterator

from roost.formats.classad import syntax
from roost.formats.classad.syntax import Node, children, scoped_name, without_parens
from roost.formats.classad.values import Scalar

_AD_NAMES = frozenset({"my", "self", "target", "other", "parent", "root", "toplevel"})
_VOLATILE_FUNCTIONS = frozenset({"time", "currenttime", "daytime", "timezoneoffset", "random", "eval"})
_CLOCK_BY_DEFAULT = frozenset({"formattime", "abstime"})


def references(node: Node) -> set[tuple[str, str]]:
    if isinstance(node, syntax.Literal):
        return set()
    if reference := scoped_name(node):
        return set() if reference[1] in _AD_NAMES else {reference}
    match node:
        case syntax.RootName(name):
            return {("my", name.lower())}
        case syntax.Select(syntax.Name(scope), name) if scope.lower() in _AD_NAMES:
            return {("my", name.lower())}
    found: set[tuple[str, str]] = set()
    for child in children(node):
        found |= references(child)
    if isinstance(node, syntax.Record):
        found -= {("", name.lower()) for name, _ in node.attributes}
    return found


def is_volatile(tree: Node) -> bool:
    pending = [tree]
    while pending:
        node = pending.pop()
        if reference := scoped_name(node):
            # A whole ad, as in TARGET[name], hides which of its attributes are read.
            if reference[1] == "currenttime" or reference[1] in _AD_NAMES:
                return True
            continue
        if isinstance(node, syntax.Call) and is_volatile_call(node):
            return True
        pending.extend(children(node))
    return False


def is_volatile_call(call: syntax.Call) -> bool:
    name = call.name.lower()
    return name in _VOLATILE_FUNCTIONS or (name in _CLOCK_BY_DEFAULT and not call.arguments)


def conjuncts(node: Node) -> Iterator[Node]:
    node = without_parens(node)
    if isinstance(node, syntax.Chain) and node.operators[0] == "&&":
        for operand in node.operands:
            yield from conjuncts(operand)
    else:
        yield node


def required_values(node: Node, key: str) -> set[Scalar] | None:
    node = without_parens(node)
    if not isinstance(node, syntax.Chain):
        return None
    if node.operators[0] in ("&&", "||"):
        parts = [required_values(operand, key) for operand in node.operands]
        confined = [part for part in parts if part is not None]
        if node.operators[0] == "||":
            return set().union(*confined) if len(confined) == len(parts) else None
        # Strings that differ in case may both hold, so only numbers can be intersected.
        numbers = [part for part in confined if all(isinstance(value, int | float) for value in part)]
        return set.intersection(*numbers) if numbers else min(confined, key=len, default=None)
    if node.operators in (("==",), ("=?=",)):
        left, right = map(without_parens, node.operands)
        for name, literal in ((left, right), (right, left)):
            if scoped_name(name) in (("", key), ("my", key)) and isinstance(literal, syntax.Literal):
                value = literal.value
                if isinstance(value, int | float | str):
                    return {int(value) if isinstance(value, bool) else value}
    return None
