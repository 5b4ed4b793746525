"""GPU graphs that several test files use, and ways to look at them without a device."""

import contextlib
import copy
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

import dace
import numpy as np
from gpu_builds import generated
from programs import M, N, f64, regions, smooth
from running import random_inputs

from tuner import Illegal, dace_quirks
from tuner.apply import recipe
from tuner.apply.guard import ALL_TRANSFORMS, with_constant_sizes
from tuner.engine import inputs
from tuner.measure.batch import Effort
from tuner.measure.requests import Request, Subject
from tuner.search.strategies import Point
from tuner.stages.gpu_stages import GpuSpace
from tuner.stages.inlining import legal_part
from tuner.stages.map_graph import MapGraph
from tuner.transforms.graph.layout import stand_in

K, STEPS = dace.symbol("K", dace.int64), dace.symbol("STEPS", dace.int64)
Schedule, Storage = dace.ScheduleType, dace.StorageType


@dace.program
def stencil(a: f64[N, M], b: f64[N, M]):
    for i, j in dace.map[1 : N - 1, 1 : M - 1]:
        b[i, j] += a[i - 1, j] + a[i + 1, j] - a[i, j - 1]


@dace.program
def transposed(a: f64[N, M], b: f64[N, M]):
    for j, i in dace.map[0:M, 0:N]:
        b[i, j] = 2.0 * a[i, j]


@dace.program
def planes(a: f64[N, M, K], b: f64[N, M, K]):
    b[1:, 1:-1, 1:] = a[:-1, 2:, :-1]


@dace.program
def four_dimensions(a: f64[N, M, K, 3], b: f64[N, M, K, 3]):
    b[:] = a + 1.0


@dace.program
def row_sums(a: f64[N, M], s: f64[N]):
    for i, j in dace.map[0:N, 0:M]:
        s[i] += a[i, j]


@dace.program
def column_sums(a: f64[N, M], s: f64[M]):
    s[:] = np.sum(a, axis=0)


@dace.program
def prefix_sums(a: f64[N, M]):
    """Relies on a CPU running the second dimension in order."""
    for i, j in dace.map[0:N, 1:M]:
        a[i, j] = a[i, j - 1] + 0.5 * a[i, j]


@dace.program
def maybe_written(a: f64[N], b: f64[N]):
    for _ in range(STEPS):
        b[:] = a * 2.0


@dace.program
def halving(a: f64[N]):
    while a[0] > 0.1:
        a *= 0.5


@dace.program
def wave(a: f64[N, M], b: f64[N, M]):
    for _ in range(3):
        b[1:-1] += 0.1 * (a[2:] - a[:-2])
        a[:, 1:] += 0.1 * b[:, :-1]


@dace.program
def sweep(a: f64[N, M, K], b: f64[N, M, K]):
    t = np.empty_like(a)
    t[:, :, 0] = a[:, :, 0]
    for k in range(1, K):
        t[:, :, k] = a[:, :, k] + 0.5 * t[:, :, k - 1]
    b[:, :, K - 1] = t[:, :, K - 1]
    for k in range(K - 2, -1, -1):
        b[:, :, k] = t[:, :, k] - 0.5 * b[:, :, k + 1]


@dace.program
def fork(a: f64[N], b: f64[N], c: f64[N], d: f64[N]):
    b[:] = a + 1.0
    d[:] = c * 2.0


@dace.program
def staggered(a: f64[N, M], b: f64[N, M], c: f64[N, M]):
    for i, j in dace.map[1:N, 0:M]:
        b[i, j] += a[i, j] - a[i - 1, j]
    for i, j in dace.map[0:N, 1:M]:
        c[i, j] = a[i, j] - a[i, j - 1]


def apply(sdfg, transform, kind, config=None, number=None):
    """Rewrite the region with this number, or the last one of its kind that has a map."""
    found = regions(sdfg, kind)
    if number is None:
        has_map = [
            r for r in found if any(isinstance(n, dace.nodes.MapEntry) for n, _ in r.nodes())
        ]
        region = found[0] if kind == "program" else (has_map or found)[-1]
    else:
        region = found[number]
    with dace_quirks.quiet():
        recipe.rewrite(ALL_TRANSFORMS[transform], region, config)
        dace_quirks.validate(sdfg)
    return sdfg


def parsed(program, **sizes):
    return with_constant_sizes(program.to_sdfg(), sizes)


def with_device_arguments(sdfg):
    for desc in sdfg.arrays.values():
        if not desc.transient and isinstance(desc, dace.data.Array):
            desc.storage = Storage.GPU_Global
    return sdfg


