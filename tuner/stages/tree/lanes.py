"""Choosing how the nests use the machine: blocks, registers and SIMD lanes."""

from tuner.analysis import cost
from tuner.analysis.dependences import carried
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir.expressions import Load, index
from tuner.ir.tree import Assign, If, Loop, Names, Scope, Statement
from tuner.pages import ALWAYS_MAPPED
from tuner.stages.tree.plan import Plan, Site
from tuner.stages.tree.threads import WORTH_WAKING
from tuner.transforms.loops.peel import WIDEST
from tuner.transforms.loops.sink import is_uniform, sink
from tuner.transforms.memory.stream import streamable, written_bytes

#: More operations than this in one jammed loop do not fit the registers.
_JAMMED_OPERATIONS = 100
#: Nor do more rows than this share the first-level cache well.
_STREAMS = 16
#: With this many operations for each load, a sum gains from lanes even if the loads are strided.
_WORTH_GATHERING = 8
#: The ends of a row with this many elements cost next to nothing.
_LONG_ROW = 256
#: Results of more bytes are unlikely to be found in the cache by whatever reads them next.
_PAST_THE_CACHE = 24 * 2**20


def peel_boundaries(plan: Plan) -> None:
    """A wrap or a clamp in the subscripts of a loop for lanes would make a gather of its loads."""
    steps = len(plan.steps)
    for site in plan.sites():
        if site.count < 16 or not _holds_only_windows(site.loop, site.sizes):
            continue
        if plan.trial("peel", site.path) and plan.choose("boundaries apart", [True, False], site):
            plan.attempt("peel", site.path)
    if len(plan.steps) > steps:
        plan.attempt("normalise", ())


def _holds_only_windows(statement: Statement, sizes: cost.Sizes) -> bool:
    """Whether all loops inside are short, and no sides of a triangle."""
    if isinstance(statement, Loop):
        inner = (each for each in statement.walk() if isinstance(each, Loop))
        if any(each.count.factor(statement.variable) for each in inner):
            return False
        sizes = sizes.inside(statement)
    return all(
        (not isinstance(each, Loop) or sizes.count(each) <= 2 * WIDEST + 1)
        and _holds_only_windows(each, sizes)
        for block in statement.blocks
        for each in block
    )


def sink_loops(plan: Plan) -> None:
    """Where the innermost loop is a recurrence, strided or short, a better one takes its place."""
    for site in plan.sites():
        if _walks_long_rows(site) or _is_over_blocks(site.loop):
            continue
        if (sunk := _cycles_if_sunk(site.loop, site.scope, site.sizes)) is None:
            continue
        inside = site.scope.inside(site.loop), site.sizes.inside(site.loop)
        otherwise = site.count * sum(_least_cycles(each, *inside) for each in site.loop.body)
        if sunk > 1.6 * otherwise:
            continue
        blocks = _block_sizes(site)
        options = [*blocks, 0] if sunk < 0.9 * otherwise else [0, *blocks[:2]]
        if (size := plan.choose("block", options, site)) != 0:
            plan.attempt("sink", site.path, size)


def _is_over_blocks(loop: Loop) -> bool:
    starts = (each.start for each in loop.walk() if isinstance(each, Loop))
    return any((start.factor(loop.variable) or 0) >= _LONG_ROW for start in starts)


def _walks_long_rows(site: Site) -> bool:
    """Whether each innermost loop is independent, and writes along a long row."""

    def is_along_row(loop: Loop, scope: Scope, sizes: cost.Sizes) -> bool:
        if loop.body.has_loops:
            inner = (each for each in loop.body if each.has_loops)
            inside = scope.inside(loop), sizes.inside(loop)
            return all(isinstance(each, Loop) and is_along_row(each, *inside) for each in inner)
        targets = (each.target for each in loop.walk() if isinstance(each, Assign))
        steps = {cost.stride(each, loop.variable, scope.names) for each in targets if each.indices}
        return sizes.count(loop) >= _LONG_ROW and steps == {1} and carried(loop, scope).is_none

    return is_along_row(site.loop, site.scope, site.sizes)


