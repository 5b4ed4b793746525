"""A slow program runs once, and our first candidate takes its place in the timings."""

import dace
import numpy as np
import pytest
from programs import N, f64

from tuner import tune
from tuner.engine import oracle
from tuner.engine.scheduler import TaskScheduler
from tuner.engine.tasks.staged import StagedTask
from tuner.measure.runner import Runner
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


def is_right(sdfg, size):
    ours, a, wanted = data(size), data(size)["a"], np.zeros(size)
    sdfg(**ours)
    for i in range(1, size):
        wanted[i] = (np.sin(a) * np.cos(a) + wanted[i - 1]).sum() / size**2
    return np.allclose(ours["b"], wanted, rtol=1e-9, atol=0)


def test_the_untouched_program_and_each_pipeline_run_only_a_few_times(monkeypatch):
    times, call = [], Runner.call

    def noting(self, command, *arguments):
        answer = call(self, command, *arguments)
        if command in ("time", "check", "sample"):
            times.extend(each for each in np.array([answer], object).flat if type(each) is float)
        return answer

    monkeypatch.setattr(Runner, "call", noting)
    monkeypatch.setattr("tuner.apply.comparison.SLOW_MS", 0)
    monkeypatch.setattr(oracle, "_AFFORDABLE", 0)
    result = tune(wasteful.to_sdfg(), data(400), budget=900, candidates=10)
    summary, untouched = result.report.data["summary"], result.report.data["program"]["median_ms"]
    assert summary["oracle"] == "the untouched program" and summary["over_dace"]["speedup"] > 3
    assert 1 <= sum(each > untouched / 4 for each in times) <= 20
    assert is_right(result.sdfg, 400) and is_right(result.sdfg, 33)


@pytest.fixture
def short_attempts(monkeypatch):
    monkeypatch.setattr(oracle, "_FIRST_RUN", 2 / 900)
    monkeypatch.setattr(oracle, "_SECOND_RUN", 3 / 900)


def test_a_program_that_never_ends_is_checked_at_smaller_sizes(short_attempts):
    result = tune(wasteful.to_sdfg(), data(4000), budget=900, candidates=10)
    summary = result.report.data["summary"]
    assert summary["oracle"].startswith("the first candidate, which agreed")
    assert summary["speedup_is_bound"] and is_right(result.sdfg, 4000)


def test_a_wrong_first_candidate_is_never_the_oracle(monkeypatch):
    @dace.program
    def wrong(a: f64[N], b: f64[N]):
        b[:] = a

    def planted(task, point):
        planted.was_asked = True
        return task.leaderboard.entry(Draft(wrong.to_sdfg()), "wrong")

    monkeypatch.setattr(StagedTask, "symbolic_variant", planted)
    monkeypatch.setattr(oracle, "_LEAST_SECONDS", 0.02)
    monkeypatch.setattr(oracle, "_FIRST_RUN", 0.02 / 900)
    monkeypatch.setattr(oracle, "_SECOND_RUN", 0.03 / 900)
    monkeypatch.setattr(TaskScheduler, "search", lambda *_: None)
    result = tune(wasteful.to_sdfg(), data(250), budget=900)
    assert planted.was_asked
    assert result.report.data["summary"]["oracle"] == "the untouched program"
    assert is_right(result.sdfg, 250) and is_right(result.sdfg, 33)
