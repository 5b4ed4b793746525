"""`tune` on a GPU against `auto_optimize` with its best block shape, and against CuPy.

python benchmarks/versus_dace_gpu.py [PROGRAM ...] [--folder FOLDER] [--budget S] [--tune-only]

It needs a CUDA device with 40 GiB and CuPy. Without names it runs both suites and the large
stencils, and writes reports/versus_dace_gpu.json. Arguments stay on the device. Programs are tuned
side by side, each on two cores of its own, and the results are timed with nothing else running.
With a folder, whatever an earlier call has finished there is not done again.
"""

import argparse
import contextlib
import json
import os
import queue
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dace
import numpy as np
import wide_workloads
import workloads
from dace.sdfg.utils import load_precompiled_sdfg
from dace.transformation.auto.auto_optimize import apply_gpu_storage, auto_optimize
from harness import compiled, save

from tuner import TunerError, tune
from tuner.measure import device

BLOCKS = ("32,1,1", "32,8,1", "256,1,1")
TUNED, CUPY = "tuned", "cupy"
#: A rival whose first call takes longer than this is given up.
_PATIENCE_SECONDS = 10
_SCRIPT = str(Path(__file__).resolve())

SUITES = {"suite": workloads.WORKLOADS, "wide suite": wide_workloads.WORKLOADS}
#: Sizes at which each array is several times the second-level cache, and the arrays that a
#: program must read and write at least once, in each step where it has steps.
LARGE = {
    "large_shallow_water": ({"N": 4096, "M": 4096, "STEPS": 8}, "h u v h u v"),
    "large_hyperdiffusion": ({"NI": 640, "NJ": 640, "NK": 80}, "q out"),
    "large_column_solver": ({"NI": 512, "NJ": 512, "NK": 80}, "lower diag upper x x"),
    "large_harris_corners": ({"N": 6144, "M": 8192}, "image response"),
    "large_string_wave": ({"N": 2**25, "STEPS": 8}, "position velocity position velocity"),
}
GROUPS = {"large stencils": LARGE, **SUITES}


def workload(name):
    return (SUITES["suite"] | SUITES["wide suite"])[name.removeprefix("large_")]


def on_device(name):
    sdfg = workload(name)[0].to_sdfg()
    apply_gpu_storage(sdfg)
    return sdfg


def inputs_of(name):
    """The large ones are in the range of the suite's own."""
    program, make_inputs = workload(name)
    inputs = make_inputs(rng := np.random.default_rng(0))
    for key, desc in program.f.__annotations__.items() if name in LARGE else ():
        shape = [int(dace.symbolic.evaluate(n, LARGE[name][0])) for n in desc.shape]
        old = inputs[key]
        inputs[key] = rng.uniform(old.min(), old.max(), shape).astype(old.dtype)
    return inputs | (LARGE[name][0] if name in LARGE else {})


def tuning(name, budget):
    """With an empty store and build cache."""
    os.environ["TUNER_CACHE_DIR"] = tempfile.mkdtemp()
    inputs = inputs_of(name)
    result = tune(on_device(name), inputs, float(budget), report_path="report.json")
    result.sdfg.save("tuned.sdfg")
    summary = result.report.data["summary"]
    return {"tuning seconds": round(summary["seconds"]), "candidates": summary["candidates"]}


def reference(name):
    inputs = inputs_of(name)
    compiled(workload(name)[0].to_sdfg())(**inputs)
    np.savez("expected.npz", **{k: v for k, v in inputs.items() if isinstance(v, np.ndarray)})
    return {}


def building(name, variant):
    """With stock DaCe."""
    if variant == TUNED:
        sdfg = dace.SDFG.from_file("tuned.sdfg")
    else:
        dace.Config.set("compiler", "cuda", "default_block_size", value=variant)
        sdfg = auto_optimize(on_device(name), dace.DeviceType.GPU)
    sdfg.name = _library(name, variant)
    sdfg.build_folder = str(Path(sdfg.name).absolute())
    sdfg.compile(return_program_handle=False)


