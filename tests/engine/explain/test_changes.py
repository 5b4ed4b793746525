"""The code differences in a report."""

import dace
import numpy as np
import pytest
from programs import CodeTuner, N, f64, regions, scale_inputs, slow_scale, smooth, two_parts

from tuner import dace_quirks
from tuner.apply import guard
from tuner.apply.recipe import Step, replay
from tuner.cutouts.canonical import fingerprint
from tuner.cutouts.regions import Region, address_of
from tuner.engine.explain import changes
from tuner.engine.explain.listing import listing
from tuner.search.budget import Budget


def step(sdfg, transform, config, kind="state"):
    region = Region(sdfg) if kind == "program" else regions(sdfg, kind)[0]
    return Step(transform, address_of(region), config)


def applied(sdfg, steps):
    result = dace_quirks.clone(sdfg)
    replay(result, steps, guard.ALL_TRANSFORMS)
    return result


def shown(before, steps, budget):
    return changes.entries(before.name, before, steps, after=applied(before, steps), budget=budget)


def marked(diff, mark):
    return [line[1:].strip() for line in diff.splitlines() if line.startswith(mark)]


def fuse_and_tile(sdfg):
    fuse = step(sdfg, "fuse_on_the_fly", [0, 1])
    return [fuse, step(applied(sdfg, [fuse]), "tile", [4, 8], "map")]


@dace.program
def control_flow(a: f64[N], total: f64[1], steps: dace.int64):
    for _ in range(steps):
        if total[0] < 5:
            for i in dace.map[0:N:2]:
                total[0] += a[i]
        else:
            total[0] = np.sum(a)


def test_a_listing_shows_loops_branches_sums_and_library_calls():
    lines = listing(control_flow.to_sdfg())
    text = "\n".join(lines)
    assert lines[0] == "for (_ = 0; _ < steps; _ = (_ + 1)):"
    assert "\n    else:\n" in text
    assert "\n        map i in 0:N:2:\n" in text
    assert "total[0] += " in text
    assert "= Reduce(a[0:N])" in text


def test_each_step_has_its_own_difference_and_the_graph_stays():
    before = smooth.to_sdfg()
    steps = fuse_and_tile(before)
    original = fingerprint(before)
    (entry,) = shown(before, steps, Budget(None))
    fuse, tile = (s["diff"] for s in entry["steps"])
    assert "t: float64[N, M]" in marked(fuse, "-")
    assert "t: float64[N, M]" in marked(entry["diff"], "-")
    assert "t: float64" not in tile
    assert any(":4, " in line and ":8:" in line for line in marked(tile, "+"))
    assert ":8:" not in fuse
    assert fingerprint(before) == original


def test_without_time_only_the_joint_difference_is_given():
    before = smooth.to_sdfg()
    steps = fuse_and_tile(before)
    (entry,) = shown(before, steps, Budget(-1))
    assert marked(entry["diff"], "+")
    assert [(s["transform"], s["diff"]) for s in entry["steps"]] == [
        ("fuse_on_the_fly", None),
        ("tile", None),
    ]


def test_each_branch_of_a_size_test_is_shown_alone():
    before, sizes = smooth.to_sdfg(), {"M": 30, "N": 20}
    fuse = step(guard.with_constant_sizes(before, sizes), "fuse_on_the_fly", [0, 1])
    config = {"sizes": sizes, "fast": [fuse.to_json()], "general": []}
    steps = [step(before, "specialize", config, "program")]
    fast, general = shown(before, steps, Budget(None))
    assert fast["label"] == "programs_smooth at M = 30, N = 20"
    assert "t: float64[20, 30]" in marked(fast["diff"], "-")
    assert (general["steps"], general["diff"]) == ([], "")


def test_a_rewrite_that_raises_costs_only_its_difference():
    def broken(region, config):
        raise RuntimeError

    sdfg = two_parts.to_sdfg()
    (entry,) = changes.entries("x", sdfg, [step(sdfg, "own", 3)], transforms={"own": broken})
    assert entry["steps"] == [{"transform": "own", "config": 3, "diff": None}]


def test_a_long_difference_is_cut():
    sdfg = smooth.to_sdfg()
    after = dace_quirks.clone(sdfg)
    after.set_global_code("\n".join(f"// {n} {'x' * 1000}" for n in range(1000)))
    (entry,) = changes.entries("x", sdfg, [step(sdfg, "own", None)], after=after)
    assert len(entry["diff"]) < 50_000
    assert entry["diff"].endswith("more lines")


def with_idle_states(sdfg, count):
    last = sdfg.start_block
    for _ in range(count):
        sdfg.add_edge(last, last := sdfg.add_state(), dace.InterstateEdge())
    return sdfg


@pytest.mark.slow
def test_a_very_large_graph_is_neither_copied_nor_listed(monkeypatch):
    sdfg = smooth.to_sdfg()
    steps = fuse_and_tile(sdfg)
    touched = []
    monkeypatch.setattr(dace_quirks, "clone", touched.append)
    monkeypatch.setattr(changes, "listing", touched.append)
    (entry,) = changes.entries("x", with_idle_states(sdfg, 2000), steps, after=sdfg)
    assert (len(entry["steps"]), entry["diff"], touched) == (2, None, [])


@pytest.mark.slow
@pytest.mark.usefixtures("one_thread")
def test_in_a_large_program_a_tuner_shows_each_winner_in_its_cutout(monkeypatch):
    monkeypatch.setattr(changes, "is_large", lambda sdfg, most=None: most is None)
    monkeypatch.setattr(changes, "_SECONDS_FOR_REGIONS", 600)
    report = CodeTuner(slow_scale(), scale_inputs()).optimize()
    (entry,) = report.data["changes"]
    assert [entry["label"]] == list(report)
    assert marked(entry["diff"], "+") == ["b[i] = 2 * a[i];"]
