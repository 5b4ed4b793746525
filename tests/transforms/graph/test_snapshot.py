"""`snapshot_slices`, and the stage that asks for it."""

import contextlib
import copy

import dace
import numpy as np
import pytest
from programs import M, N, f64, regions
from running import assert_same, compiled, random_inputs

from tuner import Illegal, TransformTuner
from tuner.apply import recipe
from tuner.apply.guard import with_constant_sizes
from tuner.cutouts.canonical import fingerprint
from tuner.search.strategies import ROUTE, Point
from tuner.space.loading import load_space
from tuner.stages.draft import Draft
from tuner.stages.inlining import legal_part
from tuner.stages.map_graph import MapGraph
from tuner.stages.snapshots import snapshot
from tuner.stages.stages import GRAPH, Space
from tuner.transforms import TRANSFORMS
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.model import Nest


@dace.program
def shortest_paths(x: f64[N, N]):
    for k in range(N):
        x[:] = np.minimum(x, np.add.outer(x[:, k], x[k, :]))


@dace.program
def rank_one(a: f64[N, M]):
    a -= np.multiply.outer(a[:, 1], a[0, :])


@dace.program
def subtract_row(a: f64[N, M]):
    a[:] = a - a[0]


@dace.program
def reverse_row(a: f64[N, M]):
    t = np.ndarray((N, M), f64)
    for i, j in dace.map[0:N, 0:M]:
        t[i, j] = a[i, j] * a[1, M - 1 - j] + a[0, 0]
    a[:] = t


def as_maps(program):
    sdfg = program.to_sdfg()
    for transform, kind in (("merge_states", "program"), ("to_maps", "state")):
        with contextlib.suppress(Illegal):
            TRANSFORMS[transform](regions(sdfg, kind)[0], None)
    return sdfg


def fused(sdfg):
    """Copy the slices and fuse all that can be. Returns the number of passes over whole arrays."""
    (region,) = regions(sdfg, "state")
    TRANSFORMS["snapshot_slices"](region, None)
    graph = MapGraph(region)
    TRANSFORMS["fuse_on_the_fly"](region, legal_part(graph, graph.nests))
    sdfg.validate()
    nests = [item for item in lift(region.state).items if isinstance(item, Nest)]
    return sum(any(a.write and len(a.ranges) > 1 for a in nest.accesses) for nest in nests)


def update(read, ranges=None, write="t[i, j]", **memlet):
    """A map that reads `a` as given, and one that then overwrites `a` with its results."""
    sdfg = dace.SDFG("update")
    sdfg.add_array("a", [N, M], f64)
    sdfg.add_array("t", [N, M], f64)
    state = sdfg.add_state()
    reads, writes = {"x": dace.Memlet(read, **memlet)}, {"y": dace.Memlet(write)}
    ranges = ranges or {"i": "0:N", "j": "0:M"}
    state.add_mapped_tasklet("first", ranges, reads, "y = x + i", writes, external_edges=True)
    state = sdfg.add_state_after(state)
    reads, writes = {"x": dace.Memlet("t[i, j]")}, {"y": dace.Memlet("a[i, j]")}
    whole = {"i": "0:N", "j": "0:M"}
    state.add_mapped_tasklet("second", whole, reads, "y = x", writes, external_edges=True)
    TRANSFORMS["merge_states"](regions(sdfg, "program")[0], None)
    return sdfg


@pytest.mark.slow
@pytest.mark.parametrize("program", [shortest_paths, rank_one, subtract_row, reverse_row])
def test_an_update_becomes_one_pass_in_place(program):
    original, sdfg = program.to_sdfg(), as_maps(program)
    assert fused(sdfg) == 1
    assert all(len(desc.shape) == 1 for desc in sdfg.arrays.values() if desc.transient)
    sizes = [{"N": 2, "M": 3}, {"N": 13, "M": 7}]
    inputs = [random_inputs(original, **{n: s[n] for n in original.free_symbols}) for s in sizes]
    for values in inputs:
        # With a negative diagonal, even the shortest paths change the row that they read.
        values["x" if "x" in values else "a"] -= 3
    assert_same(original, sdfg, *inputs)