def _cycles_if_sunk(loop: Loop, scope: Scope, sizes: cost.Sizes) -> float | None:
    if not loop.body.has_loops or sizes.count(loop) < 4:
        return None
    scope = Scope(scope.names.copy(), scope.loops)
    try:
        return sum(cost.cycles(each, scope, sizes) for each in sink(loop, scope, None))
    except Illegal:
        return None


def _least_cycles(statement: Statement, scope: Scope, sizes: cost.Sizes) -> float:
    if not isinstance(statement, Loop) or not statement.body.has_loops:
        return cost.cycles(statement, scope, sizes)
    inside = scope.inside(statement), sizes.inside(statement)
    kept = sizes.count(statement) * sum(_least_cycles(each, *inside) for each in statement.body)
    return min(kept, _cycles_if_sunk(statement, scope, sizes) or kept)


def _block_sizes(site: Site) -> list[int | None]:
    """`None` is the whole range."""
    own = site.loop.declared
    elements = [each for each, _ in site.sizes.elements(site.loop) if each.array not in own]
    steps = {cost.stride(each, site.loop.variable, site.scope.names) for each in elements}
    sizes = [512, 32, 128, 2048] if steps <= {0, 1} else [8, 16, 32]
    fitting: list[int | None] = [size for size in sizes if size <= site.count / 2]
    # One block leaves nothing for the threads, and its arrays may outgrow the cache.
    is_large = site.work > 10 * WORTH_WAKING and not site.is_in_parallel_loop
    has_rows = any(site.scope.names.arrays[name].shape for name in own)
    if is_large and has_rows:
        fitting.sort(key=lambda size: size != 32)
    is_short = site.count <= 1024 and steps <= {0, 1} and not (is_large and has_rows)
    return [None, *fitting] if is_short else [*fitting, None]


def jam_loops(plan: Plan) -> None:
    for site in plan.sites():
        loop = site.loop
        inner = [s for s in loop.body if isinstance(s, Loop) and is_uniform(s, loop)]
        if site.count < 4 or not inner:
            continue
        if not all(_is_kernel(each, site) and is_uniform(_kernel(each), loop) for each in inner):
            continue
        inside = site.scope.inside(loop)
        body = sum(site.sizes.work(s) for each in inner for s in _kernel(each).body)
        most = min(site.count, _JAMMED_OPERATIONS / body * len(inner))
        if site.count < 32 and site.work > WORTH_WAKING and not site.is_in_parallel_loop:
            most = min(most, site.count / 4)  # The threads need some iterations too.
        is_chain = any(carried(each, inside).recurrences for each in inner)
        if not is_chain:
            most = min(most, max(2, _STREAMS / _streams(site, inner)))
        is_small = not loop.count.terms and site.count <= 12
        counts = [n for n in range(8, 1, -1) if site.count % n == 0] if is_small else (4, 8, 2)
        rows = [each for each in counts if each <= most]
        if not rows:
            continue
        if not carried(loop, site.scope).recurrences:
            if site.is_on_threads:
                continue
            # What the rows of a block share is in the cache anyway.
            is_cached = any(map(_is_over_blocks, site.scope.loops))
            is_expected = is_chain or (_has_reuse(site, inner) and not is_cached)
            is_nested = any(each.body.has_loops for each in inner)
            if not is_expected and (is_nested or _is_tile(site, inner)):
                continue
            options = [rows[0], 0, *rows[1:]] if is_expected else [0, rows[0]]
            if count := plan.choose("rows at once", options, site):
                plan.attempt("jam", site.path, count)
        elif is_chain and not inner[0].body.has_loops:
            lags = [lag for lag in (1, 2) if plan.trial("wavefront", site.path, max(rows), lag)]
            if lags and (count := plan.choose("rows at once", [*rows, 0], site)):
                plan.attempt("wavefront", site.path, count, lags[0])


def _streams(site: Site, inner: list[Loop]) -> int:
    """The most arrays of which an iteration walks a long row of its own, in one inner loop."""

    def arrays(loop: Loop) -> set[str]:
        both = {site.loop.variable, _kernel(loop).variable}
        return {e.array for e, _ in site.sizes.elements(loop) if both <= e.variables}

    return max([1, *(len(arrays(e)) for e in inner if site.sizes.count(_kernel(e)) >= _LONG_ROW)])


