"""A seeded property test: whatever recipe passes the legality checks keeps a program's results."""

import contextlib
import copy
import os
import random

import dace
import pytest
from batches import assert_variants_agree
from programs import M, N, f64, regions

from tuner import Illegal, dace_quirks
from tuner.cutouts.regions import top_level_maps
from tuner.pipeline.stages import Space
from tuner.search.strategies import Point
from tuner.transforms import TRANSFORMS

SEEDS = range(int(os.environ.get("CHAIN_SEEDS", "24")))


def random_chain(rng):
    """Maps with offsets, steps, transposes, sums, masks and in-place updates, maybe in a loop."""
    sdfg = dace.SDFG("chain")
    for name in ("a", "b", "c"):
        sdfg.add_array(name, [N, N], f64)
    sdfg.add_symbol("M", M.dtype)
    graph = sdfg
    if rng.random() < 0.4:
        graph = dace.sdfg.state.LoopRegion("steps", "k < M", "k", "k = 0", "k = k + 1")
        sdfg.add_node(graph, is_start_block=True)
    state = graph.add_state(is_start_block=True)
    latest, users, filled = {}, {}, ["a", "b"]
    length = rng.randint(3, 6)
    for number in range(length):
        if number and rng.random() < 0.12:
            state, latest, users = graph.add_state_after(state), {}, {}
        fresh = number < length - 1 and rng.random() < 0.65
        target = (
            f"t{number}" if fresh else rng.choice([*filled, "c"] if number < length - 1 else "abc")
        )
        if fresh:
            sdfg.add_transient(target, [N, N], f64)
        inner = not fresh and rng.random() < 0.6
        bounds = rng.choice(["1:N-1", "1:N-1", "1:N-1:2"]) if inner else "0:N"
        indices = ["i, j", "i, j", "i, j", "j, i", "N-1-i, j"]
        indices += ["i-1, j", "i, j+1", "i+1, j-1"] if inner else []
        sources = [filled[-1], *rng.choices(filled, k=rng.randint(0, 2))]
        reads = [(name, "i, j" if name == target else rng.choice(indices)) for name in sources]
        code = "y = 0.1 * i + " + " - ".join(
            f"{rng.uniform(0.2, 0.9):.2f} * x{k}" for k in range(len(reads))
        )
        write, kind = dace.Memlet(f"{target}[i, j]"), "plain" if fresh else rng.choice("ppsmr")
        if kind == "s" or (kind == "r" and target not in sources):
            index = "i, j" if kind == "s" else "i, 0"
            write = dace.Memlet(f"{target}[{index}]", wcr="lambda p, q: p + q")
        elif kind == "m":
            code, write.dynamic = f"if (i + j) % 3 == 0: {code}", True
        inputs = {
            name: latest.get(name) or state.add_access(name) for name in dict.fromkeys(sources)
        }
        output = state.add_access(target)
        _, entry, _ = state.add_mapped_tasklet(
            f"m{number}",
            {"i": bounds, "j": bounds},
            {f"x{k}": dace.Memlet(f"{name}[{index}]") for k, (name, index) in enumerate(reads)},
            code,
            {"y": write},
            external_edges=True,
            input_nodes=inputs,
            output_nodes={target: output},
        )
        for earlier in users.get(target, []):
            if not state.edges_between(earlier, entry):
                state.add_nedge(earlier, entry, dace.Memlet())
        latest |= inputs | {target: output}
        for name in dict.fromkeys([*sources, target]):
            users.setdefault(name, []).append(output)
        filled += [target] if fresh else []
    sdfg.validate()
    return sdfg


def random_step(rng, sdfg):
    name = rng.choice(["tile", "permute", "lay_out", *["fuse_on_the_fly", "fuse_subgraph"] * 2])
    if name == "lay_out":
        array = rng.choice([n for n, desc in sdfg.arrays.items() if len(desc.shape) == 2])
        layout = {"order": rng.choice([[0, 1], [1, 0]]), "pad": rng.choice([0, 3])}
        return name, regions(sdfg, "program")[0], {array: layout}
    region = rng.choice(regions(sdfg, "map"))
    rank, maps = len(region.map_entry.map.params), range(len(top_level_maps(region.state)))
    if name == "tile":
        return name, region, rng.choices([0, 1, 3, 4], k=rank)
    if name == "permute":
        return name, region, rng.sample(range(rank), rank)
    state = type(region)(region.state)
    if name == "fuse_on_the_fly":
        return name, state, rng.sample(maps, min(len(maps), rng.randint(1, 2)))
    return name, state, [rng.sample(maps, min(len(maps), rng.randint(2, 3)))]


def legal_recipe(rng, original):
    sdfg, applied = copy.deepcopy(original), []
    for _ in range(8):
        trial = copy.deepcopy(sdfg)
        name, region, config = random_step(rng, trial)
        with contextlib.suppress(Illegal):
            TRANSFORMS[name](region, config)
            sdfg, applied = trial, [*applied, (name, config)]
    return sdfg, applied


def own_option(rng, knob):
    """Any option of the space that `tune` searches, except DaCe's pipelines, which may be wrong."""
    return None if knob.name == "start" else rng.choice(knob.options)


@pytest.mark.parametrize("seed", SEEDS)
def test_legal_recipes_keep_results(seed, tmp_path):
    rng = random.Random(seed)
    with dace_quirks.quiet():
        original = random_chain(rng)
        recipes = [legal_recipe(rng, original) for _ in range(5)]
        space = Space(original, None, {"N": 300, "M": 3}, exact=False)
        for point in [
            Point({"start": None}),
            *(Point(pick=lambda k: own_option(rng, k)) for _ in "ab"),
        ]:
            draft = space.build(point)
            recipes.append((draft.sdfg, draft.steps))
    assert any(steps for _, steps in recipes)
    assert_variants_agree(original, recipes, [(11, 3), (2, 3), (16, 3)], tmp_path)
