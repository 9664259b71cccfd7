"""Rounding, powers and chance."""

import math
import random
from collections.abc import Callable
from functools import partial

from roost.formats.classad.core import Value
from roost.formats.classad.functions.conversion import to_real, truncate
from roost.formats.classad.operators import BINARY
from roost.formats.classad.registry import builtin
from roost.formats.classad.run import Run
from roost.formats.classad.values import ERROR, INT_MIN, Special, wrap

_NEGLIGIBLE_QUANTUM = 1e-8


def _to_whole(rounding: Callable[[float], int], value: Value) -> Value:
    if type(value) is int:
        return value
    number = to_real(value)
    if isinstance(number, Special):
        return ERROR
    return truncate(rounding(number) if math.isfinite(number) else number)


builtin("floor", object)(partial(_to_whole, math.floor))
builtin("ceil", object)(partial(_to_whole, math.ceil))
builtin("ceiling", object)(partial(_to_whole, math.ceil))
builtin("round", object)(partial(_to_whole, round))


@builtin("pow", object, object)
def _pow(base: Value, exponent: Value) -> Value:
    if type(base) is int and type(exponent) is int and exponent >= 0:
        return INT_MIN if abs(base) > 1 and exponent > 64 else truncate(base**exponent)
    x, y = to_real(base), to_real(exponent)
    if isinstance(x, Special) or isinstance(y, Special):
        return ERROR
    try:
        return math.pow(x, y)
    except (OverflowError, ValueError):
        # Python raises where C gives NaN or an infinity.
        if x < 0 and not y.is_integer():
            return math.nan
        return math.copysign(math.inf, x) if y % 2 == 1 else math.inf


@builtin("quantize", object, object)
def _quantize(value: Value, quanta: Value) -> Value:
    number = to_real(value)
    if isinstance(number, Special):
        return ERROR
    quantum: Value = 0
    step = 0.0
    for quantum in quanta if isinstance(quanta, list) else [quanta]:
        converted = to_real(quantum)
        if isinstance(converted, Special):
            return ERROR
        step = converted
        if isinstance(quanta, list) and step >= number:
            return quantum
    if abs(step) <= _NEGLIGIBLE_QUANTUM:
        return value
    if type(value) is int and type(quantum) is int:
        return BINARY["*"](BINARY["/"](wrap(value + quantum - 1), quantum), quantum)
    multiples = number / step
    if math.isfinite(multiples):
        multiples = math.copysign(math.ceil(multiples), multiples)
    return multiples * step


@builtin("random", object, optional=1, uses_run=True)
def _random(run: Run, bound: Value = 1.0) -> Value:
    run.unrepeatable += 1
    if type(bound) is int and bound > 0:
        return random.randrange(bound)
    return random.random() * bound if type(bound) is float and bound > 0 else ERROR
