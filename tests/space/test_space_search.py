"""What the tuners, `transfer` and `tune` do within a search space."""

import copy
import json
import math
import random
import re
from dataclasses import replace

import dace
import numpy as np
import pytest
from gpu_rewrites import launches, moved
from programs import SLOW, M, N, candidates, f64, regions, set_code, smooth, two_parts
from running import assert_same, random_inputs

from tuner import (
    CutoutTuner,
    DataLayoutTuner,
    GPUBlockSizeTuner,
    MapFusionTuner,
    MapPermutationTuner,
    MapTilingTuner,
    SubgraphFusionTuner,
    TransformTuner,
    TunerError,
    apply_report,
    dace_quirks,
    transfer,
    tune,
)
from tuner.apply import recipe
from tuner.apply.guard import ALL_TRANSFORMS, with_constant_sizes
from tuner.cutouts.canonical import fingerprint
from tuner.cutouts.regions import Region
from tuner.dataset import Dataset
from tuner.patterns.division import divide
from tuner.search.strategies import ROUTE, Point
from tuner.space.inheritance import as_document, inherited
from tuner.space.loading import load_space
from tuner.space.rules import Trespass
from tuner.stages.gpu_stages import GpuSpace
from tuner.stages.stages import GRAPH, Space

SMALL, LARGE = {"N": 24, "M": 40}, {"N": 2000, "M": 3000}


@dace.program
def mixed(a: f64[N, M], b: f64[N, M], c: f64[M, N], d: f64[N, M], e: f64[N]):
    t = a * 3.0
    u = t * t
    b[1:-1] = u[2:] - u[:-2]
    d[:] = np.exp(a) + b
    e[:] = np.sum(c, axis=0)


@dace.program
def two_sweeps(a: f64[N, M], b: f64[N, M], c: f64[N, M]):
    for i in dace.map[0:N]:
        for k in range(1, M):
            b[i, k] = b[i, k - 1] + a[i, k]
    for i in dace.map[0:N]:
        for k in range(1, M):
            c[i, k] = c[i, k - 1] * a[i, k]


@dace.program
def product(a: f64[N, N], b: f64[N, N], c: f64[N, N]):
    b[:] = a @ a
    c[:] = a


@dace.program
def cube(a: f64[N, N, M], b: f64[N, N, M]):
    b[1:-1] = a[2:] + a[:-2]


@dace.program
def diffusion(a: f64[N, M], b: f64[N, M]):
    for _ in range(100):
        b[1:-1] = a[2:] + a[:-2]
        a[1:-1] = b[2:] - b[:-2]


@dace.program
def row_sums(a: f64[N, M], b: f64[N]):
    b[:] = np.sum(a, axis=1)


@dace.program
def doubles(a: f64[N], b: f64[N], c: f64[N]):
    b[:] = a * 2.0
    c[:] = a + a


def line_of(program, number):
    """The line in this file of a program's statement, counted from 1."""
    return program.f.__code__.co_firstlineno + 1 + number


def without(*entries):
    return {"regions": {"exclude": list(entries)}}


def left_out(sdfg, space):
    rules = load_space(space).bound_to(sdfg, SMALL)
    return sorted(name for part in rules.kept(Region(sdfg)) for name in part.writes)


def drafts(program, space, count=6, sizes=LARGE, kind=Space, **options):
    """The expected best of the space of `tune`, and random points."""
    sdfg = program if isinstance(program, dace.SDFG) else program.to_sdfg()
    options = {"exact": False} | options if kind is Space else options
    rng = random.Random(0)
    points = [
        Point({ROUTE: GRAPH}),
        *(Point(pick=lambda k: rng.choice(k.options)) for _ in range(count - 1)),
    ]
    with dace_quirks.quiet():
        stages = kind(sdfg, None, sizes, rules=load_space(space), **options)
        return [stages.build(point) for point in points]


def used(found, transform):
    return [step.config for draft in found for step in draft.steps if step.transform == transform]


def offered(tuner, sizes):
    """For each cutout, the configurations that a run would build."""
    proposer = tuner._restricted(None, tuner.sdfg, sizes, [])
    return [list(proposer.space(replace(c, dataset=Dataset({}, sizes)))) for c in tuner.cutouts()]


def loop_that_writes(sdfg, array):
    """From DaCe's C++: the outermost loops that write an array, each with its pragma."""
    with dace_quirks.quiet():
        code = copy.deepcopy(sdfg).generate_code()[0].clean_code
    loops = re.findall(r"^( *)((?:#pragma omp.*\n *)?for \(.*\n(?:.*\n)*?\1\})", code, re.MULTILINE)
    return [" ".join(text.split()) for _, text in loops if re.search(rf"\b{array}\[.*\] =", text)]


