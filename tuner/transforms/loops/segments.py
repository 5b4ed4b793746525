"""Loops over the rows of a compressed table, which write only their own part of an array."""

from tuner.analysis.dependences import carried
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Load, index
from tuner.ir.tree import Assign, Block, If, Loop, Scope


def segments(loop: Loop, scope: Scope) -> Block:
    """An inner loop runs from `starts[i]` to `starts[i + 1]`. If a test finds that the table never
    falls, those ranges do not overlap, and a version that tells the analysis so is run.

                                                    for i in 0:N: falls max= at[i + 1] < at[i]
        for i in 0:N:                               if falls == 0:
            for k in at[i]:at[i + 1]:       ->          for i in 0:N:
                v[k] = v[k] / s[i]                          for k in rising(at[i]):rising(...
                                                    else: ...
    """
    before = carried(loop, scope)
    for start, stop in _neighbours(loop):
        marked = _marked(loop, start, stop)
        after = carried(marked, scope)
        if not after.recurrences and after != before:
            falls = scope.names.scalar("falls", "int32")
            is_lower = ex.cast(ex.predicate(ex.LESS, stop, start), falls.dtype)
            test = loop.around(Assign(falls, is_lower, ex.MAX))
            none = ex.number(0, falls.dtype)
            is_rising = ex.predicate(ex.LIKELY, ex.predicate(ex.EQUAL, falls, none))
            versions = If(is_rising, Block((marked,)), Block((loop,)))
            return Block((Assign(falls, none), test, versions), (falls.array,))
    raise Illegal("no table of row starts would keep the iterations apart")


def _neighbours(loop: Loop) -> list[tuple[Load, Load]]:
    """Adjacent entries of a table that stays as it is. Every iteration certainly reads both."""
    name, found = loop.variable, list[Load]()

    def note(part: Expr) -> None:
        if isinstance(part, Load) and part.dtype in dtypes.SIGNED and len(part.indices) == 1:
            is_own = part.indices[0].terms == index(name).terms
            found.extend([part] * (is_own and part.array not in loop.writes))

    for inner in (each for each in loop.body if isinstance(each, Loop)):
        for bound in inner.expressions:
            bound.replace_certain_parts(note)
    pairs = ((each, each.substitute({name: index(name) + 1})) for each in dict.fromkeys(found))
    return [(one, other) for one, other in pairs if isinstance(other, Load) and other in found]


def _marked(loop: Loop, start: Load, stop: Load) -> Loop:
    first = start.indices[0].substitute({loop.variable: loop.start})

    def mark(load: Load) -> Expr:
        return Apply(ex.RISING, (load, first), load.dtype) if load in (start, stop) else load

    return loop.with_blocks([loop.body.replace_loads(start.array, mark)])
