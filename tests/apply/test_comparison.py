"""The gain in a report rests on more timings than its confirmation needed."""

from dataclasses import replace

import dace
import numpy as np
import pytest
from dace.transformation.dataflow import MapFusionVertical
from programs import N, f64, regions, scale, set_code

from tuner import CutoutTuner, tune
from tuner.apply.comparison import Comparison, Lead, Verdict
from tuner.apply.confirm import RecordedProgram
from tuner.engine import floor
from tuner.engine.scheduler import TaskScheduler
from tuner.engine.selection import WinnerSelector
from tuner.measure.measurer import Measurer
from tuner.outcome import Outcome
from tuner.stages.stages import Space
from tuner.transforms.graph import dace_pipelines, storage

pytestmark = pytest.mark.slow
SEARCH = TaskScheduler.search


@pytest.fixture
def tuned(monkeypatch, one_thread):
    """A program that sleeps, and a pipeline of DaCe's that sleeps less."""

    def sleeping(sdfg, microseconds):
        set_code(regions(sdfg, "map")[0], f"usleep({microseconds}); y = 2 * x;")
        return sdfg

    monkeypatch.setenv("TUNER_REPEAT_SIDE_EFFECTS", "1")
    monkeypatch.setattr(TaskScheduler, "search", lambda *_: None)
    monkeypatch.setattr(storage, "auto_optimize", lambda sdfg, *_, **__: sleeping(sdfg, 100))
    inputs = {"a": np.ones(1), "b": np.zeros(1)}
    return lambda **options: tune(sleeping(scale.to_sdfg(), 20_000), inputs, **options)


@pytest.mark.parametrize(
    ("gains", "reported"),
    [
        ([40, 40, 40, 41, 41, 41], 41),
        ([28, 28, 28, 28, 40, 40, 40], 40),
        ([28, 28, 28, *[40, 28, 40] * 3], 40),
    ],
    ids=["steady", "slow at first", "never steady"],
)
def test_the_reported_gain_takes_in_processes_until_three_agree(
    gains, reported, tuned, monkeypatch
):
    def with_the_next_gain(measurer, requests, effort, stage):
        for subject, found in measure(measurer, requests, effort, stage):
            if stage.startswith("confirm") and found:
                rounds.append(effort.rounds)
                own, theirs = (1.0,) * effort.rounds, (left.pop(0),) * effort.rounds
                found = {
                    n: replace(o, samples_ms=own, baseline_ms=theirs) for n, o in found.items()
                }
            yield subject, found

    measure, left, rounds = Measurer.measure, list(gains), []
    monkeypatch.setattr(Measurer, "measure", with_the_next_gain)
    summary = tuned().report.data["summary"]
    assert left == [] and summary["speedup"] == pytest.approx(reported)
    assert rounds == [3] * 3 + [15] * (len(gains) - 3)
    assert summary["over_dace"]["speedup"] == 1


@pytest.mark.parametrize("was_confirmed", [False, True])
def test_a_result_that_fails_in_a_further_process_gives_way_to_the_next(
    was_confirmed, tuned, monkeypatch
):
    def fuse(sdfg, *_, **__):
        set_code(regions(sdfg, "map")[0], "usleep(5000); y = 2 * x;")

    def fail_once(comparison, effort):
        return (
            failures.pop() if failures and len(comparison.medians) > 3 else add(comparison, effort)
        )

    def settle_the_second_best_first(selector, whole):
        if failures and not selector.result.winners:
            best, second = sorted(set(whole.task.baselines.values()), key=lambda e: e.cost)[:2]
            whole.leaderboard.leader = second
            settle(selector, whole)
            whole.leaderboard.leader = best
        settle(selector, whole)

    add, settle = Comparison.add_process, WinnerSelector.settle
    failures = [Outcome("wrong", "a race")]
    monkeypatch.setattr(dace_pipelines.auto_optimize, "set_fast_implementations", fuse)
    monkeypatch.setattr(Comparison, "add_process", fail_once)
    if was_confirmed:
        monkeypatch.setattr(WinnerSelector, "settle", settle_the_second_best_first)
    result = tuned()
    assert "withdrawn: on the whole program: wrong: a race" in str(result.report)
    code = result.sdfg.generate_code()[0].clean_code
    assert "usleep(5000)" in code and "usleep(100)" not in code


@pytest.mark.parametrize("why", ["a race", "it was slower than DaCe's"])
def test_a_withdrawn_rewrite_of_the_users_gives_way_to_daces_pipeline(why, tuned, monkeypatch):
    class Racy(CutoutTuner):
        def space(self, cutout):
            return [0]

        def rewrite(self, region, config):
            set_code(region, "y = x + x;")

    def fail_the_rewrite(program, comparison, has_time):
        if "x + x" in str(comparison._request.variants[comparison._name].to_json()):
            # It is slower in most rounds, but the interval leaves room for a gain.
            comparison.to_rival = [1.3] * 6 + [0.5] * 4
            return Verdict(why) if why == "a race" else further(program, comparison, lambda: False)
        return further(program, comparison, has_time)

    further = RecordedProgram.time_further
    monkeypatch.setattr(RecordedProgram, "time_further", fail_the_rewrite)
    monkeypatch.setattr(TaskScheduler, "search", SEARCH)
    result = tuned(tuners=[Racy], budget=900, candidates=6)
    assert f"withdrawn: {why}" in str(result.report)
    assert result.report.data["summary"]["speedup"] > 1
    code = result.sdfg.generate_code()[0].clean_code
    assert "usleep(100)" in code and "x + x" not in code


@pytest.mark.parametrize("megabytes", [1, 40])
def test_a_gain_is_over_persistent_arrays_where_they_spare_page_faults(
    megabytes, monkeypatch, one_thread
):
    @dace.program
    def chain(a: f64[N], b: f64[N]):
        b[:] = ((((a + 1) * 2 + 3) * 4 + 5) * 6 + 7) * 8

    def fuse_most(sdfg, *_, **__):
        assert all(sdfg.apply_transformations(MapFusionVertical) for _ in range(4))

    def persist(sdfg, device):
        make_persistent(sdfg, device)
        kept.extend(d for d in sdfg.arrays.values() if d.lifetime.name == "Persistent")

    make_persistent, kept, further, seen = (
        floor.make_transients_persistent,
        [],
        RecordedProgram.time_further,
        [],
    )
    monkeypatch.setattr(storage, "auto_optimize", fuse_most)
    monkeypatch.setattr(Space, "baseline_names", ["auto_optimize"])
    monkeypatch.setattr(floor, "make_transients_persistent", persist)
    monkeypatch.setattr(
        RecordedProgram, "time_further", lambda p, c, t: seen.append(c) or further(p, c, t)
    )
    summary = tune(chain, {"N": megabytes * 2**17}, budget=900, candidates=5).report.data["summary"]
    is_large = megabytes > 32
    assert any(desc.free_symbols for desc in kept) == is_large
    assert bool(seen[-1]._to_unsafe) == is_large
    ratios = max(seen[-1].to_rival, seen[-1]._to_unsafe or [0], key=np.median)
    assert summary["over_dace"]["speedup"] == pytest.approx(1 / np.median(ratios))


def test_one_pair_of_runs_does_not_show_a_small_gain():
    assert Lead.of("fusion", [0.9]).interval[0] < 1 < Lead.of("fusion", [0.7]).interval[0]