def test_regions_by_array_line_file_and_label():
    sdfg = mixed.to_sdfg()
    (label,) = (c.label for c in MapTilingTuner(sdfg).cutouts() if "_Sub_" in c.label)
    first = line_of(mixed, 1)
    assert left_out(sdfg, without({"writes": "u"})) == ["u"]
    assert left_out(sdfg, without(label)) == ["b"]
    assert left_out(sdfg, without("_Mult__map")) == ["t", "u"]
    assert left_out(sdfg, without({"label": "_Mult__map", "lines": first})) == ["t"]
    assert left_out(sdfg, without(f"space\\test_space_search.py:{first + 1}-{first + 2}")) == [
        *"bu"
    ]
    both = {"include": [{"lines": f"{first}-{first + 3}"}], "exclude": [{"writes": "t"}]}
    assert left_out(sdfg, {"regions": both}) == ["e", "t"]


def test_a_matrix_product_and_a_copy_have_lines():
    sdfg = product.to_sdfg()
    assert [left_out(sdfg, without({"lines": line_of(product, n)})) for n in (1, 2)] == [
        ["b"],
        ["c"],
    ]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (without({"writes": "bb"}), "no region of .* writes 'bb'. Did you mean 'b'"),
        (without("_Mult_map"), "has the label '_Mult_map'. Did you mean '_Mult__map@"),
        (without("program.py:31"), "comes from 'program.py'. Did you mean 'programs.py'"),
        (without({"lines": 1}), r"fits this entry. They start on lines \d+, \d+"),
        ({"constraints": "tile_i < NN"}, "neither a parameter nor a size .* Did you mean 'N'"),
    ],
)
def test_what_the_program_lacks_is_an_error_before_anything_changes(space, message):
    with pytest.raises(TunerError, match=message):
        tune(smooth, SMALL, space=space)
    with pytest.raises(TunerError, match=message):
        MapTilingTuner(smooth.to_sdfg(), SMALL, space=space).optimize(apply=True)


@pytest.mark.slow
@pytest.mark.parametrize("array", ["u", "b", "d"])
def test_no_draft_changes_the_code_of_a_region_that_is_left_out(array):
    sdfg, space = mixed.to_sdfg(), without({"writes": array})
    (original,) = loop_that_writes(sdfg, array)
    assert loop_that_writes(drafts(sdfg, None, 1)[0].sdfg, array) != [original]
    found = drafts(sdfg, space, 4)
    with dace_quirks.quiet():
        stages = Space(
            sdfg, with_constant_sizes(sdfg, LARGE), LARGE, exact=False, rules=load_space(space)
        )
        pipelines = [draft for _, draft in stages.baselines()]
    assert stages.constant is None
    for draft in found + pipelines:
        assert loop_that_writes(draft.sdfg, array) == [original]
    assert used(found[:1], "fuse_on_the_fly") and used(found[:1], "accumulate")


@pytest.mark.slow
def test_the_rest_of_a_state_is_tuned_and_replays():
    """Rewriting one of these maps writes the other anew, and `to_maps` takes a whole state."""
    (sweeps,) = drafts(two_sweeps, without({"writes": "b"}), 1)
    assert len(used([sweeps], "block")) == 1
    (draft,) = drafts(mixed, without({"writes": "e"}, {"writes": "u"}), 1)
    assert used([draft], "split_states") and not used([draft], "accumulate")
    recipe.replay(replayed := mixed.to_sdfg(), draft.steps, ALL_TRANSFORMS)
    assert fingerprint(replayed) == fingerprint(draft.sdfg)
    assert_same(mixed.to_sdfg(), replayed, random_inputs(replayed, **SMALL))


@pytest.mark.parametrize(
    ("transform", "config"),
    [("block", [0, 4]), ("schedule", "sequential"), ("schedule", "dynamic"), ("tile", [8])],
)
def test_the_guard_sees_a_change_to_a_map_but_none_to_its_neighbour(transform, config):
    sdfg = two_sweeps.to_sdfg()
    bound = load_space(without({"writes": "b"})).bound_to(sdfg, SMALL)
    free, kept = sorted(regions(sdfg, "map"), key=lambda region: bool(bound.kept(region)))
    with bound.guarding(free):
        recipe.rewrite(ALL_TRANSFORMS[transform], free, config)
    with pytest.raises(Trespass), bound.guarding(kept):
        recipe.rewrite(ALL_TRANSFORMS[transform], kept, config)


