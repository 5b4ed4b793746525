"""GPU graphs without a device: generated code, batched builds, and what is missing."""

import ctypes
import re

import dace
import numpy as np
import pytest
from gpu_builds import build_all, generated, needs_nvcc
from gpu_programs import coded, nested_kernels, on_gpu, padded, resident, sweeps
from programs import regions, scale, smooth

from tuner import MapFusionTuner, TunerError, dace_quirks
from tuner.cutouts import probes
from tuner.cutouts.cut import find_cutouts
from tuner.cutouts.footprint import device_footprint
from tuner.engine import inputs
from tuner.measure import device, harness, nvcc
from tuner.measure.builder import Job
from tuner.measure.kernel import Kernel
from tuner.measure.runner import Runner, WorkerDied
from tuner.measure.toolchain import Toolchain

without_device = pytest.mark.skipif(device.first() is not None, reason="a device is present")

BLOCKS = [(None, None), (2, 2), (2, None)]
#: Forty values that are all needed twice, in opposite orders.
HUNGRY = (
    "double v[40]; v[0] = x;\n#pragma unroll\n"
    "for (int k = 1; k < 40; k++) v[k] = v[k - 1] * v[k - 1] + k;\ny = v[39];\n#pragma unroll\n"
    "for (int k = 38; k >= 0; k--) y = y * y + v[k];"
)


def recording(sdfg):
    sites = [probes.ProbeSite(cutout, with_data=True) for cutout in find_cutouts(sdfg, "map")]
    return Job(probes.instrument(sdfg, sites, {"N", "M"}), alone=True, saves_data=True)


