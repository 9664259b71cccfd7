"""Syntax tree to Python closures, each taking (my, target, run).

Names and literals are only ever data held by a closure: no Python source is made. The shapes that fill real
requirements and constraints get closures of their own, which try the common case and fall back on the rule.
"""

from itertools import groupby
from typing import Any

from roost.formats.classad import scopes, syntax
from roost.formats.classad.core import ClassAd, Code, Expr, Value, simplest
from roost.formats.classad.operators import BINARY, COMPARISONS, NUMBERS, UNARY, truth
from roost.formats.classad.run import Run
from roost.formats.classad.syntax import Node, scoped_name, without_parens
from roost.formats.classad.values import ERROR, UNDEFINED

_FINDERS = {"": scopes.in_either, "my": scopes.in_my, "target": scopes.in_target}


def compile_tree(node: Node) -> Code:
    if reference := scoped_name(node):
        return _reference(*reference)
    match node:
        case syntax.Literal(value):
            return lambda my, target, run: value
        case syntax.Chain():
            return _chain(node)
        case syntax.Parens(inner):
            return compile_tree(inner)
        case syntax.Unary(symbol, inner):
            apply, operand = UNARY[symbol], compile_tree(inner)
            return lambda my, target, run: apply(operand(my, target, run))
        case syntax.RootName(name):
            key = name.lower()
            return lambda my, target, run: scopes.in_my(key, scopes.outermost(my), target, run)
        case syntax.Select(inner, name):
            base, key = compile_tree(inner), name.lower()
            return lambda my, target, run: scopes.select(base(my, target, run), key, my, target, run)
        case syntax.Subscript(inner, position):
            base, index = compile_tree(inner), compile_tree(position)
            return lambda my, target, run: scopes.subscript(
                base(my, target, run), index(my, target, run), my, target, run
            )
        case syntax.Fallback(first, default):
            return _fallback(compile_tree(first), compile_tree(default))
        case syntax.Conditional(branches, otherwise):
            compiled = [(compile_tree(test), compile_tree(then)) for test, then in branches]
            return _conditional(compiled, compile_tree(otherwise))
        case syntax.ListOf(nodes):
            return _list(list(map(compile_tree, nodes)))
        case syntax.Record(attributes):
            return _record(attributes)
        case syntax.Call(name, (test, then, otherwise)) if name.lower() == "ifthenelse":
            return compile_tree(syntax.Conditional(((test, then),), otherwise))
        case syntax.Call(name, arguments):
            # Imported late, since most expressions call no function.
            from roost.formats.classad.calls import compile_call

            return compile_call(name, arguments, compile_tree)
    raise AssertionError(node)


def _reference(scope: str, key: str) -> Code:
    finder, of_target = _FINDERS[scope], scope == "target"

    def reference(my: ClassAd, target: ClassAd, run: Run) -> Value:
        value: Any = (target if of_target else my).by_key.get(key)
        return finder(key, my, target, run) if value is None or type(value) is Expr else value

    return reference


def _chain(node: syntax.Chain) -> Code:
    symbol = node.operators[0]
    if symbol == "&&":
        return _logical(list(map(compile_tree, node.operands)), decisive=False)
    if symbol == "||":
        return _logical(_alternatives(node.operands), decisive=True)
    if len(node.operators) == 1 and symbol in COMPARISONS:
        return _comparison(symbol, *map(without_parens, node.operands))
    first, *others = map(compile_tree, node.operands)
    steps = [(BINARY[symbol], operand) for symbol, operand in zip(node.operators, others, strict=True)]

    def chain(my: ClassAd, target: ClassAd, run: Run) -> Value:
        value = first(my, target, run)
        for apply, operand in steps:
            value = apply(value, operand(my, target, run))
        return value

    return chain