def test_a_piece_with_nothing_left_out_gets_constant_sizes_but_no_vector_math_for_all():
    whole = mixed.to_sdfg()
    bound = load_space(without({"lines": line_of(mixed, 4)})).bound_to(whole, LARGE)

    @dace.program
    def piece(x: f64[N]):
        x[:] = np.exp(x)

    sdfg = piece.to_sdfg()
    stages = Space(sdfg, with_constant_sizes(sdfg, {"N": 2000}), LARGE, exact=False, rules=bound)
    assert stages.constant is not None
    assert used(drafts(sdfg, None, 1), "vector_math")
    assert not used([stages.build(Point({ROUTE: GRAPH}))], "vector_math")


@pytest.mark.slow
def test_a_space_that_restricts_nothing_changes_nothing():
    spaces = (None, {}, {"constraints": ["tile_i >= 0", "block_size > 0", "lanes > 0"]})
    none, *others = ([draft.steps for draft in drafts(mixed, space, 2)] for space in spaces)
    assert others == [none, none]


@pytest.mark.slow
def test_drafts_have_only_the_listed_transforms_and_values():
    space = {
        "tuners": ["tile", "schedule", "to_maps", "accumulate", "simd_reductions"],
        "values": {"tile_i": [5, 50], "tile_j": [7, 0], "lanes": 4, "schedule": "dynamic"},
        "constraints": "tile_i * tile_j <= 8 * N",
    }
    found = drafts(two_parts, space, 12) + drafts(row_sums, space, 8)
    assert {s.transform for draft in found for s in draft.steps} <= {
        *space["tuners"],
        "pin_atomics",
    }
    assert {tuple(c) for c in used(found, "tile") if len(c) == 2} == {(5, 7), (5, 0), (50, 7)}
    assert set(used(found, "simd_reductions")) == {4}
    assert set(used(found, "schedule")) == {"dynamic"}


def test_exact_goes_before_listed_values():
    values = {"pipeline": "auto_optimize", "schedule": "parallel", "tile_i": 8}
    rules = load_space({"values": values, "tuners": {"exclude": ["accumulate", "fuse_rows"]}})

    def knobs(exact):
        Space(row_sums.to_sdfg(), None, LARGE, exact=exact, rules=rules).build(
            point := Point({ROUTE: GRAPH})
        )
        kinds = [knob.kind for knob in point.answers]
        return [kinds.count(kind) for kind in ("start", "tiles", "schedule")]

    # What is left is for the map that sets the sums to zero.
    assert (knobs(False), knobs(True)) == ([1, 2, 2], [0, 1, 1])
    sdfg = row_sums.to_sdfg()
    recipe.rewrite(ALL_TRANSFORMS["to_maps"], regions(sdfg, "state")[0], None)
    for tuner in (MapPermutationTuner, MapTilingTuner):
        assert max(map(len, offered(tuner(sdfg, space={"exact": True}), SMALL))) == 0


@pytest.mark.slow
def test_a_tuner_builds_the_listed_values_that_meet_the_constraints():
    space = {
        "values": {"tile_i": [4, 8], "tile_j": [4, 16, 0]},
        "constraints": "tile_i * tile_j <= 4 * M",
        "regions": [{"writes": "d"}],
    }
    report = MapTilingTuner(two_parts.to_sdfg(), SMALL, space=space).optimize(measurements=1)
    found = {key: each["status"] for key, each in candidates(report).items() if each["recipe"]}
    assert found == dict.fromkeys(["[4, 4]", "[4, 16]", "[4, 0]", "[8, 4]", "[8, 16]"], "ok")
    assert [each["reason"] for each in report.data["skipped"]] == 2 * ["the space leaves it out"]


@pytest.mark.slow
def test_tuners_of_states_and_programs_work_around_a_region():
    sdfg, space = mixed.to_sdfg(), without({"writes": "d"})
    (original,) = loop_that_writes(sdfg, "d")
    for kind in (MapFusionTuner, SubgraphFusionTuner, DataLayoutTuner):
        tuner = kind(sdfg, space=space)
        ((first, *_),), (cutout,) = offered(tuner, SMALL), tuner.cutouts()
        changed, region = cutout.fresh_copy()
        recipe.rewrite(tuner.rewrite, region, first)
        assert loop_that_writes(changed, "d") == [original]


def test_a_tuner_that_the_space_leaves_out_says_so():
    tuner = TransformTuner(smooth.to_sdfg(), SMALL, transform="block", space={"tuners": "tile"})
    with pytest.raises(TunerError, match="The space leaves out 'block'"):
        tuner.optimize()


