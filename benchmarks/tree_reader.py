"""Python text straight to a loop tree. It takes a millisecond, where DaCe's parser takes a second.

The names are those of `loop_generator`, and the row of whole numbers `ks`. `+=` is a reduction.
"""

import ast

from loop_generator import COMPLEX_RANKS, RANKS, SHORT_RANKS, WHOLE_NUMBERS

from tuner.ir import expressions as ex
from tuner.ir.dataflow import counted
from tuner.ir.expressions import Load, as_index, cast, index
from tuner.ir.python_code import value_of
from tuner.ir.tree import Array, Assign, Block, If, Loop, Names, Program, While

_N = index("N")
ARGUMENTS = {name: Array("float64", (_N, _N), (_N, index(1))) for name in "abc"}
ARGUMENTS |= {"idx": Array("int32", (_N,), (index(1),)), "dt": Array("float64")}
_TEMPORARIES = {n: Array("float64", (_N,) * rank) for n, rank in RANKS.items() if n not in "abc"}
_TEMPORARIES |= dict.fromkeys(WHOLE_NUMBERS, Array("int64")) | {"ks": Array("int64", (_N,))}
_TEMPORARIES |= {n: Array("float64", (_N, index(3))[-rank:]) for n, rank in SHORT_RANKS.items()}
_TEMPORARIES |= {n: Array("complex128", (_N,) * rank) for n, rank in COMPLEX_RANKS.items()}
_TEMPORARIES["stop"] = Array("bool")
_TEMPORARIES["status"] = Array("int32")


def read_tree(text):
    arrays = ARGUMENTS | _TEMPORARIES
    names = Names(arrays, {*arrays, "N", "M"})
    statements = ast.parse(text.replace("//", "/")).body
    body = _block(statements, names, {"N": _N, "M": index("M")})
    return Program(Block(body.statements, tuple(_TEMPORARIES)), names)


def _block(nodes, names, counters):
    return Block(tuple(_statement(node, names, counters) for node in nodes))


def _statement(node, names, counters):
    def lookup(name, indices):
        return counters.get(name) or Load(name, tuple(indices or ()), names.arrays[name].dtype)

    match node:
        case ast.Assign([target], value) | ast.AugAssign(target, ast.Add(), value):
            element = value_of(target, lookup)
            operator = ex.ADD if isinstance(node, ast.AugAssign) else None
            return Assign(element, cast(value_of(value, lookup), element.dtype), operator)
        case ast.If(test, then, otherwise):
            branches = (_block(each, names, counters) for each in (then, otherwise))
            return If(value_of(test, lookup), *branches)
        case ast.While(test, body):
            return While(value_of(test, lookup), _block(body, names, counters))
        case ast.For(ast.Name(name), ast.Call(_, arguments), body):
            given = [as_index(value_of(argument, lookup)) for argument in arguments]
            start, stop, step = [*[index(0)] * (len(given) == 1), *given, index(1)][:3]
            last = stop + (1 if step.constant < 0 else -1)
            loop, value = counted(names.fresh(name), start, last, step)
            inner = _block(body, names, counters | {name: value})
            return Loop(loop.variable, loop.start, loop.stop, inner)
    raise ValueError(f"`{ast.unparse(node)}` is no statement of a loop tree")
