"""DaCe's best pipeline is the least that `tune` returns, however slow the untouched program is."""

import math
import re
import time
from pathlib import Path

import dace
import numpy as np
import pytest
from programs import CodeTuner, N, f64, regions, scale, set_code, smooth
from running import compiled, outputs
from workloads import sparse_iteration

from tuner import tune
from tuner.engine import arrays, floor, inputs, oracle, versus_python
from tuner.engine.scheduler import TaskScheduler
from tuner.engine.selection import WinnerSelector
from tuner.engine.tasks.whole_program import WholeProgram
from tuner.measure import batch
from tuner.search.deadline import OutOfTime
from tuner.transforms.graph import storage

pytestmark = pytest.mark.slow


def sleepy(microseconds):
    """Doubles an array. It notes each of its runs at the full size, and sleeps for each element."""
    sdfg, diary = scale.to_sdfg(), Path("runs").absolute()
    diary.touch()
    note = (
        f'if (i == 0 && N == 400) {{ FILE *f = fopen("{diary}", "a"); fputc(46, f); fclose(f); }}'
    )
    set_code(regions(sdfg, "map")[0], f"{note} if (N == 400) usleep({microseconds}); y = 2 * x;")
    return sdfg, diary


def let_auto_optimize_write(code, monkeypatch):
    def pipeline(sdfg, *_, **__):
        set_code(regions(sdfg, "map")[0], code)

    monkeypatch.setattr(storage, "auto_optimize", pipeline)


@pytest.fixture
def only_the_floor(monkeypatch, one_thread):
    monkeypatch.setattr(TaskScheduler, "search", lambda *_: None)
    monkeypatch.setattr(WholeProgram, "_first_candidate", lambda _: [])
    monkeypatch.setattr(oracle, "_FIRST_RUN", 2 / 900)
    monkeypatch.setenv("TUNER_REPEAT_SIDE_EFFECTS", "1")


DATA = {"a": np.arange(400.0), "b": np.zeros(400)}


@pytest.mark.parametrize(
    ("microseconds", "is_stopped", "words"),
    [(2000, False, "the untouched program"), (500_000, True, "at smaller sizes")],
)
def test_a_far_slower_program_runs_once_cold_and_once_warm(
    microseconds, is_stopped, words, only_the_floor, monkeypatch
):
    sdfg, diary = sleepy(microseconds)
    let_auto_optimize_write("y = x + x;", monkeypatch)
    result = tune(sdfg, DATA, budget=900)
    summary = result.report.data["summary"]
    assert diary.read_text() == ("." if is_stopped else "..")
    assert summary["speedup_is_bound"] == is_stopped and summary["oracle"].endswith(words)
    assert summary["result"].startswith("level with DaCe's best (auto_optimize), ")
    assert ("at least" in summary["result"]) == is_stopped
    assert outputs(compiled(result.sdfg), DATA | {"N": 400})["b"].tolist() == [*range(0, 800, 2)]


def test_a_wrong_pipeline_is_never_the_oracle(only_the_floor, monkeypatch):
    let_auto_optimize_write("y = 3 * x;", monkeypatch)
    report = tune(sleepy(6000)[0], DATA, budget=900).report
    assert report.data["baselines"]["auto_optimize"] is None and not report.data["confirmed"]
    assert report.data["summary"]["oracle"] == "the untouched program"


def test_a_pipeline_that_is_right_at_one_size_only_is_not_returned(only_the_floor, monkeypatch):
    let_auto_optimize_write("y = N == 400 ? 2 * x : 0;", monkeypatch)
    report = tune(sleepy(100)[0], DATA, budget=900).report
    assert "at smaller sizes: wrong" in str(report) and not report.data["confirmed"]


def test_the_search_goes_on_after_the_leading_pipeline_fails(monkeypatch):
    monkeypatch.setenv("TUNER_REPEAT_SIDE_EFFECTS", "1")
    let_auto_optimize_write("y = N == 400 ? 2 * x : 0;", monkeypatch)
    data = tune(sleepy(20)[0], DATA, budget=900, candidates=6).report.data
    statuses = [each["status"] for each in data["cutouts"][0]["candidates"]]
    assert statuses.count("wrong") == 1 and statuses.count("ok") == len(statuses) - 1 > 1


