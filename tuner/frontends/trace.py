"""The program that staging leaves behind, in the statements of the loop tree and a few more.

A loop with the schedule `THREADS` becomes a map, and one with `SIMD` a sequential map.
"""

from __future__ import annotations

import ast
import contextlib
import contextvars
import math
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tuner.frontends import masks
from tuner.frontends.bounds import Bounds
from tuner.frontends.element_views import ElementViews
from tuner.frontends.spelling import literal
from tuner.frontends.trace_statements import Let
from tuner.frontends.values import (
    Refusal,
    Storage,
    Tensor,
    axes,
    tensors_in,
)
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Load, index
from tuner.ir.tree import Assign, Block, Loop, Schedule, Statement

current: contextvars.ContextVar[Trace] = contextvars.ContextVar("trace")

#: Inside a loop, a map with fewer elements than this is not worth starting threads for.
_FOR_THREADS = 20_000


class Trace:
    """With `is_checked` the program has a status, through which it can raise exceptions.

    With `is_eager` every operation stores its result, and so rounds it as NumPy does.
    """

    def __init__(self, bounds: Bounds, *, is_checked: bool, is_eager: bool) -> None:
        self.bounds, self.is_eager = bounds, is_eager
        self.storages: dict[str, Storage] = {}
        self.statements: list[Statement] = []
        self.place: tuple[str, int] = ("", 0)
        self.statement: ast.stmt = ast.Pass()
        self.places: dict[Statement, tuple[str, int]] = {}
        #: Each array that the function itself has changed in place, as often as it did.
        self.written: list[Storage] = []
        #: By their count.
        self.selections: dict[Index, masks.Selected] = {}
        #: The exception for each status, counted from one.
        self.failures: list[Any] = []
        #: The variables that are defined at this place.
        self.variables: set[str] = set()
        self.taken: set[str] = set()
        self.loops = 0
        #: Whether a test of parameters is to be decided now, as the example call decides it.
        self.is_settling = False
        #: Whether sizes that are not known to be equal are compared while the program runs.
        self.compares_sizes = False
        #: Whether NumPy may have laid out a temporary in another order than its storage's.
        self.has_other_orders = False
        #: Whether the sign of a zero may decide on which side of a complex function's cut it lies.
        self.has_branch_cuts = False
        #: Under `jit`: what computes numbers before the program starts.
        self.caller: Any = None
        #: The failures that Python would not have, so that it must go over the call again.
        self.limits: list[Any] = []
        #: By identity, the containers that a merge has copied, and that so must not change.
        self.sealed: dict[int, Any] = {}
        #: The least and the greatest value of the variables that come from data.
        self.ranges: dict[Expr, tuple[Index, Index]] = {}
        self.element_views = ElementViews()
        self._outermost = self.statements
        self._pending: list[weakref.ref[Tensor]] = []
        self._known: dict[Expr, Any] = {}
        self.status = self.zeroed_at_start("int32", "status") if is_checked else None

    @property
    def is_outermost(self) -> bool:
        """Whether what is staged now runs in every call."""
        return self.statements is self._outermost

    @property
    def has_checks(self) -> bool:
        """Whether the program may go on after it has set its status."""
        return any(isinstance(each, Exception) for each in self.failures)

    @staticmethod
    def stem(like: str) -> str:
        return re.sub(r"[^A-Za-z0-9]+", "_", like)[-30:].lstrip("_0123456789").rstrip("_") or "t"

    def fresh(self, like: str) -> str:
        """The number at its end keeps it apart from the words of C++ and of SymPy."""
        stem, number = self.stem(like), len(self.taken)
        while (name := f"{stem}_{number}") in self.taken:
            number += 1
        self.taken.add(name)
        return name

    def allocate(self, sizes: Sequence[Index], dtype: Any, like: str = "t") -> Tensor:
        return self.declare(Storage(self.fresh(like), type_name(dtype), tuple(sizes)))

    def declare(self, storage: Storage) -> Tensor:
        self.storages[storage.name] = storage
        self.taken.add(storage.name)
        return Tensor.of(storage)

    def zeroed_at_start(self, dtype: str, like: str) -> Tensor:
        scalar = self.allocate((), dtype, like)
        self._outermost.insert(0, Assign(scalar.place(), literal(0, dtype)))
        return scalar

    def emit(self, statement: Statement) -> None:
        self.places[statement] = self.place
        self.statements.append(statement)

    @contextlib.contextmanager
    def block(self, facts: Iterable[Index], *, is_loop: bool = False) -> Iterator[list[Statement]]:
        """Collects the statements of a branch or a loop, in which these facts hold."""
        self.store_pending()
        outer, known, variables = self.statements, self._known, self.variables
        self.statements, self.variables = [], set(variables)
        self._known = {
            key: value
            for key, value in known.items()
            if not is_loop or not any(map(self._may_change, key.arrays))
        }
        self.loops += is_loop
        with self.bounds.knowing(facts):
            yield self.statements
            self.store_pending()
        self.loops -= is_loop
        changed = Block(tuple(self.statements)).writes
        self._known = {key: value for key, value in known.items() if not key.arrays & changed}
        self.statements, self.variables = outer, variables

    @contextlib.contextmanager
    def continuing(self, block: list[Statement]) -> Iterator[None]:
        """Adds to a block that was closed."""
        outer, self.statements = self.statements, block
        yield
        self.statements = outer

    @contextlib.contextmanager
    def lazily(self) -> Iterator[None]:
        """For operations that NumPy does within one loop of its own."""
        was_eager, self.is_eager = self.is_eager, False
        yield
        self.is_eager = was_eager

    def _may_change(self, name: str) -> bool:
        return bool(self.storages[name].sizes) or self.storages[name].is_cell

    def lazy(self, sizes: Sequence[Index], element: Expr, *, is_weak: bool = False) -> Tensor:
        """It is stored before anything that it reads changes, if it is still needed then."""
        tensor = Tensor(sizes, element)
        tensor.is_weak = is_weak
        if element.arrays or sizes:
            self._pending.append(weakref.ref(tensor))
        return tensor

    def store_pending(self, reading: str | None = None) -> None:
        pending = [t for ref in self._pending if (t := ref()) is not None and t.storage is None]
        due = [t for t in pending if reading is None or reading in t.element.arrays]
        self._pending = [weakref.ref(t) for t in pending]
        for tensor in due:
            self.stored(tensor)

    def stored(self, tensor: Tensor, label: str | None = None) -> Tensor:
        """Makes a formula a view of new memory. A named number that reads no data is copied."""
        if tensor.is_named and not (tensor.storage or tensor.sizes or tensor.element.arrays):
            tensor = self.copy(tensor)
        if tensor.storage is None:
            own, element = self.allocate(tensor.sizes, tensor.type), tensor.element
            self.for_each(tensor.sizes, lambda at: Assign(own.place(at), tensor.at(at)))
            tensor.element, tensor.storage = own.element, own.storage
            assert own.storage is not None
            own.storage.is_laid_out = tensor.is_laid_out or self._follows_rows(element)
            if tensor.views is not None and tensor.is_named and tensor.sizes:
                tensor.views.frozen_by = self.statement
            if tensor.views is not None:
                own.storage.frozen_by = self.statement
        assert tensor.storage is not None
        tensor.storage.label = tensor.storage.label or label
        return tensor

    def _follows_rows(self, element: Expr) -> bool:
        """Whether it reads only arrays in C order, and along their axes, so that NumPy keeps it."""
        for load in element.loads():
            used = [name for i in load.indices for name in sorted(i.variables) if name[0] == "#"]
            if len(set(used)) > 1:
                storage = self.storages[load.array]
                is_in_rows = (
                    storage.is_laid_out and storage.order == "C" and not storage.permutation
                )
                if not is_in_rows or used != sorted(used) or any(i.arrays for i in load.indices):
                    return False
        return True

    def copy(self, tensor: Tensor) -> Tensor:
        own = self.lazy(tensor.sizes, tensor.element, is_weak=tensor.is_weak)
        own.text = tensor.text
        return own

    def reusable(self, tensor: Tensor) -> Tensor:
        """Such that reading an element several times costs no more than a load."""
        is_free = isinstance(tensor.element, Load) or not tensor.element.operations
        return tensor if is_free and not masks.gathers(tensor.element) else self.stored(tensor)

    def name(self, value: Any, label: str | None = None) -> None:
        """For a value that the function can use again.

        What a mask has selected stays a formula, as its uses often need no packed array.
        """
        for tensor in tensors_in(value):
            tensor.is_named = bool(tensor.sizes)
            is_selected = not self.selections.keys().isdisjoint(tensor.sizes)
            is_index = isinstance(tensor.element, Index) or tensor.type == "bool"
            is_free = is_index and not tensor.element.arrays
            if not (tensor.sizes or tensor.storage or is_free) and tensor.dtype.kind in "iu":
                own = self.steady(tensor)
                tensor.element, tensor.storage = own.element, own.storage
            if tensor.storage or not (is_selected or is_free):
                self.stored(tensor, label)
            tensor.is_named = True

    def steady(self, number: Tensor) -> Tensor:
        """One scalar for one value, so that sizes computed from it are seen to be equal."""
        value = number.element
        if isinstance(value, Load) and not self._may_change(value.array):
            return Tensor.of(self.storages[value.array])
        key = Apply("scalar", (value,), None)
        scalar: Tensor = self.remembered(key, lambda: self.stored(self.lazy((), value)))
        return scalar

    def prepare_to_change(self, names: set[str]) -> None:
        """Stores the formulas that read these arrays, and forgets what followed from them."""
        for name in sorted(names):
            self.store_pending(name)
        self._known = {key: v for key, v in self._known.items() if names.isdisjoint(key.arrays)}

    def for_each(
        self,
        sizes: Sequence[Index],
        body: Callable[[list[Index]], Statement | Sequence[Assign]],
        *,
        reduced: int = 0,
        is_ordered: bool = False,
    ) -> None:
        """A nest of loops. In its last `reduced` ones, the statement updates a single element."""
        loops = [Loop(self.fresh("i"), index(0), size, Block()) for size in sizes]
        made = body([index(loop.variable) for loop in loops])
        statements: list[Statement] = [made] if isinstance(made, Statement) else list(made)
        elements = self.bounds.hint(math.prod(sizes, start=index(1))) or 0
        is_small = self.loops > 0 and elements < _FOR_THREADS
        for depth, loop in reversed(list(enumerate(loops))):
            nest = [loop]
            if isinstance(made, Assign) and (masked := self._through_mask(loop, statements[0])):
                nest, statements = masked[0], [masked[1]]
            is_serial = is_small or depth >= len(loops) - reduced
            schedule = Schedule.SIMD if is_serial else Schedule.THREADS
            for each in reversed(nest):
                kind = Schedule.SERIAL if is_ordered else schedule
                statements = [replace(each, body=Block(tuple(statements)), schedule=kind)]
        for statement in statements:
            self.emit(statement)

    def _through_mask(self, loop: Loop, body: Statement) -> tuple[list[Loop], Statement] | None:
        """Loops over a whole mask, in place of one over the list of its true elements."""
        if (selected := self.selections.get(loop.stop)) is None:
            return None
        counters = [self.fresh("i") for _ in selected.mask.sizes]
        test = selected.mask.at([*map(index, counters)])

        def unpacked(statement: Statement) -> Statement:
            own = statement.with_expressions(
                lambda e: selected.unpacked(loop.variable, counters, e)
            )
            return own.with_blocks(Block(tuple(map(unpacked, inner))) for inner in own.blocks)

        def guarded(statement: Statement) -> Statement:
            if isinstance(statement, Assign):
                return masks.guarded(statement, test, self.storages[statement.target.array])
            return statement.with_blocks(Block(tuple(map(guarded, b))) for b in statement.blocks)

        *_, assign = (body := unpacked(body)).walk()
        if loop.variable in body.variables or any(map(masks.gathers, assign.expressions)):
            return None
        pairs = zip(counters, selected.mask.sizes, strict=True)
        return [Loop(name, index(0), size, Block()) for name, size in pairs], guarded(body)

    def remembered(self, key: Expr, make: Callable[[], Any]) -> Any:
        """The same result for the same key, as long as what the key reads is unchanged."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def let(self, value: Expr, within: tuple[Index, Index] | None = None) -> Index:
        """A whole number as a variable, which keeps its value when data changes.

        `within` are the least and the greatest value that it can have.
        """

        def define() -> Index:
            scalar = self.stored(self.lazy((), ex.cast(value, dtypes.INDEX))).place()
            name = self.fresh("k")
            self.variables.add(name)
            self.emit(Let(name, scalar.array))
            return self.bounds.variable(name)

        variable: Index = self.remembered(value, define)
        if within is not None:
            self.bounds.know(variable - within[0], within[1] - variable)
            self.ranges[variable.operands[0]] = within
        return variable


def type_name(dtype: Any) -> str:
    if (name := np.dtype(dtype).name) not in dtypes.ALL:
        raise Refusal(f"numbers of the type {name} are not compiled. Convert them to float32")
    return name


def formula(sizes: Sequence[Index], element: Callable[[list[Index]], Expr]) -> Tensor:
    """A new array, given by its element."""
    return current.get().lazy(sizes, element(axes(len(sizes))))
