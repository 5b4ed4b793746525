"""`tune`, its space, and the promises that its results keep."""

import dataclasses
import functools
import math
import operator
from pathlib import Path

import dace
import numpy as np
import pytest
import workloads
from harness import resized
from programs import M, N, f64, fixed_chain, regions, scale, set_code, slow_scale
from promises import assert_keeps_promises
from running import assert_same, compiled, outputs, random_inputs

from tuner import TunerError, apply_report, dace_quirks, tune
from tuner.apply import guard
from tuner.apply.comparison import Rival
from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.canonical import fingerprint
from tuner.cutouts.regions import walk
from tuner.engine import inputs as arguments
from tuner.engine import other_sizes
from tuner.engine.explain.insights import still_slow
from tuner.engine.explain.profile import Spot, profile, symptoms
from tuner.engine.leaderboard import Entry
from tuner.engine.other_sizes import best_at_other_sizes
from tuner.engine.scheduler import TaskScheduler
from tuner.engine.tasks.whole_program import WholeProgram
from tuner.measure.measurer import open_measurer
from tuner.search.strategies import ROUTE, Point
from tuner.stages.draft import Draft
from tuner.stages.stages import GRAPH, Space


def small(name):
    program, make_inputs = workloads.WORKLOADS[name]
    sdfg, inputs = program.to_sdfg(), make_inputs(np.random.default_rng(0))
    largest = max(value for key, value in inputs.items() if key in ("N", "NI", "M"))
    inputs = resized(sdfg, inputs, 70 / largest, 0)
    return sdfg, inputs | ({"STEPS": 3} if "STEPS" in inputs else {})


@pytest.mark.slow
@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_the_expected_best_recipe_keeps_its_promises(name):
    original, inputs = small(name)
    sizes = {symbol: inputs[symbol] for symbol in guard.size_symbols(original)}
    assert sizes and "STEPS" not in sizes
    with dace_quirks.quiet():
        large = dict.fromkeys(sizes, 500)
        space = Space(original, guard.with_constant_sizes(original, sizes), large, exact=False)
        fast, general = (space.build(Point(), general=flag).steps for flag in (False, True))
        tuned = dace_quirks.clone(original)
        recipes = {"fast": [s.to_json() for s in fast], "general": [s.to_json() for s in general]}
        guard.specialize(regions(tuned, "program")[0], {"sizes": sizes} | recipes)
    assert fast and general
    assert_keeps_promises(original, tuned, inputs)


def test_the_guard_handles_scalars_return_values_and_symbolic_strides():
    stride = dace.symbol("stride", dace.int64)

    @dace.program
    def padded(a: dace.data.Array(f64, (N, M), strides=(stride, 1)), gain: f64, unused: f64[N]):
        return a * gain + 1.0

    original, tuned = padded.to_sdfg(), padded.to_sdfg()
    guard.specialize(regions(tuned, "program")[0], {"sizes": {"N": 3, "M": 4, "stride": 4}})
    assert tuned.signature() == original.signature()
    calls = [
        random_inputs(original, N=n, M=m, stride=m) | {"gain": 2.5} for n, m in [(3, 4), (5, 2)]
    ]
    assert_same(original, tuned, *calls)


@pytest.mark.slow
def test_tune_end_to_end(graph_route_only):
    program, _ = workloads.WORKLOADS["nearest_centre"]
    original = program.to_sdfg()
    inputs = random_inputs(original, N=900, M=40, D=6)
    result = tune(original, inputs, budget=900, candidates=12)
    data = result.report.data
    assert fingerprint(original) == fingerprint(program.to_sdfg())
    assert set(data["baselines"]) == {"fuse", "parallelize_and_fuse", "auto_optimize"}
    assert {c["status"] for c in data["cutouts"][0]["candidates"]} == {"ok"}
    assert data["profile"]["before"] and data["profile"]["after"]
    assert "sums without atomics" in str(result.report)
    assert "reductions without atomics" in [stage["what"] for stage in data["gains"]]
    assert_keeps_promises(original, result.sdfg, inputs)
    replayed = program.to_sdfg()
    apply_report(replayed, result.report.path)
    assert fingerprint(replayed) == fingerprint(result.sdfg)


def test_what_still_looks_slow_comes_with_source_lines():
    @dace.program
    def histogram(bins: dace.int32[N], counts: f64[8]):
        for _ in range(500):
            for i in dace.map[0:N]:
                counts[bins[i]] += 1.0

    sdfg = histogram.to_sdfg()
    given = arguments.check(sdfg, {"bins": np.zeros(4, np.int32)})
    with open_measurer(sdfg) as measurer:
        spot, _ = profile(measurer, Draft(sdfg), given.dataset(sdfg, measurer.scratch), "key")
    assert spot.milliseconds > 0
    brief, long = (symptoms(dataclasses.replace(spot, milliseconds=ms)) for ms in (1, 1000))
    assert brief == ["parallel region entered 500 times", "atomic in an inner loop"]
    assert long == ["atomic in an inner loop"]
    assert {file for file, _ in spot.region.source_lines()} == {__file__}


