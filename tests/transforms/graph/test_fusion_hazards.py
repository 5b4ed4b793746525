"""Graphs on which fusion is known to go wrong: each is refused, or fused correctly."""

import copy
import itertools

import dace
import numpy as np
import pytest
from programs import M, N, count_maps, f64, regions
from running import assert_same, random_inputs

from tuner import Illegal, MapFusionTuner, SubgraphFusionTuner
from tuner.cutouts.canonical import fingerprint
from tuner.cutouts.regions import top_level_maps
from tuner.transforms.graph.fuse_on_the_fly import fuse_on_the_fly
from tuner.transforms.graph.fuse_subgraph import fuse_subgraph
from tuner.transforms.graph.merge_states import merge_states


def writer_of(sdfg, array):
    """The state region and number of the first map that writes an array."""
    for region in regions(sdfg, "state"):
        for number, entry in enumerate(top_level_maps(region.state)):
            if any(
                e.data.data == array for e in region.state.out_edges(region.state.exit_node(entry))
            ):
                return region, number
    raise LookupError(array)


def chain(*maps, shape=("N",)):
    """One state from `(range, reads, code, write, memlet options)`, linked through `t`."""
    sdfg = dace.SDFG("chain")
    sdfg.add_symbol("N", dace.int64)
    for name in "abt":
        sdfg.add_array(
            name, [dace.symbolic.pystr_to_symbolic(n) for n in shape], f64, transient=name == "t"
        )
    state, latest = sdfg.add_state(), {}
    for bounds, reads, code, write, options in maps:
        sources = {
            read[0]: latest.setdefault(read[0], None) or state.add_access(read[0]) for read in reads
        }
        latest[write[0]] = state.add_access(write[0])
        state.add_mapped_tasklet(
            "m",
            {"i": bounds},
            {f"x{k}": dace.Memlet(read) for k, read in enumerate(reads)},
            code,
            {"y": dace.Memlet(write, **options)},
            external_edges=True,
            input_nodes=sources,
            output_nodes={write[0]: latest[write[0]]},
        )
    return sdfg


SQUARE = ("0:N", ["a[i]"], "y = x0 * x0", "t[i]", {})
STENCIL = ("1:N-1", ["t[i-1]", "t[i+1]"], "y = x0 + x1", "b[i]", {})
COPY = ("0:N", ["t[i]"], "y = x0", "b[i]", {})


@pytest.mark.parametrize(
    ("maps", "reason"),
    [
        ([SQUARE, ("1:N-1", ["t[i-1]", "t[i+1]"], "y = x0 + x1", "a[i]", {})], "overwrites"),
        ([("0:N", ["a[i]"], "if x0 > 5: y = x0", "t[i]", {"dynamic": True}), COPY], "condition"),
        ([("0:N", ["a[i]"], "if x0 > 5: y = x0", "t[i]", {}), COPY], "condition"),
        ([("0:N", ["a[i]"], "y = x0", "t[i]", {"wcr": "lambda p, q: p + q"}), COPY], "accumulated"),
        ([("1:N", ["a[i]"], "y = x0", "t[i]", {}), STENCIL], "may not write"),
        ([("0:N:2", ["a[i]"], "y = x0", "t[i]", {}), COPY], "skips"),
        ([("0:N", ["a[i]"], "y = x0 + rand()", "t[i]", {}), STENCIL], "side effects"),
        (
            [("0:N", ["a[i]"], "y = x0", "t[0]", {}), ("0:N", ["t[0]"], "y = x0", "b[i]", {})],
            "several",
        ),
        ([SQUARE, ("0:N", ["t[0:N]"], "y = x0[N - 1 - i]", "b[i]", {})], "one known element"),
    ],
)
def test_on_the_fly_fusion_refuses_and_leaves_the_graph_whole(maps, reason):
    sdfg = chain(*maps)
    before = fingerprint(sdfg)
    region, producer = writer_of(sdfg, "t")
    with pytest.raises(Illegal, match=reason):
        fuse_on_the_fly(region, [producer])
    assert fingerprint(sdfg) == before


@pytest.mark.parametrize(
    "maps",
    [
        [SQUARE, STENCIL],
        [SQUARE, ("0:N", ["t[i]"], "y = x0 + 1", "a[i]", {})],
        [("0:N", ["a[i]"], "y = x0 * i", "t[N-1-i]", {}), STENCIL],
        [SQUARE, ("2:N-1:3", ["t[i-2]", "t[i+1]"], "y = x0 - x1 * i", "b[i]", {})],
    ],
    ids=["stencil", "in place", "reversed, using its index", "consumer with a step"],
)
def test_on_the_fly_fusion_is_right(maps):
    original, sdfg = chain(*maps), chain(*maps)
    region, producer = writer_of(sdfg, "t")
    fuse_on_the_fly(region, [producer])
    assert count_maps(sdfg) == 1
    assert "t" not in sdfg.arrays
    assert_same(original, sdfg, *(random_inputs(sdfg, N=n) for n in (17, 2, 40)))