def moved(program, *, resident=False, **sizes):
    """As a user would move it. `resident` arguments are on the device."""
    sdfg = parsed(program, **sizes)
    with dace_quirks.quiet():
        (with_device_arguments(sdfg) if resident else sdfg).apply_gpu_transformations()
    return sdfg


ON_THE_GRAPH = {"route": "graph"}
INNER_BLOCKS = [(None, None), (2, 2), (2, None)]


def on_host(sdfg):
    """The same dataflow for one CPU thread. It shows what a graph computes, but no race."""
    sdfg = copy.deepcopy(sdfg)
    for _, _, desc in sdfg.arrays_recursive():
        if desc.storage in (Storage.GPU_Global, Storage.GPU_Shared):
            desc.storage = Storage.CPU_Heap
    for node, _ in sdfg.all_nodes_recursive():
        if isinstance(node, dace.nodes.MapEntry | dace.nodes.LibraryNode):
            node.schedule = Schedule.Sequential
        if isinstance(node, dace.nodes.LibraryNode):
            node.implementation = "pure"
    return sdfg


def launches(sdfg):
    """The grid and the block of each launch in the generated code."""
    code = generated(sdfg).device_code
    return re.findall(
        r"Launch\w*Kernel\(\(void\*\)\w+, dim3\((.*)\), dim3\((.*?)\), \w+_args", code
    )


def staged(sdfg, sizes, wanted=None):
    """A point of the space of `tune`, behind the size guard."""
    with dace_quirks.quiet():
        space = GpuSpace(sdfg, with_constant_sizes(sdfg, sizes), sizes)
        fast, general = (
            space.build(Point(ON_THE_GRAPH | (wanted or {})), general=g) for g in (False, True)
        )
    steps = {"fast": fast.steps, "general": general.steps}
    config = {name: [step.to_json() for step in own] for name, own in steps.items()}
    return apply(copy.deepcopy(sdfg), "specialize", "program", config | {"sizes": sizes})


def neighbourhood(sdfg, sizes, route=ON_THE_GRAPH):
    """A route's first point in the space of `tune`, and for each knob that with its next option."""
    with dace_quirks.quiet():
        space, first = GpuSpace(sdfg, with_constant_sizes(sdfg, sizes), sizes), Point(route)
        drafts = [space.build(first)]
        others = ({k.name: k.options[1]} for k in first.answers if k.name != "route")
        return drafts + [space.build(Point(route | other)) for other in others]


@functools.cache
def small_neighbourhood():
    return neighbourhood(wave.to_sdfg(), {"N": 20, "M": 30})


def proposals(tuner):
    """Each legal configuration of a tuner at constant sizes, and the cutout after it."""
    found = []
    for cutout in tuner.cutouts():
        with dace_quirks.quiet(), contextlib.suppress(Illegal):
            for config in tuner.space(cutout):
                sdfg, region = cutout.fresh_copy()
                with contextlib.suppress(Illegal):
                    recipe.rewrite(tuner.rewrite, region, config)
                    dace_quirks.validate(sdfg)
                    found.append((config, sdfg))
    return found


def with_host_arguments(sdfg):
    """A graph that copies its arguments to the device and back, to compare with a CPU program."""
    sdfg = copy.deepcopy(sdfg)
    names = [
        n for n, d in sdfg.arrays.items() if not d.transient and d.storage == Storage.GPU_Global
    ]
    before = sdfg.add_state_before(sdfg.start_block, is_start_block=True)
    after = sdfg.add_state_after(*sdfg.sink_nodes())
    for name in names:
        twin = stand_in(sdfg, name, "copy")
        sdfg.arrays[name].storage = Storage.Default
        before.add_nedge(before.add_read(name), before.add_write(twin), dace.Memlet(name))
        after.add_nedge(after.add_read(twin), after.add_write(name), dace.Memlet(twin))
    return sdfg


def failures(measurer, cases):
    """Run graphs against CPU programs in one build. A case is a program, its sizes and graphs."""
    requests = []
    for name, (program, all_sizes, graphs) in cases.items():
        original = program.to_sdfg()
        variants = {f"{name} {number}": graph for number, graph in enumerate(graphs)}
        for sizes in all_sizes:
            given = inputs.check(original, random_inputs(original, **sizes))
            subject = Subject(
                original, given.dataset(original, measurer.scratch), f"{name} {sizes}"
            )
            requests.append(Request(subject, variants))
    batches = measurer.measure(requests, Effort(1, keep=None), "")
    outcomes = [pair for _, batch in batches for pair in batch.items()]
    assert len(outcomes) == sum(len(request.variants) for request in requests)
    return [(name, outcome.reason) for name, outcome in outcomes if not outcome.ok]


