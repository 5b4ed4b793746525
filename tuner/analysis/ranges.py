"""The least and the greatest value of a subscript, as they can be told before its loops start."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tuner.analysis.accesses import may_trap
from tuner.analysis.overflow import without_overflow
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.differences import forward_difference
from tuner.ir.expressions import Apply, Cast, Expr, Index, Load, as_index, index
from tuner.ir.tree import Assign, Block, Loop, Names, Statement, identity, nested

LOW, HIGH = -1, 1


@dataclass
class _Scan:
    """A pass over a box in an index array, which finds the extremes of its entries."""

    array: str
    firsts: list[Index]
    lasts: list[Index]
    extremes: dict[int, Load]

    def statements(self, names: Names) -> Iterator[Statement]:
        shape, dtype = names.arrays[self.array].shape, self.extremes[LOW].dtype
        loops = []
        for first, last, size in zip(self.firsts, self.lasts, shape, strict=True):
            assert size is not None
            bounds = ex.greatest(first, index(0)), ex.least(last + 1, size)
            loops.append(Loop(names.fresh("entry"), *bounds, Block()))
        entry = Load(self.array, tuple(index(loop.variable) for loop in loops), dtype)
        updates = {self.extremes[LOW]: ex.MIN, self.extremes[HIGH]: ex.MAX}
        yield from (Assign(each, identity(operator, dtype)) for each, operator in updates.items())
        yield from nested(loops, Block(tuple(Assign(e, entry, o) for e, o in updates.items())))


class Ranges:
    """For a region that writes the arrays `varying`, and surely evaluates the values `certain`.

    With `may_scan`, the entries of an argument are bounded by a scan of the part that is used.
    """

    def __init__(
        self, names: Names, varying: frozenset[str], certain: Iterable[Expr], *, may_scan: bool
    ) -> None:
        self._names, self._varying, self._may_scan = names, varying, may_scan
        self._certain = {part for value in certain for part in _evaluated(value)}
        #: Each comes after those that its box needs.
        self._scans: dict[object, _Scan] = {}

    def end(self, value: Index, loops: Sequence[Loop], side: int, tests: list[Expr]) -> Index:
        """It holds if the conditions do that this adds to `tests`. Raises `Illegal`."""
        if not loops:
            terms = (self._steady(t, side * _sign(f), tests) * f for t, f in value.terms)
            return sum(terms, index(value.constant))
        *outer, loop = loops
        # Terms that stand still may cancel with those of the loop's bounds.
        for term, factor in value.terms:
            if forward_difference(own := Index(((term, 1),)), loop.variable) is None:
                value += (self._moving(term, loops, side * _sign(factor), tests) - own) * factor
        step = forward_difference(value, loop.variable)
        assert step is not None
        if step.terms:
            # It is taken to grow, or else to fall if all its parts say so.
            trend = -1 if step.constant <= 0 and all(f < 0 for _, f in step.terms) else 1
            but_last = [*outer, replace(loop, stop=loop.stop - 1)]
            require_natural(self.end(step * trend, but_last, LOW, tests), tests)
        else:
            trend = _sign(step.constant)
        at = loop.stop - 1 if side == trend else loop.start
        return self.end(value.substitute({loop.variable: at}), outer, side, tests)

    def _steady(self, term: Expr, side: int, tests: list[Expr]) -> Index:
        if term.arrays.isdisjoint(self._varying) and (term in self._certain or not may_trap(term)):
            return Index(((term, 1),))
        return self._moving(term, (), side, tests)

    def _moving(self, term: Expr, loops: Sequence[Loop], side: int, tests: list[Expr]) -> Index:
        def end(value: Expr, side: int = side) -> Index:
            return self.end(as_index(value), loops, side, tests)

        match term:
            case Apply(ex.MIN | ex.MAX as operation, (one, other), "int64"):
                return as_index(Apply(operation, (end(one), end(other)), dtypes.INDEX))
            case Apply(ex.DIVIDE, (dividend, Index((), divisor)), "int64") if divisor > 0:
                return ex.quotient(end(dividend), index(divisor))
            case Apply(ex.MULTIPLY, (Index() as one, Index() as other)):
                moving = {loop.variable for loop in loops}
                for own, partner in ((one, other), (other, one)):
                    if partner.arrays or partner.variables & moving:
                        require_natural(end(own, LOW), tests)
                return end(one) * end(other)
            case Load(_, (_, *_), dtype) | Cast(Load(_, (_, *_), dtype), "int64"):
                if dtype in dtypes.INTEGERS and dtype not in ("bool", "uint64"):
                    return as_index(self._scan(next(term.loads()), loops, tests).extremes[side])
        raise Illegal("the range of a subscript is not known before its loops")

    def _scan(self, entry: Load, loops: Sequence[Loop], tests: list[Expr]) -> _Scan:
        """Its box is about as large as the loops are long, so it takes less time than they do."""
        name, names = entry.array, self._names
        is_fixed = names.is_passed(name) and name not in self._varying
        is_dense = all(_is_dense(each, loops) for each in entry.indices)
        if not (self._may_scan and is_fixed and is_dense) or None in names.arrays[name].shape:
            raise Illegal(f"the entries of {name} are not known before the loops")
        firsts, lasts = (
            [self.end(each, loops, side, tests) for each in entry.indices] for side in (LOW, HIGH)
        )
        # Boxes that are a few elements apart share a scan.
        key = name, *((each.terms, round(each.constant / 64)) for each in (*firsts, *lasts))
        if key not in self._scans:
            low, high = (names.scalar(like, entry.dtype) for like in ("lowest", "highest"))
            self._scans[key] = _Scan(name, firsts, lasts, {LOW: low, HIGH: high})
        scan = self._scans[key]
        scan.firsts = list(map(ex.least, scan.firsts, firsts))
        scan.lasts = list(map(ex.greatest, scan.lasts, lasts))
        return scan

    def prepared(self, tests: Sequence[Expr]) -> tuple[Block, list[Expr]]:
        """The scans that the tests need, and all that must hold, in the order to evaluate it."""
        needed = frozenset[str]().union(*(test.arrays for test in tests))
        block, computed = Block(), list(tests)
        for scan in reversed(self._scans.values()):
            own = tuple(each.array for each in scan.extremes.values())
            if not needed.isdisjoint(own):
                statements = (*scan.statements(self._names), *block)
                block = Block(statements, own + block.locals)
                needed |= block.reads
                computed += [*scan.firsts, *(last + 1 for last in scan.lasts)]
        return block, list(dict.fromkeys([*without_overflow(computed), *tests]))


def require_natural(value: Index, tests: list[Expr]) -> None:
    if value.terms:
        tests.append(ex.predicate(ex.AT_LEAST, value, index(0)))
    elif value.constant < 0:
        raise Illegal("a test would fail in every call")


def _sign(factor: int) -> int:
    return 1 if factor > 0 else -1


def _is_dense(subscript: Index, loops: Sequence[Loop]) -> bool:
    """Whether it moves in short steps. It may start from an entry, as a compressed row does."""
    steps = [subscript.factor(loop.variable) for loop in loops]
    return not steps or (steps[-1] is not None and all(abs(step or 0) <= 32 for step in steps))


def _evaluated(value: Expr) -> Iterator[Expr]:
    yield value
    is_lazy = isinstance(value, Apply) and value.operation in ex.LAZY
    for operand in value.operands[: 1 if is_lazy else None]:
        yield from _evaluated(operand)
