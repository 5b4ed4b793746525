"""The gain in a report rests on more timings than its confirmation needed."""

import numpy as np
import pytest
from programs import regions, scale, set_code

from tuner import tune
from tuner.apply.comparison import Comparison
from tuner.engine.scheduler import TaskScheduler
from tuner.outcome import Outcome
from tuner.transforms.graph import dace_pipelines, storage

pytestmark = pytest.mark.slow


@pytest.fixture
def tuned(monkeypatch, one_thread):
    """A program that sleeps, and a pipeline of DaCe's that sleeps less."""

    def sleeping(sdfg, microseconds):
        set_code(regions(sdfg, "map")[0], f"usleep({microseconds}); y = 2 * x;")
        return sdfg

    monkeypatch.setenv("TUNER_REPEAT_SIDE_EFFECTS", "1")
    monkeypatch.setattr(TaskScheduler, "search", lambda *_: None)
    monkeypatch.setattr(storage, "auto_optimize", lambda sdfg, *_, **__: sleeping(sdfg, 100))
    return lambda: tune(sleeping(scale.to_sdfg(), 20_000), {"a": np.ones(1), "b": np.zeros(1)})


def test_the_reported_gain_takes_in_further_processes(tuned, monkeypatch):
    add, seen = Comparison.add_process, []
    monkeypatch.setattr(Comparison, "add_process", lambda c, e: seen.append(c) or add(c, e))
    summary = tuned().report.data["summary"]
    assert len(seen[-1].medians) == 6 and len(seen[-1].ratios) == 3 * 3 + 3 * 15
    assert summary["speedup"] == pytest.approx(1 / np.median(seen[-1].ratios))
    assert summary["over_dace"]["speedup"] == 1


def test_a_result_that_fails_in_a_further_process_gives_way_to_the_next(tuned, monkeypatch):
    def fuse(sdfg, *_, **__):
        set_code(regions(sdfg, "map")[0], "usleep(5000); y = 2 * x;")

    add, wrong = Comparison.add_process, Outcome("wrong", "a race")
    monkeypatch.setattr(dace_pipelines.auto_optimize, "set_fast_implementations", fuse)
    monkeypatch.setattr(
        Comparison, "add_process", lambda c, e: wrong if len(c.medians) > 3 else add(c, e)
    )
    result = tuned()
    assert "withdrawn: on the whole program: wrong: a race" in str(result.report)
    code = result.sdfg.generate_code()[0].clean_code
    assert "usleep(5000)" in code and "usleep(100)" not in code
