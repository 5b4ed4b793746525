"""A large program's budget does not go to pipelines or motifs that cannot beat its loop tree."""

import math

import pytest
from models import model

from tuner import tune
from tuner.engine import staged_run
from tuner.engine.floor import Floor
from tuner.engine.selection import WinnerSelector
from tuner.engine.tasks import motifs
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


@pytest.mark.parametrize("reach", [0, math.inf])
def test_motifs_behind_the_tree_are_confirmed_at_most_once(monkeypatch, reach):
    def is_behind(_, task_set, __):
        return isinstance(task_set, motifs.MotifTasks)

    monkeypatch.setattr(partition, "_LARGE", 10)
    splits = partition.splits
    monkeypatch.setattr(partition, "splits", lambda sdfg: splits(sdfg, above=10))
    monkeypatch.setattr(Floor, "apply", lambda *_: [])
    monkeypatch.setattr(motifs, "_WITHIN_REACH", reach)
    monkeypatch.setattr(WinnerSelector, "_is_behind", is_behind)
    data = tune(model(), {"N": 400}, budget=3000, candidates=3).report.data
    (note,) = (note for note in data["summary"]["notes"] if "behind" in note or "faster" in note)
    assert ("2 regions were not accepted" if reach else "the motifs were given up") in note
    assert "loop_tree" in str(data["confirmed"])
