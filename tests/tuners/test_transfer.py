"""`transfer` from a saved report."""

import copy
import json
from pathlib import Path

import dace
import pytest
from programs import (
    SLOW,
    CodeTuner,
    M,
    N,
    f64,
    regions,
    scale,
    scale_inputs,
    set_code,
    slow_scale,
    smooth,
)
from running import FIXTURES, assert_same, random_inputs

from tuner import MapFusionTuner, MapTilingTuner, TransformTuner, TunerError, apply_report, transfer
from tuner.cutouts.canonical import fingerprint

FIXTURE = FIXTURES / "report-patterns-v1.json"


def slow_twice():
    @dace.program
    def twice(p: f64[N], q: f64[N], r: f64[N]):
        scale(p, q)
        scale(q, r)

    sdfg = twice.to_sdfg()
    for region in regions(sdfg, "map"):
        set_code(region, SLOW)
    return sdfg


@dace.program
def other(x: f64[N, M], y: f64[N, M]):
    work = x * x * 0.5 - 2.0
    y[2:] = work[1:-1] - work[:-2]


@dace.program
def doubled(x: f64[N, M], y: f64[N, M]):
    y[:] = 2 * x


def tried(report):
    return [c for cutout in report.data["cutouts"] for c in cutout["candidates"][1:]]


@pytest.mark.slow
@pytest.mark.usefixtures("one_thread")
def test_reports_of_optimize_and_of_transfer_stand_in_for_a_tuner_of_your_own():
    learnt = CodeTuner(slow_scale(), scale_inputs()).optimize(5)
    with pytest.raises(TunerError, match=r"tuners=\[CodeTuner\]"):
        transfer(slow_twice(), learnt.path)
    for _ in range(2):
        sdfg = slow_twice()
        learnt = transfer(sdfg, str(learnt.path), tuners=[CodeTuner], measurements=5)
        assert learnt.data["program"]["symbols"] == {"N": 200}
        assert len(learnt.data["applied"]) == 2
        assert len(learnt.data["cutouts"][0]["occurrences"]) == 2
        assert "spin" not in sdfg.generate_code()[0].clean_code
    assert_same(slow_twice(), sdfg, random_inputs(sdfg, N=5))
    apply_report(replayed := slow_twice(), learnt, tuners=[CodeTuner])
    assert fingerprint(replayed) == fingerprint(sdfg)


@pytest.mark.slow
def test_saved_patterns_match_by_structure():
    report = transfer(other.to_sdfg(), FIXTURE, k=1, measurements=2, report_path="out/t.json")
    assert len(tried(report)[0]["config"]) == 3 and tried(report)[0]["status"] == "ok"
    assert report.path == Path("out/t.json").absolute()
    assert {entry["transform"] for entry in report.data["patterns"]} == {"fuse_on_the_fly"}


@pytest.mark.slow
def test_a_report_without_patterns_serves_regions_with_the_same_nodes():
    learnt = MapTilingTuner(smooth.to_sdfg(), {"N": 12, "M": 12}).optimize(1)
    learnt.data.pop("patterns", None)
    report = transfer(other.to_sdfg(), learnt, k=1, measurements=1)
    assert tried(report) and all(c["status"] == "ok" for c in tried(report))
    assert {c["key"] for c in tried(report)} <= {c["key"] for c in tried(learnt)}


@pytest.mark.slow
def test_a_region_gets_the_pattern_that_won_on_its_proportions():
    def won(tiles, ratio, **sizes):
        class OneTile(MapTilingTuner):
            def space(self, cutout):
                return [tiles]

        report = OneTile(doubled.to_sdfg(), sizes).optimize(1)
        (entry,) = report.data["patterns"]
        return report, entry | {"ratio": ratio}

    _, tall = won([16, 2], 0.8, N=256, M=4)
    report, wide = won([2, 16], 0.5, N=4, M=256)
    report.data["patterns"] = [tall, wide]
    for sizes, tiles in [({"N": 900, "M": 20}, [16, 2]), ({"N": 20, "M": 900}, [2, 16])]:
        found = transfer(doubled.to_sdfg(), report, k=1, inputs=sizes, measurements=1)
        assert tried(found)[0]["config"] == tiles


@pytest.mark.slow
def test_a_target_is_specialised_on_its_own_sizes():
    learnt = TransformTuner(scale.to_sdfg(), {"N": 8}, transform="specialize").optimize(1)
    report = transfer(other.to_sdfg(), learnt.path, inputs={"N": 20, "M": 6}, measurements=1)
    assert tried(report)[0]["config"] == {"sizes": {"N": 20, "M": 6}}
    assert tried(report)[0]["status"] == "ok"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tuner": "tune"}, "damaged pattern 1"),
        ({"rank": "first"}, r"damaged pattern 1, at \$\.rank"),
        ({"pattern": {"list": []}}, "damaged"),
        ({"transform": "melt"}, "'melt'"),
        ({"tuner": "os.system", "transform": "custom:os.system"}, "pass tuners="),
        (None, "nothing to transfer"),
    ],
)
def test_a_report_that_cannot_be_used_changes_nothing(change, message):
    data = json.loads(FIXTURE.read_text())
    data["patterns"] = [entry | change for entry in data["patterns"]] if change else []
    Path("edited.json").write_text(json.dumps(data))
    before = fingerprint(sdfg := copy.deepcopy(other.to_sdfg()))
    with pytest.raises(TunerError, match=message):
        transfer(sdfg, "edited.json")
    assert fingerprint(sdfg) == before


@pytest.mark.parametrize("tuners", [MapFusionTuner, ["MapFusionTuner"], [int]])
def test_tuners_must_be_a_list_of_tuners(tuners):
    with pytest.raises(TunerError, match="tuners must list"):
        transfer(other.to_sdfg(), FIXTURE, tuners=tuners)
