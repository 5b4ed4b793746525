"""Where the time goes: the timed parts, their lines and work, the ceilings, and the tuned loops."""

import inspect
import textwrap

import dace
import numpy as np
import pytest
from dace.transformation.dataflow import MapFusionVertical
from programs import M, N, f64

from tuner import dace_quirks, tune
from tuner.analysis.demand import demands
from tuner.engine import inputs as arguments
from tuner.engine.explain.listing import short_listing
from tuner.engine.explain.nests import timed_nests
from tuner.engine.explain.parts import described
from tuner.engine.explain.profile import profile
from tuner.engine.explain.readable import readable
from tuner.measure import ceilings
from tuner.measure.measurer import open_measurer
from tuner.reporting import report as reports
from tuner.search.strategies import ROUTE, Point
from tuner.stages.draft import Draft
from tuner.stages.stages import TREE, Space
from tuner.transforms.loop_tree import tree_of
from tuner.transforms.tree_steps import run_step


def line_of(program, text):
    lines, first = inspect.getsourcelines(program.f)
    return first + next(n for n, line in enumerate(lines) if text in line)


def normalised(program):
    return run_step(tree_of(program.to_sdfg()), "normalise", ())


def demand_of(program, **sizes):
    tree = normalised(program)
    (found,) = demands(tree, [[nest] for nest in timed_nests(tree, sizes)], sizes)
    return found


def parts_of(draft, inputs):
    given = arguments.check(draft.history[0].sdfg, inputs)
    with open_measurer(draft.sdfg) as measurer:
        spots = profile(measurer, draft, given.dataset(draft.sdfg, measurer.scratch), "key")
    return described(spots, draft.tree, {n: v for n, v in inputs.items() if n.isupper()})


@dace.program
def fused(a: f64[N], b: f64[N]):
    slope = a[2:] - a[:-2]
    b[1:-1] = np.exp(slope)


def test_an_inlined_line_keeps_its_part_of_the_work():
    found = demand_of(fused, N=1002)
    assert found.operations == 1000 * (1 + 20)
    assert found.bytes == 1000 * (8 + 2 * 8)
    assert found.lines == pytest.approx(
        {
            f"test_profile.py:{line_of(fused, 'slope =')}": 1 / 22,
            f"test_profile.py:{line_of(fused, 'exp')}": 21 / 22,
        }
    )


def test_a_triangle_counts_half_and_a_reused_element_once():
    @dace.program
    def lower(m: f64[N, N], x: f64[N], y: f64[N]):
        for i in range(N):
            for j in range(i):
                y[i] += m[i, j] * x[j]

    found = demand_of(lower, N=100)
    assert found.operations == pytest.approx(100 * 100, rel=0.05)
    assert found.bytes == pytest.approx(8 * (5000 + 50 + 200), rel=0.05)


def test_a_trip_count_from_the_data_gives_no_amounts():
    @dace.program
    def ragged(ends: dace.int64[N], y: f64[N]):
        for i in range(N):
            for _ in range(ends[i]):
                y[i] = y[i] * y[i]

    found = demand_of(ragged, N=100)
    assert (found.bytes, found.operations) == (None, None) and found.lines


@dace.program
def stepping(a: f64[N, M], b: f64[N, M]):
    for _ in range(7):
        b[:] = a * a
        a[0, :] = b[N - 1, :] + 1.0


def test_a_time_loop_is_opened_only_if_its_steps_are_long():
    tree = normalised(stepping)
    (whole,) = timed_nests(tree, {"N": 4, "M": 4})
    assert timed_nests(tree, {"N": 400, "M": 400}) == list(whole.body)


def test_the_nests_of_a_lowered_tree_are_timed():
    sizes = {"N": 300, "M": 100}
    with dace_quirks.quiet():
        draft = Space(stepping.to_sdfg(), None, sizes, exact=False).build(Point({ROUTE: TREE}))
    *nests, rest = parts_of(draft, sizes)
    square = next(n for n in nests if n["source"][0]["line"] == line_of(stepping, "a * a"))
    assert (square["runs"], square["operations"]) == (7, 7 * 300 * 100)
    assert square["ms"] > 0 and rest["is_rest"]


def test_library_calls_and_scalar_loops_are_timed():
    @dace.program
    def mixed(a: f64[N, M], s: f64[N]):
        s[:] = np.sum(a, axis=1)
        for _ in range(3):
            for i in range(1, N):
                s[i] = s[i] * s[i - 1]

    *parts, _ = parts_of(Draft(mixed.to_sdfg()), {"N": 50, "M": 20})
    found = {part["source"][-1]["line"]: part["operations"] for part in parts if part["ms"] > 0}
    assert found == {line_of(mixed, "np.sum"): 1000, line_of(mixed, "s[i] ="): 3 * 49}


def test_the_tuned_loops_read_like_the_source():
    tree = run_step(normalised(fused), "parallelise", (0,), 0)
    lines = f"lines {line_of(fused, 'slope =')}, {line_of(fused, 'exp')}"
    expected = f"""
        parallel for i in 1:N - 1:
            b[i] = exp(a[i + 1] - a[i - 1])  # {lines}
    """
    assert readable(tree) == textwrap.dedent(expected).strip()


def test_a_graph_is_listed_with_short_names():
    @dace.program
    def chain(a: f64[N]):
        twice = a * a + a
        return twice * twice

    assert short_listing(chain.to_sdfg())[:4] == [
        "parallel for i0 in 0:N:",
        "    t1[i0] = a[i0] * a[i0]",
        "parallel for i0 in 0:N:",
        "    twice[i0] = t1[i0] + a[i0]",
    ]
    sdfg = chain.to_sdfg()
    sdfg.apply_transformations_repeated(MapFusionVertical)
    assert short_listing(sdfg)[1:] == [
        "    t1 = a[i0] * a[i0]",
        "    twice = t1 + a[i0]",
        "    result[i0] = twice * twice",
    ]


def test_the_ceilings_are_measured_once(monkeypatch):
    monkeypatch.setattr(ceilings, "_measured", {})
    with open_measurer(fused.to_sdfg()) as measurer:
        first = ceilings.ceilings(measurer)
    # No machine is this fast, unless the compiler has removed the probe's loops.
    assert 0 < first.bytes_per_second < 1e13 and 0 < first.operations_per_second < 1e14
    monkeypatch.setattr(ceilings, "_measured", {})
    monkeypatch.setattr(ceilings, "_measure", lambda *_: None)
    with open_measurer(fused.to_sdfg()) as measurer:
        assert ceilings.ceilings(measurer) == first


@pytest.mark.slow
def test_a_result_from_the_tree_is_explained_line_by_line(one_thread):
    @dace.program
    def columns(a: f64[N, N], b: f64[N, N]):
        for j in range(N):
            for i in range(N):
                b[i, j] = 2 * a[i, j]  # Against the order of memory

    path = tune(columns, {"N": 1024}, candidates=2, space={"tuners": ["loop_tree"]}).report.path
    report, line = reports.read(path), line_of(columns, "2 * a")
    for side in ("before", "after"):
        assert report.data["profile"][side][0]["source"][0]["line"] == line
    assert f"test_profile.py:{line} takes " in str(report) and "memory bandwidth" in str(report)
    assert f"b[i, j] = 2 * a[i, j]  # line {line}" in report.data["loops"][0]["code"]
    assert "Against the order" in report.html() and "Against the order" not in path.read_text()