def _is_tile(site: Site, inner: list[Loop]) -> bool:
    """Jammed, its strided loads would all be written out, which takes the compiler a minute."""
    return site.count <= 64 and any(
        (cost.stride(element, each.variable, site.scope.names) or 0) > 1
        for each in inner
        for element, _ in site.sizes.elements(each)
    )


def _kernel(loop: Loop) -> Loop:
    return loop.nest[-1]


def _is_kernel(loop: Loop, site: Site) -> bool:
    """An innermost loop, a nest that the site sums into, or sums into a row that fits registers."""
    if not loop.body.has_loops:
        return True
    row = _kernel(loop)
    targets = [each.target for each in row.walk() if isinstance(each, Assign)]
    if not row.body.has_loops and all(site.loop.variable not in t.variables for t in targets):
        return True
    sums = {each.variable for each in loop.nest[:-1]}
    is_short = not row.body.has_loops and not row.count.terms and row.count.constant <= 32
    return is_short and all(sums.isdisjoint(target.variables) for target in targets)


def _has_reuse(site: Site, inner: list[Loop]) -> bool:
    """Whether the iterations load the same elements."""

    def is_shared(element: Load, kernel: Loop) -> bool:
        is_moving = kernel.variable in element.variables and len(element.arrays) == 1
        is_own = element.array in site.loop.declared or site.loop.variable in element.variables
        return is_moving and not is_own

    return any(is_shared(e, _kernel(each)) for each in inner for e, _ in site.sizes.elements(each))


def speculate_branches(plan: Plan) -> None:
    """For a loop that `selects` would leave with branches or masked accesses.

    It is expected to gain unless a branch of the program spares a slow function.
    """
    for site in plan.sites():
        if site.loop.body.has_loops or site.count < 16 or not site.is_reached:
            continue
        branches = (each for each in site.loop.body if isinstance(each, If))
        guarded = [
            each for branch in branches for each in branch.walk() if isinstance(each, Assign)
        ]
        is_masked = _has_lane_masks(site)
        if not is_masked and not _defeats_selects(site, guarded):
            continue
        if carried(site.loop, site.scope).is_none and plan.trial("speculate", site.path):
            is_expected = is_masked or not any(cost.calls_functions(e.value) for e in guarded)
            if plan.choose("all sides of the branches", [is_expected, not is_expected], site):
                plan.attempt("speculate", site.path)


def _defeats_selects(site: Site, guarded: list[Assign]) -> bool:
    """Under conditions: several stores, or along plain rows an update or many loads."""
    stores = [each for each in guarded if each.target.indices]
    readers = [each for each in guarded if any(load.indices for load in each.value.loads())]
    is_slow = any(each.operator for each in stores) or len(readers) > 2
    return len(stores) > 1 or (is_slow and _strides(site) <= {0, 1})


def _strides(site: Site) -> set[int | None]:
    elements = (each for each, _ in site.sizes.elements(site.loop))
    return {cost.stride(each, site.loop.variable, site.scope.names) for each in elements}


def _has_lane_masks(site: Site) -> bool:
    """As `lockstep` leaves them: a whole number for each iteration, which is mostly set."""
    tests = (each.condition for each in site.loop.body if isinstance(each, If))
    arrays = (site.scope.names.arrays[name] for test in tests for name in test.arrays)
    return any(
        a.shape == (site.loop.count,) and a.dtype in dtypes.SIGNED and not a.strides for a in arrays
    )


def blend_selects(plan: Plan) -> None:
    """Ahead of the sweeps, as nothing proves that an element of a ring buffer exists."""
    for site in plan.sites():
        if site.loop.body.has_loops or _has_branches(site.loop):
            continue
        if plan.trial("selects", site.path) and plan.choose("selects", [True, False], site):
            plan.attempt("selects", site.path)


def remove_branches(plan: Plan) -> None:
    """Expected to gain where the loop then runs in lanes."""
    for site in plan.sites():
        if site.loop.body.has_loops or not _has_branches(site.loop):
            continue
        if plan.trial("selects", site.path):
            is_expected = bool(plan.trial("vectorise", site.path))
            if plan.choose("selects", [is_expected, not is_expected], site):
                plan.attempt("selects", site.path)


def _has_branches(loop: Loop) -> bool:
    return any(isinstance(statement, If) for statement in loop.body)