class Factor(CutoutTuner):
    """Replaces a map's code with a product."""

    def space(self, cutout):
        return [{"factor": 2, "unused": 0}]

    def rewrite(self, region, config):
        set_code(region, f"y = {config['factor']} * x;")


def slow_maps(*outputs):
    """Maps that double an array, with a delay whose removal is a gain beyond any noise."""
    sdfg = dace.SDFG("slow_" + "".join(outputs))
    state = sdfg.add_state()
    for name in ("a", *outputs):
        sdfg.add_array(name, [N], f64)
    for name in outputs:
        ports = {"x": dace.Memlet("a[i]")}, SLOW, {"y": dace.Memlet(f"{name}[i]")}
        state.add_mapped_tasklet(
            name, {"i": "0:N"}, *ports, language=dace.Language.CPP, external_edges=True
        )
    return sdfg


def still_slow(sdfg):
    return sorted(
        region.map_entry.label
        for region in regions(sdfg, "map")
        for node, _ in region.nodes()
        if isinstance(node, dace.nodes.Tasklet) and "spin" in node.code.as_string
    )


@pytest.mark.slow
def test_custom_values_and_tolerances():
    values = {"custom_factor": [2, 2.00001, 2.1]}
    for tolerances, expected in [({}, 2), ({"float64": 1e-4}, 1)]:
        space = {"values": values, "tolerances": tolerances}
        report = Factor(slow_maps("b"), {"N": 200}, space=space).optimize(measurements=1)
        assert [each["status"] for each in candidates(report).values()].count("wrong") == expected
    with pytest.warns(UserWarning, match="names custom_factr, but"):
        report = Factor(slow_maps("b"), {"N": 9}, space={"values": {"custom_factr": 3}}).optimize(1)
    assert "names custom_factr, but" in str(report)


@pytest.mark.slow
def test_of_equal_maps_only_those_that_are_free_change():
    sdfg = slow_maps("b", "c", "d")
    Factor(sdfg, {"N": 2000}, space=without({"writes": "b"})).optimize(apply=True)
    assert still_slow(sdfg) == ["b_map"]


@pytest.mark.slow
def test_a_region_is_still_known_in_the_pieces_of_a_large_program():
    sdfg = slow_maps(*(f"b{number}" for number in range(70)))
    bound = load_space(without({"writes": "b7"})).bound_to(sdfg, SMALL)
    division = divide(sdfg, SMALL, bound)
    assert len(division.groups) + len(division.skipped) > 1
    for piece in [*division.skipped, *(piece for group in division.groups for piece in group)]:
        assert bool(bound.kept(Region(piece.sdfg))) == ("b7" in piece.sdfg.arrays)
    assert all(len(g) == 1 for g in division.groups if any("b7" in p.sdfg.arrays for p in g))


@pytest.mark.slow
def test_transfer_keeps_to_the_regions_and_sizes_of_its_target():
    space = without({"writes": "d"}) | {"constraints": "custom_factor * N <= 5000"}
    tuner, target = Factor(slow_maps("b"), {"N": 2000}, space=space), slow_maps("c", "d", "e")
    with pytest.warns(UserWarning, match="no region of slow_b writes 'd'"):
        tuner.optimize()
    with pytest.raises(TunerError, match="no region of slow_ce writes 'd'"):
        transfer(slow_maps("c", "e"), tuner)
    assert not transfer(target, tuner, inputs={"N": 3000}).data["applied"]
    transfer(target, tuner)
    assert still_slow(target) == ["d_map"]


@pytest.mark.slow
def test_a_report_hands_its_regions_on_to_transfer():
    source = Factor(slow_maps("b", "d"), {"N": 2000}, space=without({"writes": "d"}))
    target = slow_maps("c", "d", "e")
    report = transfer(target, source.optimize().path, tuners=[Factor])
    assert still_slow(target) == ["d_map"]
    assert report.data["space"] == without({"writes": "d"})
    assert "the space leaves it out" in str(report.data["skipped"])


def test_an_inherited_space_keeps_the_entries_that_fit_its_target():
    lines = {"file": "test_space_search.py", "lines": [line_of(mixed, 1), line_of(mixed, 3)]}
    space = {
        "regions": {"include": ["nowhere"], "exclude": [lines, {"writes": "e"}, {"writes": "z"}]},
        "tuners": {"exclude": ["vector_math"]},
        "tolerances": {"float64": 1e-12},
        "exact": True,
        "budget": 5,
    }
    sdfg, saved = mixed.to_sdfg(), json.loads(json.dumps(as_document(load_space(space))))
    rules = inherited(saved, sdfg, "out.json")
    assert left_out(sdfg, rules) == ["b", "e", "t"]
    assert (rules.forbidden, rules.tolerances) == ({"vector_math"}, {8: 1e-12})
    assert (rules.exact, rules.budget) == (True, None)
    with pytest.raises(TunerError, match=r"out\.json has a damaged space"):
        inherited("/etc/space.yaml", sdfg, "out.json")


