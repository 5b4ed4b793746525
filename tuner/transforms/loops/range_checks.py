"""Testing subscripts once, ahead of their loops, and not in each iteration."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tuner.analysis.guards import Guards
from tuner.analysis.ranges import HIGH, LOW, Ranges, require_natural
from tuner.analysis.scalars import KnownScalars
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Literal, Load, as_index
from tuner.ir.subscripts import as_check, as_wrap, is_inside
from tuner.ir.tree import Assign, Block, If, Loop, Names, Program, Schedule, Statement

#: A loop of at most this constant length gains nothing from a test before it.
_SHORT = 8


def hoist_checks(program: Program) -> Program:
    """A subscript of a Python function counts from the end if it is negative, and may be checked
    against its array's size. Loops get a version with neither, for the calls in which a test of the
    subscripts' extremes shows that neither would have an effect. Other calls run them as they were.

        for i in 0:N:                               scan at[0:N] for lowest and highest
            b[i] = a[checked(wrapped(at[i]))]  ->   if 0 <= lowest and highest < size:
                                                        for i in 0:N: b[i] = a[at[i]]
                                                    else: ...
    """
    hoisting = _Hoisting(program.names.copy(), _statuses(program.body))
    body = hoisting.block(program.body)
    if body is program.body:
        raise Illegal("no check of a subscript can be made before its loop")
    return replace(program, body=body, names=hoisting.names)


def _statuses(body: Block) -> frozenset[Load]:
    """The elements that are set to zero first, and never fall. Raising one to zero does nothing."""
    found = set()
    for name, (first, *_) in body.positions.items():
        match body.statements[first]:
            case Assign(Load(_, _, "int32") as status, Literal("0"), None) if (
                len(status.arrays) == 1
            ):
                writers = (
                    s for each in body for s in each.walk() if name in s.writes and not s.blocks
                )
                if all(isinstance(s, Assign) and _is_status_code(s.value, status) for s in writers):
                    found.add(status)
    return frozenset(found)


def _is_status_code(code: Expr, status: Load) -> bool:
    match code:
        case Apply(ex.SELECT, (_, *sides)):
            return all(_is_status_code(side, status) for side in sides)
    return code == status or (isinstance(code, Literal) and code.text.isdecimal())


@dataclass(frozen=True)
class _Hoisting:
    names: Names
    statuses: frozenset[Load]
    #: Inside a loop, the rows to scan would be too short for that to pay.
    may_scan: bool = True

    def block(self, block: Block) -> Block:
        """The block itself if nothing changes. A test stands outside as many loops as it can."""
        statements: list[Statement] = []
        own = block.locals
        for run, is_versioned in self._runs(block):
            if not is_versioned:
                statements += map(self._within, run)
                continue
            version = _Version(run, self)
            fast = Block(tuple(map(self._within, version.block)))
            scans, tests = version.ranges.prepared(version.tests)
            own += scans.locals
            likely = ex.predicate(ex.LIKELY, ex.all_of(tests)) if tests else None
            statements += [*scans, If(likely, fast, run)] if likely else fast
        return block if tuple(statements) == block.statements else Block(tuple(statements), own)

    def _within(self, statement: Statement) -> Statement:
        if not statement.has_loops or not _is_plain(statement):
            return statement
        inner = self if isinstance(statement, If) else replace(self, may_scan=False)
        blocks = tuple(map(inner.block, statement.blocks))
        return statement if blocks == statement.blocks else statement.with_blocks(blocks)

    def _runs(self, block: Block) -> Iterator[tuple[Block, bool]]:
        """Neighbours share a test, so that they can still be fused, unless one changes its data."""
        statements, done = block.statements, 0
        needs = {n: own for n, s in enumerate(block) if (own := self._needs(s)) is not None}
        while needs:
            first = last = min(needs)
            needed = needs.pop(first)
            for position in sorted(needs):
                joined = Block(statements[first : position + 1])
                needed |= needs[position]
                if joined.has_calls or needed & joined.writes or not all(map(_is_plain, joined)):
                    break
                last = position
                del needs[position]
            yield Block(statements[done:first]), False
            yield Block(statements[first : last + 1]), True
            done = last + 1
        yield Block(statements[done:]), False

    def _needs(self, statement: Statement) -> frozenset[str] | None:
        """The arrays that its test would read. `None` if it would get none."""
        if not statement.has_loops or statement.has_calls or not _is_plain(statement):
            return None
        trial = _Version(Block((statement,)), replace(self, names=self.names.copy()))
        scans, tests = trial.ranges.prepared(trial.tests)
        return scans.reads.union(*(test.arrays for test in tests)) if trial.has_gained else None


def _is_plain(statement: Statement) -> bool:
    return all(s.schedule is Schedule.SERIAL for s in statement.walk() if isinstance(s, Loop))


@dataclass(frozen=True)
class _Place:
    known: KnownScalars
    loops: tuple[Loop, ...] = ()
    guards: Guards = field(default_factory=Guards)

    def given(self, condition: Expr, truth: bool) -> "_Place":
        return replace(self, guards=self.guards.given(condition, truth, self.known))


class _Version:
    """`block` does what the run does, provided that the `tests` hold before it."""

    def __init__(self, run: Block, hoisting: _Hoisting) -> None:
        bounds = (bound for each in run if isinstance(each, Loop) for bound in each.expressions)
        self.ranges = Ranges(hoisting.names, run.writes, bounds, may_scan=hoisting.may_scan)
        self._statuses = hoisting.statuses
        self.tests: list[Expr] = []
        self.has_gained = False
        self.block = self._block(run, _Place(KnownScalars(run.writes)))

    def _block(self, block: Block, place: _Place) -> Block:
        """What a scalar is known to hold is worked out from the new statements."""
        statements, known = [], place.known
        for old in block:
            new = self._statement(old, replace(place, known=known.within(old)))
            statements += [new] * (not self._does_nothing(new))
            known = known.after(new)
        return replace(block, statements=tuple(statements))

    def _does_nothing(self, statement: Statement) -> bool:
        match statement:
            case Assign(target, Literal("0"), ex.MAX):
                return target in self._statuses
        return False

    def _statement(self, statement: Statement, place: _Place) -> Statement:
        new = statement.with_expressions(lambda value: self._value(value, place))
        places = [place] * len(new.blocks)
        if isinstance(new, Loop):
            loop = new.with_expressions(place.known.filled_in)
            places = [replace(place, loops=(*place.loops, loop))]
        elif isinstance(new, If):
            places = [place.given(new.condition, truth) for truth in (True, False)]
        return new.with_blocks(map(self._block, new.blocks, places))

    def _value(self, value: Expr, place: _Place) -> Expr:
        if not value.operations:
            return value
        if not isinstance(value, Apply) or value.operation not in ex.LAZY:
            return value.with_operands(tuple(self._value(each, place) for each in value.operands))
        test, *sides = value.operands
        test, truths = self._value(test, place), (value.operation != ex.OR, False)
        sides = [self._value(s, place.given(test, t)) for s, t in zip(sides, truths, strict=False)]
        if (
            value.operation == ex.SELECT
            and value.dtype in dtypes.SIGNED
            and (usual := self._usual(test, sides[0], sides[1], place))
        ):
            return ex.cast(usual, value.dtype)
        return value.with_operands((test, *sides))

    def _usual(self, test: Expr, then: Expr, otherwise: Expr, place: _Place) -> Expr | None:
        """The side of a wrap or a check that a subscript within its array takes."""
        if check := as_check(test):
            return then if self._is_inside(*check, place) else None
        if wrap := as_wrap(test, then, otherwise):
            return otherwise if self._is_inside(wrap[0], None, place) else None
        return None

    def _is_inside(self, at: Index, size: Index | None, place: _Place) -> bool:
        """Whether tests can tell, which are then added."""
        at, tests = as_index(place.known.filled_in(at)), list[Expr]()
        size = size and as_index(place.known.filled_in(size))
        try:
            is_natural = place.guards.show_natural(at)
            is_below = size and place.guards.show_below(at, size)
            # A difference may have overflowed, which only a test of its upper end would tell.
            if not is_natural and (is_below or not place.guards.show_ordered(at)):
                require_natural(self.ranges.end(at, place.loops, LOW, tests), tests)
            if size and not is_below:
                high = self.ranges.end(at, place.loops, HIGH, tests)
                if self.ranges.end(size, place.loops, LOW, tests) != size:
                    return False
                if (room := size - high - 1).terms:
                    tests.append(is_inside(high, size))
                else:
                    require_natural(room, tests)
        except Illegal:
            return False
        self.tests += tests
        self.has_gained |= any(
            loop.variable in at.variables and (loop.count.terms or loop.count.constant > _SHORT)
            for loop in place.loops
        )
        return True
