"""A slow program runs once, and our first candidate takes its place in the timings."""

import dace
import numpy as np
import pytest
from programs import N, f64

from tuner import tune
from tuner.apply.comparison import Verdict
from tuner.engine import arrays, inputs, oracle, versus_python
from tuner.engine.leaderboard import Leaderboard
from tuner.engine.scheduler import TaskScheduler
from tuner.engine.tasks.staged import StagedTask
from tuner.measure.runner import Runner
from tuner.search.budget import Budget
from tuner.search.deadline import OutOfTime
from tuner.stages.draft import Draft

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]


@dace.program
def wasteful(a: f64[N], b: f64[N]):
    """It computes a whole row for each element, which no pipeline of DaCe's mends."""
    for i in range(1, N):
        for j in range(N):
            row = np.sin(a) * np.cos(a) + b[i - 1]
            b[i] += row[j] / N**2


def data(size):
    return {"a": np.linspace(0, 1, size), "b": np.zeros(size), "N": size}


def wanted(size):
    a, b = data(size)["a"], np.zeros(size)
    for i in range(1, size):
        b[i] = (np.sin(a) * np.cos(a) + b[i - 1]).sum() / size**2
    return b


def is_right(sdfg, size):
    sdfg(**(ours := data(size)))
    return np.allclose(ours["b"], wanted(size), rtol=1e-9, atol=0)


def test_the_untouched_program_and_each_pipeline_run_only_a_few_times(monkeypatch):
    times, call = [], Runner.call

    def noting(self, command, *arguments):
        answer = call(self, command, *arguments)
        if command in ("time", "check", "sample"):
            found = [each for each in np.array([answer], object).flat if type(each) is float]
            times.extend(found * (arguments[1] if command == "sample" else 1))
        return answer

    monkeypatch.setattr(Runner, "call", noting)
    monkeypatch.setattr("tuner.apply.comparison.SLOW_MS", 0)
    monkeypatch.setattr(oracle, "_AFFORDABLE", 0)
    result = tune(wasteful.to_sdfg(), data(400), budget=900, candidates=10)
    summary, untouched = result.report.data["summary"], result.report.data["program"]["median_ms"]
    assert summary["oracle"] == "the untouched program" and summary["over_dace"]["speedup"] > 3
    assert 1 <= sum(each > untouched / 4 for each in times) <= 20
    assert is_right(result.sdfg, 400) and is_right(result.sdfg, 33)


def plant(monkeypatch, program):
    """As the first candidate. The list grows when it is asked for."""

    def planted(task, point):
        asked.append(point)
        return task.leaderboard.entry(Draft(program.to_sdfg()), "planted")

    asked = []
    monkeypatch.setattr(StagedTask, "symbolic_variant", planted)
    monkeypatch.setattr(TaskScheduler, "search", lambda *_: None)
    return asked


@pytest.fixture
def short_first_run(monkeypatch):
    monkeypatch.setattr(oracle, "_LEAST_SECONDS", 0.02)
    monkeypatch.setattr(oracle, "_FIRST_RUN", 0.02 / 900)
    monkeypatch.setattr(oracle, "_AFFORDABLE", 0)


def test_python_vouches_for_the_first_candidate_of_a_program_that_never_ends(monkeypatch):
    def in_python(_, __, values):
        return {"b": wanted(len(values["a"]))}

    monkeypatch.setattr(oracle, "_FIRST_RUN", 2 / 900)
    monkeypatch.setattr(versus_python, "python_results", in_python)
    result = tune(wasteful, data(4000), budget=900, candidates=10)
    summary = result.report.data["summary"]
    assert summary["oracle"] == "the Python function" and summary["speedup_is_bound"]
    assert result.report.data["confirmed"] and is_right(result.sdfg, 4000)


def test_a_candidate_that_is_right_at_small_sizes_alone_never_stands_in(
    short_first_run, monkeypatch
):
    @dace.program
    def wrong(a: f64[N], b: f64[N]):
        row = np.sin(a) * np.cos(a)
        for i in range(1, min(N, 200)):
            b[i] += np.sum(row + b[i - 1]) / N**2

    asked = plant(monkeypatch, wrong)
    result = tune(wasteful.to_sdfg(), data(280), budget=900)
    assert asked and result.report.data["summary"]["oracle"] == "the untouched program"
    assert result.report.data["summary"]["speedup"] < 10 and is_right(result.sdfg, 280)