@pytest.mark.slow
def test_exact_reorders_no_sum_and_uses_no_vector_math():
    @dace.program
    def log_sum(a: f64[N, M], s: f64[N]):
        s[:] = np.sum(np.log(a), axis=1)

    with dace_quirks.quiet():
        drafts = [
            Space(log_sum.to_sdfg(), None, {"N": 99, "M": 999}, exact=exact).build(
                Point({ROUTE: GRAPH})
            )
            for exact in (False, True)
        ]
    loose, exact = ({step.transform for step in draft.steps} for draft in drafts)
    assert loose - exact == {"simd_reductions", "vector_math"}
    inputs = random_inputs(log_sum.to_sdfg(), N=3, M=500)
    expected = [functools.reduce(operator.add, map(math.log, row)) for row in inputs["a"]]
    assert outputs(compiled(drafts[1].sdfg), inputs)["s"].tolist() == expected


@pytest.mark.slow
def test_ctrl_c_returns_the_best_confirmed_program(monkeypatch):
    search = TaskScheduler._round

    def interrupt_after_one_round(scheduler, task_set, *rest):
        search(scheduler, task_set, *rest)
        scheduler._selector.settle(task_set)
        raise KeyboardInterrupt

    monkeypatch.setattr(TaskScheduler, "_round", interrupt_after_one_round)
    result = tune(fixed_chain)
    assert "interrupted" in str(result.report)
    assert bool(result.report.data["applied"]) == (result.report.speedup > 1)
    assert_same(fixed_chain.to_sdfg(), result.sdfg, random_inputs(result.sdfg))


@pytest.mark.slow
def test_a_budget_for_one_candidate_is_used(monkeypatch):
    begin = WholeProgram.open

    def slowly(whole, *rest, **options):
        begin(whole, *rest, **options)
        whole.pace = 700

    monkeypatch.setattr(WholeProgram, "open", slowly)
    report = tune(fixed_chain, budget=3000, candidates=2).report
    assert report.data["summary"]["candidates"] == 2


def test_equal_findings_on_the_same_lines_add_up():
    sdfg = workloads.saturation.to_sdfg()
    spots = [Spot(region, 1, 1.0, 0.3) for region, _ in walk(sdfg) if region.kind == "map"]
    spot = next(spot for spot in spots if symptoms(spot))
    assert [found["share"] for found in still_slow([(spot, 0.25), (spot, 0.5)])] == [0.75]


def test_a_budget_too_short_for_the_baseline_says_so():
    result = tune(fixed_chain, budget=0.01)
    summary = result.report.data["summary"]
    assert not summary["tried"] and "nothing was tried: the budget of 0.01 s" in summary["result"]
    assert "Nothing tried" in result.report.html()
    assert fingerprint(result.sdfg) == fingerprint(fixed_chain.to_sdfg())


@pytest.mark.parametrize("options", [{"strategy": "best"}, {"budget": 0}, {"seed": "1"}])
def test_bad_options(options):
    with pytest.raises(TunerError, match=next(iter(options))):
        tune(fixed_chain, **options)


@pytest.mark.slow
def test_saving_a_result_adds_no_atomics():
    def has_atomics(sdfg):
        return "atomic" in dace.SDFG.from_json(sdfg.to_json()).generate_code()[0].clean_code

    original = workloads.sparse_iteration.to_sdfg()
    assert "atomic" not in original.generate_code()[0].clean_code and has_atomics(original)
    with dace_quirks.quiet():
        space = Space(original, None, {"N": 10**5}, exact=False)
        drafts = [dict(space.baselines())["fuse"], space.build(Point({ROUTE: GRAPH}))]
        assert [has_atomics(draft.sdfg) for draft in drafts] == [False, False]


@pytest.mark.slow
def test_a_general_branch_that_is_right_only_at_the_recorded_size_is_not_chosen():
    sdfg, cheat = slow_scale(), slow_scale()
    set_code(regions(cheat, "map")[0], "y = N == 200 ? 2 * x : 0;")
    with open_measurer(sdfg) as measurer:
        program = RecordedProgram(
            measurer, sdfg, arguments.check(sdfg, {"N": 200}).dataset(sdfg, measurer.scratch)
        )
        graphs = {"slow": sdfg, "cheat": cheat, "honest": scale.to_sdfg()}
        slow, wrong, honest = (Entry(key, Draft(graph), key) for key, graph in graphs.items())
        assert best_at_other_sizes(measurer, program, {"N": 200}, slow, [wrong]) is slow
        assert best_at_other_sizes(measurer, program, {"N": 200}, slow, [wrong, honest]) is honest


