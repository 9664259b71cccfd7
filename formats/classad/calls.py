"""Compiling a function call."""

from roost.formats.classad.compiler import compile_tree, conditional
from roost.formats.classad.core import Code
from roost.formats.classad.syntax import Node
from roost.formats.classad.values import ERROR, UNDEFINED


def compile_call(name: str, nodes: tuple[Node, ...]) -> Code:
    match name.lower(), list(map(compile_tree, nodes)):
        case "ifthenelse", [test, then, otherwise]:
            return conditional([(test, then)], otherwise)
        case "time", []:
            return lambda my, target, run: run.clock()
        case "isundefined", [operand]:
            return lambda my, target, run: operand(my, target, run) is UNDEFINED
    return lambda my, target, run: ERROR
