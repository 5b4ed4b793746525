"""A loop tree for a CPU as C++: threads, SIMD loops and packed products."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.cpp import Function, indented
from tuner.ir.expressions import Apply, Cast, Expr, Index, Load, index
from tuner.ir.products import as_product
from tuner.ir.subscripts import CHECKED
from tuner.ir.tree import Array, Assign, Block, If, Loop, Schedule, Statement, Team, Verbatim

#: A temporary of constant size goes on the stack up to this size, and all of them up to the next.
_ONE_ON_STACK, _ALL_ON_STACK = 1 << 15, 1 << 18
_ONE, _SHORT = index(1), 32
#: So much of each row is streamed at a time. With less, rows at the same offset in their pages
#: take twice as long, and with more, the stores come in bursts.
_PIECE_BYTES = 512
#: DaCe's forms of these call the C library, which keeps a loop from being vectorised.
_ON_INTEGERS = {
    ex.MODULO: "tuner_runtime::floor_remainder({0}, {1})",
    ex.FLOOR_DIVIDE: "tuner_runtime::floor_quotient({0}, {1})",
}
#: DaCe's forms of these are branches.
_ON_FLAGS = {ex.MIN: "bool({0} & {1})", ex.MAX: "bool({0} | {1})"}
_ROOTS = {"sqrt({0})", "::sqrt({0})", "::sqrtf({0})", "dace::math::sqrt({0})"}
_COSINES = {"cos({0})", "cosf({0})", "::cos({0})", "::cosf({0})", "dace::math::cos({0})"}


class CpuFunction(Function):
    """The whole program, or what a thread runs of a parallel loop."""

    _is_in_lanes = False

    def call(self, block: Block, given: Mapping[str, str], first: str = "") -> Iterator[str]:
        """A lambda and its call. As parameters, its arrays are known not to overlap."""
        lines = list(self._block(block))
        parameters = [*filter(None, [first]), *(self.parameter(n, block.writes) for n in given)]
        yield f"[=]({', '.join(parameters)}) __attribute__((noinline)) {{"
        yield from indented([*self._buffers, *lines])
        yield f"}}({', '.join([*first.split()[1:], *given.values()])});"

    def value(self, value: Expr) -> str:
        match value:
            case Load(_, (_, *_), "bool"):
                return f"tuner_runtime::is_set({self._element(value)})"
            case Cast(number, "float64") if self._is_in_lanes and number.dtype == "int64":
                return f"tuner_runtime::to_double({self.value(number)})"
            case Apply(operation, (angle,)) if operation in _COSINES:
                if self._is_in_lanes and angle.dtype in dtypes.FLOATS:
                    return operation.format(f"tuner_runtime::unsigned_angle({self.value(angle)})")
            case Apply(operation, (square,)) if operation in _ROOTS:
                if self._is_in_lanes and square.dtype == value.dtype in dtypes.FLOATS:
                    return f"tuner_runtime::root({self.value(square)})"
            case Apply(operation, arguments):
                types = {each.dtype for each in arguments}
                own = _ON_INTEGERS if types <= {"int32", "int64"} else {}
                if operation in own and (bits := _exponent(arguments[1])):
                    spelt = f"& {2**bits - 1}" if operation == ex.MODULO else f">> {bits}"
                    dividend = ex.cast(arguments[0], value.dtype or dtypes.INDEX)
                    return f"({self.value(dividend)} {spelt})"
                if template := (_ON_FLAGS if types == {"bool"} else own).get(operation):
                    return template.format(*map(self.value, arguments))
        return super().value(value)

    def _target(self, target: Load) -> str:
        return self._element(target) if target.indices else target.array

    def _allocate(self, name: str, total: Index) -> str:
        dtype = self.names.arrays[name].dtype
        ctype, needed = dtypes.ctype(dtype), total.constant * dtypes.bytes_of(dtype)
        if not total.terms and needed <= min(_ONE_ON_STACK, _ALL_ON_STACK - self._stack):
            self._stack += needed
            return f"alignas(64) {ctype} {name}[{total.constant}];"
        buffer = self.names.fresh("buffer")
        self._buffers.append(f"tuner_runtime::Buffer<{ctype}> {buffer};")
        return f"{ctype} *__restrict__ const {name} = {buffer}.hold({self.value(total)});"

    def _statement(self, statement: Statement) -> Iterator[str]:
        match statement:
            case Assign(Load(_, (_, *_), "bool") as flag, value, operator) if self._is_in_lanes:
                new = Apply(operator, (flag, value), "bool") if operator else value
                yield f"tuner_runtime::set({self._element(flag)}, {self.value(new)});"
            case If(test, masked_store=Assign() as store) if (
                not self._is_in_lanes and _is_at_cursor(store.target)
            ):
                place = f"{store.target.array}, {self._place(store.target)}"
                arguments = f"{self.value(test)}, {place}, {self.value(store.value)}"
                yield f"tuner_runtime::store_if({arguments});"
            case Team():
                yield from self._outlined("in_team(", statement)
            case Loop(schedule=Schedule.THREADS):
                call = f"on_threads({self.value(statement.stop)}, "
                yield from self._outlined(call, statement, f"int64_t {statement.variable}")
            case Loop(schedule=Schedule.PRODUCT):
                yield from self._product(statement)
            case Loop() if _streamed(statement):
                yield from self._streaming(statement)
            case Loop(body=body, schedule=schedule):
                if _carries_scalars_past_lanes(statement):
                    body = replace(body, statements=(Verbatim('__asm__ volatile("");'), *body))
                if _is_short_fill(statement):
                    yield f"#pragma GCC unroll {_SHORT}"
                elif schedule is Schedule.SIMD:
                    yield "#pragma omp simd"
                self._is_in_lanes = schedule is Schedule.SIMD
                yield from self._braced(self.loop_header(statement), body)
                self._is_in_lanes = False
            case _:
                yield from super()._statement(statement)

    def _streaming(self, loop: Loop) -> Iterator[str]:
        """Each piece is computed into buffers, which then go to memory as whole cache lines."""
        stores = _streamed(loop)
        margin = stores[0].streaming_margin or index(0)
        length = _PIECE_BYTES // min(dtypes.bytes_of(each.target.dtype) for each in stores)
        first = index(at := self.names.fresh("first"))
        buffered: dict[Statement, Assign] = {}
        for each in stores:
            name = self.names.declare("piece", Array(each.target.dtype, (index(length),)))
            place = Load(name, (index(loop.variable) - first,), each.target.dtype)
            buffered[each] = Assign(place, each.value)
        body = Block(tuple(buffered.get(each, each) for each in loop.body), loop.body.locals)
        buffers = tuple(each.target.array for each in buffered.values())
        piece = Block((replace(loop, start=first, stop=first + length, body=body),), buffers)
        rows = [f"&{self.value(each.target.substitute({loop.variable: first}))}" for each in stores]
        start, last = self.value(loop.start), self.value(loop.stop - length)
        step = f"{at} = tuner_runtime::next_piece<{length}>({at}, {last}, {rows[0]})"
        yield f"if ({self.value(margin)} >= 0 && {start} <= {last}) {{"
        yield f"    for (int64_t {at} = {start}; {at} <= {last}; {step}) {{"
        writes = (
            f"tuner_runtime::stream<{length}>({r}, {b});"
            for r, b in zip(rows, buffers, strict=True)
        )
        yield from indented(indented([*self._block(piece), *writes]))
        yield from ("    }", "    tuner_runtime::end_streams();", "}")
        if margin.terms or loop.count.terms or loop.count.constant < length:
            plain = (
                replace(each, streaming_margin=None) if each in stores else each
                for each in loop.body
            )
            short = replace(loop, body=Block(tuple(plain), loop.body.locals))
            yield from self._braced("else", Block((short,)))

    def _outlined(self, call: str, statement: Loop | Team, parameter: str = "") -> Iterator[str]:
        """Passes the statement's body to a function of the runtime."""
        shared = sorted((statement.body.reads | statement.writes) - statement.declared)
        yield f"tuner_runtime::{call}[&]({parameter}) {{"
        inner = CpuFunction(self.names, dict(self.strides))
        yield from indented(inner.call(statement.body, {n: n for n in shared}, parameter))
        yield "});"

    def _product(self, nest: Loop) -> Iterator[str]:
        product = as_product(nest)
        i, j, k = (loop.variable for loop in (product.row, product.column, product.term))
        ctype = dtypes.ctype(product.target.dtype)
        rows, columns, terms = (
            f"tuner_runtime::Range({self.value(loop.start)}, {self.value(loop.stop)})"
            for loop in (product.row, product.column, product.term)
        )
        held = {name for name in nest.arrays if self.names.arrays[name].shape}
        capture = ", ".join(["=", *(f"{name} = &{name}[0]" for name in sorted(held))])
        for left, right in product.pairs:
            flags = ", ".join(str(self._lies_along(f, k)).lower() for f in (left, right))
            yield f"tuner_runtime::product<{ctype}, {flags}>({rows},"
            yield f"    [{capture}](int64_t {i}) {{ return {terms}; }},"
            yield f"    [{capture}](int64_t {i}) {{ return {columns}; }},"
            yield f"    [{capture}](int64_t {i}, int64_t {k}) {{ return {self.value(left)}; }},"
            yield f"    [{capture}](int64_t {k}, int64_t {j}) {{ return {self.value(right)}; }},"
            target = f"-> {ctype} & {{ return {self.value(product.target)}; }}"
            yield f"    [{capture}](int64_t {i}, int64_t {j}) {target});"

    def _lies_along(self, factor: Expr, variable: str) -> bool:
        return any(
            stride == _ONE and variable in i.variables
            for load in factor.loads()
            if load.indices and len(load.variables) > 1
            for i, stride in zip(load.indices, self.strides[load.array], strict=True)
        )


