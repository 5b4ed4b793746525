"""A seeded property test: whatever recipe passes the legality checks keeps a program's results.

`benchmarks/random_programs.py` and `random_trees.py` run the same for many more seeds.
"""

import random
from dataclasses import replace

import pytest
import random_kernels
import random_trees
from program_generator import LIFETIMES, random_program
from random_programs import counts, run_trials

from tuner.analysis.dependences import Carried
from tuner.transforms import TRANSFORMS, tree_steps
from tuner.transforms.loops import parallelise

pytestmark = pytest.mark.slow

#: In groups that share their builds.
SEEDS = [range(first, first + 4) for first in range(0, 24, 4)]


@pytest.mark.parametrize("seeds", SEEDS, ids=str)
def test_legal_recipes_keep_results(seeds, tmp_path):
    trials = run_trials(seeds, tmp_path)
    assert [(trial.seed, trial.faults) for trial in trials if trial.faults] == []
    assert all(trial.recipes for trial in trials)
    assert len(counts(trials)["steps"]) >= 6


def test_the_seeds_cover_every_feature():
    features = set().union(*(random_program(random.Random(s))[1] for each in SEEDS for s in each))
    assert features >= {
        *("view", "branch", "loop", "nested", "setzero", "scratch", "triangle", "gather"),
        *("scatter", "one_row", "sweeps", "reduction", "float32", "float64", "int32", "int64"),
        *(f"{lifetime.name} lifetime" for lifetime in LIFETIMES),
    }


def test_a_rewrite_that_skips_elements_is_noticed(tmp_path, monkeypatch):
    def every_other(region, config):
        first, last, step = region.map_entry.map.range[-1]
        region.map_entry.map.range[-1] = (first, last, 2 * step)

    def on_all_maps(rng, editor):
        for region in editor.regions("map"):
            editor.attempt("tile", region)

    monkeypatch.setitem(TRANSFORMS, "tile", replace(TRANSFORMS["tile"], rewrite=every_other))
    monkeypatch.setattr("random_programs.any_steps", on_all_maps)
    assert counts(run_trials([1], tmp_path))["wrong"]


def test_the_loop_tree_keeps_the_results_of_python_programs(tmp_path):
    trials = run_trials(range(4), tmp_path, in_python=True)
    assert [(trial.seed, trial.faults) for trial in trials if trial.faults] == []
    assert len(counts(trials)["programs with each tree step"]) >= 4


def test_legal_steps_keep_the_results_of_random_trees(tmp_path):
    trials = random_trees.run_trials([*range(260), 333], tmp_path, compile_every=20)
    assert [(trial.seed, trial.faults) for trial in trials if trial.faults] == []
    found = random_trees.counts(trials)
    for_a_cpu = tree_steps.ON_LOOPS.keys() - random_kernels.FOR_A_GPU
    assert found["programs with each step"].keys() >= {
        *for_a_cpu,
        "sweep",
        "columns",
        "fuse_blocks",
        "fuse",
        "ungather",
        "regroup",
        "common_functions",
        *("closed_forms", "hoist_checks", "predict_checks", "skip_ahead"),
    }
    assert found["compiled"] >= 5


def test_threads_that_ignore_dependences_are_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(parallelise, "require_any_order", lambda loop, scope: Carried())
    assert random_trees.counts(random_trees.run_trials(range(150), tmp_path, 0))["wrong"]