def _library(name, variant):
    return f"{name}_{variant.replace(',', '_')}"


def to_device(inputs):
    import cupy

    return {k: cupy.array(v) if isinstance(v, np.ndarray) else v for k, v in inputs.items()}


def bound(name, variant, folder, arguments):
    """A call without arguments."""
    import cupy_programs

    if variant == CUPY:
        function = cupy_programs.for_cupy(name, workload(name)[0])
        return lambda: function(**arguments)
    program = load_precompiled_sdfg(str(folder / _library(name, variant)))
    packed = program.construct_arguments(**arguments)
    return lambda: program.fast_call(*packed)


def milliseconds(call):
    """By the host's clock, from an idle device to an idle device."""
    import cupy

    wait = cupy.cuda.runtime.deviceSynchronize
    wait()
    start = time.perf_counter()
    call()
    wait()
    return 1e3 * (time.perf_counter() - start)


def checking(name, variant):
    """In a process of its own, as a rival may crash or never end."""
    import cupy

    if variant != CUPY:
        building(name, variant)
    arguments = to_device(inputs_of(name))
    call = bound(name, variant, Path(), arguments)
    signal.alarm(_PATIENCE_SECONDS * (10 if variant == CUPY else 1))  # CuPy compiles first.
    milliseconds(call)
    signal.alarm(0)
    for key, value in to_device(dict(np.load("expected.npz"))).items():
        tolerance = {"f": 1e-4, "d": 1e-9}.get(value.dtype.char, 0)
        scale = float(cupy.abs(value).mean())
        if not cupy.allclose(arguments[key], value, tolerance, tolerance * scale):
            return {"failure": "wrong"}
    return {}


def in_processes(folder, jobs, cores_each):
    """Each job's result. A process has its own cores, and takes no turns with the others."""
    cores, free = sorted(os.sched_getaffinity(0)), queue.SimpleQueue()
    for first in range(0, max(1, len(cores) - cores_each + 1), cores_each):
        free.put(",".join(map(str, cores[first : first + cores_each])))

    def run(job):
        step, name, *rest = job
        (own := folder / name).mkdir(exist_ok=True)
        result = own / f"{'-'.join([step, *rest[: step == 'checking']])}.json"
        if not result.exists():
            with (
                tempfile.TemporaryDirectory() as scratch,
                result.with_suffix(".log").open("w") as log,
            ):
                command = ["taskset", "-c", taken := free.get(), sys.executable, _SCRIPT]
                status = subprocess.call(
                    [*command, "--job", result.name, *job],
                    cwd=own,
                    env=os.environ | {"TMPDIR": scratch},
                    stdout=log,
                    stderr=log,
                )
                free.put(taken)
            if not result.exists():
                is_slow = status == -signal.SIGALRM
                failure = f"over {_PATIENCE_SECONDS} s" if is_slow else "fails"
                result.write_text(json.dumps({"failure": failure}))
            print(*job, result.read_text(), flush=True)
        return json.loads(result.read_text())

    with ThreadPoolExecutor(free.qsize()) as pool:
        return dict(zip(jobs, pool.map(run, jobs), strict=True))


def interleaved(name, variants, folder, rounds=25):
    """Median milliseconds of each. A timed call follows one of its own. Slow ones get few."""
    import cupy

    original = to_device(inputs_of(name))
    working = {k: v.copy() if isinstance(v, cupy.ndarray) else v for k, v in original.items()}
    calls = {variant: bound(name, variant, folder / name, working) for variant in variants}
    times = {variant: [] for variant in variants}
    for _ in range(rounds):
        for variant, call in calls.items():
            for _ in range(2 if sum(times[variant]) < 100 else 0):
                for key, value in original.items():
                    if isinstance(value, cupy.ndarray):
                        working[key][...] = value
                elapsed = milliseconds(call)
            times[variant] += [elapsed] * (sum(times[variant]) < 100)
    sizes = {key: getattr(value, "nbytes", value) for key, value in original.items()}
    return {variant: statistics.median(own) for variant, own in times.items()}, sizes