def _comparison(symbol: str, left_node: Node, right_node: Node) -> Code:
    compare, apply = COMPARISONS[symbol], BINARY[symbol]
    left, right = compile_tree(left_node), compile_tree(right_node)

    def comparison(my: ClassAd, target: ClassAd, run: Run) -> Value:
        first, second = left(my, target, run), right(my, target, run)
        return compare(first, second) if type(first) is type(second) is int else apply(first, second)

    reference = scoped_name(left_node)
    if not (reference and isinstance(right_node, syntax.Literal)):
        return comparison
    of_target, key = reference[0] == "target", reference[1]
    constant, kind = right_node.value, type(right_node.value)

    def with_number(my: ClassAd, target: ClassAd, run: Run) -> Value:
        value = (target if of_target else my).by_key.get(key)
        return compare(value, constant) if type(value) is kind else apply(left(my, target, run), constant)

    if kind in NUMBERS:
        return with_number
    if not isinstance(constant, str):
        return comparison
    when_same = compare(constant, constant)

    def with_string(my: ClassAd, target: ClassAd, run: Run) -> Value:
        value = (target if of_target else my).by_key.get(key)
        return (
            when_same if type(value) is str and value == constant else apply(left(my, target, run), constant)
        )

    return with_string


def _logical(operands: list[Code], decisive: bool) -> Code:
    """`&&` or `||`: the first decisive or faulty operand settles it, and UNDEFINED waits for one."""
    neutral = not decisive

    def logical(my: ClassAd, target: ClassAd, run: Run) -> Value:
        result: Value = neutral
        for operand in operands:
            value = operand(my, target, run)
            if value is neutral:
                continue
            if value is decisive or (value := truth(value)) is decisive or value is ERROR:
                return value
            if value is UNDEFINED:
                result = UNDEFINED
        return result

    return logical


def _alternatives(operands: tuple[Node, ...]) -> list[Code]:
    """The operands of `||`, with each run such as `ClusterId == 1 || ClusterId == 2` as one set lookup."""
    compiled: list[Code] = []
    for reference, group in groupby(map(without_parens, operands), _compared_with_integer):
        if reference:
            numbers = frozenset(term.operands[1].value for term in group)  # type: ignore[union-attr]
            compiled.append(_one_of(_reference(*reference), numbers))
        else:
            compiled.extend(map(compile_tree, group))
    return compiled


def _compared_with_integer(node: Node) -> tuple[str, str] | None:
    match node:
        # Beyond 2**53, comparing with a real rounds the integer, which a set would not do.
        case syntax.Chain(("==",), (left, syntax.Literal(int(number)))) if abs(number) < 2**53:
            return scoped_name(left)
    return None


def _one_of(attribute: Code, numbers: frozenset[object]) -> Code:
    def one_of(my: ClassAd, target: ClassAd, run: Run) -> Value:
        value = attribute(my, target, run)
        return value in numbers if type(value) in NUMBERS else truth(value)

    return one_of


def _fallback(first: Code, default: Code) -> Code:
    def fallback(my: ClassAd, target: ClassAd, run: Run) -> Value:
        value = first(my, target, run)
        return default(my, target, run) if value is UNDEFINED else value

    return fallback


def _conditional(branches: list[tuple[Code, Code]], otherwise: Code) -> Code:
    def choose(my: ClassAd, target: ClassAd, run: Run) -> Value:
        for test, then in branches:
            chosen = truth(test(my, target, run))
            if chosen is True:
                return then(my, target, run)
            if chosen is not False:
                return chosen
        return otherwise(my, target, run)

    return choose


def _list(items: list[Code]) -> Code:
    def build(my: ClassAd, target: ClassAd, run: Run) -> Value:
        values = [item(my, target, run) for item in items]
        run.spend_on(values)
        return values

    return build


def _record(attributes: tuple[tuple[str, Node], ...]) -> Code:
    values = {name: simplest(Expr(node)) for name, node in attributes}

    def record(my: ClassAd, target: ClassAd, run: Run) -> Value:
        ad = ClassAd(values)
        ad.enclosing = my
        return ad

    return record