def test_under_exact_the_untouched_program_runs_to_its_end(short_first_run, monkeypatch):
    limits, first_run = [], oracle.Oracle._first_run
    monkeypatch.setattr(
        oracle.Oracle, "_first_run", lambda o, limit: limits.append(limit) or first_run(o, limit)
    )
    monkeypatch.setattr(TaskScheduler, "search", lambda *_: None)
    tune(wasteful, data(60), budget=900, exact=True)
    assert limits == [0]


def test_some_steps_are_left_at_the_smallest_sizes():
    @dace.program
    def steps(a: f64[N], count: dace.int64):
        for _ in range(1, count):
            a += 1

    given = inputs.check(sdfg := steps.to_sdfg(), {"a": np.ones(5000), "count": 200})
    values = arrays.smaller(sdfg, given, 0.001).values
    assert 2 < values["count"] < values["N"]


@dace.program
def product(a: f64[N, N], b: f64[N, N], c: f64[N, N]):
    c[:] = a @ b


@pytest.fixture
def nearly_spent(monkeypatch):
    """From the untouched program's run on, the budget looks nearly spent."""

    def spending(self, *arguments):
        establish(self, *arguments)
        monkeypatch.setattr(Budget, "left", 1.0)

    establish = oracle.Oracle.establish
    monkeypatch.setattr(oracle.Oracle, "establish", spending)


def tuned_product():
    """Its report, once the result has proved right."""
    a, b = np.random.default_rng(0).random((2, 900, 900))
    result = tune(product, {"a": a, "b": b, "c": np.zeros_like(a)}, budget=900, candidates=10)
    result.sdfg(a=a, b=b, c=(c := np.zeros_like(a)), N=900)
    assert np.allclose(c, a @ b)
    return result.report.data


def test_a_pipeline_that_stands_in_is_the_result_if_time_ends_in_its_race(
    nearly_spent, monkeypatch
):
    def out_of_time(*_):
        raise OutOfTime

    monkeypatch.setattr(Leaderboard, "race", out_of_time)
    report = tuned_product()
    assert report["confirmed"][0]["transform"] == "dace_pipeline"
    assert any("fuse could be timed" in note for note in report["summary"]["notes"])


def test_the_headline_names_a_better_pipeline_that_came_too_late(nearly_spent, monkeypatch):
    def finding_a_better_one(self, entries, *_):
        for entry in (each for each in entries if each is not self.leader):
            entry.outcome, entry.cost = self.leader.outcome, self.leader.cost / 2
        raise OutOfTime

    monkeypatch.setattr(Leaderboard, "race", finding_a_better_one)
    lead = tuned_product()["summary"]["over_dace"]
    assert lead["speedup"] == pytest.approx(0.5) and lead["pipeline"].endswith("fuse")


def test_another_pipeline_stands_in_for_one_that_is_refused(nearly_spent, monkeypatch):
    def refusing_once(self, verdict, tuned):
        refused.append(tuned)
        return verdict if refused[1:] else Verdict("it is wrong on other data")

    def noting(self, *arguments):
        leaders.append(self.leader is self.unchanged)
        return race(self, *arguments)

    refused, leaders, race = [], [], Leaderboard.race
    monkeypatch.setattr(oracle.Oracle, "vouch", refusing_once)
    monkeypatch.setattr(Leaderboard, "race", noting)
    report = tuned_product()
    assert leaders and not any(leaders)
    assert report["confirmed"] and report["baselines"]["auto_optimize"] is None


def test_a_cold_first_run_is_not_reported_as_the_untouched_time(monkeypatch):
    first_run = oracle.Oracle._first_run
    monkeypatch.setattr(oracle.Oracle, "_first_run", lambda *given: first_run(*given) + 60_000)
    monkeypatch.setattr(TaskScheduler, "search", lambda *_: None)
    assert tuned_product()["program"]["median_ms"] < 60_000
