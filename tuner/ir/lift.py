"""From an SDFG to a loop tree. Every map becomes a plain loop: what is parallel is proven later."""

import ast
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dace
from dace import SDFG, SDFGState, nodes
from dace.sdfg.state import (
    BreakBlock,
    ConditionalBlock,
    ContinueBlock,
    ControlFlowRegion,
    LoopRegion,
    ReturnBlock,
)
from dace.sdfg.type_inference import infer_expr_type
from dace.transformation.passes.analysis import loop_analysis

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.ir import dtypes, python_code
from tuner.ir import expressions as ex
from tuner.ir.dataflow import StateLifter
from tuner.ir.expressions import Expr, Index, Load, as_index, cast, index
from tuner.ir.frames import Frame, Lifting, counted, counter, dtype_of, is_downward
from tuner.ir.functions import PURE_FUNCTIONS
from tuner.ir.jumps import Jump, is_line, jumps_of
from tuner.ir.tree import Array, Assign, Block, If, Names, Program, Statement, While

_TRUE, _FALSE = ex.Literal("true", "bool"), ex.Literal("false", "bool")
#: A name of these would hide what the lowered code needs.
_RESERVED = PURE_FUNCTIONS | {"dace", "std", "tuner_runtime", "int64_t", "reduce"}


def lift(
    sdfg: SDFG,
    closed: Collection[nodes.Node] = (),
    origins: dict[object, Sequence[Statement]] | None = None,
) -> Program:
    """Raises `Illegal`, with the reason, for a program that the tree cannot hold.

    :param closed: Nodes that are treated like those that cannot be opened.
    :param origins: Is filled with the statements that each node and each loop became.
    """
    flat: frozenset[str] = frozenset()
    pinned: frozenset[str] = frozenset()
    given = sorted(sdfg.free_symbols - sdfg.arrays.keys())
    while True:
        try:
            program, found = _program(sdfg, given, flat, pinned, closed)
        except RecursionError:
            raise Illegal("the program is nested too deeply") from None
        if not found.to_pin <= pinned:
            flat, pinned = frozenset(), pinned | found.to_pin
        elif not found.reshaped <= flat:
            flat |= found.reshaped
        else:
            if origins is not None:
                origins |= found.origins
            return program


def _program(
    sdfg: SDFG,
    given: list[str],
    flat: frozenset[str],
    pinned: frozenset[str],
    closed: Collection[nodes.Node],
) -> tuple[Program, Lifting]:
    """The tree holds only if no further arrays turn out to be needed as one row, or pinned."""
    arguments = {name for name, desc in sdfg.arrays.items() if not desc.transient}
    in_shapes = {str(s) for name in arguments for s in sdfg.arrays[name].free_symbols}
    names = Names(taken={*arguments, *pinned, *given, *sdfg.constants, *_RESERVED})
    symbols: dict[str, Expr] = {}
    for name in given:
        dtype = dtype_of(sdfg.symbols.get(name))
        if dtype in _FITTING["int64"] or (dtype == "uint64" and name in in_shapes):
            symbols[name] = counter(index(name), dtype)
        else:
            names.arrays[name], symbols[name] = Array(dtype), Load(name, (), dtype)
    sizes = frozenset(name for name, value in symbols.items() if value.variables)
    shared = Lifting(names, sizes, flat, pinned, closed)
    statements = _function(Frame(sdfg, shared, ChainMap(symbols)))
    body = Block((*shared.setup, *statements))
    if any(isinstance(sdfg.arrays[name], dace.data.Scalar) for name in body.writes & arguments):
        raise Illegal("the program assigns to a scalar argument")
    strides = (stride for array in names.arrays.values() for stride in array.strides or ())
    if any(stride.arrays - arguments - symbols.keys() for stride in strides):
        raise Illegal("the program assigns to a symbol in the strides of an argument")
    _forget_unused_sizes(names, body)
    outside = {*arguments, *symbols, *pinned, *shared.holders}
    temporaries = tuple(name for name in names.arrays if name not in outside)
    return Program(replace(body, locals=temporaries), names, pinned, shared.sources), shared


def _forget_unused_sizes(names: Names, body: Block) -> None:
    """A symbol that occurs only in an argument's shape is not passed to the compiled program."""
    arguments = {name: a for name, a in names.arrays.items() if a.strides is not None}
    strides = (stride for array in arguments.values() for stride in array.strides or ())
    passed = frozenset().union(*(each.variables for each in (*body, *strides)))
    for name, array in arguments.items():
        shape = (size if size and size.variables <= passed else None for size in array.shape)
        names.arrays[name] = replace(array, shape=tuple(shape))


