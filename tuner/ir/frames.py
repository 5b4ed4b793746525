"""What the names of one SDFG stand for in the tree."""

from __future__ import annotations

import ast
import copy
import functools
from collections import ChainMap
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dace
import numpy as np
import sympy
from dace import SDFG, StorageType, data, nodes, subsets

from tuner.cutouts.usage import is_short_lived
from tuner.errors import Illegal
from tuner.ir import dtypes, python_code
from tuner.ir.expressions import Apply, Cast, Expr, Index, Load, cast, index, quotient
from tuner.ir.tree import Array, Assign, Block, Loop, Names, Statement
from tuner.ir.windows import Window
from tuner.remarks import first_line

_ON_THE_HOST = (StorageType.Default, StorageType.CPU_Heap, StorageType.Register)
#: Each element of a constant array becomes a statement.
_MOST_CONSTANTS = 256


def dtype_of(typeclass: Any) -> str:
    if isinstance(typeclass, dace.callback):
        raise Illegal("the program calls back into Python")
    is_plain = type(typeclass) is dace.typeclass and typeclass.type is not None
    name = np.dtype(typeclass.type).name if is_plain else ""
    if name not in dtypes.ALL:
        raise Illegal(f"the loop tree has no values of type {typeclass}")
    return name


def counter(value: Index, dtype: str) -> Expr:
    """A whole number that is known to fit the type."""
    return value if dtype == dtypes.INDEX else Cast(value, dtype, is_exact=True)


@dataclass
class Lifting:
    """What the frames of one program share."""

    names: Names
    #: The program's own integer symbols, which never change.
    sizes: frozenset[str]
    #: The arrays, by their names in the tree, that are held as one row.
    flat: frozenset[str]
    #: The program's transients that are held as its arguments are.
    pinned: frozenset[str]
    #: The nodes that stay closed, although the tree could open them.
    closed: Collection[nodes.Node]
    #: The arrays that turned out to need one row, since a view cuts across their dimensions.
    reshaped: set[str] = field(default_factory=set)
    #: Those that turned out to need pinning, since a call uses them or they outlast the program.
    to_pin: set[str] = field(default_factory=set)
    #: The scalars from which calls take their symbols.
    holders: set[str] = field(default_factory=set)
    #: Fills the constant arrays, before the program.
    setup: list[Statement] = field(default_factory=list)
    #: As in `Program`.
    sources: dict[str, str] = field(default_factory=dict)
    #: For each node and each loop of the SDFG, the statements that it became.
    origins: dict[object, Sequence[Statement]] = field(default_factory=dict)

    def note_source(
        self, origin: object, statements: Sequence[Statement], lines: list[tuple[str, int]]
    ) -> None:
        """The loops that have no line yet get the first of these."""
        self.origins[origin] = statements
        if source := first_line(lines):
            for each in (inner for statement in statements for inner in statement.walk()):
                if isinstance(each, Loop):
                    self.sources.setdefault(each.variable, source)


def on_line(statement: Statement, source: str) -> Statement:
    """With a source line on each operation outside the subscripts."""

    def marked(value: Expr) -> Expr:
        if isinstance(value, Apply):
            return replace(value, arguments=tuple(map(marked, value.arguments)), source=source)
        return replace(value, value=marked(value.value)) if isinstance(value, Cast) else value

    inner = (Block(tuple(on_line(s, source) for s in b), b.locals) for b in statement.blocks)
    return statement.with_blocks(inner).with_expressions(marked)