@dace.program
def read_in_a_later_state(a: f64[N], b: f64[N], c: f64[N]):
    t = a * a
    b[:] = t + 1.0
    for _ in range(3):
        c[:] += t


@dace.program
def read_by_a_condition(a: f64[N], b: f64[N]):
    t = a * a
    b[:] = t + 1.0
    if t[0] > 20:
        b[0] = 0


@dace.program
def read_by_the_next_iteration(a: f64[N], b: f64[N], c: f64[N]):
    t = np.zeros_like(a)
    for k in range(3):
        c[:] += t
        t[:] = a * k
        b[:] += t


@pytest.mark.parametrize(
    "program", [read_in_a_later_state, read_by_a_condition, read_by_the_next_iteration]
)
def test_an_intermediate_that_stays_live_is_kept(program):
    original = program.to_sdfg()
    sdfg = copy.deepcopy(original)
    region, producer = writer_of(sdfg, "t")
    with pytest.raises(Illegal, match=r"needed after|something other"):
        fuse_on_the_fly(region, [producer])
    tuner = SubgraphFusionTuner(sdfg)
    fused = [
        (cutout.region, space[0]) for cutout in tuner.cutouts() if (space := tuner.space(cutout))
    ]
    for region, config in fused:
        fuse_subgraph(region, config)
    assert count_maps(sdfg) < count_maps(original)
    assert_same(original, sdfg, random_inputs(sdfg, N=13), random_inputs(sdfg, 1, N=30))


@dace.program
def scatter_then_gather(col: dace.int32[N], e: f64[N], s: f64[N]):
    for j in dace.map[0:N]:
        s[col[j]] += e[j]
    for j in dace.map[0:N]:
        e[j] = e[j] / s[col[j]]


@dace.program
def masked_then_used(s: f64[N], b: f64[N]):
    s[s <= 5.0] = 1.0
    b[:] = b / s


@dace.program
def reduction_then_used(a: f64[N, M], s: f64[N], b: f64[N, M]):
    for i, j in dace.map[0:N, 0:M]:
        s[i] += a[i, j]
    for i, j in dace.map[0:N, 0:M]:
        b[i, j] = a[i, j] / s[i]


@dace.program
def through_views_and_libraries(a: f64[N, M], b: f64[N, M], s: f64[N]):
    t = a * 2.0 + 1.0
    s[:] = np.sum(t[:, 1:], axis=1)
    flat = np.reshape(b, (N * M,))
    flat[:] = flat * 3.0 + 1.0
    a[:] = b * s[:, None] + 1.0


@pytest.mark.parametrize("tuner_class", [MapFusionTuner, SubgraphFusionTuner])
@pytest.mark.parametrize(
    "program",
    [scatter_then_gather, masked_then_used, reduction_then_used, through_views_and_libraries],
)
def test_whatever_is_proposed_for_a_hard_graph_is_right(program, tuner_class):
    original = program.to_sdfg()
    inputs = random_inputs(original, N=37, M=5)
    proposed = [
        (index, config)
        for index, cutout in enumerate(tuner_class(original).cutouts())
        for config in tuner_class(original).space(cutout)[:2]
    ]
    assert bool(proposed) == (program in (masked_then_used, through_views_and_libraries))
    for index, config in proposed:
        sdfg = copy.deepcopy(original)
        tuner_class.rewrite(regions(sdfg, "state")[index], config)
        assert count_maps(sdfg) < count_maps(original)
        assert_same(original, sdfg, inputs)


@pytest.mark.parametrize("program", [scatter_then_gather, reduction_then_used])
def test_a_sum_is_not_merged_with_its_use(program):
    (region,) = regions(program.to_sdfg(), "state")
    with pytest.raises(Illegal, match="another iteration"):
        fuse_subgraph(region, [[0, 1]])


def test_a_stencil_is_not_merged_with_its_producer():
    sdfg = chain(("1:N-1", ["a[i]"], "y = x0", "t[i]", {}), STENCIL)
    with pytest.raises(Illegal, match="another iteration"):
        fuse_subgraph(regions(sdfg, "state")[0], [[0, 1]])