def _exponent(number: Expr) -> int:
    """Of a power of two, or else 0."""
    whole = ex.as_index(number)
    is_power = not whole.terms and whole.constant > 0 and whole.constant.bit_count() == 1
    return whole.constant.bit_length() - 1 if is_power else 0


def _is_at_cursor(element: Load) -> bool:
    """Whether a scalar is in its subscript, as where a filter fills a list, and none can trap."""
    parts = [part for each in element.indices for part in each.parts()]
    plain = (ex.SELECT, ex.LESS, ex.ADD, ex.SUBTRACT, ex.LIKELY, CHECKED)
    is_safe = all(each.operation in plain for each in parts if isinstance(each, Apply))
    loads = [each for each in parts if isinstance(each, Load)]
    return is_safe and bool(loads) and not any(each.indices for each in loads)


def _carries_scalars_past_lanes(loop: Loop) -> bool:
    """GCC would join two turns of such a loop, and then not vectorise the loop inside."""
    has_lanes = any(isinstance(s, Loop) and s.schedule is Schedule.SIMD for s in loop.body)
    scalars = {s.target.array for s in loop.body if isinstance(s, Assign) and not s.target.indices}
    return has_lanes and not scalars <= loop.declared


def _streamed(loop: Loop) -> list[Assign]:
    return [s for s in loop.body if isinstance(s, Assign) and s.streaming_margin is not None]


def _is_short_fill(loop: Loop) -> bool:
    """Left as a loop, it would become a `memset`, and its array could not stay in registers."""
    is_short = not loop.count.terms and loop.count.constant <= _SHORT
    return is_short and all(isinstance(s, Assign) and not s.value.arrays for s in loop.body)