def copy_bandwidth():
    """Bytes read and written per millisecond by a copy of 1 GiB within the device."""
    import cupy

    source, target = cupy.random.random(2**27), cupy.empty(2**27)
    times = [
        milliseconds(lambda: target.data.copy_from_device(source.data, source.nbytes))
        for _ in range(15)
    ]
    return 2 * source.nbytes / statistics.median(times)


def row_of(name, checks, folder, bandwidth):
    failures = {v: checks["checking", name, v].get("failure") for v in (TUNED, CUPY, *BLOCKS)}
    times, sizes = interleaved(name, [v for v, failure in failures.items() if not failure], folder)
    best = min(BLOCKS, key=lambda block: times.get(block, np.inf))
    columns = {"tuned": TUNED, "auto_optimize": best, "CuPy": CUPY}
    row = {f"{k} ms": failures[v] or float(f"{times[v]:.3g}") for k, v in columns.items()}
    for rival in ("auto_optimize", "CuPy"):
        if {TUNED, columns[rival]} <= times.keys():
            row[f"over {rival}"] = round(times[columns[rival]] / times[TUNED], 2)
    if name in LARGE and TUNED in times:
        least = sizes.get("STEPS", 1) * sum(sizes[key] for key in LARGE[name][1].split())
        row["share of copy bandwidth"] = round(least / times[TUNED] / bandwidth, 2)
    return row | ({"block": best} if best in times else {})


def summary_of(rows):
    """Over the programs on which a rival is right and ends in time."""
    found = {}
    for key in ("over auto_optimize", "over CuPy"):
        if gains := [row[key] for row in rows if key in row]:
            mean, median = statistics.geometric_mean(gains), statistics.median(gains)
            found[key] = {"programs": len(gains), "geometric mean": round(mean, 2)}
            found[key] |= {"median": round(median, 2), "least": min(gains)}
    return found


def main():
    known = [name for group in GROUPS.values() for name in group]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=", ".join(known))
    parser.add_argument("--folder", type=Path, help="keeps the results of each step")
    parser.add_argument("--budget", default="90", help="for each program, in seconds")
    parser.add_argument("--tune-only", action="store_true", help="leave the rest to a later call")
    options = parser.parse_args()
    if options.tune_only and not options.folder:
        parser.error("--tune-only needs --folder")
    if unknown := set(options.programs) - set(known):
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    try:
        card, names = device.devices()[0].name, options.programs or known
    except TunerError as error:
        sys.exit(str(error))
    with contextlib.ExitStack() as stack:
        folder = options.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        tuned = in_processes(folder, [("tuning", name, options.budget) for name in names], 2)
        if options.tune_only:
            failed = [name for (_, name, _), effort in tuned.items() if "failure" in effort]
            sys.exit(f"Tuning failed for {', '.join(failed)}." if failed else 0)
        in_processes(folder, [("reference", name) for name in names], 1)
        jobs = [("checking", name, v) for name in names for v in (TUNED, *BLOCKS, CUPY)]
        checks, bandwidth, rows = in_processes(folder, jobs, 1), copy_bandwidth(), {}
        for (_, name, _), effort in tuned.items():
            rows[name] = row_of(name, checks, folder, bandwidth) | effort
            print(name, rows[name], flush=True)
    results = {"device": card, "copy GB/s": round(bandwidth / 1e6)}
    results |= {k: summary_of([rows[n] for n in rows if n in group]) for k, group in GROUPS.items()}
    print(json.dumps(results))
    if not options.programs:
        save("versus_dace_gpu", results | {"programs": rows})
    if failed := [name for name, row in rows.items() if isinstance(row["tuned ms"], str)]:
        sys.exit(f"These tuned programs failed or gave wrong results: {', '.join(failed)}.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--job"]:
        output, step, *given = sys.argv[2:]
        job = {"tuning": tuning, "reference": reference, "checking": checking}[step]
        Path(output).write_text(json.dumps(job(*given)))
    else:
        main()
