"""Choosing blocks for column physics: many loops over the same columns, level by level."""

import contextlib
from collections.abc import Iterator

from tuner.analysis.dependences import carried
from tuner.errors import Illegal
from tuner.ir import paths
from tuner.ir.tree import Block, Loop, Path, Statement
from tuner.stages.tree.plan import Plan, Site
from tuner.transforms.loops.columns import column_loops
from tuner.transforms.loops.switches import SWITCH_LIMIT, switches

#: With fewer loops over columns in a level loop, fusion and interchange do as well.
_MANY = 8


def block_physics(plan: Plan, *, on_gpu: bool) -> None:
    """On a GPU each thread takes one column."""
    if any(not plan.trial("columns", site.path, 1, 2) for site in _level_loops(plan)):
        _fix_switches(plan)
    done: list[Loop] = []
    while site := next((s for s in _level_loops(plan) if s.loop not in done), None):
        done.append(site.loop)
        if not plan.trial("columns", site.path, 1, 2):
            continue
        path, count = _widest_run(plan, site.path)
        width = site.sizes.count(column_loops(Block((site.loop,)))[0])
        sizes = [1] if on_gpu else [size for size in (64, 32, 128, 16, 256) if size <= width / 2]
        if size := plan.choose("columns", [*sizes, 0], site):
            plan.attempt("columns", path, count, size)
            plan.attempt("normalise", ())


def _level_loops(plan: Plan) -> Iterator[Site]:
    """Sequential loops that hold many loops over columns, and are in no parallel loop."""
    for site in plan.sites():
        is_large = sum(isinstance(each, Loop) for each in site.loop.walk()) > _MANY
        if not (is_large and site.is_reached):
            continue
        with contextlib.suppress(Illegal):
            rows = column_loops(Block((site.loop,)))
            # Loops that all stand at one depth are better fused.
            is_scheme = len(rows) >= _MANY and len(set(_depths(site.loop, rows))) > 1
            is_wide = is_scheme and site.sizes.count(rows[0]) >= 32
            if (
                is_wide
                and not site.is_in_parallel_loop
                and carried(site.loop, site.scope).recurrences
            ):
                yield site


def _depths(statement: Statement, rows: list[Loop]) -> Iterator[int]:
    if statement in rows:
        yield 0
    else:
        inner = (each for block in statement.blocks for each in block if each.has_loops)
        yield from (1 + depth for each in inner for depth in _depths(each, rows))


def _fix_switches(plan: Plan) -> None:
    """A scalar that only some settings assign first ties the columns together."""
    values = {name: int(value) for name, value in plan.symbols.items() if 0 <= value < SWITCH_LIMIT}
    values = {name: values[name] for name in sorted(switches(plan.program) & values.keys())}

    def frees_columns(assumed: dict[str, int]) -> int:
        trial = plan.fork()
        trial.attempt("assume", (), assumed)
        trial.attempt("normalise", ())
        return sum(bool(trial.trial("columns", site.path, 1, 2)) for site in _level_loops(trial))

    if not values or (most := frees_columns(values)) <= frees_columns({}):
        return
    for name in list(values):
        if frees_columns(fewer := {n: v for n, v in values.items() if n != name}) >= most:
            values = fewer
    plan.attempt("assume", (), values)
    plan.attempt("normalise", ())


def _widest_run(plan: Plan, path: Path) -> tuple[Path, int]:
    """Around a loop. The more statements it has, the more temporaries shrink to a block."""
    *parent, first = path
    block = paths.block_at(plan.program, path[:-1])
    if plan.trial("columns", (*parent, 0), len(block), 2):
        return (*parent, 0), len(block)
    last = first
    while first and plan.trial("columns", (*parent, first - 1), last - first + 2, 2):
        first -= 1
    while last + 1 < len(block) and plan.trial("columns", (*parent, first), last - first + 2, 2):
        last += 1
    return (*parent, first), last - first + 1