def _function(frame: Frame) -> list[Statement]:
    """The symbols that an SDFG assigns become scalars."""
    sdfg, before = frame.sdfg, []
    code = [*sdfg.init_code.values(), *sdfg.exit_code.values()]
    code += sdfg.global_code.values() if sdfg.parent is not None else ()
    if any(block.as_string for block in code):
        raise Illegal("the program has C++ code of its own")
    scalars: dict[str, Expr] = {}
    for name, dtype in _assigned_symbols(sdfg).items():
        scalars[name] = held = frame.names.scalar(name, dtype_of(dtype))
        if name in frame.symbols:
            before.append(Assign(held, frame.symbols[name]))
    flow = _ControlFlow(frame.with_symbols(scalars))
    return before + flow.jumping(sdfg, ReturnBlock)


def _assigned_symbols(sdfg: SDFG) -> dict[str, dace.typeclass]:
    """With the types that DaCe declares them with."""
    known = {**sdfg.symbols, **{name: desc.dtype for name, desc in sdfg.arrays.items()}}
    found = {}
    for region in sdfg.all_control_flow_regions():
        if isinstance(region, LoopRegion) and (name := region.loop_variable):
            if name not in known:
                parts = ("get_init_assignment", "get_loop_stride", "get_loop_end")
                values = [getattr(loop_analysis, part)(region) for part in parts]
                if any(value is None for value in values):
                    raise Illegal(f"the type of the loop variable {name} is not known")
                types = (infer_expr_type(value, known) for value in values)
                known[name] = dace.dtypes.result_type_of(*types)
            found[name] = known[name]
        for edge in region.dfs_edges(region.start_block) if region.nodes() else ():
            if any(name not in known for name in edge.data.assignments):
                for name, dtype in edge.data.new_symbols(sdfg, known).items():
                    known.setdefault(name, dtype)
            found |= {name: known.get(name) for name in edge.data.assignments}
    if found.keys() & sdfg.arrays.keys():
        raise Illegal("an edge assigns to an array")
    return found


