"""`tune` on a GPU against `auto_optimize` with the better of two block shapes.

Usage: python benchmarks/versus_dace_gpu.py [PROGRAM ...]. It needs a CUDA device with 16 GiB and
CuPy. Without names, it runs the suite's stencil programs and writes reports/versus_dace_gpu.json.
Arguments stay on the device, so no time is that of a transfer.
"""

import statistics
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dace
import numpy as np
import workloads
from dace.sdfg.utils import load_precompiled_sdfg
from dace.transformation.auto.auto_optimize import apply_gpu_storage, auto_optimize
from harness import cold_store, save

from tuner import TunerError, tune
from tuner.measure import device

#: For tuning all programs. Building the rivals and timing take the rest of eight minutes.
SECONDS = 350
BLOCKS = ("32,1,1", "32,8,1")
TARGET, FLOOR = 1.5, 0.95
SCRIPT = str(Path(__file__).resolve())

#: Sizes at which each array is several times the second-level cache, and the arrays that a
#: program must read and write at least once, in each step where it has steps.
PROGRAMS = {
    "shallow_water": ({"N": 4096, "M": 4096, "STEPS": 8}, "h u v", "h u v"),
    "hyperdiffusion": ({"NI": 640, "NJ": 640, "NK": 80}, "q", "out"),
    "column_solver": ({"NI": 512, "NJ": 512, "NK": 80}, "lower diag upper x", "x"),
    "harris_corners": ({"N": 6144, "M": 8192}, "image", "response"),
    "string_wave": ({"N": 2**25, "STEPS": 8}, "position velocity", "position velocity"),
}


def on_device(name):
    sdfg = workloads.WORKLOADS[name][0].to_sdfg()
    apply_gpu_storage(sdfg)
    return sdfg


def enlarged(name):
    """Inputs in the range of the suite's own."""
    program, make_inputs = workloads.WORKLOADS[name]
    rng, sizes, arrays = np.random.default_rng(0), PROGRAMS[name][0], program.to_sdfg().arrays
    inputs = dict(sizes)
    for key, value in make_inputs(rng).items():
        if isinstance(value, np.ndarray):
            shape = [int(dace.symbolic.evaluate(n, sizes)) for n in arrays[key].shape]
            inputs[key] = rng.uniform(value.min(), value.max(), shape).astype(value.dtype)
    return inputs


def build(name, variant):
    """Compile the CPU program, a rival or the tuned graph with stock DaCe, in a folder here."""
    if variant == "cpu":
        sdfg = workloads.WORKLOADS[name][0].to_sdfg()
    elif variant == "tuned":
        sdfg = dace.SDFG.from_file(f"{name}.sdfg")
    else:
        dace.Config.set("compiler", "cuda", "default_block_size", value=variant)
        sdfg = auto_optimize(on_device(name), dace.DeviceType.GPU)
    sdfg.name = f"{name}_{variant.replace(',', '_')}"
    sdfg.build_folder = str(Path(sdfg.name).absolute())
    sdfg.compile(return_program_handle=False)


def built(names):
    """Every variant of each program, loaded. Each is compiled in a process of its own."""
    jobs = [(name, variant) for name in names for variant in ("tuned", *BLOCKS, "cpu")]

    def run(job):
        subprocess.run([sys.executable, SCRIPT, "--build", *job], check=True)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(run, jobs))
    programs = {name: {} for name in names}
    for name, variant in jobs:
        programs[name][variant] = load_precompiled_sdfg(f"{name}_{variant.replace(',', '_')}")
    return programs


def to_device(cupy, inputs):
    return {k: cupy.array(v) if isinstance(v, np.ndarray) else v for k, v in inputs.items()}


def agrees(cupy, program, inputs, expected):
    actual = to_device(cupy, inputs)
    cupy.cuda.Device().synchronize()
    program(**actual)
    cupy.cuda.Device().synchronize()
    for name, value in expected.items():
        if isinstance(value, cupy.ndarray):
            tolerance = {"f": 1e-4, "d": 1e-9}[value.dtype.char]
            scale = float(cupy.abs(value).mean())
            if not cupy.allclose(actual[name], value, tolerance, tolerance * scale):
                return False
    return True


