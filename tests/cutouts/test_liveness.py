"""One answer to whether a temporary is private, for tuners' cutouts, motifs and transforms."""

import itertools

import dace
import pytest
from dace.sdfg.state import BreakBlock, ConditionalBlock, ControlFlowRegion, LoopRegion

from tuner.cutouts.cut import find_cutouts
from tuner.cutouts.liveness import Liveness
from tuner.cutouts.pieces import Piece
from tuner.cutouts.regions import Region

STATEMENTS = {
    "fill": [("a[i]", "t[i]", "0:8")],
    "fill half": [("a[i]", "t[i]", "0:4")],
    "read": [("t[i]", "b[i]", "0:8")],
    "fill and read": [("a[i]", "t[i]", "0:8"), ("t[i]", "b[i]", "0:8")],
}


def time_loop(*statements, lifetime=dace.AllocationLifetime.Scope):
    """The loop and its blocks. An edge that assigns a symbol lies between each two."""
    sdfg = dace.SDFG("steps")
    for name in "ab":
        sdfg.add_array(name, [8], dace.float64)
    sdfg.add_transient("t", [8], dace.float64, lifetime=lifetime)
    loop = LoopRegion("time", "n < 3", "n", "n = 0", "n = n + 1")
    sdfg.add_node(loop, is_start_block=True)
    blocks = [_add(loop, statement) for statement in statements]
    for first, second in itertools.pairwise(blocks):
        loop.add_edge(first, second, dace.InterstateEdge(assignments={"unused": "n"}))
    return loop, blocks


def _add(loop, statement):
    if statement == "break":
        choice, branch = (
            ConditionalBlock("choice", loop.sdfg),
            ControlFlowRegion("leave", loop.sdfg),
        )
        loop.add_node(choice)
        choice.add_branch("n == 1", branch)
        branch.add_node(BreakBlock("stop"), is_start_block=True)
        return choice
    state, written = loop.add_state(is_start_block=not loop.nodes()), {}
    for source, target, bounds in STATEMENTS[statement]:
        ends = {"x": dace.Memlet(source)}, "y = x", {"y": dace.Memlet(target)}
        _, _, last = state.add_mapped_tasklet(
            "copy", {"i": bounds}, *ends, external_edges=True, input_nodes=written
        )
        written = {target[0]: state.out_edges(last)[0].dst}
    return state


@pytest.mark.parametrize(
    ("statements", "is_private"),
    [
        (["fill and read"], True),
        (["fill and read", "fill and read"], True),
        (["fill and read", "fill", "read"], True),
        (["fill and read", "read"], False),
        (["fill and read", "fill half", "read"], False),
        (["fill", "read"], False),
        (["read", "fill"], False),
    ],
)
def test_a_cutout_and_a_motif_agree_on_the_first_state(statements, is_private):
    loop, (first, *_) = time_loop(*statements)
    (cutout,) = (c for c in find_cutouts(loop.sdfg, "state") if c.region.block is first)
    piece = Piece((), [first], Liveness(loop.sdfg))
    assert cutout.sdfg.arrays["t"].transient is is_private
    assert piece.sdfg.arrays["t"].transient is is_private


@pytest.mark.parametrize(
    ("statements", "is_private"),
    [(["fill", "read"], True), (["read", "fill"], False), (["fill half", "read"], False)],
)
def test_a_loop_may_hand_a_value_to_its_next_iteration(statements, is_private):
    loop, blocks = time_loop(*statements)
    liveness = Liveness(loop.sdfg)
    assert liveness.local([loop]) == {"t"}
    assert ("t" not in liveness.first_uses([loop]).exposed) is is_private
    assert ("t" in liveness.private_to_run(blocks)) is is_private


@pytest.mark.parametrize(
    ("shape", "element", "is_replaced"),
    [
        ([4, 4], "j, 3 - i", True),
        ([16], "4 * i + j", True),
        ([4, 4], "i, i", False),
        ([4, 4], "max(i, j), min(i, j)", False),
        ([16], "3 * i + 2 * j", False),
    ],
)
def test_a_map_that_writes_an_element_twice_leaves_another_out(shape, element, is_replaced):
    sdfg = dace.SDFG("writes")
    sdfg.add_transient("t", shape, dace.float64)
    state, written = sdfg.add_state(), {"y": dace.Memlet(f"t[{element}]")}
    ranges = {"i": "0:4", "j": "0:4"}
    state.add_mapped_tasklet("set", ranges, {}, "y = 0", written, external_edges=True)
    assert ("t" in Liveness(sdfg).first_uses([state]).replaced) is is_replaced


def test_a_persistent_array_hands_its_value_to_the_next_call():
    for lifetime, private in (("Scope", {"t"}), ("Persistent", set())):
        loop, _ = time_loop("read", "fill", lifetime=dace.AllocationLifetime[lifetime])
        assert Liveness(loop.sdfg).private(Region(loop)) == private


def test_a_break_may_skip_the_replacement():
    for statements, private in ((["fill"], {"t"}), (["break", "fill"], set())):
        loop, (first, *_) = time_loop("fill and read", *statements)
        before, after = _add(loop.sdfg, "fill"), _add(loop.sdfg, "read")
        loop.sdfg.add_edge(before, loop, dace.InterstateEdge())
        loop.sdfg.add_edge(loop, after, dace.InterstateEdge())
        loop.sdfg.start_block = loop.sdfg.node_id(before)
        assert Liveness(loop.sdfg).private(Region(first)) == private
