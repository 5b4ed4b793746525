"""What a rewrite must keep besides the order of accesses: allocations, types and names."""

import copy
import json
import warnings

import dace
import numpy as np
import pytest
from dace import AllocationLifetime, Memlet, ScheduleType
from dace.libraries.stencil import Stencil
from dace.sdfg.state import LoopRegion
from programs import M, N, f64, regions
from running import compiled, outputs

from tuner import Illegal, TunerError, dace_quirks, tune
from tuner.apply import recipe
from tuner.apply.guard import with_constant_sizes
from tuner.cutouts.canonical import Writer, fingerprint, has_fingerprint
from tuner.files import sdfgs
from tuner.search.strategies import ROUTE, Point
from tuner.stages.stages import GRAPH, Space
from tuner.transforms import TRANSFORMS


def after(sdfg, name, kind, config=None):
    sdfg = copy.deepcopy(sdfg)
    with dace_quirks.quiet():
        TRANSFORMS[name](regions(sdfg, kind)[0], config)
        dace_quirks.validate(sdfg)
    return sdfg


def with_vectors(name):
    sdfg = dace.SDFG(name)
    for array in "ab":
        sdfg.add_array(array, [N], f64)
    return sdfg


def elementwise(state, reads, code, write):
    inputs = {f"x{k}": Memlet(f"{name}[i]") for k, name in enumerate(reads)}
    result = {"y": Memlet(f"{write}[i]")}
    state.add_mapped_tasklet("step", {"i": "0:N"}, inputs, code, result, external_edges=True)


def totals(zeroed):
    """Each step adds `a` to a total, which starts at zero by `setzero` or by a condition."""
    sdfg, loop = with_vectors("totals"), LoopRegion("steps", "k < 4", "k", "k = 0", "k = k + 1")
    sdfg.add_transient("total", [N], f64)
    sdfg.add_node(loop, is_start_block=True)
    first = loop.add_state(is_start_block=True)
    code = "y = x0 + x1" if zeroed else "y = x0 + x1 if k > 0 else x0"
    elementwise(first, ["a", "total"], code, "total")
    elementwise(loop.add_state_after(first), ["total"], "y = x0", "b")
    for node in first.data_nodes():
        node.setzero = zeroed and node.data == "total"
    return sdfg


@pytest.mark.parametrize("step", [("merge_states", None), ("dace_pipeline", "expand")])
def test_a_zeroed_total_is_zeroed_once(step):
    sdfg = after(totals(zeroed=True), step[0], "program", step[1])
    assert len(regions(sdfg, "loop")[0].states()) == 1
    assert list(outputs(compiled(sdfg), {"a": np.ones(3), "b": np.ones(3), "N": 3})["b"]) == [4] * 3


def test_an_array_that_carries_values_between_steps_stays_allocated():
    sdfg = after(totals(zeroed=False), "merge_states", "program")
    assert sdfg.arrays["total"].lifetime == AllocationLifetime.SDFG


def through_scratch(lifetime, *, carries=False, read_later=False):
    sdfg = with_vectors("scratch")
    sdfg.add_transient("held", [1], f64, lifetime=AllocationLifetime[lifetime])
    state = sdfg.add_state()
    entry, leave = state.add_map("each", {"i": "0:N", "j": "0:1"}, ScheduleType.Sequential)
    put, take = (state.add_tasklet(name, {"x": None}, {"y": None}, "y = x") for name in "pt")
    held = state.add_access("held")
    state.add_memlet_path(state.add_read("a"), entry, put, dst_conn="x", memlet=Memlet("a[i]"))
    state.add_edge(
        put, "y", held, None, Memlet("held[0]", wcr="lambda p, q: p + q" * carries or None)
    )
    state.add_edge(held, None, take, "x", Memlet("held[0]"))
    state.add_memlet_path(take, leave, state.add_write("b"), src_conn="y", memlet=Memlet("b[i]"))
    if read_later:
        later = sdfg.add_state_after(state)
        later.add_nedge(later.add_read("held"), later.add_write("a"), Memlet("held[0] -> [0]"))
    return sdfg


@pytest.mark.parametrize("lifetime", ["SDFG", "State"])
def test_each_thread_gets_its_own_scratch(lifetime):
    sdfg = after(through_scratch(lifetime), "schedule", "map", "parallel")
    code = sdfg.generate_code()[0].clean_code
    assert code.index("#pragma omp parallel") < code.index("held")


