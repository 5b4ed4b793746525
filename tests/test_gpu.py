"""GPU graphs. Only the tests marked `gpu` need a device."""

import shutil
from pathlib import Path

import dace
import pytest
from programs import candidates, smooth
from running import assert_same, random_inputs

from tuner import MapFusionTuner, MapPermutationTuner, TunerError, dace_quirks
from tuner.cutouts import probes
from tuner.cutouts.cut import find_cutouts
from tuner.measure import harness, machine
from tuner.measure.builder import Builder, Job
from tuner.measure.kernel import Kernel
from tuner.measure.toolchain import Toolchain


def has_device():
    try:
        return bool(machine.gpu_name())
    except TunerError:
        return False


def on_gpu():
    sdfg = smooth.to_sdfg()
    sdfg.apply_gpu_transformations()
    return sdfg


@pytest.mark.skipif(has_device(), reason="a device is present")
def test_without_a_device_the_error_says_so():
    with pytest.raises(TunerError, match="CUDA device"):
        MapFusionTuner(on_gpu(), {"N": 8, "M": 8}).optimize()


def test_gpu_events_cannot_time_a_cpu_program():
    tuner = MapFusionTuner(smooth.to_sdfg(), dace.InstrumentationType.GPU_Events)
    tuner.dry_run(tuner.sdfg, N=8, M=8)
    with pytest.raises(TunerError, match="no part of it runs on a GPU"):
        tuner.optimize()


def test_a_recording_program_copies_device_arrays_to_the_host():
    sdfg = on_gpu()
    sites = [probes.Site(cutout, with_data=True) for cutout in find_cutouts(sdfg, "map")]
    with dace_quirks.quiet():
        recording = probes.instrument(sdfg, sites, {"N", "M"})
        source = harness.generate(recording, "", gpu_events=False, saves_data=True)
    assert source.host_code.count("cudaMemcpy(__dinstr_") == len(sites)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_gpu_cutout_is_timed_by_events_and_compiles():
    cutout = find_cutouts(on_gpu(), "map")[0]
    with (
        dace_quirks.quiet(),
        dace.config.set_temporary("compiler", "cuda", "cuda_arch", value="90"),
    ):
        code = harness.generate(cutout.sdfg, "", gpu_events=True, saves_data=False).host_code
        builder = Builder(Toolchain.detect(), Path("builds").absolute(), Path.cwd())
        (kernel,) = builder.build([Job(cutout.sdfg, gpu_events=True)])
    assert code.count("cudaEventRecord") == 2
    assert "= Events::take_ms" in code
    assert isinstance(kernel, Kernel), kernel.reason


@pytest.mark.gpu
@pytest.mark.skipif(not has_device(), reason="needs a CUDA device and CuPy")
@pytest.mark.parametrize("tuner_class", [MapPermutationTuner, MapFusionTuner])
def test_tuning_on_a_device(tuner_class):
    sdfg = on_gpu()
    report = tuner_class(sdfg, {"N": 2048, "M": 2048}).optimize(apply=True)
    assert report.data["environment"]["timer"] == "GPU_Events"
    assert not report.data["skipped"]
    assert {candidate["status"] for candidate in candidates(report).values()} == {"ok"}
    assert_same(smooth.to_sdfg(), sdfg, random_inputs(sdfg, N=37, M=50))
