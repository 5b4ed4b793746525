"""Computing a temporary where it is read, so that it is never stored."""

from dataclasses import dataclass, replace

from tuner.analysis.accesses import Access, accesses, may_trap
from tuner.analysis.cost import operations
from tuner.analysis.dependences import may_be_overwritten
from tuner.analysis.privacy import is_written_first
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Load, index
from tuner.ir.tree import Array, Assign, Block, If, Loop, Schedule, Scope, Statement, While, nested

#: No expression grows past this many operations.
_LARGEST = 300
#: How many operations may be repeated, for each further read of a temporary, when recomputing.
_RECOMPUTED = 12


@dataclass(frozen=True)
class _Producer:
    """A nest that assigns each element of a temporary once."""

    loops: list[Loop]
    assign: Assign

    @staticmethod
    def of(statement: Statement, name: str) -> "_Producer | None":
        loops = statement.nest if isinstance(statement, Loop) else []
        body = loops[-1].body if loops else Block((statement,))
        match body:
            case Block((Assign(Load(array), _, None) as assign,), ()) if array == name:
                own = {loop.variable for loop in loops}
                used = [sorted(own & i.variables) for i in assign.target.indices]
                pairs = zip(used, assign.target.indices, strict=True)
                is_unit = all(i.factor(v) in (1, -1) for each, i in pairs for v in each)
                is_once = sorted(each for each in used if each) == [[v] for v in sorted(own)]
                if is_unit and is_once and name not in assign.reads:
                    return _Producer(loops, assign)
        return None

    def value_at(self, element: Load) -> Expr:
        values: dict[str, Index] = {}
        for written, wanted in zip(self.assign.target.indices, element.indices, strict=True):
            for variable in written.variables & {loop.variable for loop in self.loops}:
                sign = written.factor(variable) or 1
                values[variable] = (wanted - written) * sign + index(variable)
        return self.assign.value.substitute(values)


def inline(block: Block, scope: Scope, *, recompute: int = 0) -> Block:
    """The temporary has one writer, which writes all that is read, and whose inputs are unchanged
    wherever it is read. It must be read once, or cost next to nothing, or be cheap and have no
    more than `recompute` reads.

        for i in 0:N:
            t[i] = a[i] * 2         ->      for i in 0:N:
        for i in 0:N:                           b[i] = (a[i] * 2) + 1
            b[i] = t[i] + 1
    """
    slots = [[statement] for statement in block]
    kept = list(block.locals)
    for name, users in sorted(block.users().items(), key=lambda item: item[1]):
        if len(users) < 2 or len(slots[users[0]]) != 1:
            continue
        (first,) = slots[users[0]]
        later = Block(tuple(s for slot in slots[users[0] + 1 : users[-1] + 1] for s in slot))
        producer = _Producer.of(first, name)
        if producer is None or name in later.writes:
            continue
        reads = accesses(later, name)
        if not _pays(producer, reads, later, recompute):
            continue
        if not is_written_first(Block((first, *later)), name, scope):
            continue
        if stale := _overwritten(producer, name, later, scope):
            if copies := _snapshots(producer, stale, reads, scope):
                slots[users[0]] = list(copies)
                kept += copies.locals
            continue
        slots[users[0]] = []
        kept.remove(name)
        for position in users[1:]:
            slots[position] = [s.replace_loads(name, producer.value_at) for s in slots[position]]
    return Block(tuple(statement for slot in slots for statement in slot), tuple(kept))


def _pays(producer: _Producer, reads: list[Access], later: Block, recompute: int) -> bool:
    value, name = producer.assign.value, producer.assign.target.array
    users = [s for outer in later if name in outer.arrays for s in outer.walk()]
    values = [e for s in users for e in s.expressions if name in e.arrays]
    uses = sum(load.array == name for each in values for load in each.loads())
    if any(each.operations + uses * value.operations > _LARGEST for each in values):
        return False
    # A scalar outside a loop saves the loop a load that the compiler may not dare to move.
    loops = (s for s in users if s.has_loops and name in s.reads)
    if not producer.loops and any(loop.writes & value.arrays for loop in loops):
        return False
    cost, is_plain = operations(value), _is_plain(value)
    if len(reads) == 1 and not _is_repeated(reads[0]):
        return True
    elements = {load for load in value.loads() if load.indices}
    if cost == 0 or (is_plain and len(elements) <= 1 and cost <= 2 and len(reads) == 1):
        return True
    if not producer.loops:
        return value.dtype in ("int32", "int64") and is_plain and cost <= 4
    is_stencil = all(not _is_repeated(read) or read.element.arrays != {name} for read in reads)
    return is_stencil and cost <= _RECOMPUTED and len(reads) <= recompute