@pytest.mark.parametrize("step", [("schedule", "parallel"), ("permute", [1, 0]), ("tile", [4, 1])])
@pytest.mark.parametrize(
    ("lifetime", "options"),
    [("State", {"carries": True}), ("Persistent", {}), ("Scope", {"read_later": True})],
)
def test_scratch_that_outlives_an_iteration_keeps_their_order(lifetime, options, step):
    assert after(through_scratch("Scope"), step[0], "map", step[1])
    with pytest.raises(Illegal):
        after(through_scratch(lifetime, **options), step[0], "map", step[1])


@pytest.mark.parametrize(("lag", "schedule"), [(1, "Sequential"), (0, "Default")])
def test_removing_a_dimension_makes_no_recurrence_parallel(lag, schedule):
    sdfg = with_vectors("prefix")
    ports = {"x": Memlet(f"b[j - {lag}]")}, "y = x + 1", {"y": Memlet("b[j]")}
    sdfg.add_state().add_mapped_tasklet("m", {"i": "0:1", "j": "1:N"}, *ports, external_edges=True)
    (region,) = regions(after(sdfg, "to_maps", "state"), "map")
    assert region.map_entry.map.params == ["j"]
    assert region.map_entry.map.schedule.name == schedule


rate = dace.symbol("rate", f64)


@dace.program
def grow(a: f64[N, N]):
    for i in dace.map[0:N]:
        for k in range(1, N):
            a[k, i] = a[k - 1, i] + rate


def test_a_renamed_float_symbol_keeps_its_fraction():
    sdfg = grow.to_sdfg()
    (call,) = (n for n, _ in sdfg.all_nodes_recursive() if isinstance(n, dace.nodes.NestedSDFG))
    call.sdfg.replace("rate", "own")
    call.symbol_mapping["own"] = call.symbol_mapping.pop("rate", rate)
    blocked = after(sdfg, "block", "map", [0, 2])
    assert "own" not in blocked.generate_code()[0].clean_code
    result = outputs(compiled(blocked), {"a": np.zeros((3, 3)), "N": 3, "rate": 0.25})
    assert list(result["a"][-1]) == [0.5] * 3


@dace.program
def two_products(matrix: f64[N, M], x: f64[M], out: f64[M]):
    out[:] = (matrix @ x) @ matrix


def test_an_argument_may_be_named_like_a_connector_of_an_expansion():
    sdfg = after(two_products.to_sdfg(), "dace_pipeline", "program", "expand")
    inputs = {"matrix": np.ones((2, 3)), "x": np.ones(3), "out": np.ones(3), "N": 2, "M": 3}
    assert list(outputs(compiled(sdfg), inputs)["out"]) == [6] * 3


def through_member(written, read):
    sdfg = with_vectors("members")
    members = {name: dace.data.Array(f64, [N]) for name in ("left", "right")}
    sdfg.add_datadesc("pair", dace.data.Structure(members, "Pair", transient=True))
    first = sdfg.add_state()
    elementwise(first, ["a"], "y = x0", f"pair.{written}")
    elementwise(sdfg.add_state_after(first), [f"pair.{read}"], "y = x0", "b")
    return sdfg


def test_the_stages_pass_over_a_structure():
    with dace_quirks.quiet():
        draft = Space(through_member("left", "left"), None, {"N": 9}, exact=False).build(
            Point({ROUTE: GRAPH})
        )
    assert "pair.left" in draft.sdfg.arrays and not draft.crashes


def with_library_node(node, nested):
    sdfg = with_vectors("library")
    state = sdfg.add_state()
    state.add_edge(state.add_read("a"), None, node, "x", Memlet("a[0:N]"))
    state.add_edge(node, "y", state.add_write("b"), None, Memlet("b[0:N]"))
    if not nested:
        return sdfg
    outer = with_vectors("outer")
    state = outer.add_state()
    call = state.add_nested_sdfg(sdfg, {"a": None}, {"b": None})
    state.add_edge(state.add_read("a"), None, call, "a", Memlet("a[0:N]"))
    state.add_edge(call, "b", state.add_write("b"), None, Memlet("b[0:N]"))
    return outer


class Scale(dace.nodes.LibraryNode):
    def __init__(self, factor):
        super().__init__("scale", inputs={"x": None}, outputs={"y": None})
        self.factor = factor


def stencil(factor):
    return Stencil("scale", f"y[0] = {factor} * x[0]", inputs={"x": None}, outputs={"y": None})


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("node", [stencil, Scale])
def test_the_fingerprint_covers_what_a_library_node_computes(node, nested):
    one, same, other = (with_library_node(node(factor), nested) for factor in (2, 2, 3))
    assert fingerprint(one) == fingerprint(same) != fingerprint(other)
    assert has_fingerprint(one, Writer(one).outline)
    assert not has_fingerprint(other, fingerprint(one))


