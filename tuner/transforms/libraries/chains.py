"""Seeing one sum of products in a nest, and in the earlier sums that only it reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tuner.analysis.accesses import may_trap
from tuner.analysis.privacy import is_written_first
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Index, Load, index
from tuner.ir.products import factors_of
from tuner.ir.tree import Assign, Block, Loop, Schedule, Scope, Statement, nested


@dataclass
class ProductChain:
    """The product of the factors, for each point of the loops. It is summed over those of their
    variables that are not `kept`."""

    #: The last nest's own loops, and its statement.
    nest: list[Loop]
    assign: Assign
    #: The element of an earlier sum that the chain gives, or None if it gives the nest's own sum.
    element: Load | None
    loops: list[Loop]
    factors: list[Expr] = field(default_factory=list)
    #: For each temporary that it goes through, the positions of the nests that clear and fill it.
    absorbed: dict[str, Sequence[int]] = field(default_factory=dict)

    @property
    def earlier(self) -> list[int]:
        return sorted(at for positions in self.absorbed.values() for at in positions)

    @property
    def result(self) -> Load:
        return self.element or self.assign.target

    @property
    def kept(self) -> list[Loop]:
        return self.loops_of(self.result)

    def loops_of(self, *values: Expr) -> list[Loop]:
        return [e for e in self.loops if any(e.variable in value.variables for value in values)]


def chain_at(block: Block, position: int, scope: Scope) -> ProductChain:
    """Of the nest there. It is a sum, or reads only a part of one, such as its diagonal."""
    nest, assign = _box(block.statements[position])
    part = None if assign.operator == ex.ADD else _part_read(nest, assign, block)
    value = part or assign.value
    loops = [loop for loop in nest if not part or loop.variable in part.variables]
    chain = ProductChain(nest, assign, part, loops)
    if value.dtype not in dtypes.FLOATS or value.dtype != chain.result.dtype:
        raise Illegal("only sums of real numbers are regrouped")
    _add_factors(chain, value, block, position, scope)
    if part and not chain.absorbed:
        raise Illegal("the nest reads no sum that is made for it alone")
    written = Block(block.statements[min([*chain.earlier, position]) : position + 1]).writes
    inputs = Block(tuple(block.statements[at] for at in chain.earlier)).reads - set(chain.absorbed)
    if written & inputs.union(*(each.arrays for each in (*chain.factors, *chain.result.indices))):
        raise Illegal("a factor or a range changes while the sums are made")
    if len(chain.loops_of(*chain.factors)) < len(chain.loops):
        raise Illegal("no factor moves with one of the loops")
    return chain


def _box(statement: Statement) -> tuple[list[Loop], Assign]:
    """The loops around a single assignment, whose ranges are independent of each other."""
    is_loop = isinstance(statement, Loop) and statement.schedule is Schedule.SERIAL
    nest = statement.nest if isinstance(statement, Loop) and is_loop else []
    own = {loop.variable for loop in nest}
    bounds = (bound for loop in nest for bound in loop.expressions)
    if nest and not any(own & bound.variables or may_trap(bound) for bound in bounds):
        match nest[-1].body:
            case Block((Assign() as assign,), ()):
                return nest, assign
    raise Illegal("the nest is not a box around one statement")


def _part_read(nest: list[Loop], assign: Assign, block: Block) -> Load:
    """An element of a temporary with more dimensions than it has counters."""
    is_certain = not any(
        isinstance(each, ex.Apply) and each.operation in ex.LAZY for each in assign.value.parts()
    )
    own = {loop.variable for loop in nest}
    for load in assign.value.loads() if is_certain else ():
        if load.array in block.locals and len(own & load.variables) < len(load.indices):
            return load
    raise Illegal("the nest is no sum, and reads no part of one")


def _add_factors(chain: ProductChain, value: Expr, block: Block, reader: int, scope: Scope) -> None:
    for factor in factors_of(value):
        if not isinstance(factor, Load) or not _is_sum_for(factor, block, reader, scope):
            chain.factors.append(factor)
            continue
        clear, fill, _ = block.positions[factor.array]
        nest, assign = _box(block.statements[fill])
        values = _counters_at(nest, assign.target, factor)
        for loop in (loop for loop in nest if loop.variable not in values):
            chain.loops.append(replace(loop, variable=scope.names.fresh(loop.variable)))
            values[loop.variable] = index(chain.loops[-1].variable)
        chain.absorbed[factor.array] = clear, fill
        _add_factors(chain, assign.value.substitute(values), block, fill, scope)


def _is_sum_for(element: Load, block: Block, reader: int, scope: Scope) -> bool:
    """Whether a temporary is cleared by one nest, summed into by the next that uses it, and then
    read only as this element."""
    name = element.array
    if name not in block.locals or block.positions[name][2:] != [reader]:
        return False
    clear, fill, read = (block.statements[at] for at in block.positions[name])
    try:
        (_, zero), (nest, add), (_, use) = _box(clear), _box(fill), _box(read)
    except Illegal:
        return False
    if zero.target.array != name or zero.operator or not _is_zero(zero.value):
        return False
    if add.target.array != name or add.operator != ex.ADD or name in fill.reads:
        return False
    uses = sum(load.array == name for each in use.expressions for load in each.loads())
    counters = _counters_at(nest, add.target, element)
    if uses > 1 or add.value.dtype != element.dtype or len(counters) < len(element.indices):
        return False
    # An element that either nest leaves out would hold something else than the sum.
    kept = (loop for loop in nest if loop.variable in counters)
    filled = nested(kept, Block((replace(add, operator=None),)))
    return all(is_written_first(Block((*each, read)), name, scope) for each in ([clear], filled))


def _counters_at(nest: list[Loop], target: Load, element: Load) -> dict[str, Index]:
    """The values at which the nest writes the element, for each counter that is a subscript."""
    own, values = {loop.variable for loop in nest}, {}
    for written, wanted in zip(target.indices, element.indices, strict=True):
        match sorted(own & written.variables):
            case [counter] if written.factor(counter) == 1 and not written.arrays:
                values[counter] = wanted - written + index(counter)
    return values


def _is_zero(value: Expr) -> bool:
    if isinstance(value, ex.Cast):
        return _is_zero(value.value)
    return isinstance(value, ex.Literal) and value.text in ("0", "0.0")
