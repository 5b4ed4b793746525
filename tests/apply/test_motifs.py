"""Dividing a program into pieces, and calling rewritten copies in their place."""

import copy
import functools

import dace
import numpy as np
import pytest
import transport
from programs import M, N, f64
from running import assert_same, random_inputs

from tuner import Illegal, dace_quirks
from tuner.apply import guard, recipe
from tuner.cutouts import blocks
from tuner.cutouts.regions import Region, address_of
from tuner.patterns import clusters, partition
from tuner.patterns.division import divide
from tuner.search.strategies import ROUTE, Point
from tuner.space.rules import Rules
from tuner.stages.stages import GRAPH, Space


@dace.program
def sharpen(q: f64[N, M]):
    t = q[2:] + q[:-2]
    q[1:-1] -= 0.1 * t


@dace.program
def scalar_and_result(a: f64[N, M], b: f64[N, M]):
    total = np.sum(a * a)
    sharpen(a)
    b[:] = b / total + a
    other = np.sum(b * b)
    sharpen(b)
    return b / other + total


@dace.program
def shared_scratch(a: f64[N, M], b: f64[N, M], c: f64[N, M]):
    scratch = np.zeros((N, M))
    for _ in range(3):
        c += scratch
        scratch[:] = a * 2.0
        a[1:] = scratch[:-1] - 1.0
        scratch[1:] = b[1:] * 2.0
        b[1:] = scratch[:-1] - 1.0


@dace.program
def tracers(q: f64[3, N, M], sums: f64[3, M]):
    for t in dace.unroll(range(3)):
        sharpen(q[t])
        sums[t] = np.sum(q[t] * q[2 - t], axis=0)
    for t in range(3):
        sharpen(q[t])


@dace.program
def steered(a: f64[N, M], b: f64[N, M]):
    last = 0
    for k in range(N):
        a[k] = a[k] * 0.5 + b[k]
        if a[k, 0] > 6.0:
            last = k
    sharpen(b)
    if np.sum(b) < 0:
        sharpen(a)
    b[last] += a[last] * 2.0


@dace.program
def interrupted(a: f64[N, M], b: f64[N, M], out: f64[N, M]):
    t = np.zeros((N, M))
    for step in range(3):
        t[:] = a * 2.0
        a[:] = t + 1.0
        if step == M - 2:
            break
        t[:] = b * 3.0
        b[:] = t + 1.0
    out[:] = t + 0.5


def rewritten(sdfg, sizes):
    """With the expected best recipe in each piece, behind a test of its sizes."""
    with dace_quirks.quiet():
        division, rewrites = divide(sdfg, sizes, Rules()), []
        for group in division.groups:
            piece = group[0].sdfg
            steps = Space(piece, None, sizes, exact=False).build(Point({ROUTE: GRAPH})).steps
            if own := {n: sizes[n] for n in guard.size_symbols(piece) if n in sizes}:
                space = Space(piece, guard.with_constant_sizes(piece, own), sizes, exact=False)
                branches = {"fast": space.build(Point({ROUTE: GRAPH})).steps, "general": steps}
                config = {n: [step.to_json() for step in each] for n, each in branches.items()}
                whole = address_of(Region(piece))
                steps = [recipe.Step("specialize", whole, config | {"sizes": own})]
            rewrites.append((group, steps))
        result = dace_quirks.clone(sdfg)
        recipe.replay(result, division.recipe(rewrites), guard.ALL_TRANSFORMS)
    return dace.SDFG.from_json(result.to_json()), division


@pytest.fixture
def small_pieces(monkeypatch):
    def limit(weight):
        for module in (clusters, partition):
            monkeypatch.setattr(module, "MOST_WEIGHT", weight)
        monkeypatch.setattr(partition, "splits", functools.partial(partition.splits, above=1))

    return limit


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*uninitialized")
@pytest.mark.parametrize(
    ("program", "weight", "simplify"),
    [
        (scalar_and_result, 1, True),
        (scalar_and_result, 4, False),
        (shared_scratch, 1, True),
        (tracers, 4, True),
        (interrupted, 2, True),
        (steered, 4, True),
    ],
)
def test_values_cross_the_cuts(program, weight, simplify, small_pieces):
    small_pieces(weight)
    sdfg = program.to_sdfg(simplify=simplify)
    result, division = rewritten(sdfg, {"N": 9, "M": 6})
    assert len(division.groups) > 1
    assert result.signature() == sdfg.signature()
    calls = [random_inputs(sdfg, N=n, M=m) for n, m in [(5, 3), (9, 6), (20, 17), (9, 6)]]
    assert_same(sdfg, result, *calls)