@dataclass
class Frame:
    sdfg: SDFG
    shared: Lifting
    symbols: ChainMap[str, Expr]
    windows: dict[str, Window] = field(default_factory=dict)

    @property
    def names(self) -> Names:
        return self.shared.names

    @functools.cached_property
    def constants(self) -> ChainMap[str, tuple[data.Data, Any]]:
        """Those of the SDFGs around it too."""
        owners = [self.sdfg]
        while owners[-1].parent_sdfg is not None:
            owners.append(owners[-1].parent_sdfg)
        return ChainMap(*(owner.constants_prop for owner in owners))

    def with_symbols(self, symbols: dict[str, Expr]) -> Frame:
        inner = copy.copy(self)
        inner.symbols = self.symbols.new_child(symbols)
        return inner

    def types_in(self, values: Iterable[Any]) -> dict[str, dace.typeclass]:
        """Of the symbols in SymPy expressions."""
        used = {str(name) for value in values for name in getattr(value, "free_symbols", ())}
        found = {name: self.sdfg.arrays[name].dtype for name in used if name in self.sdfg.arrays}
        found |= {name: self.constants[name][0].dtype for name in used if name in self.constants}
        held = {name: self.symbols[name].dtype for name in used if name in self.symbols}
        return found | {name: dtypes.typeclass(dtype) for name, dtype in held.items() if dtype}

    def lookup(self, name: str, indices: Sequence[Index] | None) -> Expr:
        if name in self.symbols and indices is None:
            return self.symbols[name]
        desc, value = self.constants.get(name) or (self.sdfg.arrays.get(name), None)
        if value is not None and isinstance(desc, data.Scalar) and indices is None:
            return _constant(value, dtype_of(desc.dtype))
        if desc is None or isinstance(desc, data.View):
            raise Illegal(f"the loop tree does not know what `{name}` holds")
        if indices is None and not isinstance(desc, data.Scalar):
            raise Illegal(f"`{name}` is used as a pointer, and not as an array")
        window = self.window(name)
        if indices is not None and len(indices) == len(window.shape):
            # On an edge, a negative literal counts from the end.
            pairs = zip(indices, window.shape, strict=True)
            indices = [i + size if is_downward(i) else i for i, size in pairs]
            indices = [i + by for i, by in zip(indices, self.indices(desc.offset), strict=True)]
        return element(window, indices, name)

    def value(self, code: str | ast.AST) -> Expr:
        tree = python_code.expression(code) if isinstance(code, str) else code
        return python_code.value_of(tree, self.lookup)

    def indices(self, values: Sequence[Any]) -> list[Index]:
        return [python_code.index_of(value, self.lookup) for value in values]

    def part(self, window: Window, subset: subsets.Subset | None, name: str) -> Window:
        """Of the array of that name. Its offset is added, such as the -1 of a Fortran array."""
        if subset is None:
            return window
        if not isinstance(subset, subsets.Range) or any(t != 1 for t in subset.tile_sizes):
            raise Illegal(f"the subset {subset} is not a plain range")
        if len(subset) != len(window.shape):
            raise Illegal(f"the subset {subset} has another rank than its array")
        starts, lasts, steps = (self.indices(column) for column in zip(*subset.ranges, strict=True))
        shape = [count(*each) for each in zip(starts, lasts, steps, strict=True)]
        offsets = zip(starts, self.indices(self.sdfg.arrays[name].offset), strict=True)
        return window.part([start + by for start, by in offsets], steps, shape)

    def view(self, base: Window, desc: data.Data) -> Window:
        require_plain(desc)
        if dtype_of(desc.dtype) != base.first.dtype:
            raise Illegal("a view reads its array as another type")
        shape, strides = self.indices(desc.shape), self.indices(desc.strides)
        first = base.first
        if window := base.viewed(shape, strides):
            return window
        if not first.indices:
            raise Illegal("a view is larger than the number that it looks at")
        if first.array in self.shared.flat:
            return Window.flat(first, shape, strides)
        self.shared.reshaped.add(first.array)
        return Window(tuple(shape), tuple(strides), lambda _: first)

    def window(self, name: str) -> Window:
        """Of an array that is no view. Its sizes are those that it has at this place."""
        desc = self.sdfg.arrays.get(name.partition(".")[0])
        is_constant = name in self.constants and (desc is None or desc.transient)
        if name not in self.windows:
            self.windows[name] = self._table(name) if is_constant else self._declare(name, desc)
        elif not is_constant and desc.transient and not self.windows[name].is_single:
            return self._whole(self.windows[name].first.array, desc)
        return self.windows[name]

    def pin(self, name: str) -> None:
        """Asks that an array of the program keeps its name and its layout."""
        desc = self.sdfg.arrays[name]
        require_plain(desc)
        if desc.transient:
            if not {str(symbol) for symbol in desc.free_symbols} <= self.shared.sizes:
                raise Illegal(f"{name} must stay as it is, but its size varies")
            self.shared.to_pin.add(name)

    def _table(self, name: str) -> Window:
        desc, given = self.constants[name]
        values = np.atleast_1d(given)
        if values.size > _MOST_CONSTANTS:
            raise Illegal(f"the constant {name} has more than {_MOST_CONSTANTS} elements")
        plain = data.Array(desc.dtype, values.shape, transient=True)
        if any(d.strides != plain.strides for d in (desc, self.sdfg.arrays.get(name, desc))):
            raise Illegal(f"the constant {name} is not laid out in rows")
        window = self._declare(name, plain)
        for at, value in np.ndenumerate(values):
            place = window.at([index(i) for i in at])
            self.shared.setup.append(Assign(place, _constant(value, place.dtype)))
        return window

    def _declare(self, name: str, desc: data.Data) -> Window:
        require_plain(desc)
        if desc.transient and not is_short_lived(desc):
            if self.sdfg.parent is not None:
                raise Illegal(f"{name} keeps its values from one call to the next")
            self.pin(name)
        if not desc.transient and self.sdfg.parent is not None:
            raise Illegal(f"the argument {name} of a nested SDFG is not connected")
        is_pinned = self.sdfg.parent is None and name in self.shared.pinned
        is_temporary = desc.transient and not is_pinned
        own = self.names.fresh(name) if is_temporary else name
        window, dtype = self._whole(own, desc), dtype_of(desc.dtype)
        is_flat = own in self.shared.flat
        shape = self.indices([sympy.powsimp(desc.total_size)]) if is_flat else window.shape
        if window.is_single and (is_temporary or isinstance(desc, data.Scalar)):
            self.names.arrays[own] = Array(dtype)
            return Window.single(Load(own, (), dtype), len(window.shape))
        pairs = zip(window.shape, window.strides, strict=True)
        if any(stride == index(0) and size != index(1) for size, stride in pairs):
            raise Illegal(f"{name} has a stride of zero")
        strides = (index(1),) if is_flat else window.strides
        self.names.arrays[own] = Array(dtype, self._known(shape), None if is_temporary else strides)
        return window

    def _known(self, shape: Sequence[Index]) -> tuple[Index | None, ...]:
        """Those sizes that never change."""
        sizes = self.shared.sizes
        return tuple(s if not s.arrays and s.variables <= sizes else None for s in shape)

    def temporary(self, name: str, like: Window) -> Window:
        dtype = like.first.dtype
        own = self.names.declare(name, Array(dtype, self._known(like.shape)))
        return Window.whole(own, dtype, like.shape, like.strides)

    def _whole(self, name: str, desc: data.Data) -> Window:
        dtype = dtype_of(desc.dtype)
        shape, strides = self.indices(desc.shape), self.indices(desc.strides)
        if name in self.shared.flat:
            return Window.flat(Load(name, (index(0),), dtype), shape, strides)
        return Window.whole(name, dtype, shape, strides)