def launched(sdfg, **settings):
    for name, value in settings.items():
        setattr(regions(sdfg, "map")[0].map_entry.map, f"gpu_{name}", value)
    return Job(sdfg, gpu_events=True)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Every test of this file that needs nvcc shares one batch."""
    jobs = {
        "free": launched(coded(HUNGRY)),
        "maxnreg": launched(coded(HUNGRY), maxnreg=32),
        "bounded": launched(coded(HUNGRY), block_size=[1024, 1, 1], launch_bounds="1024, 2"),
        "broken": launched(coded("y = no_such_function(x);")),
        "whole": Job(on_gpu(), alone=True),
        "scalar": Job(find_cutouts(padded(), "map")[0].sdfg, gpu_events=True),
        "recording of a loop": recording(on_gpu(sweeps)),
        "recording of a scalar": recording(padded()),
        "recording of nested kernels": recording(nested_kernels(2, None)),
    }
    for blocks in BLOCKS:
        jobs[blocks] = Job(find_cutouts(nested_kernels(*blocks), "map")[0].sdfg, gpu_events=True)
    folder = tmp_path_factory.mktemp("cuda")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tuner.measure.machine.cores", lambda: 1)
        patch.chdir(folder)
        return dict(zip(jobs, build_all(list(jobs.values())), strict=True))


@pytest.mark.slow
@needs_nvcc
def test_only_the_program_at_fault_fails(built):
    failed = {name: k.reason for name, k in built.items() if not isinstance(k, Kernel)}
    assert list(failed) == ["broken"], failed
    assert "no_such_function" in failed["broken"]


@needs_nvcc
def test_programs_share_a_library_that_exports_each(built):
    kernels = [built[name] for name in ("free", "maxnreg", "bounded", *BLOCKS)]
    (library,) = {kernel.library for kernel in kernels}
    assert all(hasattr(ctypes.CDLL(library), f"run_{kernel.key}") for kernel in kernels)


@needs_nvcc
def test_registers_and_spills_belong_to_each_program(built):
    assert built["free"].usage.registers > 64
    assert built["free"].usage.spills == built["whole"].usage.spills == 0
    assert built["whole"].usage.registers < 32
    for name in ("maxnreg", "bounded"):
        assert built[name].usage.registers <= 32
        assert built[name].usage.spills > 0


@needs_nvcc
@without_device
def test_running_device_code_without_a_device_is_a_failure_and_no_crash(built, tmp_path):
    sdfg, runner = on_gpu(), Runner(tmp_path)
    dataset = inputs.check(sdfg, {"N": 4, "M": 4}).dataset(sdfg, tmp_path)
    try:
        with pytest.raises(WorkerDied, match="failed to initialise"):
            runner.compare_with(built["whole"], dataset)
    finally:
        runner.close()


@without_device
def test_without_a_device_the_error_names_what_is_missing():
    with pytest.raises(TunerError, match=r"CUDA device, but .*(driver|CuPy).*build_only"):
        MapFusionTuner(on_gpu(), {"N": 8, "M": 8}).optimize()


def test_a_missing_nvcc_is_named(monkeypatch):
    toolchain = Toolchain.detect("sm_90")
    monkeypatch.setattr(nvcc.shutil, "which", lambda _: None)
    with pytest.raises(TunerError, match="nvcc was not found"):
        _ = toolchain.nvcc


def test_gpu_events_cannot_time_a_cpu_program():
    tuner = MapFusionTuner(smooth.to_sdfg(), dace.InstrumentationType.GPU_Events)
    tuner.dry_run(tuner.sdfg, N=8, M=8)
    with pytest.raises(TunerError, match="no part of it runs on a GPU"):
        tuner.optimize()


def test_a_cutout_is_timed_by_events_around_its_launch():
    code = generated(find_cutouts(on_gpu(), "map")[0].sdfg).host_code
    calls = re.findall(r"(cudaEventRecord|__dace_runkernel)\w*\((?:__state,|.*streams\[0\])", code)
    assert calls == ["cudaEventRecord", "__dace_runkernel", "cudaEventRecord"]
    assert "milliseconds = Events::take_ms" in code


@dace.program
def side_by_side(a: dace.float64[99], b: dace.float64[99], c: dace.float64[99]):
    a[:] = a + 1
    b[:] = b * 2
    c[:] = c - 3


def without_kernels():
    """Its one array on the device is never used, so DaCe has no need of streams."""
    sdfg = scale.to_sdfg()
    sdfg.add_array("unused", [9], dace.float64, dace.StorageType.GPU_Global)
    return sdfg


@pytest.mark.parametrize("most", ["-1", "0", "1", "2"])
@pytest.mark.parametrize("make", [lambda: resident(side_by_side), without_kernels])
def test_events_are_recorded_only_on_a_stream_that_exists(make, most):
    """The events of a copy, or the user's of a map, would go to that node's own stream."""
    sdfg = make()
    for region in regions(sdfg, "map"):
        region.map_entry.map.instrument = dace.InstrumentationType.GPU_Events
    with dace_quirks.setting("compiler", "cuda", "max_concurrent_streams", value=most):
        source = generated(sdfg)
    streams = set(re.findall(r"cudaEventRecord\(__dace_ev_\w+, (.*)\);", source.host_code))
    if made := re.search(r"new dace::cuda::Context\((\d+),", source.device_code):
        assert int(made[1]) >= 1 and "cudaMemcpyAsync" in source.host_code
        assert source.host_code.count("cudaEventSynchronize") == len(list(sdfg.states()))
        assert streams == {"nullptr" if most == "-1" else "__state->gpu_context->streams[0]"}
    else:
        assert not streams and "elapsed.count();" in source.host_code


def test_code_that_uses_more_streams_than_it_creates_is_refused():
    """Three kernels start a stream each, and the first is followed by a nested SDFG."""
    sdfg, inner = dace.SDFG("streams"), dace.SDFG("inner")
    state = sdfg.add_state()

    def fill(state, name):
        state.sdfg.add_array(name, [9], dace.float64, dace.StorageType.GPU_Global)
        options = {"schedule": dace.ScheduleType.GPU_Device, "external_edges": True}
        written = {"y": dace.Memlet(f"{name}[i]")}
        *_, end = state.add_mapped_tasklet("fill", {"i": "0:9"}, {}, "y = 1", written, **options)
        return state.out_edges(end)[0].dst

    first, *_ = (fill(state, name) for name in "abc")
    fill(inner.add_state(), "a")
    call = state.add_nested_sdfg(inner, {"a"}, {"a"})
    state.add_edge(first, None, call, "a", dace.Memlet("a"))
    state.add_edge(call, "a", state.add_write("a"), None, dace.Memlet("a"))
    call.no_inline = True
    with pytest.raises(ValueError, match="uses 3 CUDA streams and creates 1"):
        generated(sdfg)
    with dace_quirks.setting("compiler", "cuda", "max_concurrent_streams", value="-1"):
        assert generated(sdfg).device_code


def test_the_host_does_nothing_but_launch_between_the_events():
    code = generated(resident()).host_code
    timed = re.search(r"cudaEventRecord(.*)cudaEventRecord", code, re.DOTALL)[1]
    assert timed.count("__dace_runkernel") == 3 and "cuda" not in timed
    assert "cudaStreamSynchronize" in code and "cudaFree" in code


def test_a_whole_program_is_timed_until_the_device_is_idle():
    harness_code = generated(on_gpu(), gpu_events=False).host_code.split("double run_")[1]
    steps = re.findall(r"cudaDeviceSynchronize|now|__program|cudaEvent", harness_code)
    assert steps[:5] == [
        "cudaDeviceSynchronize",
        "now",
        "__program",
        "cudaDeviceSynchronize",
        "now",
    ]


@pytest.mark.parametrize("blocks", BLOCKS)
def test_nested_kernels_are_cut_out_as_one_with_their_barrier(blocks):
    (cutout,) = find_cutouts(nested_kernels(*blocks), "map")
    assert sorted(cutout.origins) == ["a", "b"]
    code = generated(cutout.sdfg).device_code
    assert code.count("__global__") == code.count("cudaLaunchCooperativeKernel") == 1
    assert re.search(r"\bt\[.*\] = y;(?s:.*)this_grid\(\).sync\(\)(?s:.*)x = t\[", code)


def test_a_recording_program_copies_device_arrays_to_the_host():
    job = recording(on_gpu())
    with dace_quirks.quiet():
        source = harness.generate(job.sdfg, "", gpu_events=False, saves_data=True)
    assert source.host_code.count("cudaMemcpy(__dinstr_") == 3


def test_strides_and_scalars_on_the_device_reach_the_dataset(tmp_path):
    sdfg, wide = padded(), np.arange(32.0).reshape(4, 8)
    given = {"a": wide[:, :5], "b": np.zeros((4, 5)), "factor": 3.0}
    dataset = inputs.check(sdfg, given).dataset(sdfg, tmp_path)
    assert dataset.scalars == {"N": 4, "M": 5, "STRIDE": 8}
    assert all(buffer.on_gpu for buffer in dataset.buffers.values())
    assert np.fromfile(dataset.buffers["factor"].file).tolist() == [3.0]
    assert np.fromfile(dataset.buffers["a"].file)[8] == wide[1, 0]


def test_a_nested_sdfg_takes_the_storage_of_its_arguments_from_outside():
    inner, outer = resident(), dace.SDFG("outer")
    state = outer.add_state()
    for name in "ab":
        outer.add_datadesc(name, inner.arrays[name].clone())
        inner.arrays[name].storage = dace.StorageType.Default
    node = state.add_nested_sdfg(inner, {"a"}, {"b"}, {"N": "N", "M": "M"})
    state.add_edge(state.add_read("a"), None, node, "a", outer.make_array_memlet("a"))
    state.add_edge(node, "b", state.add_write("b"), None, outer.make_array_memlet("b"))
    for cutout in find_cutouts(outer, "map"):
        storages = {cutout.sdfg.arrays[name].storage for name in cutout.origins}
        assert storages == {dace.StorageType.GPU_Global}
        assert device_footprint(cutout.region, {"N": 10, "M": 10}) == 4 * 800


def test_the_cache_is_flushed_if_the_surrounding_loop_does_not_fit(tmp_path):
    sdfg = resident(sweeps)
    sdfg.add_array("other", [2**30], dace.float64, dace.StorageType.GPU_Global)
    sdfg.add_state_after(sdfg.sink_nodes()[0]).add_access("other")
    sizes = {"N": 100, "M": 10}
    in_loop = device_footprint(regions(sdfg, "map")[0], sizes)
    assert in_loop == 2 * 8000
    assert device_footprint(regions(sdfg, "loop")[0], sizes) == in_loop + 2**33


def test_limits_need_no_device():
    limits = device.limits("sm_80")
    assert (limits.threads, limits.block[2], limits.registers_per_thread) == (1024, 64, 255)
