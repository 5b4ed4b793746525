"""Graphs of the kinds that stencil front ends emit: persistent temporaries, scans and gathers."""

import copy

import dace
import numpy as np
import pytest
from dace import Memlet
from dace.sdfg.state import LoopRegion
from programs import M, N, f64, regions
from running import assert_same, random_inputs

from tuner.transforms import TRANSFORMS
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.model import Nest, Op


def temporaries(sdfg):
    arrays = (desc for _, _, desc in sdfg.arrays_recursive() if desc.transient)
    return sorted({str(desc.shape) for desc in arrays if desc.total_size != 1})


def fused_solver(first_level):
    """Without `first_level`, each call starts from what the last one left there."""

    @dace.program
    def solver(a: f64[9, 6]):
        t = dace.ndarray((9, 6), f64, lifetime=dace.AllocationLifetime.Persistent)
        for i in dace.map[0:9]:
            t[i, first_level] = a[i, 0]
        for k in range(1, 6):
            for i in dace.map[0:9]:
                t[i, k] = 0.5 * t[i, k - 1] + a[i, k]
        for k in range(4, -1, -1):
            for i in dace.map[0:9]:
                a[i, k] = t[i, k] - a[i, k + 1]

    original = solver.to_sdfg()
    sdfg = copy.deepcopy(original)
    for region in regions(sdfg, "loop"):
        TRANSFORMS["loop_into_maps"](region, 1)
    TRANSFORMS["merge_states"](regions(sdfg, "program")[0], None)
    TRANSFORMS["fuse_rows"](regions(sdfg, "state")[0], 8)
    return original, sdfg


@pytest.mark.slow
def test_a_persistent_temporary_becomes_a_column_only_if_it_carries_nothing():
    original, sdfg = fused_solver(0)
    assert temporaries(sdfg) == ["(6,)"]
    assert_same(original, sdfg, random_inputs(original), random_inputs(original, seed=1))
    assert temporaries(fused_solver(5)[1]) == ["(9, 6)"]


@pytest.mark.slow
def test_a_map_over_levels_joins_a_solver_and_temporaries_keep_only_their_column():
    @dace.program
    def solver(a: f64[M, N, N]):
        w = dace.ndarray((M, N, N), f64)
        for k, i, j in dace.map[0:M, 0:N, 0:N]:
            w[k, i, j] = 0.1 * a[k, i, j]
        for k in range(1, M):
            for i, j in dace.map[0:N, 0:N]:
                a[k, i, j] = a[k - 1, i, j] * w[k, i, j] + w[k - 1, i, j]

    original = solver.to_sdfg()
    sdfg = copy.deepcopy(original)
    TRANSFORMS["loop_into_maps"](regions(sdfg, "loop")[0], 8)
    TRANSFORMS["merge_states"](regions(sdfg, "program")[0], None)
    TRANSFORMS["fuse_rows"](regions(sdfg, "state")[0], 8)
    assert len(regions(sdfg, "map")) == 1 and temporaries(sdfg) == ["(M,)"]
    assert_same(original, sdfg, *(random_inputs(original, N=n, M=m) for n, m in ((5, 5), (3, 7))))