def element(window: Window, indices: Sequence[Index] | None, name: str) -> Load:
    if indices is None and window.is_single:
        return window.first
    for each in (window, window.squeezed()):
        if indices is not None and len(indices) == len(each.shape):
            return each.at(indices)
    raise Illegal(f"`{name}` is used as a pointer, and not as an array")


def _constant(value: Any, dtype: str) -> Expr:
    number = np.asarray(value)
    if number.dtype.name not in dtypes.ALL:
        raise Illegal(f"the constant {value} is not a number")
    return cast(python_code.literal(number.item()), dtype)


def counted(variable: str, first: Index, last: Index, step: Index) -> tuple[Loop, Index]:
    """An empty loop for a range that includes `last`, and the range's value within it."""
    if step == index(1):
        return Loop(variable, first, last + 1, Block()), index(variable)
    loop = Loop(variable, index(0), count(first, last, step), Block())
    return loop, first + index(variable) * step


def count(first: Index, last: Index, step: Index) -> Index:
    """How many values a range has. It may be below zero for an empty one."""
    from_zero = (last - first + step) * (-1 if is_downward(step) else 1)
    return quotient(from_zero, step * (-1 if is_downward(step) else 1))


def is_downward(step: Index) -> bool:
    return not step.terms and step.constant < 0


def require_plain(desc: data.Data) -> None:
    if type(desc) not in (data.Array, data.Scalar, data.ArrayView):
        raise Illegal(f"the loop tree has no data of the kind {type(desc).__name__}")
    if desc.storage not in _ON_THE_HOST:
        raise Illegal(f"the loop tree has no data in {desc.storage.name} storage")
    if getattr(desc, "may_alias", False):
        raise Illegal("an array may overlap another")
    if getattr(desc, "start_offset", 0) != 0:
        raise Illegal("an array starts after its first element")
