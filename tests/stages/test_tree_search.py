"""The loop tree as a route of the search."""

import copy
import itertools
import math

import dace
import numpy as np
import pytest
from running import assert_same, compiled, random_inputs
from trees import tree

from tuner import apply_report, transfer, tune
from tuner.apply import guard, recipe
from tuner.cutouts.canonical import fingerprint
from tuner.engine.tasks.motifs import MotifTasks
from tuner.patterns import partition
from tuner.reporting.recipes import flattened
from tuner.search.strategies import ROUTE, Guided, Knob, Point
from tuner.space.rules import Rules
from tuner.stages.stages import GRAPH, TREE, Space
from tuner.stages.tree.plan import Plan
from tuner.stages.tree.schedule import schedule

N, M = dace.symbol("N", dace.int64), dace.symbol("M", dace.int64)
f64 = dace.float64


@dace.program
def gram(x: f64[N, M], out: f64[N, N]):
    for i in range(N):
        for j in range(i + 1):
            out[i, j] = np.dot(x[i, :], x[j, :])


@dace.program
def eliminate(a: f64[N, N]):
    for k in range(N - 1):
        for i in range(k + 1, N):
            a[i, k] /= a[k, k] + 1000
            a[i, k + 1 :] -= a[i, k] * a[k, k + 1 :]


@dace.program
def distances(x: f64[N], y: f64[M], cost: f64[N, M]):
    for i in range(1, N):
        for j in range(1, M):
            cost[i, j] = min(cost[i - 1, j], cost[i, j - 1]) + abs(x[i] - y[j])


@dace.program
def relax(a: f64[N], b: f64[N]):
    for _ in range(30):
        b[:] = np.where(b > a, 0.5 * (b + a / b), b)


@dace.program
def diffuse(a: f64[N, M], b: f64[N, M]):
    for _ in range(9):
        flux = b[1:] * (a[1:] - a[:-1])
        a[1:-1, 1:] += 0.1 * (flux[1:, 1:] - flux[:-1, :-1])


@dace.program
def sharpen(a: f64[N, M]):
    t = np.sqrt(a)
    a[1:-1] = 3 * t[1:-1] - t[2:] - t[:-2]


@dace.program
def flip(a: f64[N, M], b: f64[M, N]):
    b[:] = a.T + 1


@dace.program
def both_ways(a: f64[N, M], x: f64[M], out: f64[M]):
    out[:] = (a @ x) @ a


def space_of(sdfg, **options):
    return Space(sdfg, None, {"N": 2000, "M": 1500}, **{"exact": False} | options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (gram, {"distribute", "pack"}),
        (eliminate, {"panels", "pack"}),
        (distances, {"pipeline", "wavefront", "carry"}),
        (diffuse, {"skew", "vectorise"}),
        (sharpen, {"sweep", "vectorise"}),
        (flip, {"tile", "parallelise"}),
        (relax, {"interchange", "sink", "parallelise", "vectorise"}),
        (both_ways, {"fuse", "jam", "parallelise", "vectorise"}),
    ],
)
def test_the_first_candidate_suits_the_program_and_replays(program, expected):
    sdfg = program.to_sdfg()
    draft = space_of(sdfg).build(Point({ROUTE: TREE}))
    assert expected <= {name for name, *_ in draft.steps[0].config["steps"]}
    replayed = copy.deepcopy(sdfg)
    recipe.replay(replayed, draft.steps, guard.ALL_TRANSFORMS)
    assert fingerprint(replayed) == fingerprint(draft.sdfg)
    sizes = [{"N": n, "M": m} for n, m in ((2, 1), (75, 41))]
    inputs = [{n: v for n, v in each.items() if n in sdfg.free_symbols} for each in sizes]
    assert_same(sdfg, replayed, *(random_inputs(sdfg, **each) for each in inputs))


def test_the_route_is_closed_where_the_tree_may_not_be_used_or_would_open_nothing():
    @dace.program
    def spectrum(a: dace.complex128[N]):
        return np.fft.fft(a)

    sdfg = gram.to_sdfg()
    assert space_of(sdfg).routes == space_of(sdfg, exact=True).routes == (TREE, GRAPH)
    assert space_of(sdfg, rules=Rules(forbidden=frozenset({"loop_tree"}))).routes == (GRAPH,)
    assert space_of(spectrum.to_sdfg()).routes == (GRAPH,)


@pytest.mark.slow
def test_an_exact_tree_adds_in_the_order_of_the_program():
    @dace.program
    def sums(a: f64[N, M], rows: f64[N], total: f64[1]):
        for i in range(N):
            for j in range(M):
                rows[i] += a[i, j]
        for i in range(N):
            for j in range(M):
                total[0] += a[i, j]

    sdfg = sums.to_sdfg()
    a = np.random.default_rng(0).standard_normal((700, 900))
    in_order = [*a.cumsum(axis=1)[:, -1], a.cumsum()[-1]]
    for exact in (True, False):
        draft = space_of(sdfg, exact=exact).build(Point({ROUTE: TREE}))
        assert "parallelise" in {name for name, *_ in draft.steps[0].config["steps"]}
        replayed, rows, total = copy.deepcopy(sdfg), np.zeros(700), np.zeros(1)
        recipe.replay(replayed, draft.steps, guard.ALL_TRANSFORMS)
        compiled(replayed)(a=a, rows=rows, total=total, N=700, M=900)
        assert ([*rows, *total] == in_order) == exact


