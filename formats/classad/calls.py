"""Compiling a function call, and the functions that take an expression rather than its value."""

from collections.abc import Callable

from roost.formats.classad import regexp, scopes, syntax
from roost.formats.classad.core import ClassAd, Code, Expr, Value, parse, tree_of, unparse
from roost.formats.classad.functions.conversion import to_string
from roost.formats.classad.operators import truth
from roost.formats.classad.partial import split_references
from roost.formats.classad.printer import Style
from roost.formats.classad.registry import FUNCTIONS
from roost.formats.classad.run import Run
from roost.formats.classad.syntax import Node, scoped_name
from roost.formats.classad.values import ERROR, UNDEFINED, ClassAdError, to_bytes

_STEPS_PER_PARSED_CHARACTER = 4


def compile_call(name: str, nodes: tuple[Node, ...], compile_tree: Callable[[Node], Code]) -> Code:
    key = name.lower()
    match key, nodes:
        case "eval", (text,):
            return _eval(compile_tree(text))
        case "unparse", (attribute,) if scoped_name(attribute):
            return _unparse(attribute)
        case "unresolved", (attribute,) if scoped_name(attribute):
            return _unresolved(attribute, None)
        case "unresolved", (attribute, pattern) if scoped_name(attribute):
            return _unresolved(attribute, compile_tree(pattern))
        case "evalineachcontext", (body, ads):
            return _in_each_context(body, compile_tree(ads))
        case "countmatches", (body, ads):
            return _count_matches(_in_each_context(body, compile_tree(ads)))
    arguments = list(map(compile_tree, nodes))

    def call(my: ClassAd, target: ClassAd, run: Run) -> Value:
        function = FUNCTIONS.get(key)
        if function is None:
            return ERROR
        return function.call([argument(my, target, run) for argument in arguments], run)

    return call


def _definition(node: Node, my: ClassAd, target: ClassAd) -> Value | Expr | None:
    """What the attribute that `node` names is set to, unevaluated."""
    match scoped_name(node):
        case ("" | "my" as scope, key):
            ad: ClassAd | None = my
            while ad is not None and key not in ad:
                ad = ad.enclosing
            return ad[key] if ad is not None else None if scope else target.lookup(key)
        case ("target", key):
            return target.lookup(key)
    return None


def _eval(argument: Code) -> Code:
    def evaluate(my: ClassAd, target: ClassAd, run: Run) -> Value:
        text = to_string(argument(my, target, run))
        if not isinstance(text, str):
            return ERROR
        run.spend(len(text) * _STEPS_PER_PARSED_CHARACTER)
        try:
            expr = parse(text)
        except ClassAdError:
            return ERROR
        return scopes.evaluate_nested(expr, my, target, run)

    return evaluate


def _unparse(attribute: Node) -> Code:
    def text_of(my: ClassAd, target: ClassAd, run: Run) -> Value:
        definition = my.get(attribute.name) if isinstance(attribute, syntax.Name) else None
        text = "" if definition is None else unparse(definition, Style.PRETTY)
        run.spend(len(text))
        return text

    return text_of


def _unresolved(attribute: Node, pattern: Code | None) -> Code:
    def unresolved(my: ClassAd, target: ClassAd, run: Run) -> Value:
        definition = _definition(attribute, my, target)
        if definition is None:
            return UNDEFINED
        _, missing = split_references(tree_of(definition), my, run)
        names = [name[7:] if name.lower().startswith("target.") else name for name in missing]
        if pattern is None:
            return ",".join(names)
        source = pattern(my, target, run)
        regex = regexp.compile_regex(source, "i") if isinstance(source, str) else None
        return ERROR if regex is None else any(regex.occurs_in(to_bytes(name), run) for name in names)

    return unresolved


def _in_each_context(body: Node, contexts: Code) -> Code:
    written = Expr(body)

    def in_each_context(my: ClassAd, target: ClassAd, run: Run) -> Value:
        ads = contexts(my, target, run)
        if not isinstance(ads, list):
            return UNDEFINED if ads is UNDEFINED else ERROR
        definition = _definition(body, my, target)
        if definition is None:
            definition = written
        expr = definition if isinstance(definition, Expr) else Expr(tree_of(definition))
        return [
            scopes.evaluate_nested(expr, ad, scopes.opposite(ad, my, target), run)
            if type(ad) is ClassAd
            else (UNDEFINED if ad is UNDEFINED else ERROR)
            for ad in ads
        ]

    return in_each_context


def _count_matches(in_each_context: Code) -> Code:
    def count_matches(my: ClassAd, target: ClassAd, run: Run) -> Value:
        results = in_each_context(my, target, run)
        if not isinstance(results, list):
            return 0 if results is UNDEFINED else ERROR
        return sum(truth(result) is True for result in results)

    return count_matches
