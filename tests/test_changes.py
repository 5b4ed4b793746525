"""The code differences in a report."""

import dace
import numpy as np
import pytest
from programs import N, f64, regions, smooth, two_parts

from tuner import dace_quirks
from tuner.apply import guard
from tuner.apply.recipe import Step, replay
from tuner.cutouts import blocks
from tuner.cutouts.canonical import fingerprint
from tuner.cutouts.pieces import piece_at
from tuner.cutouts.regions import Region, address_of
from tuner.cutouts.surroundings import Surroundings
from tuner.search.budget import Budget
from tuner.transforms.nests.model import Copy
from tuner.transforms.split import numbers, splittable
from tuner.tuners import changes
from tuner.tuners.listing import listing


def step(sdfg, transform, config, kind="state"):
    region = Region(sdfg) if kind == "program" else regions(sdfg, kind)[0]
    return Step(transform, address_of(region), config)


def applied(sdfg, steps):
    result = dace_quirks.clone(sdfg)
    replay(result, steps, guard.ALL_TRANSFORMS)
    return result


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


def test_each_step_has_its_own_difference_and_no_graph_changes():
    before = smooth.to_sdfg()
    steps = fuse_and_tile(before)
    after = applied(before, steps)
    prints = fingerprint(before), fingerprint(after)
    (entry,) = changes.of_program(before, steps, after, [], Budget(None))
    fuse, tile = (shown["diff"] for shown in entry["steps"])
    assert "t: float64[N, M]" in marked(fuse, "-")
    assert "t: float64[N, M]" in marked(entry["diff"], "-")
    assert "t: float64" not in tile
    assert any(":4, " in line and ":8:" in line for line in marked(tile, "+"))
    assert ":8:" not in fuse
    assert (fingerprint(before), fingerprint(after)) == prints


def test_without_time_only_the_joint_difference_is_given():
    before = smooth.to_sdfg()
    steps = fuse_and_tile(before)
    (entry,) = changes.of_program(before, steps, applied(before, steps), [], Budget(-1))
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
    fast, general = changes.of_program(before, steps, applied(before, steps), [], Budget(None))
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


@dace.program
def repeats(a: f64[N], b: f64[N], c: f64[N], d: f64[N], e: f64[N]):
    t = a * 2.0
    b[:] = t + 1.0
    u = b * 2.0
    c[:] = u + 1.0
    for _ in range(3):
        v = c - 7.0
        d[:] = v * v
        e[:] = a
        c[:] = d / 3.0


def split_after(sdfg, path, *groups):
    """Group a state's items by the names of the arrays that they write."""
    found = numbers(splittable(dict(blocks.walk(sdfg))[path]))
    writes = {next(a.root for a in item.accesses if a.write): n for item, n in found.items()}
    assert len(writes) == len(found)
    assert ("e" in writes) == any(isinstance(item, Copy) for item in found)
    return {"path": list(path), "groups": [[writes[name] for name in group] for group in groups]}


@pytest.fixture(scope="module")
def with_motifs():
    """Two equal pairs of maps in one state; in a loop, two maps and a copy, then another map."""

    before = repeats.to_sdfg()
    splits = [split_after(before, (0,), "tb", "uc"), split_after(before, (1, 0), "vd", "e", "c")]
    steps = [step(before, "split_states", splits, "program")]
    divided = applied(before, steps)
    places = [
        {"path": [2, 0], "blocks": 2, "recipe": 1},
        {"path": [1], "blocks": 1, "recipe": 0},
        {"path": [0], "blocks": 1, "recipe": 0},
    ]
    recipes = []
    for place in (places[1], places[0]):
        walked = dict(blocks.walk(divided))
        piece = piece_at(walked, tuple(place["path"]), place["blocks"], Surroundings)
        recipes.append([step(piece.sdfg, "fuse_on_the_fly", [0]).to_json()])
    steps.append(step(divided, "motifs", {"places": places, "recipes": recipes}, "program"))
    return before, steps, applied(before, steps)


def test_each_motif_is_shown_once_and_no_step_runs_again(with_motifs, monkeypatch):
    before, steps, after = with_motifs
    monkeypatch.setattr(dace_quirks, "clone", None)
    best = {"key": "k", "status": "ok", "recipe": steps[1].config["recipes"][0]}
    cutouts = [{"label": "doubling", "winner": "k", "candidates": [best]}]
    pairs, loop = changes.of_program(before, steps, after, cutouts, Budget(-1))
    assert (pairs["label"], pairs["places"], loop["places"]) == ("doubling", 2, 1)
    assert [shown["transform"] for shown in pairs["steps"]] == ["fuse_on_the_fly"]
    assert marked(pairs["diff"], "-")[:2] == ["t: float64[N]", "t[i0] = a[i0] * 2.0"]
    assert any(line.startswith("b[i0] = ") for line in marked(pairs["diff"], "+"))
    assert "c[" not in pairs["diff"]
    assert "v: float64[N]" in marked(loop["diff"], "-")
    assert "e[0:N] = a[0:N]" in marked(loop["diff"], " ")
    assert "3.0" not in loop["diff"]
