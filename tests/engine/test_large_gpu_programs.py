"""`tune` on large programs for a GPU. In all but the last test, the device is emulated."""

import emulated_device
import emulation
import pytest
from gpu_builds import build_all, generated, needs_device, needs_nvcc
from gpu_rewrites import with_device_arguments, with_host_arguments
from models import model
from running import assert_same, random_inputs

from tuner import apply_report, tune
from tuner.cutouts.canonical import fingerprint
from tuner.engine.floor import Floor
from tuner.engine.staged_run import StagedRun
from tuner.measure.kernel import Kernel
from tuner.patterns import partition
from tuner.transforms.gpu.kernels import is_on_device

pytestmark = [pytest.mark.slow, needs_nvcc]


@pytest.fixture(autouse=True)
def anything_is_large(monkeypatch):
    monkeypatch.setattr(partition, "_LARGE", 10)
    splits = partition.splits
    monkeypatch.setattr(partition, "splits", lambda sdfg: splits(sdfg, above=10))
    monkeypatch.setattr(Floor, "apply", lambda *_: [])


def run(original, candidates):
    """The result, which is right at two sizes, and the jobs that were built for it."""
    with pytest.MonkeyPatch.context() as patch:
        jobs = emulated_device.install(patch)
        result = tune(original, {"N": 20}, 3000, device="gpu", candidates=candidates)
    calls = [random_inputs(original, N=n) for n in (20, 7)]
    assert_same(model(), emulation.emulated(result.sdfg), *calls)
    return result, jobs


def test_the_whole_program_is_searched_only_as_a_tree():
    data = run(with_device_arguments(model()), candidates=4)[0].report.data
    (whole,) = data["cutouts"]
    recipes = [[step["transform"] for step in c["recipe"]] for c in whole["candidates"][1:]]
    assert len(recipes) > 1 and all(recipe[0] == "loop_tree" for recipe in recipes)
    assert whole["winner"] and "divide" in data["summary"]["phases"]


def with_kernels():
    sdfg = with_device_arguments(model())
    sdfg.apply_gpu_transformations()
    return sdfg


@pytest.mark.parametrize(("make", "first"), [(model, "to_gpu"), (with_kernels, "split_states")])
def test_repeated_kernels_are_searched_once(make, first, monkeypatch):
    monkeypatch.setattr(StagedRun, "_lift", lambda *_: False)
    result, jobs = run(original := make(), candidates=3)
    data = result.report.data
    winners = [cutout for cutout in data["cutouts"] if cutout["winner"]]
    assert [len(cutout["occurrences"]) for cutout in winners] == [3, 3]
    assert [step["transform"] for step in data["applied"]] == [first, "motifs"]
    apply_report(original, result.report.path)
    assert fingerprint(original) == fingerprint(result.sdfg)
    motifs = [job.sdfg for job in jobs if job.sdfg.name == "motif"]
    assert motifs and all(
        any(is_on_device(desc) for desc in each.arglist().values()) for each in motifs
    )
    source = generated(result.sdfg, gpu_events=False)
    assert source.host_code.count("cudaMemcpyHostToDevice") == (make is model)
    assert "tuner_runtime::release();" in source.device_code
    if make is model:
        recording, confirmed = next(job for job in jobs if job.saves_data), jobs[-1]
        assert [type(each) for each in build_all([recording, confirmed])] == [Kernel] * 2


@needs_device
def test_motifs_gain_on_a_device(monkeypatch):
    monkeypatch.setattr(StagedRun, "_lift", lambda *_: False)
    result = tune(with_kernels(), {"N": 2048}, 3000, candidates=3)
    assert result.report.data["applied"][-1]["transform"] == "motifs"
    calls = [random_inputs(model(), N=n) for n in (2048, 7)]
    assert_same(model(), with_host_arguments(result.sdfg), *calls)