class _ControlFlow:
    """A jump sets a flag, and what it would skip is put under a test of that flag."""

    def __init__(self, frame: Frame, flags: dict[type, Load] | None = None) -> None:
        self._frame, self._flags = frame, flags or {}

    def jumping(self, region: ControlFlowRegion, kind: type) -> list[Statement]:
        """A region that a jump of this kind leaves."""
        if not _is_left_by(region, kind):
            return self._region(region)
        flag = self._frame.names.scalar("has_left", "bool")
        inner = _ControlFlow(self._frame, self._flags | {kind: flag})
        return [Assign(flag, _FALSE), *inner._region(region)]

    def _region(self, region: ControlFlowRegion) -> list[Statement]:
        if not is_line(jumps := jumps_of(region)):
            return self._state_machine(jumps)
        runs: list[list[Statement]] = [[]]
        for block, (jump,) in jumps.items():
            runs[-1] += (statements := self._block(block))
            if self._set_flags(statements):
                runs.append([])
            runs[-1] += self._assignments(jump)
        rest = runs.pop()
        for run in reversed(runs):
            rest = run + self._unless_left(run, rest)
        return rest

    def _state_machine(self, jumps: Mapping[Any, list[Jump]]) -> list[Statement]:
        """For jumps that are no loops or branches. A scalar holds the number of the next block."""
        place = self._frame.names.scalar("next_block", dtypes.INDEX)
        numbers = {block: index(n) for n, block in enumerate([*jumps, None])}
        cases: list[Statement] = []
        for block, own in jumps.items():
            statements, rest = self._block(block), list[Statement]()
            for jump in reversed(own):
                taken = [*self._assignments(jump), Assign(place, numbers[jump.target])]
                if jump.condition is not None:
                    test = self._frame.value(jump.condition)
                    taken = [If(test, Block(tuple(taken)), Block(tuple(rest)))]
                rest = taken
            is_next = ex.predicate(ex.EQUAL, place, numbers[block])
            cases.append(If(is_next, Block((*statements, *self._unless_left(statements, rest)))))
        goes_on = self._has_not_left(cases, ex.predicate(ex.UNEQUAL, place, numbers[None]))
        return [Assign(place, index(0)), While(goes_on, Block(tuple(cases)))]

    def _assignments(self, jump: Jump) -> list[Statement]:
        return [self._assign(n, self._frame.value(code)) for n, code in jump.assignments.items()]

    def _set_flags(self, statements: list[Statement]) -> list[Load]:
        written = Block(tuple(statements)).writes
        return [flag for flag in self._flags.values() if flag.array in written]

    def _has_not_left(self, statements: list[Statement], condition: Expr) -> Expr:
        for flag in self._set_flags(statements):
            stays = ex.predicate(ex.NOT, flag)
            condition = stays if condition is _TRUE else ex.predicate(ex.AND, stays, condition)
        return condition

    def _unless_left(self, earlier: list[Statement], rest: list[Statement]) -> list[Statement]:
        condition = self._has_not_left(earlier, _TRUE)
        return [If(condition, Block(tuple(rest)))] if rest and condition is not _TRUE else rest

    def _assign(self, name: str, value: Expr) -> Statement:
        target = self._frame.symbols.get(name)
        if not isinstance(target, Load):
            raise Illegal(f"`{name}` cannot be assigned here")
        return Assign(target, cast(value, target.dtype))

    def _block(self, block: Any) -> list[Statement]:
        if isinstance(block, SDFGState):
            return StateLifter(block, _function).lift(self._frame)
        if isinstance(block, BreakBlock | ContinueBlock | ReturnBlock):
            if type(block) not in self._flags:
                raise Illegal(f"{block.label} jumps out of a loop, but is in none")
            return [Assign(self._flags[type(block)], _TRUE)]
        if isinstance(block, LoopRegion):
            statements = self._counted(block) or self._while(block)
            self._frame.shared.note_source(block, statements, Region(block).source_lines())
            return statements
        if isinstance(block, ConditionalBlock):
            rest: list[Statement] = []
            branches = [(condition, self._region(body)) for condition, body in block.branches]
            for condition, body in reversed(branches):
                if condition is not None:
                    test = self._frame.value(condition.as_string)
                    body = [If(test, Block(tuple(body)), Block(tuple(rest)))]
                rest = body
            return rest
        return self._region(block)

    def _counted(self, region: LoopRegion) -> list[Statement]:
        """A `for` loop over whole numbers, or nothing if it is another loop or holds a call."""
        frame, name = self._frame, region.loop_variable
        held = frame.symbols.get(name)
        is_left = any(_is_left_by(region, kind) for kind in (BreakBlock, ReturnBlock))
        if not isinstance(held, Load) or region.inverted or is_left:
            return []
        match _statements(region.init_statement), _statements(region.update_statement):
            case [[(initial, start)], [(updated, update)]] if initial == updated == name:
                test = python_code.expression(region.loop_condition.as_string)
            case _:
                return []
        match test:
            case ast.Compare(ast.Name(compared), [sign], [end]) if compared == name:
                first, bound = frame.value(start), frame.value(end)
            case _:
                return []
        here = index("the counter")
        step = as_index(frame.with_symbols({name: here}).value(update)) - here
        inside = {ast.Gt: 1, ast.GtE: 0} if is_downward(step) else {ast.Lt: -1, ast.LtE: 0}
        if step == index(0) or type(sign) not in inside or not _is_plain(step, here):
            return []
        if step.terms:
            if frame.value(update).dtype != held.dtype:
                return []
            # With a smaller step the loop runs for ever, or not at all.
            step = ex.greatest(step, index(1))
        if isinstance(sign, ast.Lt) and _is_whole_power(bound) and _is_natural_literal(first):
            # A negative exponent gives a fraction, which still lets the counter take the value 0.
            is_positive = ex.predicate(ex.GREATER, bound, ex.number(0, "float64"))
            bound = ex.greatest(as_index(bound), ex.least(as_index(is_positive), index(1)))
        if not {first.dtype, bound.dtype} <= set(_FITTING.get(held.dtype, ())):
            if not _is_unsigned_count(held.dtype, first, bound, step):
                return []
            if bound.dtype in dtypes.SIGNED and as_index(bound).terms:
                bound = cast(bound, dtypes.promoted(held.dtype, bound.dtype) or held.dtype)
        if name in _reassigned(region) or held.array in first.arrays | bound.arrays:
            return []
        last = as_index(bound) + inside[type(sign)]
        loop, value = counted(frame.names.fresh(name), as_index(first), last, step)
        if step.terms:
            # The usual count adds the step to the bound, which may overflow.
            gap = last - as_index(first)
            loop = replace(loop, stop=ex.least(gap, ex.quotient(gap, step)) + 1)
        inner = _ControlFlow(frame.with_symbols({name: counter(value, held.dtype)}), self._flags)
        body = Block(tuple(inner.jumping(region, ContinueBlock)))
        if (first.arrays | bound.arrays | step.arrays) & body.writes or body.has_calls:
            return []
        final = value.substitute({loop.variable: ex.greatest(loop.start, loop.stop)})
        return [replace(loop, body=body), Assign(held, cast(final, held.dtype))]

    def _while(self, region: LoopRegion) -> list[Statement]:
        if region.inverted and _is_left_by(region, ContinueBlock):
            raise Illegal("a loop with a `continue` tests its condition after its body")
        frame, flags, before = self._frame, dict(self._flags), []
        if _is_left_by(region, BreakBlock):
            flags[BreakBlock] = frame.names.scalar("has_left", "bool")
            before.append(Assign(flags[BreakBlock], _FALSE))
        inner = _ControlFlow(frame, flags)
        start, update = (
            [self._assign(name, frame.value(value)) for name, value in _statements(code)]
            for code in (region.init_statement, region.update_statement)
        )
        body = inner.jumping(region, ContinueBlock)
        condition = frame.value(region.loop_condition.as_string)
        if region.inverted:
            goes_on = frame.names.scalar("goes_on", "bool")
            test = Assign(goes_on, cast(condition, "bool"))
            is_early = region.update_before_condition
            update = [*update, test] if is_early else [test, If(goes_on, Block(tuple(update)))]
            start, condition = [*start, Assign(goes_on, _TRUE)], goes_on
        turn = Block((*body, *inner._unless_left(body, update)))
        return [*before, *start, While(inner._has_not_left(body, condition), turn)]