def precompute_slow_values(plan: Plan) -> None:
    for site in plan.sites():
        if site.loop.body.has_loops or site.count < 16 or plan.trial("vectorise", site.path):
            continue
        if plan.trial("precompute", site.path, 128) and plan.choose(
            "precompute", [True, False], site
        ):
            plan.attempt("precompute", site.path, 128)


def vectorise_loops(plan: Plan) -> None:
    for site in plan.sites():
        loop, names = site.loop, site.scope.names
        is_small = not loop.count.terms and site.count < 8
        if loop.body.has_loops or site.count < 4 or not plan.trial("vectorise", site.path):
            continue
        strides = {
            e: _stride_of_pairs(e, loop.variable, names) for e, _ in site.sizes.elements(loop)
        }
        steps, loads = set(strides.values()), sum(step != 0 for step in strides.values())
        if reductions := carried(loop, site.scope).reductions:
            options = _lanes(site, {names.arrays[name].dtype for name in reductions})
            if (not loop.count.terms and site.count <= 8) or not steps <= {0, 1}:
                is_heavy = site.count > 64 and site.work > _WORTH_GATHERING * loads * site.count
                options = [options[0], 0] if is_heavy else [0, options[0]]
        elif steps <= {0, 1}:
            options = [8, 0] if is_small else [8]
        else:
            options = [0, 8] if _is_bound_by_strides(site) else [8, 0]
        if lanes := plan.choose("lanes" if reductions else "simd", options, site):
            plan.attempt("vectorise", site.path, lanes)


def _stride_of_pairs(element: Load, variable: str, names: Names) -> int | None:
    """Pairs, such as the parts of complex numbers, are loaded as a row and then shuffled."""
    step, shape = cost.stride(element, variable, names), names.arrays[element.array].shape
    return 1 if step == 2 and shape[-1] == index(2) else step


def _is_bound_by_strides(site: Site) -> bool:
    """A short block that does next to nothing, or scatters its results and calls no function."""
    targets = (each.target for each in site.loop.walk() if isinstance(each, Assign))
    steps = (cost.stride(each, site.loop.variable, site.scope.names) for each in targets)
    most = cost.CALL if any(step not in (0, 1) for step in steps) else cost.DIVISION
    return site.count <= 32 and site.work <= most * site.count


def _lanes(site: Site, types: set[str]) -> list[int]:
    """Enough partial sums to hide the latency of adding, if the loop is long enough for them."""
    sums = {each.target for each in site.loop.walk() if isinstance(each, Assign) and each.operator}
    vector = 32 // min(map(dtypes.bytes_of, types))
    vectors = 1 if site.count < 16 * vector or len(sums) > 3 else 2 if len(sums) > 1 else 4
    vectors = min(vectors, 2) if site.count < 64 * vector else vectors
    if site.count >= 256:  # The narrowest elements need a whole vector too.
        loaded = (dtypes.bytes_of(each.dtype) for each, _ in site.sizes.elements(site.loop))
        vectors = max(vectors, 32 // min(loaded, default=32) // vector)
    other = 2 if vectors == 1 else vectors // 2
    return [vector * vectors, vector * other, *([0] if site.count < 16 * vector else [])]


def stream_results(plan: Plan) -> None:
    """For large arguments that the program never reads."""
    written: dict[str, float] = {}
    for site in plan.sites():
        times = site.sizes.iterations([*site.scope.loops, site.loop])
        for name in streamable(site.loop, site.scope.names) - plan.program.body.reads:
            size = times * dtypes.bytes_of(site.scope.names.arrays[name].dtype)
            # Such a result gets new pages in each call, which the system clears through the caches.
            is_new = name.startswith("__return") and size >= ALWAYS_MAPPED
            if site.count >= _LONG_ROW and not is_new:
                written[name] = written.get(name, 0) + size
    if (total := sum(written.values())) > _PAST_THE_CACHE / 4:
        is_expected = total > _PAST_THE_CACHE
        if plan.choose("streaming stores", [is_expected, not is_expected]):
            now = cost.Sizes(plan.symbols).value(written_bytes(plan.program, written))
            plan.attempt("stream", (), sorted(written), int(now / 2))
