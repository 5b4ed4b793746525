"""The stage that turns a state's maps to suit the arguments."""

import dace
import pytest
from programs import f64
from running import assert_same, random_inputs

from tuner.search.strategies import ROUTE, Point
from tuner.stages.stages import GRAPH, Space


def first_candidate(strides):
    """The second map uses no argument."""
    field = dace.data.Array(f64, (40, 30), strides=strides, total_size=1200)

    @dace.program
    def mirrored(a: field, b: field):
        s, t = dace.ndarray((40, 30), f64), dace.ndarray((40, 30), f64)
        for i, k in dace.map[0:40, 0:30]:
            s[i, k] = a[i, k] * a[i, k]
        for i, k in dace.map[0:40, 0:30]:
            t[i, k] = s[i, k] - 2.0 * s[39 - i, k]
        for i, k in dace.map[0:40, 0:30]:
            b[i, k] = t[i, k] * t[39 - i, k]

    original = mirrored.to_sdfg()
    point = Point(
        {ROUTE: GRAPH}, pick=lambda knob: "none" if knob.kind == "recompute" else knob.options[0]
    )
    draft = Space(original, None, {}, exact=False).build(point)
    return original, draft.sdfg, {knob.kind for knob in point.answers}


@pytest.mark.slow
def test_maps_against_the_arguments_layout_turn_together_and_then_fuse():
    original, sdfg, knobs = first_candidate((1, 40))
    arrays = [d for _, _, d in sdfg.arrays_recursive() if d.transient and d.total_size != 1]
    assert "memory order" in knobs and [desc.shape for desc in arrays] == [(40,), (40,)]
    inputs = {name: value.copy("F") for name, value in random_inputs(original).items()}
    assert_same(original, sdfg, inputs)


def test_maps_that_suit_the_layout_add_no_knob():
    assert "memory order" not in first_candidate((30, 1))[2]
