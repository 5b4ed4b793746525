"""From a loop tree back to an SDFG that stock DaCe compiles.

All that stands between two calls becomes one C++ tasklet. Only the loops and branches around calls
become DaCe's own.
"""

import collections
import copy
import itertools
import math
from collections.abc import Set
from typing import Any

import dace
from dace import SDFG, AllocationLifetime, SDFGState, StorageType
from dace.properties import CodeBlock
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion, LoopRegion

from tuner import dace_quirks
from tuner.cutouts.nesting import call_copy
from tuner.cutouts.usage import is_short_lived
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.cpp import row_strides, shape_of
from tuner.ir.cpu import CpuFunction
from tuner.ir.cuda_host import HostFunction
from tuner.ir.embedding import embed, mark_as_set, require_no_macros
from tuner.ir.expressions import Apply, Expr, Index, Load, Variable
from tuner.ir.paths import rewrite_blocks
from tuner.ir.tree import Assign, Block, Call, If, Names, Program, Scope, Statement, While
from tuner.ir.zero_factors import IN_THE_TREE, ZeroFactors

_SYMPY = {ex.MULTIPLY: "({0} * {1})", ex.MIN: "Min({0}, {1})", ex.MAX: "Max({0}, {1})"}
_SYMPY[ex.DIVIDE] = "int_floor({0}, {1})"
#: A smaller temporary of constant size stays within the tasklet, on the stack.
_SMALL = 512


def lower(program: Program, original: SDFG, symbols: set[str] | None = None) -> SDFG:
    """A new SDFG with the signature of `original`, from which the tree was lifted.

    The program's outermost temporaries become transients, so that they can be kept between calls.

    :param symbols: Those that `original` takes as arguments, which are slow to find out.
    """
    symbols = dace_quirks.argument_symbols(original) if symbols is None else symbols
    program = program if program.is_on_gpu else _with_zeros_guarded(program)
    lowering = _Lowering(program, original, sorted(symbols - original.arrays.keys()))
    lowering.fill(lowering.sdfg, _with_flags(program.body, lowering.names))
    require_no_macros(lowering.sdfg)
    _keep_across_iterations(lowering.sdfg)
    lowering.sdfg.reset_cfg_list()
    return lowering.sdfg


def _with_zeros_guarded(program: Program) -> Program:
    zeros = ZeroFactors(program.body, IN_THE_TREE)

    def within(block: Block, scope: Scope) -> Block:
        return Block(tuple(map(zeros.guarded, block)), block.locals)

    return rewrite_blocks(program, within, inner_first=True)


class _Lowering:
    def __init__(self, program: Program, original: SDFG, arguments: list[str]) -> None:
        self.sdfg, self.names = with_signature(original, arguments), program.names.copy()
        self._original, self._arguments, self._on_gpu = original, arguments, program.is_on_gpu
        self._has_calls = program.body.has_calls
        self._storage = StorageType.GPU_Global if program.is_on_gpu else StorageType.Default
        self._strides = {
            n: a.strides for n, a in self.names.arrays.items() if a.strides is not None
        }
        for name in sorted(program.pinned):
            self.sdfg.add_datadesc(name, desc := original.arrays[name].clone())
            if program.is_on_gpu and isinstance(desc, dace.data.Array):
                desc.storage = self._storage
        #: The arrays that may hold a value at the place that was reached.
        self._defined = {name for name, desc in self.sdfg.arrays.items() if not desc.transient}

    def fill(self, region: ControlFlowRegion, block: Block) -> None:
        parts = _parts(block)
        users = collections.Counter(name for part in parts for name in part.positions)
        for name in filter(users.__contains__, block.locals):
            is_shared = users[name] > 1 or any(p.has_calls and name in p.positions for p in parts)
            self._declare(block, name, is_shared)
        lasting = (name for name, desc in self.sdfg.arrays.items() if not is_short_lived(desc))
        last = self._define(region, None, {*lasting})
        for part in parts:
            own = (n for n in block.locals if n in part.positions and n not in self.sdfg.arrays)
            last = self._add(region, last, Block(part.statements, tuple(own)))
            self._defined |= part.writes

    def _define(self, region: ControlFlowRegion, last: Any, names: Set[str]) -> Any:
        """For transients that may hold a value of an earlier iteration or call of the program."""
        if new := sorted(names - self._defined):
            last = _append(region, last, SDFGState("may_be_set", self.sdfg))
            mark_as_set(last, new)
            self._defined.update(new)
        return last

    def _declare(self, block: Block, name: str, is_shared: bool) -> None:
        """A temporary becomes a transient if it is large, or is used on both sides of a call."""
        array = self.names.arrays[name]
        shape = [ex.greatest(size, ex.index(1)) for size in shape_of(block, name, self.names)]
        total = math.prod(shape, start=ex.index(1))
        # On a GPU the tasklet keeps its own memory between calls, at any size.
        is_large = not self._on_gpu and (total.terms or total.constant > _SMALL)
        if not shape and is_shared:
            if name not in self.sdfg.arrays:  # Loops in different blocks can share a counter.
                self.sdfg.add_scalar(name, dtypes.typeclass(array.dtype), transient=True)
        elif (is_shared or is_large) and (size := _sympy(total)):
            typed = {s: dace.symbol(s, self._original.symbols[s]) for s in total.variables}
            length = dace.symbolic.pystr_to_symbolic(size, typed)
            self.sdfg.add_transient(name, [length], dtypes.typeclass(array.dtype), self._storage)
            self._strides[name] = row_strides(shape)
        elif is_shared:
            raise Illegal(f"{name} is used on both sides of a call, and its size varies")

    def _add(self, region: ControlFlowRegion, last: Any, part: Block) -> Any:
        """Returns the new last block of the region."""
        match part.statements:
            case (Call() as call,):
                return self._call(region, last, call)
            case (While(Load(flag), body),) if part.has_calls:
                last = self._define(region, last, body.writes & self.sdfg.arrays.keys())
                loop = _append(region, last, LoopRegion("around_calls", flag))
                self.fill(loop, body)
                return loop
            case (If(Load(flag), then, otherwise),) if part.has_calls:
                choice = _append(region, last, ConditionalBlock("around_calls"))
                for test, block in ((CodeBlock(flag), then), (None, otherwise)):
                    branch = ControlFlowRegion(f"{choice.label}_{len(choice.branches)}", self.sdfg)
                    choice.add_branch(test, branch)
                    self.fill(branch, block)
                return choice
        # What is left are the scalars that calls and the conditions around them read.
        for name in sorted(part.writes - part.declared - self.sdfg.arrays.keys()):
            dtype = dtypes.typeclass(self.names.arrays[name].dtype)
            self.sdfg.add_scalar(name, dtype, transient=True)
        state = _append(region, last, SDFGState("loop_tree", self.sdfg))
        function: CpuFunction | HostFunction = CpuFunction(self.names, dict(self._strides))
        if self._on_gpu:
            function = HostFunction(self.names, function.strides, waits=self._has_calls)
        embed(state, function, part, self._arguments, self._defined)
        return state

    def _call(self, region: ControlFlowRegion, last: Any, call: Call) -> SDFGState:
        symbols = {name: self.names.fresh(name) for name in call.symbols}
        for name, outer in symbols.items():
            self.sdfg.add_symbol(outer, call.sdfg.symbols[name])
        values = {symbols[name]: scalar for name, scalar in call.symbols.items()}
        state = _append(region, last, SDFGState("call", self.sdfg), values)
        inner = dace_quirks.clone(call.sdfg)
        inner.name = f"{self.sdfg.name}_{self.names.fresh('closed')}"
        unset = call.outputs - self._defined
        call_copy(state, inner, symbols=symbols, unset=unset, is_only_copy=True)
        return state