@pytest.mark.parametrize("is_hurried", [True, False])
def test_with_little_time_the_first_batch_holds_only_the_tree(is_hurried, monkeypatch):
    first, entrants = [], WholeProgram.entrants

    def only_once(whole, task, *limits):
        new = [] if first else entrants(whole, task, *limits)
        first.extend((e.draft.steps[0].transform == "loop_tree", task.is_constant(e)) for e in new)
        return new

    monkeypatch.setattr(WholeProgram, "entrants", only_once)
    monkeypatch.setattr(WholeProgram, "reserve", 3000 if is_hurried else 1)
    tune(smooth, {"N": 300, "M": 300}, budget=5000)
    assert first[:2] == [(True, True), (True, False) if is_hurried else (False, True)]


def test_an_index_shrinks_with_the_sizes():
    @dace.program
    def row(a: f64[N, N], k: dace.int64, b: f64[N]):
        b[:] = a[k]

    sdfg = row.to_sdfg()
    given = inputs.check(sdfg, {"a": np.ones((600, 600)), "k": 599, "b": np.ones(600)})
    values = arrays.smaller(sdfg, given, 0.4).values
    assert values["k"] < values["N"] < 600


def test_a_single_tuner_says_how_it_compares_with_dace(monkeypatch):
    sdfg = scale.to_sdfg()
    set_code(regions(sdfg, "map")[0], "usleep(200); y = 2 * x;")
    let_auto_optimize_write("y = x + x;", monkeypatch)
    better = {"better": "if (i % 8 == 0) usleep(200); y = 2 * x;"}
    summary = CodeTuner(sdfg, DATA, better).optimize(3).data["summary"]
    assert summary["over_dace"]["speedup"] < 1 < summary["speedup"]
    assert re.match(r"[\d.]+x slower than DaCe's best \(auto_optimize\), ", summary["result"])


def test_a_result_that_does_not_load_is_not_returned(only_the_floor, monkeypatch):
    def unreadable(*_, **__):
        raise KeyError("lost")

    let_auto_optimize_write("y = x + x;", monkeypatch)
    monkeypatch.setattr(dace.SDFG, "from_json", unreadable)
    report = tune(sleepy(100)[0], DATA, budget=900).report
    assert "does not survive saving" in str(report) and not report.data["confirmed"]


def test_the_python_function_stands_in_where_the_sizes_are_constant(only_the_floor, monkeypatch):
    @dace.program
    def double(a: f64[400], b: f64[400]):
        for i in dace.map[0:400]:
            with dace.tasklet(dace.Language.CPP):
                x << a[i]  # noqa: F821
                y >> b[i]  # noqa: F821
                """usleep(500000); y = 2 * x;"""

    let_auto_optimize_write("y = x + x;", monkeypatch)
    monkeypatch.setattr(
        versus_python, "python_results", lambda _, __, values: {"b": 2 * values["a"]}
    )
    summary = tune(double, DATA, budget=900).report.data["summary"]
    assert summary["oracle"] == "the Python function" and summary["speedup_is_bound"]


def test_a_pipeline_that_takes_too_long_is_stopped(only_the_floor, monkeypatch):
    def endless(*_, **__):
        while True:
            time.sleep(0.01)

    monkeypatch.setattr(storage, "auto_optimize", endless)
    monkeypatch.setattr(floor, "_EACH", 2 / 900)
    report = tune(scale, DATA, budget=900).report
    assert "DaCe's auto_optimize was stopped after" in str(report)
    assert set(report.data["baselines"]) == {"fuse", "parallelize_and_fuse"}


def test_the_weakest_pipeline_is_left_out_if_the_others_took_long(only_the_floor, monkeypatch):
    monkeypatch.setattr(floor, "_ENOUGH", 0)
    report = tune(scale, DATA, budget=900).report
    assert "DaCe's fuse was left out" in str(report)
    assert set(report.data["baselines"]) == {"auto_optimize", "parallelize_and_fuse"}