def _is_plain(value: Expr) -> bool:
    cheap = (ex.ADD, ex.SUBTRACT, ex.MULTIPLY, ex.NEGATE)
    return all(part.operation in cheap for part in value.parts() if isinstance(part, Apply))


def _is_unconditional(value: Expr) -> bool:
    return not any(part.operation in ex.LAZY for part in value.parts() if isinstance(part, Apply))


def _is_repeated(read: Access) -> bool:
    """Whether an element may be read more than once."""
    if any(isinstance(statement, While) for statement, _ in read.around):
        return True
    own = [loop.variable for loop in read.loops]
    moving = [i for i in read.element.indices if any(i.factor(v) for v in own)]
    return len(moving) < len(own) or not read.element.variables.issuperset(own)


def _overwritten(producer: _Producer, name: str, later: Block, scope: Scope) -> list[Load]:
    """The producer's inputs that may have changed by the time its value is wanted."""
    assign = producer.assign
    loads = dict.fromkeys([*assign.target.loads(), *assign.value.loads()])
    changed = [load for load in loads if load.array in later.writes]
    if assign.target.arrays & later.writes:
        return changed
    return [load for load in changed if _is_stale(producer, load, name, later, scope)]


def _is_stale(producer: _Producer, load: Load, name: str, later: Block, scope: Scope) -> bool:
    # Under another name, this read can be told from those that are there already.
    probe = replace(load, array=f"{load.array}'")
    # With its element beside it, no two of these cancel in a subscript.
    value = Apply(ex.SELECT, (producer.assign.target, probe, probe), probe.dtype)
    marked = replace(producer, assign=replace(producer.assign, value=value))
    trial = later.replace_loads(name, marked.value_at)
    loops = (s for outer in trial for s in outer.walk() if isinstance(s, Loop))
    for loop in (loop for loop in loops if load.array in loop.writes):
        # A loop that is not serial may run a later write before the read.
        watched = loop.expressions if loop.schedule is Schedule.SERIAL else (loop,)
        if any(probe.array in each.arrays for each in watched):
            return True
    writes = [access for access in accesses(trial, load.array) if access.is_write]
    varying = later.writes | {probe.array}
    return may_be_overwritten(accesses(trial, probe.array), writes, scope, varying)


def _snapshots(
    producer: _Producer, loads: list[Load], reads: list[Access], scope: Scope
) -> Block | None:
    """Where the inputs that change are mere rows or columns, copy those in place of the result."""
    value, loops = producer.assign.value, producer.loops
    own = {loop.variable for loop in loops}
    is_box = all(own.isdisjoint(bound.variables) for loop in loops for bound in loop.expressions)
    if len(reads) > 1 or not is_box or not _is_unconditional(value):
        return None
    if len(producer.assign.target.arrays) > 1:
        return None
    if any(may_trap(bound) for loop in loops[1:] for bound in loop.expressions):
        return None
    if any(load.variables >= own or len(load.arrays) > 1 or not load.indices for load in loads):
        return None
    copies: list[Statement] = []
    held = {}
    for load in loads:
        used = [loop for loop in loops if loop.variable in load.variables]
        name = scope.names.declare(load.array, Array(load.dtype, (None,) * len(used)))
        held[load] = Load(name, tuple(index(e.variable) - e.start for e in used), load.dtype)
        copy = nested(used, Block((Assign(held[load], load),)))
        for loop in (loop for loop in loops if loop not in used):
            if loop.count.terms or loop.count.constant <= 0:
                copy = Block((If(ex.predicate(ex.LESS, loop.start, loop.stop), copy),))
        copies += copy
    for array in sorted({load.array for load in loads}):
        value = value.replace_loads(array, lambda load: held.get(load, load))
    rest = nested(loops, Block((replace(producer.assign, value=value),)))
    return Block((*copies, *rest), tuple(load.array for load in held.values()))
