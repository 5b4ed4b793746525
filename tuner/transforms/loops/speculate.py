"""A loop with many branches as straight code that computes all sides, for SIMD lanes."""

from collections.abc import Iterator
from dataclasses import replace

from tuner.analysis.accesses import may_trap_in_arithmetic
from tuner.analysis.polyhedra import Question
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Load, index
from tuner.ir.tree import Assign, Block, If, Loop, Schedule, Scope, Statement
from tuner.transforms.loops.invariants import SafeLoads
from tuner.transforms.loops.jam import iteration
from tuner.transforms.loops.selects import BLEND, EAGER

#: Whether two numbers differ in any bit.
DIFFERS = "tuner_runtime::differs({0}, {1})"


def speculate(loop: Loop, scope: Scope) -> Block:
    """Compilers give up on a loop with more than a few branches. Here every element is loaded and
    stored in each iteration, and masks pick the values. A test before the loop makes sure that all
    those elements exist. If one may not, the loop runs as it was.

        for j in 0:N:                           if 0 <= k - 1 and N <= size:
            if a[k, j] > 0:             ->          for j in 0:N:
                t[j] = a[k - 1, j]                      t[j] = blend(a[k, j] > 0, a[k - 1, j], t[j])

    An element of an argument is stored only if a branch has changed it, unless every iteration
    uses it anyway. Another of the caller's threads may be writing what this call leaves alone.
    """
    if loop.body.has_loops or any(scope.names.arrays[name].shape for name in loop.declared):
        raise Illegal("the loop holds loops or arrays")
    body = iteration(loop, index(loop.variable), scope)
    masks = _Masks(replace(loop, body=body), scope)
    statements = list(masks.block(body, None, True))
    statements += masks.stores(list(masks.waiting))
    if not masks.has_branches:
        raise Illegal("the loop has no branch")
    zeroes = [Assign(each, ex.number(0, each.dtype)) for each in masks.kept]
    straight = replace(loop, body=Block((*zeroes, *statements), tuple(masks.locals)))
    if not masks.tests:
        return Block((straight,))
    tests = [ex.predicate(ex.LESS, loop.start, loop.stop), *masks.tests]
    return Block((If(ex.all_of(tests), Block((straight,)), Block((loop,))),))


