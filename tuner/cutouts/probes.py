"""Instrument a copy of the program so that one run saves each cutout's inputs.

DaCe's `Save` fires after a write, on every visit, and files its output by array name. So each
cutout gets a gate state that counts visits and raises a flag, and each of its inputs gets a probe
with a unique name that is saved only while that flag is up.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dace
import numpy as np
from dace import SDFG, Memlet, SDFGState, nodes
from dace.codegen.instrumentation.data.data_report import InstrumentedDataReport
from dace.properties import CodeBlock

from tuner import dace_quirks
from tuner.cutouts import regions
from tuner.cutouts.cut import Cutout, by_value, evaluate
from tuner.cutouts.regions import Region
from tuner.cutouts.usage import reads_and_writes
from tuner.dataset import Buffer, Dataset, keep
from tuner.errors import TunerError

#: The exported array of visit counts, one per site.
COUNTERS = "dace_tuner_visits"

#: Where a cutout's ranges change from visit to visit, the first may be empty. Such a cutout is
#: saved on visits 1, 3, 9, 27 and so on, and the one nearest to the middle is kept.
_SPACING = 3


@dataclass
class ProbeSite:
    """One cutout's place in the instrumented program."""

    cutout: Cutout
    #: False where only the count is wanted.
    with_data: bool
    probes: dict[str, str] = field(default_factory=dict)
    owner: SDFG | None = None


def instrument(program: SDFG, sites: Sequence[ProbeSite], fixed_symbols: set[str]) -> SDFG:
    """A copy of the program with a gate and probes for each site."""
    sdfg = dace_quirks.clone(program)
    for node, _ in sdfg.all_nodes_recursive():
        if isinstance(node, nodes.AccessNode):
            node.instrument = dace.DataInstrumentationType.No_Instrumentation
        elif isinstance(node, SDFGState):
            node.symbol_instrument = dace.DataInstrumentationType.No_Instrumentation
    sdfg.append_global_code(
        f'\nextern "C" {{ long long {COUNTERS}[{len(sites)}]; }}\n'
        f"static bool dace_tuner_flag[{len(sites)}];\n"
        "static bool dace_tuner_sampled(long long visit) {\n"
        f"    while (visit % {_SPACING} == 0) visit /= {_SPACING};\n"
        "    return visit == 1;\n"
        "}\n"
    )
    places = regions.by_path(sdfg, [site.cutout.region for site in sites])
    gates = _add_gates(places[site.cutout.path].block for site in sites)
    for index, site in enumerate(sites):
        region = places[site.cutout.path]
        varies = site.with_data and _range_symbols(site.cutout.sdfg) - fixed_symbols
        _add_probes(site, index, region, gates[region.block], bool(varies))
    sdfg.reset_cfg_list()
    return sdfg


def _range_symbols(sdfg: SDFG) -> set[str]:
    found: set[str] = set()
    for block in sdfg.all_control_flow_blocks():
        if isinstance(block, SDFGState):
            entries = [node for node in block.nodes() if isinstance(node, nodes.MapEntry)]
            found.update(*(entry.map.range.free_symbols for entry in entries))
        elif isinstance(block, dace.sdfg.state.LoopRegion):
            found.update(*(code.get_free_symbols() for code in block.get_meta_codeblocks()))
    return found & sdfg.symbols.keys()


def _add_gates(blocks: Iterable[Any]) -> dict[Any, SDFGState]:
    """A state that runs right before each block; for an SDFG, first in it."""
    graphs = {b: b if isinstance(b, SDFG) else b.parent_graph for b in blocks}
    # Adding a block makes a graph search for its start again, so it is asked only once.
    starts = {graph: graph.start_block for graph in graphs.values()}
    gates = {}
    for number, (block, graph) in enumerate(graphs.items()):
        if block is graph:
            gates[block] = graph.add_state(f"gate_{number}")
            graph.add_edge(gates[block], starts[graph], dace.InterstateEdge())
        else:
            gates[block] = graph.add_state_before(block, f"gate_{number}")
        if block in (graph, starts[graph]):
            starts[graph] = gates[block]
    for graph, start in starts.items():
        graph.start_block = graph.node_id(start)
    return gates


