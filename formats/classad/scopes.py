"""Finding an attribute, and evaluating it in the ad that has it.

`my` is the innermost ad, which may be nested in others, and `target` is the ad that the outermost one is
matched with. Each attribute is computed once per evaluation, so attributes that double each other are cheap.
"""

from roost.formats.classad.core import NO_AD, ClassAd, Expr, Value
from roost.formats.classad.run import LimitExceeded, Run
from roost.formats.classad.values import ERROR, MAX_REFERENCE_DEPTH, UNDEFINED

_IN_PROGRESS = object()


def outermost(ad: ClassAd) -> ClassAd:
    while ad.enclosing is not None:
        ad = ad.enclosing
    return ad


def find(key: str, my: ClassAd, target: ClassAd, run: Run) -> Value | None:
    """The value of `key` in `my` or an ad around it."""
    ad: ClassAd | None = my
    while ad is not None:
        value = ad.lookup(key)
        if value is not None:
            return _compute(key, value, ad, target, run) if type(value) is Expr else value  # type: ignore[return-value]
        ad = ad.enclosing
    return _built_in(key, my, target, run) if key in _BUILT_IN else None


def in_my(key: str, my: ClassAd, target: ClassAd, run: Run) -> Value:
    value = find(key, my, target, run)
    return UNDEFINED if value is None else value


def in_target(key: str, my: ClassAd, target: ClassAd, run: Run) -> Value:
    value = None if target is NO_AD else find(key, target, outermost(my), run)
    return UNDEFINED if value is None else value


def in_either(key: str, my: ClassAd, target: ClassAd, run: Run) -> Value:
    value = find(key, my, target, run)
    return in_target(key, my, target, run) if value is None else value


def opposite(ad: ClassAd, my: ClassAd, target: ClassAd) -> ClassAd:
    """What TARGET means inside `ad`, which may belong to either side of the match."""
    return outermost(my) if outermost(ad) is target else target


def select(base: Value, key: str, my: ClassAd, target: ClassAd, run: Run) -> Value:
    """`base.key`, which is taken of each item of a list."""
    if type(base) is ClassAd:
        return in_my(key, base, opposite(base, my, target), run)
    if type(base) is list:
        run.spend(len(base))
        return [select(item, key, my, target, run) for item in base]
    return UNDEFINED if base is UNDEFINED else ERROR


def subscript(base: Value, index: Value, my: ClassAd, target: ClassAd, run: Run) -> Value:
    if type(base) is list and type(index) is int:
        return base[index] if 0 <= index < len(base) else ERROR
    if type(base) is ClassAd and type(index) is str:
        return select(base, index.lower(), my, target, run) if index in base else UNDEFINED
    if base is ERROR or index is ERROR:
        return ERROR
    return UNDEFINED if base is UNDEFINED or index is UNDEFINED else ERROR


def evaluate_nested(expr: Expr, my: ClassAd, target: ClassAd, run: Run) -> Value:
    """Evaluate one expression from within another, inside the limits."""
    run.spend(expr.size)
    run.depth += 1
    if run.depth > MAX_REFERENCE_DEPTH:
        raise LimitExceeded
    value = expr.code(my, target, run)
    run.depth -= 1
    return value


def _compute(key: str, expr: Expr, ad: ClassAd, target: ClassAd, run: Run) -> Value:
    if run.known is None:
        run.known = {}
    place = (id(ad), key)
    entry = run.known.get(place)
    if entry is _IN_PROGRESS:
        run.unrepeatable += 1
        return UNDEFINED
    if entry is not None:
        value: Value = entry[0]
        return value
    run.known[place] = _IN_PROGRESS
    unrepeatable = run.unrepeatable
    value = evaluate_nested(expr, ad, target, run)
    # The entry keeps the ad alive, so that no other ad can take over its id.
    run.known[place] = (value, ad) if run.unrepeatable == unrepeatable else None
    return value


_BUILT_IN = frozenset({"currenttime", "my", "self", "target", "other", "parent", "root", "toplevel"})


def _built_in(key: str, my: ClassAd, target: ClassAd, run: Run) -> Value:
    match key:
        case "currenttime":
            return run.clock()
        case "my" | "self":
            ad = my
        case "target" | "other":
            ad = target
        case "parent":
            ad = NO_AD if my.enclosing is None else my.enclosing
        case _:
            ad = outermost(my)
    return UNDEFINED if ad is NO_AD else ad
