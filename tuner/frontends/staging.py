"""From a function and an example call to an SDFG, in as many attempts as its plans need."""

import ast
import contextlib
import functools
import math
import re
import types
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import dace
import numpy as np
from dace import SDFG

from tuner import signature
from tuner.frontends import library, syntax  # noqa: F401
from tuner.frontends.allocation import allocated_sizes
from tuner.frontends.bounds import Bounds
from tuner.frontends.loop_statements import Interpreter
from tuner.frontends.outside import Outside
from tuner.frontends.plans import Plans, StageAgain
from tuner.frontends.pruning import pruned
from tuner.frontends.results import Results, Unreturnable
from tuner.frontends.scopes import closure_of
from tuner.frontends.spelling import as_python
from tuner.frontends.trace import Trace, current
from tuner.frontends.trace_statements import Break, Let, LibraryCall
from tuner.frontends.values import Aliased, Refusal, SizeMismatch, Storage
from tuner.frontends.writer import GraphWriter, descriptor
from tuner.ir.expressions import Index, Variable, index
from tuner.ir.tree import Assign, Block, Loop, Schedule

_MOST_ATTEMPTS = 400

#: Under DaCe's flags GCC turns `0 - x` into `-x`. The pragma takes that back for the code after it,
#: so the operators of the headers before it are replaced.
_SIGNED_ZEROS = """
#if defined(__GNUC__) && !defined(__clang__) && !defined(__NVCOMPILER) && !defined(TUNER_SIGNED)
#pragma GCC optimize("signed-zeros")
#define TUNER_SIGNED(Z, sign) \\
    static inline Z operator sign(const Z &a, const Z &b) { \\
        return {a.real() sign b.real(), a.imag() sign b.imag()}; \\
    }
TUNER_SIGNED(dace::complex64, +) TUNER_SIGNED(dace::complex128, +)
TUNER_SIGNED(dace::complex64, -) TUNER_SIGNED(dace::complex128, -)
#endif
"""


@dataclass
class Staged:
    outside: Outside
    results: Results
    #: Python text for what is returned, and for the exception of each status.
    returned: str
    raised: list[str]
    body: Block
    #: The arrays and variables that the body uses.
    used: set[str]

    @property
    def trace(self) -> Trace:
        return self.outside.trace

    @functools.cached_property
    def sizes(self) -> dict[str, tuple[Index, ...]]:
        """With which each array is allocated."""
        return allocated_sizes(self.trace, self.body)

    @property
    def arguments(self) -> list[Storage]:
        return [
            each for each in self.trace.storages.values() if each.path and each.name in self.used
        ]

    @property
    def written(self) -> list[Storage]:
        return [each for each in self.arguments if each in self.trace.written]

    @property
    def has_library_calls(self) -> bool:
        return any(isinstance(each, LibraryCall) for top in self.body for each in top.walk())

    @property
    def temporary_bytes(self) -> list[str]:
        """For the temporaries that the arguments' sizes do not bound, as Python expressions."""
        trace = self.trace
        known = {frozenset(size.variables for size in each.sizes) for each in self.arguments}
        shapes = {
            (self.sizes[each.name], each.dtype)
            for each in trace.storages.values()
            if each.name in self.used and each.sizes
        }
        return sorted(
            as_python(math.prod(sizes, start=index(np.dtype(dtype).itemsize)))
            for sizes, dtype in shapes
            if all(map(trace.bounds.is_given, sizes))
            and (
                len({n.variables for n in sizes}) < len(sizes)
                or not any({n.variables for n in sizes} <= own for own in known)
            )
        )

    @property
    def output_names(self) -> dict[str, str]:
        outputs = self.results.outputs
        return {
            s.name: f"__return_{n}" if len(outputs) > 1 else "__return"
            for n, s in enumerate(outputs)
        }

    def to_sdfg(self, name: str, given: dict[str, Any] | None = None) -> SDFG:
        """`given` has descriptors for arguments, which the SDFG takes even if they are unused."""
        trace, names = self.trace, self.output_names
        sdfg = SDFG(re.sub(r"\W", "_", name, flags=re.ASCII))
        sdfg.using_explicit_control_flow = True
        inner = (each for statement in self.body for each in statement.walk())
        variables = [
            s.variable
            for s in inner
            if isinstance(s, Let) or (isinstance(s, Loop) and s.schedule is Schedule.SERIAL)
        ]
        for symbol in [*(each for each in trace.bounds.hints if each in self.used), *variables]:
            sdfg.add_symbol(symbol, self.outside.symbols.get(symbol, dace.int64))
        for own, desc in (given or {}).items():
            names[own] = sdfg.add_datadesc(own, desc)
        for storage in trace.storages.values():
            if storage.name in self.used and storage.name not in (given or {}):
                is_transient = not storage.path and storage.name not in names
                label = (
                    trace.fresh(storage.label) if is_transient and storage.label else storage.name
                )
                storage = replace(storage, sizes=self.sizes[storage.name])
                desc = descriptor(storage, sdfg.symbols, is_transient=is_transient)
                sdfg.add_datadesc(names.setdefault(storage.name, label), desc)
        GraphWriter(sdfg, trace, names, self.body).write(self.body, sdfg)
        if trace.has_branch_cuts:
            sdfg.append_global_code(_SIGNED_ZEROS)
        sdfg.reset_cfg_list()
        signature.declare(sdfg, conditions=trace.bounds.conditions)
        return sdfg