def _with_flags(block: Block, names: Names) -> Block:
    """The condition of each loop and branch around a call is computed into a scalar first."""
    statements: list[Statement] = []
    for statement in block:
        if isinstance(statement, While | If) and statement.has_calls:
            test = Assign(names.scalar("holds", "bool"), ex.cast(statement.condition, "bool"))
            inner = [_with_flags(each, names) for each in statement.blocks]
            if isinstance(statement, While):
                statements += [test, While(test.target, Block((*inner[0], test), inner[0].locals))]
            else:
                statements += [test, If(test.target, *inner)]
        else:
            statements.append(statement)
    return Block(tuple(statements), block.locals)


def _parts(block: Block) -> list[Block]:
    """Each statement with a call alone, and what stands between them together."""
    parts: list[Block] = []
    for has_calls, group in itertools.groupby(block, lambda statement: statement.has_calls):
        run = tuple(group)
        parts += [Block((each,)) for each in run] if has_calls else [Block(run)]
    return parts or [Block()]


def _append(region: Any, last: Any, block: Any, assignments: dict[str, str] | None = None) -> Any:
    if last is None and assignments:
        last = _append(region, None, SDFGState("before_call", region.sdfg))
    region.add_node(block, is_start_block=last is None, ensure_unique_name=True)
    if last is not None:
        region.add_edge(last, block, dace.InterstateEdge(assignments=assignments))
    return block


def _keep_across_iterations(sdfg: SDFG) -> None:
    """DaCe allocates a transient that only one state uses each time that the state runs."""
    users = collections.defaultdict(set)
    for state in sdfg.states():
        for node in state.data_nodes():
            users[node.data].add(state)
    for name, (state, *others) in users.items():
        desc, is_repeated = sdfg.arrays[name], not others and state.parent_graph is not sdfg
        if desc.transient and is_short_lived(desc):
            desc.lifetime = AllocationLifetime.SDFG if is_repeated else AllocationLifetime.Scope


def with_signature(original: SDFG, symbols: list[str]) -> SDFG:
    sdfg = SDFG(original.name)
    sdfg.arg_names = list(original.arg_names)
    sdfg.logical_groups = list(original.logical_groups)
    sdfg.global_code = copy.deepcopy(original.global_code)
    for name in symbols:
        sdfg.add_symbol(name, original.symbols[name])
    for name, desc in original.arrays.items():
        if not desc.transient:
            sdfg.add_datadesc(name, desc.clone())
    for name in sorted(sdfg.symbols.keys() & original.constants_prop.keys()):
        desc, value = original.constants_prop[name]
        sdfg.add_constant(name, value, desc.clone())
    return sdfg


def _sympy(value: Expr) -> str | None:
    """A size in the program's symbols, or `None` if it needs more than those."""
    inner = [_sympy(operand) for operand in value.operands]
    if None in inner:
        return None
    match value:
        case Variable(name):
            return name
        case Index(terms, constant):
            parts = (
                f"{factor} * {term} + " for term, (_, factor) in zip(inner, terms, strict=True)
            )
            return f"({''.join(parts)}{constant})"
        case Apply(operation) if operation in _SYMPY:
            return _SYMPY[operation].format(*inner)
    return None