#: The types of the bounds that a counter of each type is compared with as a whole number.
_FITTING = {"int32": dtypes.SIGNED, "int64": (*dtypes.SIGNED, "uint8", "uint16", "uint32")}


def _is_plain(step: Index, here: Index) -> bool:
    """Whether a step is signed arithmetic on other scalars, which can be done before the loop."""
    return here.variables.isdisjoint(step.variables) and all(
        part.dtype in dtypes.SIGNED
        and not (isinstance(part, Load) and part.indices)
        and not (isinstance(part, ex.Apply) and part.operation != ex.MULTIPLY)
        for part in step.parts()
    )


def _is_whole_power(value: Expr) -> bool:
    """DaCe makes a floating-point number of `2 ** k`."""
    is_power = isinstance(value, ex.Apply) and value.operation == ex.POWER
    return is_power and all(operand.dtype in dtypes.SIGNED for operand in value.operands)


def _is_natural_literal(value: Expr) -> bool:
    whole = as_index(value)
    return value.dtype in dtypes.INTEGERS and not whole.terms and whole.constant >= 0


def _is_unsigned_count(dtype: str, first: Expr, bound: Expr, step: Index) -> bool:
    """Whether a loop that mixes in unsigned types still counts up to its bound, if it ends."""
    is_natural = first.dtype in ("uint8", "uint16") or (
        first.dtype == "uint32" and dtype != "int32"
    )
    is_natural |= _is_natural_literal(first)
    is_whole = dtype in (*_FITTING, "uint32", "uint64") and bound.dtype in dtypes.INTEGERS
    return is_natural and is_whole and step == index(1) and not is_downward(as_index(bound))


def _is_left_by(region: Any, jump: type) -> bool:
    """A `break` or `continue` in an inner loop stays within that loop."""
    inner = (
        block
        for block in region.nodes()
        if isinstance(block, ControlFlowRegion | ConditionalBlock)
        and (jump is ReturnBlock or not isinstance(block, LoopRegion))
    )
    is_here = any(isinstance(block, jump) for block in region.nodes())
    return is_here or any(_is_left_by(block, jump) for block in inner)


def _reassigned(loop: LoopRegion) -> set[str]:
    names = {name for edge in loop.all_interstate_edges() for name in edge.data.assignments}
    inner = (r for r in loop.all_control_flow_regions() if isinstance(r, LoopRegion))
    return names | {region.loop_variable for region in inner if region is not loop}


def _statements(code: Any) -> list[tuple[str, ast.expr]]:
    """The assignments in a loop's header."""
    found = []
    for statement in python_code.parse(code.as_string) if code else ():
        match statement:
            case ast.Assign([ast.Name(name)], value):
                found.append((name, value))
            case ast.AugAssign(ast.Name(name) as target, operator, value):
                found.append((name, ast.BinOp(target, operator, value)))
            case _:
                raise Illegal(f"a loop's header has `{ast.unparse(statement)}`")
    return found