def test_a_program_without_a_gain_gets_no_atomics_from_being_saved():
    def atomics(sdfg):
        loaded = dace.SDFG.from_json(sdfg.to_json())
        return loaded.generate_code()[0].clean_code.count("reduce_atomic")

    sdfg, inputs = sparse_iteration.to_sdfg(), {"N": 2, "NNZ": 2, "STEPS": 1}
    inputs |= {"rows": np.arange(3, dtype=np.int32), "cols": np.zeros(2, np.int32)}
    result = tune(sdfg, {n: v for n, v in inputs.items() if n in sdfg.arglist()}, candidates=1)
    assert not result.report.data["confirmed"]
    assert atomics(result.sdfg) == 0 < atomics(sdfg)


def test_a_run_that_ends_while_confirming_says_so(only_the_floor, monkeypatch):
    def too_late(*arguments):
        raise OutOfTime

    monkeypatch.setattr("tuner.engine.selection.WinnerSelector._confirm", too_late)
    let_auto_optimize_write("y = x + x;", monkeypatch)
    result = tune(sleepy(100)[0], DATA, budget=900)
    assert (
        "ended before a faster candidate was confirmed" in result.report.data["summary"]["result"]
    )


def test_a_pipeline_that_the_race_underrated_follows_a_refused_leader(monkeypatch):
    confirm = WinnerSelector._confirm

    def refuse_our_own(selector, task_set, winners):
        (winner,) = winners.values()
        return confirm(selector, task_set, winners) if winner.pipeline else "DaCe's was faster"

    def let_a_candidate_lead(_, whole, *__, **___):
        (own,) = whole.task.propose(1, lambda: True)
        for entry in whole.task.baselines.values():
            entry.cost = 1 if entry is whole.leaderboard.unchanged else 0.995
        own.cost, own.outcome, whole.leaderboard.leader = 0.9, entry.outcome, own

    monkeypatch.setattr(WinnerSelector, "_confirm", refuse_our_own)
    monkeypatch.setattr(TaskScheduler, "search", let_a_candidate_lead)
    monkeypatch.setenv("TUNER_REPEAT_SIDE_EFFECTS", "1")
    let_auto_optimize_write("y = x + x;", monkeypatch)
    space = {"tuners": {"exclude": ["specialize"]}}  # Its general branch would be raced again.
    summary = tune(sleepy(20)[0], DATA, budget=900, space=space).report.data["summary"]
    assert summary["result"].startswith("level with DaCe's best (auto_optimize), ")


@pytest.mark.parametrize(("cold_ms", "runs"), [(500, 1), (math.inf, 2)])
def test_only_a_very_slow_program_is_timed_by_its_first_run_in_a_batch(
    cold_ms, runs, only_the_floor, monkeypatch
):
    monkeypatch.setattr(batch, "_COLD_MS", cold_ms)
    sdfg, diary = sleepy(3000)
    let_auto_optimize_write("if (N == 400) usleep(1500); y = x + x;", monkeypatch)
    monkeypatch.setattr(oracle, "_FIRST_RUN", 1)
    summary = tune(sdfg, DATA, budget=900).report.data["summary"]
    assert summary["result"].startswith("level with DaCe's best (auto_optimize), ")
    first, race, confirmation, for_the_report = 2, 1, 3, 3
    assert len(diary.read_text()) == first + runs * (race + confirmation) + for_the_report


def test_a_slow_program_is_searched_if_one_process_can_confirm_it(only_the_floor, monkeypatch):
    def note(_, whole, *__, **___):
        monkeypatch.setattr(whole.budget, "seconds", whole.program.confirmation_seconds)
        needs.append(
            max(whole.least_seconds, whole.reserve) - whole.pace < whole.budget.seconds / 2
        )
        monkeypatch.setattr(whole.budget, "seconds", 900)

    needs = []
    monkeypatch.setattr(TaskScheduler, "search", note)
    monkeypatch.setattr(oracle, "_FIRST_RUN", 1)
    tune(sleepy(1500)[0], DATA, budget=900, space={"tuners": ["loop_tree"]})
    assert needs == [True]
