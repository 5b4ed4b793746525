"""A huge program's budget goes to its loop tree, where DaCe's pipelines could not finish."""

import pytest
from models import model

from tuner import tune
from tuner.engine import staged_run
from tuner.patterns import partition

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]


@pytest.mark.parametrize("slowness", [1, 10**9])
def test_pipelines_that_cannot_finish_are_not_begun(monkeypatch, slowness):
    monkeypatch.setattr(partition, "_LARGE", 10)
    monkeypatch.setattr(partition, "_HUGE", 10)
    monkeypatch.setattr(staged_run, "_LEAST_FOR_A_PIPELINE", slowness)
    monkeypatch.setattr(staged_run.StagedRun, "_search_motifs", lambda *_: None)
    data = tune(model(), {"N": 400}, budget=3000, candidates=6).report.data
    is_left_out = any("none would finish" in note for note in data["summary"]["notes"])
    assert is_left_out == (not data["baselines"]) == (slowness > 1)
    assert "loop_tree" in str(data["cutouts"])