@dataclass
class Stager:
    """With `is_guarded`, a caller checks all assumptions and takes all exceptions, as `jit` does.

    Otherwise the SDFG stands alone: its sizes are constants, and it assumes as little as it can.
    It then has a map for each operation, as DaCe's own parser would give it.
    """

    function: types.FunctionType
    #: Gives the stand-in for each parameter.
    arguments: Callable[[Outside], dict[str, Any]]
    is_guarded: bool
    is_exact: bool = False
    varying: Collection[str] = ()
    #: Whether it is a piece of a function, whose other pieces go on with its results.
    is_part: bool = False
    #: What the last attempt has compiled in, as in `Outside`.
    fixed: dict[str, str] = field(default_factory=dict)

    def staged(self) -> Staged:
        """Raises `Refusal`."""
        plans, solved, is_bold = Plans(), dict[str, Index](), False
        names: dict[str, str] = {}
        for _ in range(_MOST_ATTEMPTS):
            trace = Trace(
                Bounds(is_bold=is_bold or self.is_guarded),
                is_checked=self.is_guarded,
                is_eager=self.is_exact or not self.is_guarded,
            )
            outside = Outside(trace, solved, names, self.varying, self.is_guarded)
            self.fixed, trace.compares_sizes = outside.fixed, is_bold and self.is_guarded
            try:
                with _tracing(trace):
                    staged = self._attempt(outside, plans)
                if not _solve(trace.bounds.equations, outside, solved):
                    return staged
            except StageAgain:
                pass
            except Aliased as refusal:
                cause = refusal.cause
                if isinstance(cause, ast.If):
                    is_new = plans.widen(cause) or plans.settle(cause)
                else:
                    is_new = isinstance(cause, ast.For | ast.While) and plans.peel(cause)
                if not is_new:
                    raise
            except SizeMismatch:
                if is_bold:
                    raise
                is_bold = True
                _solve(_alike(trace.bounds), outside, solved)
        raise self._at_the_start(Refusal("its loops and branches pass too many arrays about"))

    def _attempt(self, outside: Outside, plans: Plans) -> Staged:
        trace, results = outside.trace, Results(outside, self.is_part)
        interpreter = Interpreter(trace, outside, plans)
        try:
            closure = closure_of(outside, "function", self.function, interpreter.run)
            trace.place = self.function.__code__.co_filename, closure.node.lineno
            value, returned = interpreter.run(closure, self.arguments(outside)), ""
            if self.is_guarded:
                returned = results.of_return(value)
            else:
                results.plain(value)
            raised = [results.text(each, None) for each in trace.failures]
            results.check_whole()
        except Unreturnable as refusal:
            raise self._at_the_start(refusal, interpreter.origin_of(refusal.value)) from None
        except Refusal as refusal:
            raise self._at_the_start(refusal) from refusal.__cause__
        if raised and trace.status is not None and trace.status.storage is not None:
            results.outputs[trace.status.storage] = None
        kept = [
            each.name
            for each in (*results.outputs, *trace.written)
            if each.path or each in results.outputs
        ]
        body, used = pruned(trace, kept)
        try:
            trace.element_views.check(used)
        except Refusal as refusal:
            raise self._at_the_start(refusal) from None
        return Staged(outside, results, returned, raised, _with_all_sizes(trace, body, used), used)

    def _at_the_start(self, refusal: Refusal, statement: ast.stmt | None = None) -> Refusal:
        """Gives a place to a refusal that has none."""
        if not refusal.trail:
            code, node = self.function.__code__, syntax.definition(self.function)
            place = statement or ast.Pass(lineno=code.co_firstlineno, col_offset=-1)
            refusal.trail.append((code.co_filename, place, node or place))
        return refusal


@contextlib.contextmanager
def _tracing(trace: Trace) -> Iterator[None]:
    token = current.set(trace)
    try:
        yield
    finally:
        current.reset(token)


def _with_all_sizes(trace: Trace, body: Block, used: set[str]) -> Block:
    """An SDFG is passed only the sizes that it uses. The loop tree needs them all where it reads
    ahead: through an index array to check its entries, and past the `break` of a search. So
    their sum goes into a scalar that nothing reads."""
    has_checks = any(isinstance(each, IndexError) for each in trace.failures)
    has_breaks = any(isinstance(each, Break) for outer in body for each in outer.walk())
    arguments = (each for each in trace.storages.values() if each.path and each.name in used)
    total = sum((size for each in arguments for size in each.sizes), index(0))
    if trace.status is None or not (has_checks or has_breaks) or not total.terms:
        return body
    scalar = trace.allocate((), "int64", "sizes").place()
    used.add(scalar.array)
    return Block((Assign(scalar, total), *body))


def _alike(bounds: Bounds) -> list[Index]:
    """Equations between the sizes that happen to be equal."""
    first: dict[int, str] = {}
    return [
        index(name) - index(first.setdefault(bounds.hints[name], name))
        for name in bounds.hints
        if name in bounds.sizes
    ]


def _solve(equations: list[Index], outside: Outside, solved: dict[str, Index]) -> bool:
    """Express parameters by others, sizes first and later ones first. Returns whether any was."""
    bounds, count = outside.trace.bounds, len(solved)
    order = sorted(
        (n for n in bounds.hints if n not in outside.symbols), key=lambda n: n in bounds.sizes
    )
    for equation in equations:
        rest = equation.substitute(solved)
        if not outside.has_symbolic_sizes and len(rest.variables) > 1:
            continue
        names = [name for name in reversed(order) if rest.factor(name) in (1, -1)]
        if names and (
            names[0] in bounds.sizes or all(isinstance(t, Variable) for t in rest.operands)
        ):
            new = {names[0]: index(names[0]) - rest * (rest.factor(names[0]) or 1)}
            solved.update({name: value.substitute(new) for name, value in solved.items()} | new)
    return len(solved) > count