@pytest.mark.parametrize(("limit", "sizes"), [(3201, [101, 241]), (3200, [61, 121])])
def test_much_data_is_not_made_up_at_a_larger_size(limit, sizes, monkeypatch):
    monkeypatch.setattr(other_sizes, "_MUCH_DATA", limit)
    sdfg = scale.to_sdfg()
    with open_measurer(sdfg) as measurer:
        dataset = arguments.check(sdfg, {"N": 200}).dataset(sdfg, measurer.scratch)
        made = other_sizes._datasets(measurer, RecordedProgram(measurer, sdfg, dataset), {"N": 200})
        assert [each.scalars["N"] for each in made] == sizes


@pytest.mark.slow
def test_a_slow_program_is_confirmed_in_few_runs(monkeypatch):
    monkeypatch.setenv("TUNER_REPEAT_SIDE_EFFECTS", "1")
    sdfg, counter = scale.to_sdfg(), Path("runs").absolute()
    note = f'FILE *f = fopen("{counter}", "a"); fputc(46, f); fclose(f);'
    set_code(regions(sdfg, "map")[0], f"{note} usleep(520000); y = 2 * x;")
    with open_measurer(sdfg) as measurer:
        program = RecordedProgram(
            measurer, sdfg, arguments.check(sdfg, {"N": 1}).dataset(sdfg, measurer.scratch)
        )
        assert program.confirm(scale.to_sdfg()).reason is None
    assert len(counter.read_text()) == 3 + 3 * 2


@pytest.mark.slow
@pytest.mark.parametrize(("rival_microseconds", "processes"), [(20_000, 1), (0, 3)])
def test_without_time_one_process_confirms_only_what_is_far_ahead(
    rival_microseconds, processes, monkeypatch
):
    monkeypatch.setenv("TUNER_REPEAT_SIDE_EFFECTS", "1")

    def delayed(microseconds):
        sdfg = scale.to_sdfg()
        set_code(regions(sdfg, "map")[0], f"usleep({microseconds}); y = 2 * x;")
        return sdfg

    sdfg = delayed(30_000)
    with open_measurer(sdfg) as measurer:
        dataset = arguments.check(sdfg, {"N": 1}).dataset(sdfg, measurer.scratch)
        program = RecordedProgram(measurer, sdfg, dataset)
        program.check_it_runs()
        before, rival = measurer.batches, Rival("sleeping", delayed(rival_microseconds), "rival")
        program.confirm(delayed(1_000), rival=rival, has_time=lambda: False)
        assert measurer.batches - before == processes


@pytest.mark.slow
def test_a_program_with_daces_own_argmin_is_tuned():
    """DaCe keeps a value and its place in a struct."""

    @dace.program
    def lowest(a: dace.float64[300, 40]):
        return np.argmin((a - 0.5) * (a - 0.5), axis=1)

    a = np.random.default_rng(0).random((300, 40))
    result = tune(lowest.to_sdfg(), {"a": a}, candidates=4)
    assert result.report.data["summary"]["tried"] and result.report.data["crashes"] == []
    assert result.sdfg(a=a).tolist() == np.argmin((a - 0.5) ** 2, axis=1).tolist()


@pytest.mark.slow
def test_a_map_that_was_wired_without_connectors_is_tuned():
    sdfg = dace.SDFG("wired_by_edges")
    for name in "ab":
        sdfg.add_array(name, (N,), dace.float64)
    state, given, made = sdfg.add_state(), {"x": dace.Memlet("a[i]")}, {"y": dace.Memlet("b[i]")}
    _, entry, end = state.add_mapped_tasklet("double", {"i": "0:N"}, given, "y = 2 * x", made)
    state.add_nedge(state.add_read("a"), entry, dace.Memlet("a[0:N]"))
    state.add_nedge(end, state.add_write("b"), dace.Memlet("b[0:N]"))
    result = tune(sdfg, {"N": 1000}, candidates=3)
    assert result.report.data["summary"]["tried"]
    result.sdfg(a=np.ones(5), b=(b := np.zeros(5)), N=5)
    assert b.tolist() == [2] * 5


def test_an_argument_that_is_a_word_of_cpp_is_named():
    @dace.program
    def advance(old: dace.float64[8], new: dace.float64[8]):
        new[:] = 2 * old

    with pytest.raises(TunerError, match="name 'new' is a word of C"):
        tune(advance)