def test_constant_sizes_keep_the_snapshots_on_the_stack():
    sdfg = with_constant_sizes(as_maps(rank_one), {"N": 6, "M": 5})
    assert fused(sdfg) == 1
    assert {d.storage for d in sdfg.arrays.values() if d.transient and d.total_size != 1} == {
        dace.StorageType.Register(force=True)
    }
    a = np.random.default_rng(0).random((6, 5))
    expected = a - np.outer(a[:, 1], a[0])
    compiled(sdfg)(a=a)
    np.testing.assert_allclose(a, expected)


@pytest.mark.slow
def test_steps_offsets_and_ranges_that_are_empty():
    """Row 10**9 does not exist, and no iteration reads it."""
    original = update("a[K, j - 1]", {"i": "3:N:2", "j": "2:M - 1:3"})
    original.add_symbol("K", N.dtype)
    sdfg = copy.deepcopy(original)
    TRANSFORMS["snapshot_slices"](regions(sdfg, "state")[0], None)
    sizes = [(8, 11, 5), (3, 11, 10**9), (8, 1, 10**9), (4, 4, 3)]
    assert_same(original, sdfg, *(random_inputs(original, N=n, M=m, K=k) for n, m, k in sizes))


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param({"read": "a[i, j]"}, id="no slice"),
        pytest.param({"read": "a[0, j]", "write": "a[i, j]"}, id="the map writes the array"),
        pytest.param({"read": "a[0, j]", "dynamic": True}, id="perhaps not read"),
        pytest.param({"read": "a[0, j]", "ranges": {"i": "0:N", "j": "0:i"}}, id="a triangle"),
        pytest.param({"read": "a[0, j * j]"}, id="an index that may repeat"),
        pytest.param({"read": "t[0, j]", "write": "a[i, j]"}, id="never written later"),
    ],
)
def test_refused(arguments):
    sdfg = update(**arguments)
    before = fingerprint(sdfg)
    with pytest.raises(Illegal, match="no map reads a slice"):
        recipe.rewrite(TRANSFORMS["snapshot_slices"], regions(sdfg, "state")[0], None)
    assert fingerprint(sdfg) == before


@pytest.mark.slow
def test_the_snapshot_follows_an_earlier_write():
    @dace.program
    def twice(a: f64[N, M]):
        a[:] = a - a[0]
        a[:] = a * a[1] + a[0]

    sdfg = as_maps(twice)
    assert fused(sdfg) == 2
    assert_same(twice.to_sdfg(), sdfg, random_inputs(sdfg, N=5, M=4))


def test_the_stage_takes_snapshots_that_let_more_fuse_and_they_replay():
    start = Draft(as_maps(shortest_paths))
    draft = start.through("snapshots", snapshot, Point())
    assert [step.transform for step in draft.steps] == ["snapshot_slices"]
    recipe.replay(replayed := as_maps(shortest_paths), draft.steps, TRANSFORMS)
    assert fingerprint(replayed) == fingerprint(draft.sdfg)


def test_the_stage_asks_nothing_where_no_more_would_fuse():
    """`t` is an argument, so its map stays."""
    start = Draft(update("a[0, j]"))
    assert start.through("snapshots", snapshot, Point()) is start
    assert start.results["snapshots"] == [({}, start)]


@pytest.mark.parametrize("excluded", [[], ["snapshot_slices"], ["fuse_on_the_fly"]])
def test_the_first_draft_has_snapshots_unless_the_space_leaves_them_no_use(excluded):
    rules = load_space({"tuners": {"exclude": excluded}})
    space = Space(shortest_paths.to_sdfg(), None, {"N": 500}, exact=False, rules=rules)
    steps = [step.transform for step in space.build(Point({ROUTE: GRAPH})).steps]
    assert ("snapshot_slices" in steps) == (not excluded)


@pytest.mark.slow
def test_as_a_tuner():
    tuner = TransformTuner(as_maps(shortest_paths), {"N": 12}, transform="snapshot_slices")
    (cutout,) = tuner.optimize(measurements=3).data["cutouts"]
    assert {candidate["status"] for candidate in cutout["candidates"]} == {"ok"}
    assert any(candidate["recipe"] for candidate in cutout["candidates"])
