"""An expression against one ad alone: which names the ad settles, and what is left once it has."""

from roost.formats.classad import syntax
from roost.formats.classad.core import ClassAd, Expr, tree_of
from roost.formats.classad.operators import truth
from roost.formats.classad.run import Run
from roost.formats.classad.syntax import Node, children, scoped_name


def split_references(tree: Node, ad: ClassAd, run: Run) -> tuple[list[str], list[str]]:
    """The names, direct or not, that `ad` defines and those that it does not, each sorted."""
    defined: dict[str, str] = {}
    missing: dict[str, str] = {}
    pending = [(tree, frozenset[str]())]
    for node, local in pending:
        run.spend(1)
        reference = scoped_name(node)
        if reference is None:
            if isinstance(node, syntax.Record):
                local |= {name.lower() for name, _ in node.attributes}
            pending.extend((child, local) for child in children(node))
            continue
        assert isinstance(node, syntax.Name | syntax.Select)
        scope, key = reference
        if scope == "target":
            missing.setdefault(f"target.{key}", str(Expr(node)))
        elif key in local or key in defined:
            continue
        elif key in ad:
            defined[key] = node.name
            pending.append((tree_of(ad[key]), frozenset()))
        elif key != "currenttime":
            missing.setdefault(key, node.name)
    return sorted(defined.values(), key=str.lower), sorted(missing.values(), key=str.lower)


def flatten(node: Node, ad: ClassAd) -> Node:
    """Replace each part that `ad` settles with its value."""
    if not split_references(node, ad, Run())[1]:
        return tree_of(Expr(node).evaluate(ad))
    match node:
        case syntax.Chain(operators, operands):
            return _flatten_chain(operators, [flatten(operand, ad) for operand in operands])
        case syntax.Conditional(branches, otherwise):
            return _flatten_conditional(branches, otherwise, ad)
        case syntax.Parens(inner):
            inner = flatten(inner, ad)
            return inner if isinstance(inner, syntax.Literal) else syntax.Parens(inner)
        case syntax.Unary(operator, operand):
            return syntax.Unary(operator, flatten(operand, ad))
        case syntax.Subscript(left, right) | syntax.Fallback(left, right):
            return type(node)(flatten(left, ad), flatten(right, ad))
        case syntax.Call(name, arguments):
            return syntax.Call(name, tuple([flatten(argument, ad) for argument in arguments]))
        case syntax.ListOf(items):
            return syntax.ListOf(tuple([flatten(item, ad) for item in items]))
    return node


def _flatten_chain(operators: tuple[str, ...], operands: list[Node]) -> Node:
    symbol = operators[0]
    known = [operand for operand in operands if isinstance(operand, syntax.Literal)]
    unknown = [operand for operand in operands if not isinstance(operand, syntax.Literal)]
    if symbol in ("&&", "||"):
        decisive = symbol == "||"
        if any(truth(operand.value) is decisive for operand in known):
            return syntax.Literal(decisive)
        operands = [each for each in operands if each != syntax.Literal(not decisive)] or operands[:1]
    elif symbol in ("+", "*") and set(operators) == {symbol} and len(known) > 1:
        total = Expr(syntax.Chain(operators[: len(known) - 1], tuple(known))).evaluate()
        operands = [tree_of(total), *unknown]
    if len(operands) == 1:
        return operands[0]
    return syntax.Chain(operators[: len(operands) - 1], tuple(operands))


def _flatten_conditional(branches: tuple[tuple[Node, Node], ...], otherwise: Node, ad: ClassAd) -> Node:
    undecided = []
    for test, then in branches:
        condition = flatten(test, ad)
        chosen = truth(condition.value) if isinstance(condition, syntax.Literal) else None
        if chosen is True:
            otherwise = then
            break
        if chosen is not False:
            undecided.append((condition, flatten(then, ad)))
    last = flatten(otherwise, ad)
    return syntax.Conditional(tuple(undecided), last) if undecided else last