@dataclass(frozen=True)
class Rewrite:
    """A program, how it becomes a GPU graph, and the sizes at which the two must agree."""

    program: object
    change: Callable
    sizes: tuple = ({"N": 37, "M": 150}, {"N": 3, "M": 4})

    @functools.cached_property
    def sdfg(self):
        """Shared between tests, so not to be changed."""
        return self.change(self.program)


def _to_gpu(program, **sizes):
    return apply(parsed(program, **sizes), "to_gpu", "program", {"fit": True})


def _then(transform, kind, config=None, *, resident=False):
    return lambda program: apply(moved(program, resident=resident), transform, kind, config)


def _fused_kernels(program):
    sdfg = apply(_to_gpu(program, N=20, M=30), "merge_states", "program")
    apply(sdfg, "fuse_on_the_fly", "state", inlinable(sdfg), number=1)
    return apply(sdfg, "fuse_kernels", "state", 256, number=1)


def inlinable(sdfg):
    graph = MapGraph(regions(copy.deepcopy(sdfg), "state")[1])
    return legal_part(graph, graph.nests)


def _steered(program):
    """The loop's header reads the array itself, as it may in a graph that was built by hand."""
    sdfg = parsed(program)
    (loop,) = regions(sdfg, "loop")
    loop.block.loop_condition = dace.properties.CodeBlock("a[0] > 0.1")
    return apply(sdfg, "to_gpu", "program", {"fit": True})


def _limited(config):
    return lambda program: apply(_to_gpu(program), "launch", "map", config)


_CUBES = ({"N": 5, "M": 37, "K": 9}, {"N": 2, "M": 3, "K": 2})
_TALL = ({"N": 70_000, "M": 3}, {"N": 5, "M": 40})
_KERNELS = {"reductions": True, "fit": True}
_TURNED = {name: {"order": [1, 0], "pad": 3} for name in "ab"}

REWRITES = {
    "block and maxnreg": Rewrite(stencil, _limited({"block": [64, 4, 1], "maxnreg": 32})),
    "launch bounds": Rewrite(stencil, _limited({"block": [16, 16, 1], "min_blocks": 4})),
    "x at any size": Rewrite(transposed, _then("permute", "map", [1, 0]), _TALL),
    "four dimensions": Rewrite(four_dimensions, _to_gpu, ({"N": 260, "M": 257, "K": 2},)),
    "rows per thread": Rewrite(stencil, _then("coarsen", "map", [0, 4])),
    "items along x": Rewrite(stencil, _then("coarsen", "map", [1, 2])),
    "tiles": Rewrite(stencil, _then("tile", "map", [4, 2])),
    "blocking": Rewrite(stencil, _then("block", "map", [0, 4])),
    "layout": Rewrite(transposed, _then("lay_out", "program", _TURNED, resident=True)),
    "strided copy": Rewrite(planes, _then("to_kernels", "state", _KERNELS, resident=True), _CUBES),
    "reduction": Rewrite(column_sums, _then("to_kernels", "state", _KERNELS, resident=True)),
    "library": Rewrite(column_sums, _then("gpu_libraries", "program")),
    "shared sums": Rewrite(row_sums, _to_gpu),
    "owned sums": Rewrite(row_sums, _then("accumulate", "map", False)),
    "ordered dimension": Rewrite(prefix_sums, _to_gpu),
    "no step": Rewrite(maybe_written, _to_gpu, ({"N": 9, "STEPS": 0}, {"N": 9, "STEPS": 2})),
    "while loop": Rewrite(halving, _steered, ({"N": 40},)),
    "fused kernels": Rewrite(wave, _fused_kernels, ({"N": 20, "M": 30},)),
    "siblings": Rewrite(staggered, _then("fuse_siblings", "state", [[0, 1]], resident=True)),
    "auto_optimize": Rewrite(
        wave, lambda program: apply(parsed(program), "gpu_auto_optimize", "program", [32, 8, 1])
    ),
    "guarded": Rewrite(
        smooth,
        lambda program: staged(program.to_sdfg(), {"N": 20, "M": 30}),
        ({"N": 20, "M": 30}, {"N": 37, "M": 150}),
    ),
    "guarded sweep": Rewrite(
        sweep, lambda program: staged(with_device_arguments(program.to_sdfg()), _CUBES[0]), _CUBES
    ),
}
