"""Building ahead on one machine, and measuring later on another."""

import json
import platform

import dace
import numpy as np
import pytest
import workloads
from gpu_builds import needs_nvcc
from gpu_programs import BlockTuner, on_gpu
from programs import CodeTuner, candidates, scale, scale_inputs, slow_scale, smooth
from running import run_script

from tuner import MapPermutationTuner, TunerError, tune
from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.canonical import fingerprint
from tuner.engine.plan import follow_plan
from tuner.measure import host_arch, machine
from tuner.measure.measurer import open_measurer
from tuner.measure.toolchain import Toolchain
from tuner.reporting import report as reports
from tuner.store import cache_folder

OLD_HOST = {"x86_64": "x86-64", "aarch64": "armv8-a"}[platform.machine()]
CODES = {"fast": "y = 2 * x;", "sum": "y = x + x;"}


def build(tuner, **options):
    """One unit does not repay a precompiled header for another processor."""
    with dace.config.set_temporary("compiler", "precompiled_header", value=False):
        return tuner.optimize(build_only=True, **options)


class Combining(CodeTuner):
    def _combinations(self, cutout, ranked):
        self.codes = self.codes | {"late": "y = x * 2.0;"}
        return ["late"]


@pytest.mark.slow
def test_a_later_run_builds_only_its_recording_and_whole_programs(one_thread):
    ahead = build(Combining(slow_scale(), {"N": 200}, CODES), host_arch=OLD_HOST)
    assert {c["status"] for c in candidates(ahead).values()} == {"built"}
    assert f"-march={OLD_HOST}" in ahead.data["environment"]["flags"]
    assert reports.read(ahead.path).data == ahead.data
    assert "3 built" in str(ahead)

    later = Combining(slow_scale(), scale_inputs(), CODES).optimize(apply=True)
    assert list(candidates(later)) == list(candidates(ahead))
    assert later.data["applied"]
    # The last is that of `auto_optimize`; the other pipelines leave this program as it is.
    assert later.data["summary"]["built"] <= 4
    assert "-march=native" in later.data["environment"]["flags"]

    sdfg, notes = slow_scale(), []
    edited = Combining(sdfg, scale_inputs(), {"fast": CODES["fast"]})
    with open_measurer(sdfg) as measurer:
        program = RecordedProgram(
            measurer, sdfg, edited._current_inputs().dataset(sdfg, measurer.scratch)
        )
        proposer = follow_plan(measurer, program, edited, notes)
    (cutout,) = edited.cutouts()
    assert (proposer.space(cutout), proposer._combinations(cutout, [])) == (["fast"], ["late"])
    assert "are not those built ahead" in notes[-1]


@pytest.mark.slow
@needs_nvcc
def test_gpu_candidates_are_built_once_whichever_machine_asks():
    sizes = {"N": 10**6, "M": 10**6}
    report = build(BlockTuner(on_gpu(), sizes), arch="sm_90", host_arch=OLD_HOST)
    assert reports.read(report.path).data["environment"]["cuda"]["arch"] == "sm_90"
    assert len(report) == 3
    for cutout in report.data["cutouts"]:
        *built, refused = cutout["candidates"]
        assert [c["status"] for c in built] == ["built"] * 3
        assert all(0 < c["registers"] < 64 and c["spills"] == 0 for c in built)
        assert (refused["status"], refused["reason"]) == ("illegal", "a block needs threads")
    assert "Registers" in str(report)

    # Another process on another processor, where the architecture is not passed in.
    script = f"""
import json
from dace.codegen import compiler
from gpu_programs import BlockTuner, on_gpu
compiler.host_isa_id = lambda: "another processor"
report = BlockTuner(on_gpu(), {sizes}).optimize(build_only=True, host_arch="{OLD_HOST}")
print(json.dumps(report.data))
"""
    output = run_script(script, DACE_compiler_cuda_cuda_arch="90", PYTHONHASHSEED="7")
    again = json.loads(output.splitlines()[-1])
    assert again["summary"]["built"] == 0
    assert again["cutouts"] == report.data["cutouts"]


