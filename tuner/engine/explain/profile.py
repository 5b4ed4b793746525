"""Where a program's time goes, and what about it looks slow."""

import re
import tempfile
from dataclasses import dataclass

import dace
from dace import SDFG, Memlet, nodes
from dace.codegen.targets.cpp import is_write_conflicted

from tuner import dace_quirks
from tuner.cutouts import regions
from tuner.cutouts.regions import Region
from tuner.cutouts.signature import walks
from tuner.dataset import Dataset
from tuner.measure import machine
from tuner.measure.builder import Job
from tuner.measure.measurer import Measurer
from tuner.measure.runner import WorkerDied
from tuner.outcome import Outcome
from tuner.stages.gpu_threads import uncoalesced
from tuner.transforms.gpu.kernels import inside, is_kernel

_COUNTERS = "dace_tuner_profile"


@dataclass(frozen=True)
class Spot:
    """A top-level map, how often it ran, and its part of the time of all maps."""

    region: Region
    count: int
    milliseconds: float
    share: float


def profile(measurer: Measurer, sdfg: SDFG, dataset: Dataset, key: str) -> list[Spot]:
    """Time each top-level map within a real run. Empty if the instrumented program fails."""
    resolved = dace_quirks.with_schedules(sdfg)
    maps = [region for region, _ in regions.walk(resolved) if region.kind == "map"]
    key = measurer.key("profile", key)
    if (
        maps
        and measurer.store.get(key) is None
        and (counters := _run(measurer, sdfg, dataset, len(maps)))
    ):
        measurer.store.put({key: Outcome("ok", samples_ms=tuple(counters))})
    stored = measurer.store.get(key)
    if stored is None:
        return []
    counts, times = stored.samples_ms[::2], stored.samples_ms[1::2]
    return [
        Spot(region, int(count), nanoseconds / 1e6, nanoseconds / (sum(times) or 1))
        for region, count, nanoseconds in zip(maps, counts, times, strict=True)
    ]


def _run(measurer: Measurer, program: SDFG, dataset: Dataset, maps: int) -> list[int] | None:
    sdfg = dace_quirks.clone(program)
    sdfg.append_global_code(f'\nextern "C" {{ long long {_COUNTERS}[{2 * maps}]; }}\n')
    wait = "cudaDeviceSynchronize(); " if machine.uses_gpu(sdfg) else ""
    now = "std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count()"
    for index, region in enumerate([r for r, _ in regions.walk(sdfg) if r.kind == "map"]):
        state, entry = region.state, region.map_entry
        count, time = f"{_COUNTERS}[{2 * index}]", f"{_COUNTERS}[{2 * index + 1}]"
        start, stop = (
            state.add_tasklet("clock", {}, {}, code, dace.Language.CPP, side_effects=True)
            for code in (f"{wait}++{count}; {time} -= {now};", f"{wait}{time} += {now};")
        )
        leaving = state.exit_node(entry)
        links = [(node, start) for node in state.predecessors(entry)] + [(start, entry)]
        links += [(stop, node) for node in state.successors(leaving)] + [(leaving, stop)]
        for source, target in links:
            state.add_nedge(source, target, Memlet())
    with measurer.turn, tempfile.TemporaryDirectory(dir=measurer.scratch) as folder:
        (kernel,) = measurer.builder.build([Job(sdfg, alone=True)])
        if isinstance(kernel, Outcome):
            return None
        try:
            measurer.runner.use(dataset)
            return list(measurer.runner.call("record", kernel, folder, _COUNTERS, 2 * maps))
        except WorkerDied:
            return None


def symptoms(spot: Spot) -> list[str]:
    """What about a map may be worth a look."""
    state, entry = spot.region.state, spot.region.map_entry
    assert entry is not None
    if is_kernel(state, entry):
        return _kernel_symptoms(spot)
    found = []
    is_parallel = entry.map.schedule != dace.ScheduleType.Sequential
    if is_parallel and spot.count >= 100 and spot.milliseconds / spot.count < 0.1:
        found.append(f"parallel region entered {spot.count:,} times")
    if not is_parallel and spot.milliseconds / max(spot.count, 1) > 1:
        found.append("runs in one thread")
    scopes = [(node, state) for node, _ in spot.region.nodes()]
    for node, _ in list(scopes):
        scopes += node.sdfg.all_nodes_recursive() if isinstance(node, nodes.NestedSDFG) else []
    for node, owner in scopes:
        if isinstance(node, nodes.Tasklet):
            if is_parallel and any(
                e.data.wcr and is_write_conflicted(owner, e) for e in owner.out_edges(node)
            ):
                found.append("atomic in an inner loop")
            if re.search(r"\b(exp|log|sin|cos|pow|tanh?)f?\(", node.code.as_string or ""):
                found.append("elementary functions in an inner loop")
        elif isinstance(node, nodes.MapEntry):
            children = owner.scope_children()[node]
            if not any(isinstance(n, nodes.MapEntry | nodes.NestedSDFG) for n in children):
                found += _jumps(owner, node)
        elif isinstance(node, nodes.AccessNode):
            desc = node.desc(owner.sdfg)
            if desc.transient and desc.storage == dace.StorageType.CPU_Heap:
                found.append("heap allocation in each iteration")
    return list(dict.fromkeys(found))


def _kernel_symptoms(spot: Spot) -> list[str]:
    found = [f"neighbouring threads stride through '{name}'" for name in uncoalesced(spot.region)]
    if spot.count >= 100 and spot.milliseconds / spot.count < 0.02:
        found.append(f"short kernel launched {spot.count:,} times")
    if any(
        edge.data.wcr and is_write_conflicted(owner, edge)
        for node, owner in inside(spot.region.state, spot.region.map_entry)
        if isinstance(node, nodes.Tasklet)
        for edge in owner.out_edges(node)
    ):
        found.append("atomic in a kernel")
    return found


def _jumps(state: dace.SDFGState, entry: nodes.MapEntry) -> list[str]:
    innermost = len(entry.map.params) - 1
    return [
        f"the inner loop strides through '{memlet.data}'"
        for memlet, _, walk in walks(state, entry)
        for params, stride in zip(walk, state.sdfg.arrays[memlet.data].strides, strict=True)
        if innermost in params and stride != 1
    ]