def test_the_fingerprint_tells_the_members_of_a_structure_apart():
    assert fingerprint(through_member("left", "right")) != fingerprint(
        through_member("right", "left")
    )


def test_an_old_file_keeps_the_assignment_of_an_empty_branch(tmp_path):
    sdfg = dace.SDFG("choice")
    sdfg.add_array("b", [1], f64)
    for name in ("level", "value"):
        sdfg.add_symbol(name, dace.int64)
    test, arm, join = (sdfg.add_state(name) for name in ("test", "arm", "join"))
    sdfg.add_edge(test, join, dace.InterstateEdge("level < 3", {"value": "7"}))
    sdfg.add_edge(test, arm, dace.InterstateEdge("level >= 3"))
    sdfg.add_edge(arm, join, dace.InterstateEdge(assignments={"value": "5"}))
    store = join.add_tasklet("store", {}, {"y": None}, "y = value")
    join.add_edge(store, "y", join.add_write("b"), None, Memlet("b[0]"))
    path = tmp_path / "old.sdfg"
    path.write_text(json.dumps(sdfg.to_json() | {"dace_version": "1.0.2"}))
    program = compiled(sdfgs.read(path))
    assert [outputs(program, {"b": np.ones(1), "level": n})["b"][0] for n in (2, 3)] == [7, 5]


@dace.program
def down_and_up(a: f64[N, M], b: f64[N, M]):
    partial = np.empty_like(a)
    partial[0] = a[0]
    for k in range(1, N):
        partial[k] = a[k] + 0.5 * partial[k - 1]
    b[:] = np.flip(partial, 1)


def test_fused_scratch_and_blocks_at_the_edge_draw_no_warning():
    sizes = {"N": 150, "M": 157}
    with dace_quirks.quiet():
        sdfg = down_and_up.to_sdfg()
        draft = Space(sdfg, with_constant_sizes(sdfg, sizes), sizes, exact=False).build(
            Point({ROUTE: GRAPH})
        )
        columns = after(with_constant_sizes(grow.to_sdfg(), {"N": 19}), "block", "map", [0, 10])
        columns = after(columns, "outline", "map")
    assert {"loop_into_maps", "fuse_rows"} <= {step.transform for step in draft.steps}
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        draft.sdfg.validate()
        columns.validate()


def test_a_range_of_tiles_is_neither_rewritten_nor_mistaken_for_a_plain_one():
    def pairs(subset):
        sdfg = with_vectors("pairs")
        reads, write = {"x": Memlet(f"a[{subset}]")}, {"y": Memlet("b[i]")}
        sdfg.add_state().add_mapped_tasklet(
            "add", {"i": "0:N-9"}, reads, "y = x[1]", write, external_edges=True
        )
        return sdfg

    after(pairs("i:i+8:4"), "outline", "map")
    with pytest.raises(Illegal, match="tile"):
        after(pairs("i:i+8:4:2"), "outline", "map")
    assert fingerprint(pairs("i:i+8:4:2")) != fingerprint(pairs("i:i+8:4:3"))


def test_the_tiles_that_dace_derives_leave_the_fingerprint_as_released():
    @dace.program
    def pairs(a: f64[4 * N]):
        for i, j in dace.map[0:N, 0:2]:
            a[4 * i + j] = 1

    sdfg = pairs.to_sdfg()
    before, (state,) = fingerprint(sdfg), sdfg.states()
    (edge,) = state.in_edges(*state.data_nodes())
    edge.data.subset.tile_sizes = [3]
    assert fingerprint(sdfg) == before


def test_maps_that_share_thread_local_data_keep_their_threads():
    @dace.program
    def staged(a: f64[64], b: f64[64]):
        own = dace.ndarray([64], f64, storage=dace.StorageType.CPU_ThreadLocal)
        own[:] = a + 1
        b[:] = own * 2

    with pytest.raises(Illegal, match="thread-local"):
        recipe.rewrite(TRANSFORMS["schedule"], regions(staged.to_sdfg(), "map")[0], "sequential")


def test_a_library_node_that_does_not_expand_is_refused_by_name():
    @dace.program
    def product(a: f64[N, N], b: f64[N, N]):
        b[:] = a @ a

    sdfg = product.to_sdfg()
    (node,) = (n for n, _ in sdfg.all_nodes_recursive() if isinstance(n, dace.nodes.LibraryNode))
    node.implementation = "absent"
    with pytest.raises(TunerError, match="absent"):
        tune(sdfg, {"N": 4}, candidates=1)