@pytest.mark.slow
def test_a_large_product_is_tried_as_loops_and_as_a_call_of_the_blas(monkeypatch):
    @dace.program
    def layer(a: f64[N, M], w: f64[M, M], out: f64[N, M]):
        out[:] = np.maximum(a @ w, 0)

    monkeypatch.setattr("tuner.stages.tree.stage.has_blas", lambda: True)
    space = space_of(sdfg := layer.to_sdfg())
    space.build(first := Point({ROUTE: TREE}))
    (knob,) = [knob for knob in first.answers if knob.kind == "BLAS"]
    draft = space.build(Point({ROUTE: TREE, knob.name: True}))
    assert not first.answers[knob] and draft.steps[0].config["calls"] == [0]
    assert draft.steps[1].config == "fast_libraries"
    assert_same(sdfg, draft.sdfg, random_inputs(sdfg, N=5, M=33))


@pytest.mark.parametrize(
    ("tree_cost", "searched"),
    [(0.9, {TREE}), (1.05, {TREE}), (2, {TREE, GRAPH}), (4, {GRAPH}), (math.inf, {TREE, GRAPH})],
)
def test_the_graph_is_searched_only_while_it_is_clearly_ahead(tree_cost, searched):
    def answer(point):
        route = point.choose(Knob(ROUTE, (TREE, GRAPH)))
        point.choose(Knob(f"size on {route}", (1, 2, 3)))
        point.cost = tree_cost if route == TREE else 1
        return point

    strategy = Guided(0)
    first = [answer(p) for p in itertools.islice(strategy.propose(None, lambda _: 1), 2)]
    assert [point.route for point in first] == [TREE, GRAPH]
    strategy.learn(first)
    best = min(first, key=lambda point: point.cost)
    assert {answer(point).route for point in strategy.propose(best, lambda _: 1)} == searched


@pytest.mark.slow
@pytest.mark.usefixtures("one_thread")
def test_a_tuned_tree_is_right_at_other_sizes_and_for_overlapping_arguments():
    sdfg = gram.to_sdfg()
    space = {"tuners": ["loop_tree", "specialize", "allocate_once"]}
    result = tune(sdfg, random_inputs(sdfg, N=150, M=64), candidates=4, space=space)
    assert "loop_tree" in {step["transform"] for step in flattened(result.report.data["confirmed"])}
    assert any("packed for" in (entry["diff"] or "") for entry in result.report.data["changes"])
    replayed = copy.deepcopy(sdfg)
    apply_report(replayed, result.report)
    for tuned in (result.sdfg, replayed):
        assert_same(sdfg, tuned, *(random_inputs(sdfg, N=n, M=64) for n in (150, 3, 171)))
    expected, actual = (np.random.default_rng(0).random((9, 9)) / 3 for _ in range(2))
    compiled(sdfg)(x=expected, out=expected, N=9, M=9)
    compiled(result.sdfg)(x=actual, out=actual, N=9, M=9)
    np.testing.assert_allclose(actual, expected)


@pytest.mark.slow
@pytest.mark.usefixtures("one_thread")
def test_a_large_program_is_searched_whole_before_its_motifs(monkeypatch):
    monkeypatch.setattr(partition, "_LARGE", 0)
    monkeypatch.setattr(MotifTasks, "open_tasks", lambda _: [])
    sdfg = gram.to_sdfg()
    result = tune(sdfg, random_inputs(sdfg, N=150, M=64), budget=3000, candidates=4)
    data = result.report.data
    assert "loop_tree" in {step["transform"] for step in flattened(data["confirmed"])}
    assert [cutout["label"] for cutout in data["cutouts"]] == [sdfg.name]
    assert "lifting" in data["summary"]["phases"]
    without_budget = transfer(gram.to_sdfg(), result.report, k=1).data
    assert "loop_tree" in {step["transform"] for step in flattened(without_budget["confirmed"])}
    assert_same(sdfg, result.sdfg, *(random_inputs(sdfg, N=n, M=64) for n in (150, 3)))


@pytest.mark.slow
def test_a_program_of_many_loops_goes_by_its_tree_alone(monkeypatch):
    @dace.program
    def by_columns(a: f64[N, M], b: f64[N, M]):
        for j in range(M):
            for i in range(N):
                b[i, j] = np.sqrt(a[i, j])

    monkeypatch.setattr(partition, "_LARGE", 1)
    sdfg = by_columns.to_sdfg()
    assert not partition.is_large(sdfg)
    result = tune(sdfg, {"N": 300, "M": 256}, budget=3000, candidates=3, patterns=False)
    (cutout,) = result.report.data["cutouts"]
    ours = [c for c in cutout["candidates"][1:] if not c["key"].startswith("DaCe")]
    assert ours and all(c["recipe"][0]["transform"] == "loop_tree" for c in ours)
    assert_same(sdfg, result.sdfg, *(random_inputs(sdfg, N=n, M=256) for n in (300, 3)))


def expected_steps(program, **sizes):
    """Without sweeps, which bring their own threads."""
    plan = Plan(tree(program), sizes, lambda kind, options, _: "sweep" not in kind and options[0])
    schedule(plan)
    return [name for name, *_ in plan.steps]


def test_a_small_loop_stays_on_the_core_of_the_smaller_one_that_feeds_it():
    @dace.program
    def smooth(p: f64[N, M]):
        for _ in range(50):
            old = p.copy()
            p[1:-1, 1:-1] = 0.1 * old[2:, 1:-1] + 0.2 * old[:-2, 1:-1] + 0.3 * old[1:-1, 2:] + 0.4

    assert "parallelise" not in expected_steps(smooth, N=70, M=70)
    assert expected_steps(smooth, N=200, M=200).count("parallelise") == 2


def test_a_nest_whose_length_is_computed_decides_on_threads_when_it_runs():
    @dace.program
    def first_rows(a: f64[N, M], rows: dace.int64[1]):
        count = rows[0]
        for i in range(count):
            for j in range(1, M):
                a[i, j] += a[i, j - 1]

    assert "parallelise" in expected_steps(first_rows, N=100_000, M=100)