def _add_probes(site: ProbeSite, index: int, region: Region, gate: SDFGState, varies: bool) -> None:
    cutout, owner = site.cutout, region.sdfg
    site.owner = owner
    flag, visit = f"dace_tuner_flag[{index}]", f"++{COUNTERS}[{index}]"
    wanted = f"dace_tuner_sampled({visit})" if varies else f"({visit} == 1)"
    counter = gate.add_tasklet(
        "count", {}, {}, f"{flag} = {wanted};", dace.Language.CPP, side_effects=True
    )
    if not site.with_data:
        return

    def probe(state: SDFGState, name: str) -> nodes.AccessNode:
        node = state.add_access(site.probes[name])
        node.instrument = dace.DataInstrumentationType.Save
        node.instrument_condition = CodeBlock(flag, dace.Language.CPP)
        return node

    def new_name(name: str) -> str:
        site.probes[name] = f"dace_tuner_probe_{index}_{len(site.probes)}"
        return site.probes[name]

    for symbol in cutout.symbols:
        dtype = cutout.sdfg.symbols[symbol]
        owner.add_scalar(new_name(symbol), dtype, transient=True)
        tasklet = gate.add_tasklet("symbol", {}, {"dace_tuner_out"}, f"dace_tuner_out = {symbol}")
        gate.add_nedge(counter, tasklet, Memlet())
        saved = probe(gate, symbol)
        gate.add_edge(tasklet, "dace_tuner_out", saved, None, Memlet(saved.data))

    entry = region.map_entry
    state = gate if entry is None else region.state
    earlier = [counter] if entry is None else state.predecessors(entry)
    reads, _ = reads_and_writes(Region(cutout.sdfg))
    for name, origin in cutout.origins.items():
        if name not in reads:
            continue
        desc, storage = owner.arrays[origin], cutout.sdfg.arrays[name].storage
        source = state.add_read(origin)
        if isinstance(desc, dace.data.Scalar) and storage != dace.StorageType.GPU_Global:
            owner.add_scalar(new_name(name), desc.dtype, transient=True)
            saved = probe(state, name)
            state.add_nedge(source, saved, Memlet(origin))
        else:
            owner.add_view(
                new_name(name),
                desc.shape,
                desc.dtype,
                storage if storage == dace.StorageType.GPU_Global else desc.storage,
                strides=desc.strides,
                total_size=span(desc),
            )
            saved = probe(state, name)
            saved.add_in_connector("views")
            state.add_edge(source, None, saved, "views", Memlet.from_array(origin, desc))
        for node in earlier:
            state.add_nedge(node, source, Memlet())
        if entry is not None:
            state.add_nedge(saved, entry, Memlet())


def span(desc: dace.data.Array) -> Any:
    """The elements from an array's first to its last. `total_size` can be wrong for arguments."""
    return 1 + sum((n - 1) * stride for n, stride in zip(desc.shape, desc.strides, strict=True))


def read_site(site: ProbeSite, count: int, recording: Path, folder: Path) -> Dataset:
    """Move one site's saved values out of DaCe's `recording` into content-addressed files."""
    for probe in site.probes.values():
        _keep_middle_version(recording / probe, count)
    sdfg = site.cutout.sdfg
    report = InstrumentedDataReport(site.owner, str(recording)) if site.probes else None

    def load(name: str) -> np.ndarray:
        assert report is not None
        try:
            value = report.get_first_version(site.probes[name])
        except Exception as error:  # DaCe does not check its writes; a short file shows here.
            raise TunerError(
                f"The recording of '{name}' is incomplete ({error}). Is the disk that holds "
                f"{folder} full? Free some space, or set TMPDIR to another folder."
            ) from None
        report.loaded_values.clear()
        for file in (recording / site.probes[name]).iterdir():
            file.unlink()
        (recording / site.probes[name]).rmdir()
        return value.base

    numbers = [name for name in site.cutout.origins if by_value(sdfg.arrays[name])]
    scalars = {name: load(name)[0] for name in site.cutout.symbols}
    for name in numbers:
        scalars[name] = load(name)[0] if name in site.probes else sdfg.arrays[name].dtype.type(0)
    buffers = {}
    for name in site.cutout.origins.keys() - numbers:
        desc = sdfg.arrays[name]
        buffers[name] = Buffer(
            dtype=desc.dtype.as_numpy_dtype().str,
            size=max(0, evaluate(span(desc), sdfg.constants | scalars) or 0),
            file=keep(load(name), folder) if name in site.probes else None,
            on_gpu=desc.storage == dace.StorageType.GPU_Global,
        )
    return Dataset(buffers, scalars)


def _keep_middle_version(folder: Path, count: int) -> None:
    files = sorted(folder.glob("*.bin"), key=lambda file: int(file.stem.rsplit("_", 1)[1]))
    middle = min(range(len(files)), key=lambda i: abs(_SPACING**i - count / 2), default=0)
    for file in files[:middle] + files[middle + 1 :]:
        file.unlink()