def milliseconds(cupy, call, *arguments):
    """By the host's clock, from an idle device to an idle device."""
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    call(*arguments)
    cupy.cuda.Device().synchronize()
    return 1e3 * (time.perf_counter() - start)


def interleaved(cupy, programs, inputs, rounds=15):
    """Median milliseconds of each program. Each timed call follows one of its own."""
    original, working = to_device(cupy, inputs), to_device(cupy, inputs)
    calls = {name: program.construct_arguments(**working) for name, program in programs.items()}
    times = {name: [] for name in programs}
    for _ in range(rounds):
        for name, program in programs.items():
            for _ in range(2):
                for key, value in original.items():
                    if isinstance(value, cupy.ndarray):
                        working[key][...] = value
                elapsed = milliseconds(cupy, program.fast_call, *calls[name])
            times[name].append(elapsed)
    return {name: statistics.median(samples) for name, samples in times.items()}


def copy_bandwidth(cupy):
    """Bytes read and written per millisecond by a copy of 1 GiB within the device."""
    source, target = (cupy.zeros(2**27) for _ in range(2))
    copy = target.data.copy_from_device
    times = [milliseconds(cupy, copy, source.data, source.nbytes) for _ in range(15)]
    return 2 * source.nbytes / statistics.median(times)


def least_bytes(name, inputs):
    _, read, written = PROGRAMS[name]
    return inputs.get("STEPS", 1) * sum(inputs[key].nbytes for key in f"{read} {written}".split())


def measure(cupy, name, programs, inputs, bandwidth):
    expected = {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in inputs.items()}
    programs.pop("cpu")(**expected)
    expected = to_device(cupy, expected)
    right = {key: agrees(cupy, program, inputs, expected) for key, program in programs.items()}
    times = interleaved(cupy, programs, inputs)
    best = min(BLOCKS, key=times.get)
    return {
        "sizes": PROGRAMS[name][0],
        "baseline block": best,
        "baseline ms": round(times[best], 3),
        "baseline right": right[best],
        "tuned ms": round(times["tuned"], 3),
        "speedup": round(times[best] / times["tuned"], 2),
        "share of copy bandwidth": round(least_bytes(name, inputs) / times["tuned"] / bandwidth, 2),
        "right": right["tuned"],
    }


def main():
    names = sys.argv[1:] or list(PROGRAMS)
    if unknown := set(names) - PROGRAMS.keys():
        sys.exit(f"No such program: {', '.join(sorted(unknown))}. Try {', '.join(PROGRAMS)}.")
    try:
        card = device.devices()[0].name
    except TunerError as error:
        sys.exit(str(error))
    deadline, inputs, rows = time.perf_counter() + SECONDS, {}, {}
    with cold_store():
        for number, name in enumerate(names):
            inputs[name], start = enlarged(name), time.perf_counter()
            budget = min(120, max(45, (deadline - start) / (len(names) - number)))
            result = tune(on_device(name), inputs[name], budget)
            result.sdfg.save(f"{name}.sdfg")
            summary = result.report.data["summary"]
            rows[name] = {
                "tuning seconds": round(summary["seconds"]),
                "candidates": summary["candidates"],
            }
            print(name, summary["result"], *summary["notes"], sep="; ", flush=True)
        programs = built(names)
        import cupy

        bandwidth = copy_bandwidth(cupy)
        for name in names:
            rows[name] |= measure(cupy, name, programs.pop(name), inputs[name], bandwidth)
            print(name, rows[name], flush=True)
    speedups = [row["speedup"] for row in rows.values()]
    mean = statistics.geometric_mean(speedups)
    print(f"{card}: {mean:.2f}x (target {TARGET}), at least {min(speedups)}x (target {FLOOR})")
    if not sys.argv[1:]:
        results = {"device": card, "copy GB/s": round(bandwidth / 1e6)}
        save("versus_dace_gpu", results | {"geometric mean": round(mean, 2), "programs": rows})
    if not all(row["right"] for row in rows.values()):
        sys.exit("A tuned program gave wrong results.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--build"]:
        build(*sys.argv[2:])
    else:
        main()