class _Masks:
    def __init__(self, loop: Loop, scope: Scope) -> None:
        self._loop, self._names = loop, scope.names
        self._question = Question(scope, loop.writes)
        self._threads = [each for each in scope.loops if each.schedule is Schedule.THREADS]
        self.locals: dict[str, None] = {}
        #: The loop's own scalars that a mask may leave as they were.
        self.kept: dict[Load, None] = {}
        #: That the elements exist. One that a subscript reads comes before that subscript's.
        self.tests: dict[Expr, None] = {}
        self.has_branches = False
        self._certain = SafeLoads(loop, scope).certain
        #: For elements of arguments: the scalars with their values, and whether those are new.
        self.waiting: dict[Load, tuple[Load, Load]] = {}

    def block(self, block: Block, taken: Load | None, is_blind: bool) -> Iterator[Statement]:
        """With `is_blind`, no proof about the loops around can have relied on the conditions."""
        self.locals |= dict.fromkeys(block.locals)
        for statement in block:
            used = {load for value in statement.expressions for load in value.loads()}
            yield from self.stores(
                [e for e in self.waiting if any(u.array == e.array and u != e for u in used)]
            )
            if isinstance(statement, If):
                yield from self._branch(statement, taken, is_blind)
            elif isinstance(statement, Assign) and statement.target.array in block.locals:
                # Nothing outside the branch reads it.
                yield replace(statement, value=self._eager(statement.value, taken is not None))
            else:
                assert isinstance(statement, Assign)
                yield from self._assign(statement, taken, is_blind)

    def stores(self, elements: list[Load]) -> Iterator[Statement]:
        """Of waiting elements. Without the comparison, the compiler would move all that leads to
        the value under the branch again."""
        for element in elements:
            held, is_new = self.waiting.pop(element)
            differs = ex.predicate(DIFFERS, held, element)
            yield (is_due := self._mask(ex.predicate(EAGER[ex.AND], is_new, differs)))
            yield If(is_due.target, Block((Assign(element, held),)))

    def _branch(self, branch: If, taken: Load | None, is_blind: bool) -> Iterator[Statement]:
        self.has_branches = True
        is_blind &= self._question.condition(branch.condition, {self._loop.variable: "v"}) is None
        holds = self._mask(self._eager(ex.cast(branch.condition, "bool"), taken is not None))
        yield holds
        for inner, own in (
            (branch.then, holds.target),
            (branch.otherwise, ex.predicate(ex.NOT, holds.target)),
        ):
            if inner:
                yield (
                    mask := self._mask(ex.predicate(EAGER[ex.AND], taken, own) if taken else own)
                )
                yield from self.block(inner, mask.target, is_blind)

    def _mask(self, value: Expr) -> Assign:
        return self._scalar("is_taken", value, "bool")

    def _scalar(self, like: str, value: Expr, dtype: str) -> Assign:
        held = self._names.scalar(like, dtype)
        self.locals[held.array] = None
        return Assign(held, value)

    def _assign(self, assign: Assign, taken: Load | None, is_blind: bool) -> Iterator[Statement]:
        target, value = assign.target, self._eager(assign.value, taken is not None)
        if taken is None:
            yield replace(assign, value=value)
            return
        old = self._eager(target, True)
        if target.array in self.locals:
            self.kept[target] = None
        elif self._loop.variable not in target.variables:
            raise Illegal(f"all iterations share an element of {target.array}")
        elif not is_blind and any(target.array not in each.declared for each in self._threads):
            raise Illegal(f"another thread may own the {target.array} that a branch leaves alone")
        if assign.operator:
            value = Apply(assign.operator, (old, value), target.dtype)
        value = _blend(taken, value, old, target.dtype)
        if not self._names.is_passed(target.array) or target in self._certain:
            yield Assign(target, value)
            return
        yield (held := self._scalar(target.array, value, target.dtype))
        if target in self.waiting:
            yield (either := self._mask(ex.predicate(EAGER[ex.OR], self.waiting[target][1], taken)))
            taken = either.target
        self.waiting[target] = held.target, taken

    def _eager(self, value: Expr, is_masked: bool) -> Expr:
        """Without lazy operators. `is_masked` tells that the program may not evaluate it."""
        if isinstance(value, Load):
            for inner in reversed(list(value.loads())) if is_masked else ():
                self._require(inner)
            for element, (held, _) in self.waiting.items():
                value = _with_value(value, element.array, held)
            return value
        if not isinstance(value, Apply) or not value.operands:
            return value.with_operands(tuple(self._eager(o, is_masked) for o in value.operands))
        is_lazy = value.operation in ex.LAZY
        first, *rest = (
            self._eager(each, is_masked or (is_lazy and bool(n)))
            for n, each in enumerate(value.operands)
        )
        if (
            is_masked
            and value.dtype not in ("bool", *dtypes.FLOATS)
            and may_trap_in_arithmetic(value)
        ):
            raise Illegal("a branch guards a division of whole numbers")
        self.has_branches |= is_lazy
        if value.operation == ex.SELECT:
            return _blend(ex.cast(first, "bool"), rest[0], rest[1], value.dtype)
        if is_lazy:
            operation = EAGER[value.operation]
            return ex.predicate(operation, ex.cast(first, "bool"), ex.cast(rest[0], "bool"))
        return value.with_operands((first, *rest))

    def _require(self, element: Load) -> None:
        loop, shape = self._loop, self._names.arrays[element.array].shape if element.indices else ()
        for subscript, size in zip(element.indices, shape, strict=True):
            step = subscript.factor(loop.variable)
            is_steady = subscript.arrays.isdisjoint(loop.writes | self.locals.keys())
            if size is None or step is None or not is_steady or may_trap_in_arithmetic(subscript):
                raise Illegal(
                    f"it cannot be told before the loop whether all of {element.array} exists"
                )
            ends = [subscript.substitute({loop.variable: at}) for at in (loop.start, loop.stop - 1)]
            for margin in (ends[step < 0], size - 1 - ends[step >= 0]):
                if margin.terms or margin.constant < 0:
                    self.tests[ex.predicate(ex.AT_LEAST, margin, index(0))] = None


def _blend(mask: Expr, one: Expr, other: Expr, dtype: str | None) -> Expr:
    if dtype is None or dtype in dtypes.COMPLEX:
        raise Illegal("a branch picks between values that are no real numbers")
    operation = EAGER[ex.SELECT] if dtype == "bool" else BLEND
    return Apply(operation, (mask, ex.cast(one, dtype), ex.cast(other, dtype)), dtype)


def _with_value(value: Expr, array: str, held: Load) -> Expr:
    return value.replace_loads(array, lambda _: held)
