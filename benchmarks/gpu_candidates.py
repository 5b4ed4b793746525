"""The first GPU candidates of both suites: built by nvcc, checked, and run in the CPU's emulation.

python benchmarks/gpu_candidates.py [PROGRAM ...]

It needs nvcc and cuBLAS, but no device. Each program gives the first candidate of each route, at
constant and at symbolic sizes. Without names it writes reports/gpu_candidates.json.
"""

import math
import multiprocessing
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dace
import emulation
import numpy as np
import wide_workloads
import workloads
from dace.transformation.auto.auto_optimize import apply_gpu_storage
from harness import agree, cold_store, compiled, resized, save

from tuner import dace_quirks
from tuner.apply.guard import size_symbols, with_constant_sizes
from tuner.measure import harness, machine
from tuner.measure.builder import Builder, Job
from tuner.measure.device import Limits
from tuner.measure.kernel import Kernel
from tuner.measure.toolchain import Toolchain
from tuner.search.strategies import ROUTE, Point
from tuner.stages.gpu_stages import GpuSpace
from tuner.stages.stages import GRAPH, TREE

ARCH = "sm_90"
SUITES = workloads.WORKLOADS | wide_workloads.WORKLOADS
_TREE_LAUNCH = re.compile(r"tuner_runtime::launch\(\w+, \w+, \w+, (\d+),")
_GRAPH_LAUNCH = re.compile(r"Launch\w*Kernel\(\(void\*\)\w+, dim3\((.*)\), dim3\((.*?)\), \w+_args")


def launch_shapes(sdfg, sizes):
    """The grid and the block of each launch. A tree's grid is cut to fit while it runs."""
    code = harness.generate(sdfg, "", gpu_events=False, saves_data=False).device_code
    shapes = [([1], [int(threads)]) for threads in _TREE_LAUNCH.findall(code)]
    return shapes + [
        (_extents(grid, sizes), _extents(block, sizes))
        for grid, block in _GRAPH_LAUNCH.findall(code)
    ]


def _extents(text, sizes):
    """One that depends on a loop's variable is taken with that at 0."""
    found = dace.symbolic.pystr_to_symbolic(f"extents({text})").args
    return [int(e.subs({s: sizes.get(s.name, 0) for s in e.free_symbols})) for e in found]


def launch_faults(shapes, usage):
    """Why a device would refuse these launches, or lose time in them."""
    limits = Limits()
    if not shapes:
        return ["no launch"]
    faults = []
    for grid, block in shapes:
        threads = math.prod(block)
        bounds = [*zip(grid, limits.grid, strict=False), *zip(block, limits.block, strict=False)]
        if not 0 < threads <= limits.threads or any(size > most for size, most in bounds):
            faults.append(f"{grid} blocks of {block}")
        if usage.registers * threads > limits.registers_per_block:
            faults.append(f"{threads} threads of {usage.registers} registers")
    return faults + [f"{usage.spills} bytes of spills"] * (usage.spills > 0)


def _calls_cublas(sdfg):
    return any(getattr(n, "implementation", "") == "cuBLAS" for n, _ in sdfg.all_nodes_recursive())


def candidates(program, sizes):
    sdfg = program.to_sdfg()
    apply_gpu_storage(sdfg)
    constant = with_constant_sizes(sdfg, {name: sizes[name] for name in size_symbols(sdfg)})
    space = GpuSpace(sdfg, constant, sizes)
    return {
        (route, general): space.build(Point({ROUTE: route}), general=general).sdfg
        for route in (TREE, GRAPH)
        for general in (False, True)
    }


def row_of(name):
    warnings.simplefilter("ignore")
    with cold_store(), dace_quirks.quiet():
        return _row_of(name, Builder(Toolchain.detect(ARCH), Path.cwd() / "builds", Path.cwd()))


def _row_of(name, builder):
    program, make_inputs = SUITES[name]
    given, original = make_inputs(np.random.default_rng(0)), program.to_sdfg()
    sizes = {key: value for key, value in given.items() if isinstance(value, int)}
    graphs, reference = candidates(program, sizes), compiled(original)
    kernels = builder.build([Job(sdfg) for sdfg in graphs.values()])
    few_steps, row = {"STEPS": 3} if "STEPS" in given else {}, {}
    for ((route, general), sdfg), kernel in zip(graphs.items(), kernels, strict=True):
        label = f"{route}, {'any size' if general else 'constant sizes'}"
        if not isinstance(kernel, Kernel):
            row[label] = {"faults": [kernel.reason]}
            continue
        shapes = launch_shapes(sdfg, sizes)
        inputs = (resized(original, given, 0.03, 1) if general else given) | few_steps
        is_right = agree(reference, compiled(emulation.emulated(sdfg)), inputs)
        faults = launch_faults(shapes, kernel.usage) if shapes or not _calls_cublas(sdfg) else []
        row[label] = {
            "kernels": len(shapes),
            "registers": kernel.usage.registers if shapes else 0,
            "faults": faults + ["wrong results"] * (not is_right),
        }
    return row


def main():
    if unknown := set(names := sys.argv[1:]) - SUITES.keys():
        sys.exit(f"No such program: {', '.join(sorted(unknown))}.")
    rows = {}
    with ProcessPoolExecutor(machine.cores(), multiprocessing.get_context("spawn")) as pool:
        for name, row in zip(names or SUITES, pool.map(row_of, names or SUITES), strict=True):
            rows[name] = row
            print(name, row, flush=True)
    if not names:
        save("gpu_candidates", {"arch": ARCH, "programs": rows})
    if failed := [n for n, row in rows.items() if any(each["faults"] for each in row.values())]:
        sys.exit(f"These programs have faulty candidates: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
