"""Stencils that advance through the rows together: `skew` and `fuse_tiles`."""

import copy
import os
import random

import dace
import numpy as np
import pytest
from batches import assert_variants_agree
from programs import M, N, f64, regions
from running import assert_same, random_inputs, threads

from tuner import Illegal, dace_quirks
from tuner.cutouts.canonical import fingerprint
from tuner.transforms import TRANSFORMS

SEEDS = range(int(os.environ.get("CHAIN_SEEDS", "4")))


def add_stencil(rng, state, target, sources, rows, reach):
    """`target[i, j]` from neighbours in `sources`, in a map whose parameter is off by some rows."""
    shift = rng.randint(0, 1)
    first, last = (f"{end} - {shift}" for end in rows)
    reads = {
        f"x{k}": dace.Memlet(f"{name}[i + {shift + near * rng.randint(-reach, reach)}, j]")
        for k, name in enumerate(sources)
        for near in [name != target]
    }
    code = "y = 0.01 * (i + k) + " + " - ".join(f"{rng.uniform(0.2, 0.6):.2f} * {x}" for x in reads)
    ranges = [("i", f"{first}:{last}"), ("j", "0:N")]
    rng.shuffle(ranges)
    write = {"y": dace.Memlet(f"{target}[i + {shift}, j]")}
    state.add_mapped_tasklet(target, dict(ranges), reads, code, write, external_edges=True)


def stencil_loop(stencils, rng):
    sdfg = dace.SDFG("stencils")
    sdfg.add_symbol("M", M.dtype)
    for name in ("a", "b", "c", "t0", "t1", "t2"):
        sdfg.add_array(name, [N, N], f64, transient=name[0] == "t")
    loop = dace.sdfg.state.LoopRegion("steps", "k < M", "k", "k = 1", "k = k + 1")
    sdfg.add_node(loop, is_start_block=True)
    state = loop.add_state(is_start_block=True)
    for stencil in stencils:
        state = loop.add_state_after(state)
        add_stencil(rng, state, *stencil)
    merged = copy.deepcopy(sdfg)
    TRANSFORMS["merge_states"](regions(merged, "program")[0], None)
    return sdfg, merged


def variants(sdfg, transform, kind, configs):
    for config in configs:
        variant = copy.deepcopy(sdfg)
        TRANSFORMS[transform](regions(variant, kind)[0], config)
        yield variant, config


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_skewing_keeps_the_results_of_updates_in_place_and_of_boundary_rows(seed, tmp_path):
    rng = random.Random(seed)
    spans = [("2", "N - 2"), ("3", "N - 2"), ("2", "N - 5"), ("2", "3"), ("N - 3", "N - 2")]
    stencils = [
        (rng.choice("abc"), rng.choices("abc", k=2), rng.choice(spans), rng.randint(1, 2))
        for _ in range(rng.randint(2, 5))
    ]
    configs = [{"steps": steps, "rows": rng.choice([1, 3])} for steps in (1, rng.randint(2, 4))]
    with dace_quirks.quiet():
        original, merged = stencil_loop(stencils, rng)
        skewed = list(variants(merged, "skew", "loop", configs))
    with threads(rng.randint(1, 5)):
        assert_variants_agree(original, skewed, [(5, 3), (23, 0), (23, 8), (150, 6)], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_rings_of_rows_keep_the_results_of_a_chain(seed, tmp_path):
    rng = random.Random(seed)
    stencils = [
        ("t0", ["a"], ("0", "N"), 0),
        ("t1", ["a"], ("0", "N"), 0),
        ("t2", ["a"], ("0", "N"), 0),
        ("t1", rng.choices(["t0", "t1", "a"], k=2), ("2", "N - 2"), 2),
        ("t2", ["t1", "t1", rng.choice(["t0", "t2"])], ("1", "N - 1"), 1),
        ("b", ["t0", "t1", "t2", "t2", "b"], ("2", "N - 2"), 2),
        ("c", [rng.choice(["t0", "t2", "c"])], ("3", "N - 4"), 2),
    ]
    with dace_quirks.quiet():
        original, merged = stencil_loop(stencils, rng)
        fused = list(variants(merged, "fuse_tiles", "state", [None]))
    assert all("t1" not in sdfg.arrays for sdfg, _ in fused)
    with threads(1 + 2 * (seed % 4)):
        assert_variants_agree(original, fused, [(1, 2), (5, 3), (41, 3)], tmp_path)


@dace.program
def flow(a: f64[N, M], b: f64[N, M], once: f64):
    for t in range(7):
        weight = once / (t + 20.0)
        b[1:-1] = a[1:-1] + weight * (a[2:] - a[:-2])
        b[0, :] = weight
        b[-1, :] = b[-2, :]
        a[1:-1] = b[1:-1] + weight * (b[2:] - b[:-2])


@pytest.mark.slow
def test_a_skewed_loop_with_scalars_and_copies_survives_saving():
    sdfg = flow.to_sdfg()
    TRANSFORMS["skew"](regions(sdfg, "loop")[0], {"steps": 3, "rows": 2})
    loaded = dace.SDFG.from_json(sdfg.to_json())
    assert loaded.generate_code()[0].clean_code.count("tuner_runtime::on_threads(") == 2
    calls = [random_inputs(sdfg, N=n, M=4) | {"once": 0.7} for n in (2, 90)]
    assert_same(flow.to_sdfg(), loaded, *calls)


@dace.program
def mirrors(a: f64[N, N], b: f64[N, N]):
    for _ in range(M):
        for i, j in dace.map[0:N, 0:N]:
            b[i, j] = a[N - 1 - i, j]
        a[:] = b * 0.5


def test_a_refusal_leaves_the_program_as_it_is():
    before = fingerprint(sdfg := mirrors.to_sdfg())
    with pytest.raises(Illegal, match="fixed distance"):
        TRANSFORMS["skew"](regions(sdfg, "loop")[0], {"steps": 2, "rows": 1})
    assert fingerprint(sdfg) == before


@dace.program
def diffuses_in_place(a: f64[N, M]):
    t = np.sqrt(a)
    a[1:-1] = t[2:] + t[:-2]


@dace.program
def keeps_its_intermediate(a: f64[N, M], t: f64[N, M], b: f64[N, M]):
    t[:] = np.sqrt(a)
    b[1:-1] = t[2:] + t[:-2]


@pytest.mark.slow
@pytest.mark.parametrize("program", [diffuses_in_place, keeps_its_intermediate])
def test_a_chain_may_change_its_input_or_keep_its_intermediate(program):
    TRANSFORMS["fuse_tiles"](regions(sdfg := program.to_sdfg(), "state")[0], None)
    assert not regions(sdfg, "map")
    with threads(3):
        assert_same(program.to_sdfg(), sdfg, random_inputs(sdfg, N=301, M=40))
