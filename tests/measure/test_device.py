"""The engine on a CUDA device: `pytest -m gpu`."""

import json

import dace
import numpy as np
import pytest
from gpu_builds import needs_device
from gpu_programs import BlockTuner, coded, nested_kernels, on_gpu, padded, sweeps
from programs import candidates, regions, smooth
from running import assert_same, random_inputs, run_script

from tuner import TunerError
from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.cut import find_cutouts
from tuner.engine import inputs
from tuner.engine.recording import Recorder
from tuner.measure import device
from tuner.measure import measurer as measuring
from tuner.measure.batch import Effort
from tuner.measure.measurer import open_measurer
from tuner.measure.requests import BASELINE, Request, Subject

CODES = {
    "equal": "y = x + x;",
    "close": "y = 2 * x * (1 + 1e-13);",
    "wrong": "y = 3 * x;",
    "stray": "y = 2 * x; *(volatile double *)8 = x;",
    "endless": "y = 2 * x; while (clock64() != -1) {}",
    "slow": "y = 2 * x; for (long long t = clock64(); clock64() - t < 1000000;) {}",
}


def outcomes(measurer, subject, variants, effort):
    batches = measurer.measure([Request(subject, variants)], effort, "")
    return {name: outcome for _, batch in batches for name, outcome in batch.items()}


def subject_of(measurer, sdfg, given):
    dataset = inputs.check(sdfg, given).dataset(sdfg, measurer.scratch)
    return Subject(sdfg, dataset, sdfg.name)


@needs_device
def test_each_failure_gets_its_status_and_only_a_sticky_one_ends_the_worker(monkeypatch):
    sdfg, variants = coded("y = 2 * x;"), {name: coded(code) for name, code in CODES.items()}
    variants["refused"] = coded("y = 2 * x;")
    kernel = regions(variants["refused"], "map")[0].map_entry.map
    kernel.gpu_block_size, kernel.gpu_launch_bounds = [256, 1, 1], "64"
    with open_measurer(sdfg) as measurer:
        subject = subject_of(measurer, sdfg, {"N": 4096})
        found = outcomes(measurer, subject, variants, Effort(3, keep=None))
        assert {name: outcome.status for name, outcome in found.items()} == {
            "equal": "ok",
            "close": "ok",
            "wrong": "wrong",
            "stray": "crashed",
            "endless": "timeout",
            "slow": "ok",
            "refused": "crashed",
        }
        assert "CUDA error" in found["stray"].reason
        assert "CUDA error" in found["refused"].reason
        assert found["slow"].ratio > found["equal"].ratio

        measurer.run(subject, ["equal"], Effort(1))
        workers = set(measurer.scratch.glob("worker-*"))
        assert measurer.run(subject, ["refused", "equal"], Effort(1))["equal"].ok
        assert set(measurer.scratch.glob("worker-*")) == workers
        assert measurer.run(subject, ["stray", "equal"], Effort(1))["equal"].ok
        assert set(measurer.scratch.glob("worker-*")) != workers

        assert 0 < len(measurer.runners) <= len(device.devices())
        monkeypatch.setattr(measuring, "BATCH_SIZE", 1)
        working = {name: variants[name] for name in ("equal", "close", "slow")}
        assert all(o.ok for o in outcomes(measurer, subject, working, Effort(2)).values())

        assert measurer.runner.flushed_bytes(subject.dataset) == 0
        l2_bytes = device.limits().l2_bytes
        large = subject_of(measurer, sdfg, {"N": l2_bytes // 8})
        assert measurer.runner.flushed_bytes(large.dataset) == l2_bytes
        assert outcomes(measurer, large, {"equal": variants["equal"]}, Effort(2))["equal"].ok


@needs_device
def test_strided_cupy_inputs_keep_their_strides(tmp_path):
    import cupy

    sdfg, wide = padded(), cupy.arange(32.0).reshape(4, 8)
    given = {"a": wide[:, :5], "b": cupy.zeros((4, 5)), "factor": cupy.array(3.0)}
    dataset = inputs.check(sdfg, given).dataset(sdfg, tmp_path)
    assert dataset.scalars == {"N": 4, "M": 5, "STRIDE": 8}
    assert np.fromfile(dataset.buffers["a"].file)[8:13].tolist() == wide[1, :5].tolist()
    with pytest.raises(TunerError, match="overlaps"):
        inputs.check(sdfg, given | {"b": wide[:, 3:]})


@needs_device
def test_a_kernel_in_a_loop_is_recorded_with_the_data_of_its_visit():
    sdfg = on_gpu(sweeps)
    given = random_inputs(sdfg, N=9, M=70)
    with open_measurer(sdfg) as measurer:
        program = RecordedProgram(
            measurer, sdfg, inputs.check(sdfg, given).dataset(sdfg, measurer.scratch)
        )
        ((cutout,),), skipped = Recorder(measurer, program).record(find_cutouts(sdfg, "map"))
        assert (cutout.count, skipped) == (8, {})
        recorded = np.fromfile(cutout.dataset.buffers["gpu_a"].file)
        np.testing.assert_array_equal(recorded, given["a"].ravel())
        subject = Subject(cutout.sdfg, cutout.dataset, "loop")
        assert outcomes(measurer, subject, {BASELINE: cutout.sdfg}, Effort(2))[BASELINE].ok


@needs_device
def test_nested_kernels_agree_whatever_their_thread_blocks():
    sdfg, wrong = nested_kernels(None, None), nested_kernels(2, 2)
    tasklet = next(n for n in wrong.start_block.nodes() if n.label == "step")
    tasklet.code = dace.properties.CodeBlock("y = x")
    variants = {"both": nested_kernels(2, 2), "first": nested_kernels(2, None), "wrong": wrong}
    with open_measurer(sdfg) as measurer:
        found = outcomes(measurer, subject_of(measurer, sdfg, {}), variants, Effort(2))
    assert [outcome.status for outcome in found.values()] == ["ok", "ok", "wrong"]


@needs_device
def test_a_run_after_build_only_compiles_no_candidate_and_leaves_the_caller_without_cuda():
    sizes = {"N": 2048, "M": 2048}
    ahead = BlockTuner(on_gpu(), sizes).optimize(build_only=True, arch=device.first().arch)
    script = f"""
import json, sys
from gpu_programs import BlockTuner, on_gpu
sdfg = on_gpu()
print(json.dumps(BlockTuner(sdfg, {sizes}).optimize(apply=True).data))
assert "cupy" not in sys.modules
sdfg.save("tuned.sdfg")
"""
    later = json.loads(run_script(script).splitlines()[-1])
    assert later["environment"]["timer"] == "GPU_Events"
    assert not later["skipped"]
    statuses = [{c["key"]: c["status"] for c in each["candidates"]} for each in later["cutouts"]]
    assert statuses == [dict.fromkeys(candidates(ahead), "ok") | {"0": "illegal"}] * 3
    # The recording, the unchanged program, and at most four attempts at confirming.
    assert later["summary"]["built"] <= 6
    tuned = dace.SDFG.from_file("tuned.sdfg")
    assert_same(smooth.to_sdfg(), tuned, random_inputs(tuned, N=37, M=50))
