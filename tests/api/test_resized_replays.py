"""`apply_report(match="structure")`, on programs that differ in integer constants."""

import json

import dace
import numpy as np
import pytest
from running import assert_same, random_inputs

from tuner import TunerError, apply_report, signature, tune
from tuner.apply.guard import with_constant_sizes
from tuner.apply.recipe import Step
from tuner.cutouts.canonical import fingerprint
from tuner.cutouts.regions import Region, address_of
from tuner.cutouts.structure import Structure
from tuner.reporting.report import Report
from tuner.search.strategies import Point
from tuner.stages.stages import Space

N, K = dace.symbol("N"), dace.symbol("K")


def on_mesh(cells, weight=0.5):
    @dace.program
    def relax(a: dace.float64[N, K], b: dace.float64[N, K]):
        b[:] = a
        t = a[:cells] * weight
        for i in range(2, cells):
            b[i] = t[i] + t[i - 2]

    return relax.to_sdfg(simplify=True)


def shifted(by):
    """Its iterations are independent only if `by` is 20 or more."""

    @dace.program
    def shift(a: dace.float64[60]):
        for i in range(20):
            a[i + by] = 2 * a[i]

    return shift.to_sdfg(simplify=True)


@pytest.fixture(scope="module")
def form(tmp_path_factory):
    folder = tmp_path_factory.mktemp("form")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNER_CACHE_DIR", str(folder))
        return tune(shifted(25), candidates=1, report_path=folder / "shift.json").report


def with_step(form, sdfg, transform, config, **program):
    recipe = [Step(transform, address_of(Region(sdfg)), config).to_json()]
    fields = {"program": form.data["program"] | program, "confirmed": recipe, "patterns": []}
    return Report(json.loads(json.dumps(form.data | fields)), form.path)


def test_only_integers_are_ignored():
    old, new = Structure(on_mesh(30)), Structure(on_mesh(17))
    assert old.fingerprint == new.fingerprint
    assert new.successors(old.constants)[30] == 17
    others = [Structure(on_mesh(30, weight)).fingerprint for weight in (1.5e-20, 1.5e-21)]
    assert len({old.fingerprint, Structure(shifted(25)).fingerprint, *others}) == 4


@pytest.mark.slow
def test_the_sizes_of_a_guard_follow_the_new_program(form):
    sdfg, sizes = on_mesh(30), {"N": 30, "K": 20}
    space = Space(sdfg, with_constant_sizes(sdfg, sizes), sizes, exact=False)
    config = {
        name: [step.to_json() for step in space.build(Point(), general=name == "general").steps]
        for name in ("fast", "general")
    }
    assert all(config.values())
    known = {"fingerprint": fingerprint(sdfg), "structure": Structure(sdfg).to_json()}
    report = with_step(form, sdfg, "specialize", config | {"sizes": sizes}, symbols=sizes, **known)
    with pytest.raises(TunerError, match="does not match"):
        apply_report(on_mesh(47), report)

    def guard(inputs):
        apply_report(result := on_mesh(47), report, match="structure", inputs=inputs)
        (block,) = [b for b in result.all_control_flow_blocks() if b.label == "sizes"]
        return result, block.branches[0][0].as_string

    result, condition = guard(None)
    assert "N == 47" in condition and "K" not in condition
    calls = [random_inputs(sdfg, N=47, K=20), random_inputs(sdfg, N=50, K=17)]
    assert_same(on_mesh(47), result, *calls)
    condition = guard(calls[1])[1]
    assert "N == 50" in condition and "K == 17" in condition


@pytest.mark.slow
def test_a_step_that_the_new_constants_make_illegal_is_refused(form):
    steps = [["normalise", []], ["parallelise", [0], 0]]
    report = with_step(form, shifted(25), "loop_tree", {"steps": steps})
    legal, illegal = shifted(31), shifted(3)
    apply_report(legal, report, match="structure")
    assert "omp parallel" in legal.generate_code()[0].clean_code
    assert_same(shifted(31), legal, {"a": np.arange(60.0)})
    with pytest.raises(TunerError, match="may need an earlier one"):
        apply_report(illegal, report, match="structure")
    assert fingerprint(illegal) == fingerprint(shifted(3))


def test_a_loop_tree_keeps_the_record_of_defaults_and_conditions(form):
    signature.declare(sdfg := shifted(25), defaults={"rate": 0.1}, conditions=["n > 2"])
    before = signature.declared(sdfg)
    apply_report(sdfg, with_step(form, sdfg, "loop_tree", {"steps": []}), inputs={"a": np.ones(60)})
    assert fingerprint(sdfg) != fingerprint(shifted(25))
    assert signature.declared(sdfg) == before


def test_mistakes_get_a_message(form):
    with pytest.raises(TunerError, match="differs in more than integer constants"):
        apply_report(on_mesh(30), form, match="structure")
    with pytest.raises(TunerError, match="match must be"):
        apply_report(shifted(25), form, match="shape")
    program = {key: value for key, value in form.data["program"].items() if key != "structure"}
    older = Report(form.data | {"program": program}, form.path)
    with pytest.raises(TunerError, match="does not record"):
        apply_report(shifted(31), older, match="structure")