@pytest.mark.slow
def test_tune_keeps_to_a_file_and_its_arguments_go_first(tmp_path):
    path = tmp_path / "my space.yaml"
    path.write_text(
        "budget: 1ms\nstrategy: exhaustive\ntuners: [tile]\nvalues: {tile_i: [3], tile_j: [5, 7]}\n"
        "regions:\n  exclude:\n    - writes: t\n    - writes: b\n"
    )
    assert "the budget of 0.001 s ran out" in str(tune(two_parts, SMALL, space=path).report)
    result = tune(two_parts, SMALL, 600, space=path)
    recipes = [each["recipe"] for each in candidates(result.report).values()]
    steps = [(step["transform"], step["config"]) for each in recipes for step in each]
    assert sorted(steps) == [("tile", [3, 5]), ("tile", [3, 7])]
    assert {each["status"] for each in candidates(result.report).values()} == {"ok"}
    apply_report(replayed := two_parts.to_sdfg(), result.report)
    assert fingerprint(replayed) == fingerprint(result.sdfg)


def test_quick_tries_a_part_of_the_default_and_thorough_more():
    def tiles(space):
        tuner = MapTilingTuner(cube.to_sdfg(), space=space)
        return {tuple(config) for config in offered(tuner, {"N": 300, "M": 300})[0]}

    assert len(tiles("thorough")) > 2 * len(tiles(None))
    assert all(i * j * (k or 300) <= 262144 for i, j, k in tiles("thorough") if j)

    own, few = (
        offered(MapTilingTuner(smooth.to_sdfg(), space=s), LARGE)[0] for s in (None, "quick")
    )
    assert own != few == [[i, j] for i, j in own if i * j <= 1024]
    (configs,) = offered(GPUBlockSizeTuner(moved(cube, N=600, M=500), space="quick"), {})
    assert configs and all(list(c) == ["block"] and math.prod(c["block"]) <= 256 for c in configs)

    def widths(space):
        stages = Space(row_sums.to_sdfg(), None, LARGE, exact=False, rules=load_space(space))
        stages.build(point := Point({ROUTE: GRAPH}))
        return next(knob.options for knob in point.answers if knob.kind == "lanes")

    assert widths("quick") == (16, 0)
    assert widths("thorough")[:2] == (16, 0) and set(widths("thorough")) > set(widths(None))


def test_cpu_stencils_has_long_rows_in_small_tiles():
    flat = MapTilingTuner(diffusion.to_sdfg(), space="cpu-stencils")
    assert sorted(offered(flat, LARGE)[0]) == [[8, 512], [16, 512], [32, 512]]
    (solid,) = offered(MapTilingTuner(cube.to_sdfg(), space="cpu-stencils"), {"N": 600, "M": 500})
    assert sorted(solid) == [[8, 16, 0], [8, 32, 0], [16, 16, 0]]
    steps = {config["steps"] for config in used(drafts(diffusion, "cpu-stencils", 4), "skew")}
    assert steps and steps <= {2, 4, 8, 16, 32}


def test_gpu_stencils_launches_whole_warps():
    sizes = {"N": 600, "M": 500}
    sdfg = moved(cube, **sizes)
    (configs,) = offered(GPUBlockSizeTuner(sdfg, space="gpu-stencils"), {})
    assert {config.get("maxnreg", 0) for config in configs} == {0, 64, 128}
    blocks = [config["block"] for config in configs]
    for draft in drafts(sdfg, "gpu-stencils", 3, {}, GpuSpace):
        blocks += [[int(n) for n in block.split(",")] for _, block in launches(draft.sdfg)]
    assert len(blocks) == len(configs) + 3
    assert all(block[0] % 32 == 0 and 128 <= math.prod(block) <= 512 for block in blocks)


def test_a_kernel_that_is_left_out_keeps_its_launch():
    sdfg, space = moved(doubles, N=10**6), without({"lines": line_of(doubles, 1)})
    (draft,) = drafts(sdfg, space, 1, {}, GpuSpace)
    assert sorted(block for _, block in launches(draft.sdfg)) == ["256, 1, 1", "32, 1, 1"]
    with pytest.raises(TunerError, match="moves to a GPU as a whole"):
        drafts(doubles, space, 1, {"N": 9}, GpuSpace)