@pytest.mark.slow
def test_the_repeats_of_a_model_are_found_and_share_their_code():
    sdfg = transport.model(2)
    assert partition.is_large(sdfg)
    with dace_quirks.quiet():
        division = divide(sdfg, {"NI": 8, "NJ": 8, "NK": 8}, Rules())
        steps = division.recipe([(group, []) for group in division.groups])
        recipe.replay(sdfg, steps, guard.ALL_TRANSFORMS)
    assert [len(group) for group in division.groups] == [2] * 10 and not division.skipped
    assert sdfg.generate_code()[0].clean_code.count("inline void motif_") == 10


def test_equal_code_at_other_sizes_is_another_motif(small_pieces):
    @dace.program
    def grids(a: f64[N], b: f64[M], c: f64[N]):
        a[:] = a * 2.0 + 1.0
        b[:] = b * 2.0 + 1.0
        c[:] = c * 2.0 + 1.0

    small_pieces(3)
    for sizes, expected in (({"N": 4, "M": 4}, [3]), ({"N": 4, "M": 900}, [1, 2])):
        assert sorted(map(len, divide(grids.to_sdfg(), sizes, Rules()).groups)) == expected


def test_a_recipe_is_refused_at_a_place_with_other_code(small_pieces):
    small_pieces(4)
    sdfg = tracers.to_sdfg()
    division = divide(sdfg, {"N": 9, "M": 6}, Rules())
    one, other = (group[0] for group in division.groups[:2])
    for group in ([one, other], [one, one]):
        with pytest.raises(Illegal, match="overlap, or do not hold the same code"):
            recipe.replay(copy.deepcopy(sdfg), division.recipe([(group, [])]), guard.ALL_TRANSFORMS)


def test_a_piece_with_side_effects_stays_and_says_why(small_pieces):
    small_pieces(4)
    sdfg = tracers.to_sdfg()
    state = sdfg.add_state_before(sdfg.start_block, is_start_block=True)
    state.add_mapped_tasklet(
        "noisy", {"i": "0:2"}, {}, "fflush(0);", {}, language=dace.Language.CPP
    )
    next(n for n in state.nodes() if isinstance(n, dace.nodes.Tasklet)).side_effects = True
    division = divide(sdfg, {"N": 9, "M": 6}, Rules())
    assert ["side effects" in reason for reason in division.skipped.values()] == [True]
    assert sum(blocks.weight(b) for group in division.groups for p in group for b in p.run) > 0


def reasons(sdfg):
    with dace_quirks.quiet():
        return list(divide(sdfg, {"N": 9, "M": 6}, Rules()).skipped.values())


def test_a_symbol_that_a_loop_may_not_set_stays_in_its_program(small_pieces):
    @dace.program
    def last_row(a: f64[N, N], b: f64[N, N], rows: dace.int64[N]):
        p = rows[0]
        for j in range(2):
            for k in range(M):
                p = rows[k]
                a[p] = a[p] + 1.0
            b[j] = a[p] * 2.0
        a[:] = (((a * 2.0 + b) * a + b) * a + b) * a

    small_pieces(4)
    assert reasons(last_row.to_sdfg()) == ["the value of 'p' is also used outside it"]


def test_an_array_that_starts_as_zeros_crosses_no_cut(small_pieces):
    small_pieces(4)
    sdfg = shared_scratch.to_sdfg()
    assert not reasons(sdfg)
    first = sdfg.add_state_before(sdfg.start_block, is_start_block=True)
    sdfg.add_transient("zeros", [4], f64)
    first.add_mapped_tasklet(
        "add",
        {"i": "0:4"},
        {},
        "y = 1",
        {"y": dace.Memlet("zeros[i]", wcr="lambda a, b: a + b")},
        external_edges=True,
    )
    first.data_nodes()[0].setzero = True
    last = sdfg.add_state_after(sdfg.sink_nodes()[0])
    last.add_nedge(last.add_read("zeros"), last.add_write("c"), dace.Memlet("zeros[0] -> [0, 0]"))
    assert set(reasons(sdfg)) == {"'zeros' starts as zeros and is also used outside it"}


def test_a_state_that_cannot_be_split_is_named(small_pieces):
    @dace.program
    def partly_aliased(a: f64[N], b: f64[N]):
        a[:] = (a * 2.0 + 1.0) * a + 3.0
        for _ in range(2):
            b[:] = ((b * 2.0 + 1.0) * b + 3.0) * b - 1.0

    small_pieces(2)
    sdfg = partly_aliased.to_sdfg()
    sdfg.arrays["a"].may_alias = True
    assert ["cannot be split" in reason for reason in reasons(sdfg)] == [True]
