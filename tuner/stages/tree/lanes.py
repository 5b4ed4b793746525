"""Choosing the loops that run in SIMD lanes, and how they store their results."""

from tuner.analysis import cost
from tuner.analysis.dependences import carried
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir.expressions import Load, index
from tuner.ir.tree import Assign, Loop, Names, Scope, Statement
from tuner.pages import ALWAYS_MAPPED
from tuner.stages.tree.plan import Plan, Site
from tuner.stages.tree.threads import WORTH_WAKING
from tuner.transforms.loops.sink import sink
from tuner.transforms.memory.stream import streamable, written_bytes

#: With this many operations for each load, a sum gains from lanes even if the loads are strided.
_WORTH_GATHERING = 8
#: The ends of a row with this many elements cost next to nothing.
LONG_ROW = 256
#: Results of more bytes are unlikely to be found in the cache by whatever reads them next.
_PAST_THE_CACHE = 24 * 2**20


def sink_loops(plan: Plan) -> None:
    """Where the innermost loop is a recurrence, strided or short, a better one takes its place."""
    for site in plan.sites():
        if _walks_long_rows(site) or is_over_blocks(site.loop):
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


def is_over_blocks(loop: Loop) -> bool:
    starts = (each.start for each in loop.walk() if isinstance(each, Loop))
    return any((start.factor(loop.variable) or 0) >= LONG_ROW for start in starts)


def _walks_long_rows(site: Site) -> bool:
    """Whether each innermost loop is independent, and writes along a long row."""

    def is_along_row(loop: Loop, scope: Scope, sizes: cost.Sizes) -> bool:
        if loop.body.has_loops:
            inner = (each for each in loop.body if each.has_loops)
            inside = scope.inside(loop), sizes.inside(loop)
            return all(isinstance(each, Loop) and is_along_row(each, *inside) for each in inner)
        targets = (each.target for each in loop.walk() if isinstance(each, Assign))
        steps = {cost.stride(each, loop.variable, scope.names) for each in targets if each.indices}
        return sizes.count(loop) >= LONG_ROW and steps == {1} and carried(loop, scope).is_none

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
            if site.count >= LONG_ROW:
                size = times * dtypes.bytes_of(site.scope.names.arrays[name].dtype)
                written[name] = written.get(name, 0) + size
    # A larger returned array is new in each call, and was just cleared through the caches.
    written = {
        n: s for n, s in written.items() if s < ALWAYS_MAPPED or not n.startswith("__return")
    }
    if (total := sum(written.values())) > _PAST_THE_CACHE / 4:
        is_expected = total > _PAST_THE_CACHE
        if plan.choose("streaming stores", [is_expected, not is_expected]):
            now = cost.Sizes(plan.symbols).value(written_bytes(plan.program, written))
            plan.attempt("stream", (), sorted(written), int(now / 2))