#: The device is made up, and each kernel that would be run gets a made-up time.
LATER_TUNING = """
import json, os
import dace
from programs import smooth
from tuner import tune
from tuner.engine.selection import WinnerSelector
from tuner.measure import device, measurer
from tuner.measure.runner import Runner
from tuner.outcome import Outcome

def run_batch(runner, dataset, baseline, entries, effort):
    return {name: Outcome("ok", None, (1.0,) * 6, (2.0,) * 6) for name in entries}, True

def stop(*arguments):
    raise KeyboardInterrupt

dace.codegen.compiler.host_isa_id = lambda: "another processor"
device._query = lambda _: [device.Device("GPU", "sm_90", device.Limits(), "0", "bus")]
measurer.run_batch, Runner.call = run_batch, lambda *_: 2.0
WinnerSelector.settle = stop
print(json.dumps(tune(smooth.to_sdfg(), {sizes}, 3000, device="gpu", candidates=10).report.data))
"""


@pytest.mark.slow
@needs_nvcc
def test_tune_builds_ahead_all_that_a_later_run_needs_for_its_first_round(monkeypatch):
    monkeypatch.setenv("DACE_compiler_precompiled_header", "0")
    sizes = {"N": 300, "M": 200}
    options = {"build_only": True, "arch": "sm_90", "host_arch": OLD_HOST}
    result = tune(smooth, sizes, device="gpu", candidates=10, **options)
    ahead = candidates(result.report)
    assert reports.read(result.report.path).data == result.report.data
    assert f"{len(ahead)} built for sm_90 and {OLD_HOST}" in str(result.report)
    assert fingerprint(result.sdfg) == fingerprint(smooth.to_sdfg())
    assert any(key.startswith("DaCe's") for key in ahead)
    assert all(c["registers"] > 0 for key, c in ahead.items() if key != "baseline")
    trees = [c for c in ahead.values() if "loop_tree" in json.dumps(c["recipe"])]
    libraries = list((cache_folder() / "builds").glob("unit-*.so"))
    assert len(trees) > 2 and len(libraries) <= len(ahead) - len(trees) + machine.cores()

    output = run_script(LATER_TUNING.replace("{sizes}", str(sizes)), PYTHONHASHSEED="7")
    later = json.loads(output.splitlines()[-1])
    timed = {candidate["key"] for candidate in later["cutouts"][0]["candidates"]}
    assert len(timed) >= 9 and timed <= ahead.keys()
    assert later["summary"]["built"] == 0
    assert f"-march={OLD_HOST}" in later["environment"]["flags"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"build_only": True}, "tuned for a GPU"),
        ({"build_only": True, "device": "gpu", "tuners": [MapPermutationTuner]}, "without tuners"),
        ({"build_only": True, "device": "gpu", "budget": 5}, "later run"),
        ({"arch": "sm_90"}, "go with build_only"),
    ],
)
def test_bad_options_of_tune(options, message):
    with pytest.raises(TunerError, match=message):
        tune(scale, {"N": 3}, **options)


def test_index_arrays_are_needed_only_to_measure():
    tuner = MapPermutationTuner(
        workloads.sparse_iteration.to_sdfg(), {"N": 10, "NNZ": 30, "STEPS": 2}
    )
    report = build(tuner)
    assert report.data["program"]["symbols"] == {"N": 10, "NNZ": 30, "STEPS": 2}
    with pytest.raises(TunerError, match="'cols', 'rows'"):
        tuner.optimize()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
def test_code_for_a_processor_with_other_instructions_is_not_run():
    compiler = Toolchain.detect().executable
    assert host_arch.runs_here(compiler, "x86-64")
    # No processor has both AMD's XOP and AVX-512.
    assert not all(host_arch.runs_here(compiler, name) for name in ("bdver2", "skylake-avx512"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"build_only": True, "apply": True}, "nothing to apply"),
        ({"build_only": True, "budget": 5}, "later run"),
        ({"build_only": "yes"}, "True or False"),
        ({"build_only": True, "arch": "sm_90"}, "no part of .* runs on one"),
        ({"build_only": True, "host_arch": "abacus"}, "host_arch must name"),
        ({"build_only": True, "host_arch": np.pi}, "host_arch must name"),
        ({"arch": "sm_90"}, "go with build_only"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(TunerError, match=message):
        CodeTuner(scale.to_sdfg(), {"N": 3}).optimize(**options)


@needs_nvcc
@pytest.mark.parametrize("arch", ["sm_9", "H100", 90, ""])
def test_an_unknown_arch_lists_the_known_ones(arch):
    with pytest.raises(TunerError, match=r"cannot build for.*sm_90"):
        BlockTuner(on_gpu(scale), {"N": 3}).optimize(build_only=True, arch=arch)