def scan():
    """`b[i, k] = b[i, k - 1] / 2 + a[i, k]`, with names and states like GT4Py's."""
    inner = dace.SDFG("scan")
    for name in ("source", "target"):
        inner.add_array(name, [dace.symbol("rows"), M], f64)
    inner.add_symbol("i", dace.int32)
    for name in ("carried", "value"):
        inner.add_scalar(name, f64, transient=True)
    start = inner.add_state(is_start_block=True)
    zero = start.add_tasklet("zero", {}, {"y"}, "y = 0.0")
    start.add_edge(zero, "y", start.add_access("carried"), None, Memlet("carried[0]"))
    levels = LoopRegion("levels", "k < M", "k", "k = 0", "k = k + 1")
    inner.add_node(levels)
    inner.add_edge(start, levels, dace.InterstateEdge())
    compute = levels.add_state(is_start_block=True)
    step, new = (
        compute.add_tasklet("f", {"c", "x"}, {"y"}, "y = c / 2 + x"),
        compute.add_write("value"),
    )
    compute.add_edge(compute.add_read("carried"), None, step, "c", Memlet("carried[0]"))
    compute.add_edge(compute.add_read("source"), None, step, "x", Memlet("source[i, k]"))
    compute.add_edge(step, "y", new, None, Memlet("value[0]"))
    compute.add_nedge(new, compute.add_write("target"), Memlet("target[i, k]"))
    update = levels.add_state_after(compute)
    update.add_nedge(update.add_read("value"), update.add_write("carried"), Memlet("value[0]"))

    sdfg = dace.SDFG("columns")
    for name in "ab":
        sdfg.add_array(name, [N, M], f64)
    state = sdfg.add_state()
    entry, leave = state.add_map("columns", {"i": "0:N"})
    node = state.add_nested_sdfg(
        inner, {"source": None}, {"target": None}, {"rows": N, "M": M, "i": "i"}
    )
    node.no_inline = True
    a, b = state.add_read("a"), state.add_write("b")
    state.add_memlet_path(a, entry, node, dst_conn="source", memlet=Memlet("a[i, 0:M]"))
    state.add_memlet_path(node, leave, b, src_conn="target", memlet=Memlet("b[i, 0:M]"))
    return sdfg


@pytest.mark.slow
def test_a_scan_is_blocked_and_only_its_carried_value_becomes_an_array():
    sdfg = scan()
    TRANSFORMS["block"](regions(sdfg, "map")[0], [0, 64])
    assert [
        name for _, name, d in sdfg.arrays_recursive() if d.transient and d.total_size == 64
    ] == ["carried_b"]
    assert_same(scan(), sdfg, *(random_inputs(sdfg, N=n, M=m) for n, m in ((70, 5), (1, 1))))


def test_a_scan_stays_closed_if_its_own_array_has_a_size_that_the_parent_cannot_name():
    state = scan().start_block
    assert isinstance(lift(state, loops=True).items[0].body[-1], Nest)
    (node,) = (node for node in state.nodes() if isinstance(node, dace.nodes.NestedSDFG))
    node.sdfg.add_transient("scratch", ["rows"], f64)
    assert isinstance(lift(state, loops=True).items[0].body[-1], Op)


def gather(code):
    sdfg = dace.SDFG("gather")
    for name in ("a", "b", "t"):
        sdfg.add_array(name, [N, M], f64, transient=name == "t")
    sdfg.add_array("near", [M], dace.int32)
    state, space = sdfg.add_state(), {"k": "0:N", "c": "0:M"}
    t = state.add_access("t")
    reads = {"row": Memlet("t[k, 1:M]"), "n": Memlet("near[c]")}
    for inputs, text, output, ends in (
        ({"x": Memlet("a[k, c]")}, "y = x * x", "t[k, c]", {"output_nodes": {"t": t}}),
        (reads, code, "b[k, c]", {"input_nodes": {"t": t, "near": state.add_read("near")}}),
    ):
        outputs = {"y": Memlet(output)}
        state.add_mapped_tasklet("f", space, inputs, text, outputs, external_edges=True, **ends)
    fused = copy.deepcopy(sdfg)
    TRANSFORMS["fuse_rows"](regions(fused, "state")[0], 8)
    return sdfg, fused


@pytest.mark.slow
def test_a_gathered_temporary_becomes_one_row_unless_its_address_is_used():
    original, sdfg = gather("y = row[n]")
    assert temporaries(sdfg) == ["(M,)"]
    near = np.array([3, 0, 5, 5, 1, 2, 4], np.int32)
    assert_same(original, sdfg, random_inputs(original, N=4, M=7) | {"near": near})
    assert temporaries(gather("p = row\ny = p[n]")[1]) == ["(N, M)"]
