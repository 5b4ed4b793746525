"""A space that pins the choice for a map."""

import dace
import pytest
from programs import regions, two_parts
from running import assert_same, random_inputs

from tuner import MapTilingTuner, TunerError, apply_report, tune
from tuner.cutouts.canonical import fingerprint

SIZES = {"N": 300, "M": 200}


def pin(region=None, **values):
    return {"pins": [{"region": region or {"writes": "d"}, "values": values}]}


@pytest.mark.slow
@pytest.mark.parametrize("candidates", [1, 4])
def test_the_result_has_the_pin_whether_or_not_the_search_gains(candidates):
    original = two_parts.to_sdfg()
    space = pin(loop_order=[1, 0], schedule="sequential")
    result = tune(original, SIZES, budget=3000, candidates=candidates, space=space)
    steps = [(step["transform"], step["config"]) for step in result.report.data["confirmed"]]
    assert steps[:2] == [("permute", [1, 0]), ("schedule", "sequential")]
    assert result.report.data["summary"]["tried"]
    tuned = [r.map_entry.map for r in regions(result.sdfg, "map") if r.sdfg is result.sdfg]
    (pinned,) = (scope for scope in tuned if scope.params == ["j", "i"])
    assert pinned.schedule == dace.ScheduleType.Sequential
    assert_same(original, result.sdfg, random_inputs(original, **SIZES))
    apply_report(original, result.report.path)
    assert fingerprint(original) == fingerprint(result.sdfg)


def test_a_tuner_leaves_a_pinned_map_alone():
    sdfg = two_parts.to_sdfg()
    held = MapTilingTuner(sdfg, space=pin(tile_i=8, tile_j=8))
    assert len(held.cutouts()) == len(MapTilingTuner(sdfg).cutouts()) - 1


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"pins": [{"region": "x"}]}, "needs a 'region' and 'values'"),
        (pin(tile_i=[8, 16]), "one value of tile_i, not 2"),
        (pin(pipeline="fuse"), "no choice for a single map"),
        (pin({"writes": "e"}, tile_i=8), "no region of .* writes 'e'"),
        (pin(loop_order=[2, 1, 0]), "do not suit that map"),
        (pin(lanes=4), "simd_reductions cannot be pinned on"),
    ],
)
def test_a_pin_that_cannot_hold_is_refused(space, message):
    with pytest.raises(TunerError, match=message):
        tune(two_parts, SIZES, space=space)
