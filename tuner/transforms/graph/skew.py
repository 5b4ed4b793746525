"""Several steps of a time loop in one sweep through memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import sympy
from dace.properties import CodeBlock

from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.cutouts.usage import Liveness
from tuner.errors import Illegal
from tuner.transforms.graph.loop_into_maps import loop_body
from tuner.transforms.graph.nests import affine, reshape, rows
from tuner.transforms.graph.nests.affine import ONE, Expr
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import Item, LiftedState, Nest, Op, fresh
from tuner.transforms.graph.nests.rows import Pass
from tuner.transforms.transform import LARGEST, Parameter, Transform


def skew(region: Region, config: Mapping[str, int]) -> None:
    """Run `steps` iterations of a loop over stencils while their rows are in the cache.

    The rows are cut into chunks, one for each thread. A thread moves through its chunk, `rows` at
    a time, with each map of each step as far behind the one before as their dependences need. For
    the same reason each stops earlier at the chunk's ends. A second parallel map then fills these
    wedges. Every element is computed once and by the same operations.

    The loop must count up by one, and its body must be maps that use the arrays that they change
    at fixed distances from the row that they write.
    """
    keys = ("steps", "rows")
    if any(type(config.get(key)) is not int or config[key] < 1 for key in keys):
        raise Illegal(f"{config} does not give {', '.join(keys)} as positive numbers")
    steps, height = (config[key] for key in keys)
    body = analyse(region)
    variable = affine.parse(region.block.loop_variable)
    widest = max(map(sum, body.lags)) + (steps - 1) * sum(body.slope)
    chunks = rows.Chunks.of(body.plan, body.passes, height, widest)
    taken = set().union(*(reshape.taken_names(body.plan, item) for item in body.plan.items))
    now = affine.parse(fresh("step", taken))
    last = sympy.Min(body.last_step, variable + steps - 1, evaluate=False)
    each_step = {now.name: (variable, last, ONE)}

    def all_steps(bounds: Callable[[Expr, Expr], tuple[list[Expr], list[Expr]]]) -> Nest:
        items: list[Item] = []
        lags = iter(body.lags)
        for part in body.parts:
            if isinstance(part, Op):
                items.append(part.substituted({variable.name: now}, {}))
                continue
            later = replace(part, nest=part.nest.substituted({variable.name: now}, {}))
            ends = zip(next(lags), body.slope, strict=True)
            margins = (lag + (now - variable) * slope for lag, slope in ends)
            items.append(later.between(body.plan, *bounds(*margins)))
        return Nest.sequential(each_step, items, body.scalars, "up")

    start, at = chunks.start, chunks.front
    inside = all_steps(lambda left, right: ([start + left, at - right], [at + height - 1 - right]))
    wedges = all_steps(lambda left, right: ([start - right], [start + left - 1]))
    items: list[Item] = [
        chunks.count_threads,
        chunks.in_parallel(chunks.sweep([inside])),
        chunks.in_parallel(wedges, extra=1),
    ]
    region.block.update_statement = CodeBlock(f"{variable} = {variable} + {steps}")
    lower(replace(body.plan, items=items))


@dataclass(frozen=True)
class Body:
    """A loop's body as passes, and as tasklets that each thread repeats into scalars of its own."""

    plan: LiftedState
    last_step: Expr
    parts: list[Pass | Op]
    scalars: set[str]
    #: The rows that each pass stays clear of a chunk's two ends, and what each step adds to that.
    lags: list[tuple[int, int]]
    slope: tuple[int, int]

    @property
    def passes(self) -> list[Pass]:
        return [part for part in self.parts if isinstance(part, Pass)]


def analyse(region: Region) -> Body:
    plan, (first, last, stride), form = loop_body(region)
    if form != "up" or stride != 1:
        raise Illegal("the loop does not count up by one")
    rows.require_signed(
        plan, {region.block.loop_variable} | affine.names(first) | affine.names(last)
    )
    repeated = _scalar_work(plan.items, Liveness(region.sdfg).private(Region(plan.state)))
    parts = [item if item in repeated else rows.as_pass(plan, item) for item in plan.items]
    passes = [part for part in parts if isinstance(part, Pass)]
    if not passes:
        raise Illegal("the loop has no map")
    bounds = [e for p in passes for e in (p.origin, *p.nest.ranges[0])]
    if any(region.block.loop_variable in affine.names(e) for e in bounds):
        raise Illegal("the rows of a map change from step to step")
    lags = rows.lags(passes)
    needs = [
        (left + behind - next_left, right + ahead - next_right)
        for earlier, (left, right) in zip(passes, lags, strict=True)
        for later, (next_left, next_right) in zip(passes, lags, strict=True)
        for _, behind, ahead in rows.distances(earlier, later)
    ]
    lefts, rights = zip((0, 0), *needs, strict=True)
    scalars = {a.data for op in repeated for a in op.accesses if a.write}
    kept = [part for part in parts if isinstance(part, Pass | Op)]
    return Body(plan, last, kept, scalars, lags, (max(lefts), max(rights)))


def _scalar_work(items: Sequence[Item], private: set[str]) -> list[Op]:
    """The tasklets that make scalars for one step out of values that no map changes."""
    ops = [
        item
        for item in items
        if isinstance(item, Op)
        and item.is_python
        and item.is_pure
        and all(
            a.data in private and a.is_plain and a.ranges == a.whole
            for a in item.accesses
            if a.write
        )
    ]
    changed = {a.root for item in items if item not in ops for a in item.accesses if a.write}
    if clash := changed.intersection(a.root for op in ops for a in op.accesses):
        raise Illegal(f"'{min(clash)}' passes between maps and scalar code")
    return ops


def _sweeps(cutout: Cutout) -> list[dict[str, int]]:
    return [{"steps": steps, "rows": rows} for steps in (2, 8, 32) for rows in (1, 1024)]


SKEW = Transform(
    "skew",
    skew,
    summary="Runs several steps of a time loop in one sweep through the rows.",
    kind="loop",
    version=2,
    options=_sweeps,
    parameters={
        "skew_steps": Parameter("skew", ("steps",), range(1, 2**16)),
        "skew_rows": Parameter("skew", ("rows",), range(1, LARGEST)),
    },
)