def test_maps_are_not_merged_around_one_that_must_run_between():
    reverse = ("0:N", ["t[N-1-i]"], "y = x0", "b[i]", {})
    sdfg = chain(SQUARE, reverse, ("0:N", ["b[i]"], "y = x0", "a[i]", {}))
    (region, first), (_, last) = writer_of(sdfg, "t"), writer_of(sdfg, "a")
    with pytest.raises(Illegal, match="between"):
        fuse_subgraph(region, [[first, last]])


def test_horizontal_fusion_with_an_offset_and_a_step():
    maps = [
        ("0:N-1:2", ["a[i]"], "y = x0 + i", "b[i]", {}),
        ("1:N:2", ["a[i]"], "y = x0 * i", "t[i]", {}),
    ]
    original, sdfg = chain(*maps), chain(*maps)
    original.arrays["t"].transient = sdfg.arrays["t"].transient = False
    fuse_subgraph(regions(sdfg, "state")[0], [[0, 1]])
    assert count_maps(sdfg) == 1
    assert_same(original, sdfg, random_inputs(sdfg, N=10), random_inputs(sdfg, N=13))


@pytest.mark.parametrize("tuner_class", [MapFusionTuner, SubgraphFusionTuner])
def test_thirty_maps_give_few_candidates(tuner_class):
    sdfg = dace.SDFG("long")
    state = sdfg.add_state()
    for k in range(31):
        sdfg.add_array(f"t{k}", [N], f64, transient=0 < k < 30)
    for k, (source, target) in enumerate(
        itertools.pairwise([state.add_access(f"t{k}") for k in range(31)])
    ):
        shift = k // 6
        offsets = (-1, 1) if k % 6 == 0 and k else (0, 0)
        state.add_mapped_tasklet(
            "m",
            {"i": f"{shift}:N-{shift}"},
            {f"x{j}": dace.Memlet(f"t{k}[i + {d}]") for j, d in enumerate(offsets)},
            "y = x0 + x1",
            {"y": dace.Memlet(f"t{k + 1}[i]")},
            external_edges=True,
            input_nodes={source.data: source},
            output_nodes={target.data: target},
        )
    tuner = tuner_class(sdfg)
    space = tuner.space(tuner.cutouts()[0])
    assert 3 <= len(space) <= 24
    tuner.rewrite(regions(sdfg, "state")[0], space[0])
    assert count_maps(sdfg) == (1 if tuner_class is MapFusionTuner else 5)


def test_an_array_sized_by_a_map_parameter_keeps_that_parameter():
    @dace.program
    def triangles(a: f64[N, N], b: f64[N], c: f64[N]):
        for i in dace.map[0:N]:
            b[i] = np.sum(a[i, 0 : i + 1] * 2.0)
        for k in dace.map[0:N]:
            c[k] = np.sum(a[0 : k + 1, k] * 3.0)

    with pytest.raises(Illegal, match="varying size"):
        fuse_subgraph(regions(triangles.to_sdfg(), "state")[0], [[0, 1]])


def test_an_inner_parallel_sum_keeps_its_atomics():
    @dace.program
    def inner_parallel(a: f64[N, M], b: f64[N]):
        t = np.empty_like(b)
        for i in dace.map[0:N] @ dace.ScheduleType.Sequential:
            t[i] = 0
        for i in dace.map[0:N] @ dace.ScheduleType.Sequential:
            for j in dace.map[0:M] @ dace.ScheduleType.CPU_Multicore:
                t[i] += a[i, j]
        for i in dace.map[0:N] @ dace.ScheduleType.Sequential:
            b[i] = 2 * t[i]

    sdfg = inner_parallel.to_sdfg()
    merge_states(regions(sdfg, "program")[0])
    fuse_subgraph(regions(sdfg, "state")[0], [[0, 1, 2]])
    assert "t" not in sdfg.arrays
    assert "reduce_atomic" in sdfg.generate_code()[0].clean_code


def test_an_unsigned_symbol_does_not_change_index_arithmetic():
    maps = [
        ("0:N", ["a[i]"], "y = x0 * (i - 5)", "t[i]", {}),
        ("0:N", ["t[U]"], "y = x0", "b[i]", {}),
    ]
    original, sdfg = chain(*maps), chain(*maps)
    for graph in (original, sdfg):
        graph.add_symbol("U", dace.uint32)
    region, producer = writer_of(sdfg, "t")
    fuse_on_the_fly(region, [producer])
    assert_same(original, sdfg, random_inputs(sdfg, N=9) | {"U": np.uint32(2)})
