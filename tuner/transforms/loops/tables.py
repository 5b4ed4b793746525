"""Versions of a loop for the tables that keep its iterations apart, behind a test of the table."""

from tuner.analysis.dependences import carried
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Load, as_index, index
from tuner.ir.tree import Array, Assign, Block, If, Loop, Scope
from tuner.transforms.loops.invariants import SafeLoads

#: A list is tested if its entries are below this many times its length, as each value takes memory.
_SPARSEST = 64


def segments(loop: Loop, scope: Scope) -> Block:
    """An inner loop runs from `at[i]` to `at[i + 1]`. Those ranges do not overlap if the table
    never falls, and the analysis knows that of entries that are marked as `rising`.

                                                    for i in 0:N: falls max= at[i + 1] < at[i]
        for i in 0:N:                               if falls == 0:
            for k in at[i]:at[i + 1]:       ->          for i in 0:N:
                v[k] = v[k] / s[i]                          for k in rising(at[i]):rising(...
                                                    else: ...
    """
    entries = _entries(loop, scope)
    for start in entries:
        stop = start.with_operands((start.indices[0] + 1,))
        if stop in entries and (marked := _marked(loop, scope, ex.RISING, start, stop)):
            falls = scope.names.scalar("falls", "int32")
            test = loop.around(_note(falls, ex.predicate(ex.LESS, stop, start)))
            return _versions(falls, Block((test,)), marked, loop)
    raise Illegal("no table of row starts would keep the iterations apart")


def index_list(loop: Loop, scope: Scope) -> Block:
    """A list picks the row that an iteration writes. No two share one if no entry occurs twice.

                                            for i in 0:N: owner[at[i]] = i
    for i in 0:N:                           for i in 0:N: repeats max= owner[at[i]] != i
        for k in 1:K:               ->      if repeats == 0:
            t[at[i], k] = ...                   ... t[distinct(at[i]), k] = ...
                                            else: ...
    """
    for entry in _entries(loop, scope):
        if marked := _marked(loop, scope, ex.DISTINCT, entry):
            repeats = scope.names.scalar("repeats", "int32")
            return _versions(repeats, _find_repeats(loop, scope, entry, repeats), marked, loop)
    raise Illegal("no list of distinct places would keep the iterations apart")


def _find_repeats(loop: Loop, scope: Scope, entry: Load, repeats: Load) -> Block:
    """Entries below zero, or very far apart, count as repeats too."""
    names, at, turn = scope.names, as_index(entry), index(loop.variable)
    highest = names.scalar("highest", dtypes.INDEX)
    limit = ex.greatest(loop.count, index(1)) * _SPARSEST
    is_outside = ex.predicate(
        ex.OR, ex.predicate(ex.LESS, at, index(0)), ex.predicate(ex.AT_LEAST, at, limit)
    )
    # The minimum changes no subscript. It tells how large the temporary must be.
    owners = names.declare("owner", Array(dtypes.INDEX, (None,)))
    owner = Load(owners, (ex.least(at, as_index(highest)),), dtypes.INDEX)
    claims = (
        loop.around(Assign(owner, turn)),
        loop.around(_note(repeats, ex.predicate(ex.UNEQUAL, owner, turn))),
    )
    statements = (
        Assign(highest, index(0)),
        loop.around(Assign(highest, at, ex.MAX), _note(repeats, is_outside)),
        If(ex.is_clear(repeats), Block(claims, (owners,))),
    )
    return Block(statements, (highest.array,))


def _note(flag: Load, condition: Expr) -> Assign:
    return Assign(flag, ex.cast(condition, flag.dtype), ex.MAX)


def _versions(flag: Load, test: Block, marked: Loop, loop: Loop) -> Block:
    both = If(ex.is_clear(flag), Block((marked,)), Block((loop,)))
    return Block((Assign(flag, ex.number(0, flag.dtype)), *test, both), (flag.array, *test.locals))


def _entries(loop: Loop, scope: Scope) -> list[Load]:
    """Of the tables that the loop walks and leaves alone. They exist in every iteration."""
    values = (value for each in loop.walk() for value in each.expressions)
    walked = dict.fromkeys(
        load
        for value in values
        for load in value.loads()
        if load.dtype in dtypes.SIGNED and load.array not in loop.writes
        if [each.terms for each in load.indices] == [index(loop.variable).terms]
    )
    safe = SafeLoads(loop, scope)
    return [load for load in walked if load in safe]


def _marked(loop: Loop, scope: Scope, mark: str, *entries: Load) -> Loop | None:
    """None unless its iterations are then freer than before, and free to run in any order."""
    first = entries[0].indices[0].substitute({loop.variable: loop.start})

    def with_mark(load: Load) -> Expr:
        return Apply(mark, (load, first), load.dtype) if load in entries else load

    table = entries[0].array
    marked = loop.with_blocks([_without_scalars(loop, table).replace_loads(table, with_mark)])
    after = carried(marked, scope)
    return None if after.recurrences or after == carried(loop, scope) else marked


def _without_scalars(loop: Loop, table: str) -> Block:
    """The body, where whole numbers from the table, such as the ends of a slice, are written out.
    The analysis knows nothing of a scalar's value."""
    body = loop.body
    for statement in loop.body:
        match statement:
            case Assign(Load(name, (), "int32" | "int64" as dtype), value, None) if (
                name in body.locals
                and table in value.arrays
                and value.arrays.isdisjoint(loop.writes)
                and sum(name in each.writes for each in body) == 1
            ):
                rest = Block(
                    tuple(each for each in body if name not in each.writes),
                    tuple(each for each in body.locals if each != name),
                )
                body = rest.with_value(name, ex.cast(value, dtype))
    return body
