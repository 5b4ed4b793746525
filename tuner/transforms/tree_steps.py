"""The rewrites of the loop tree, by the names that recipes use."""

from collections.abc import Callable, Sequence
from typing import Any

from tuner.errors import Illegal
from tuner.ir.paths import rewrite_loop, rewrite_run
from tuner.ir.tree import Block, Program
from tuner.transforms.fusion.fuse import fuse
from tuner.transforms.fusion.sweep import skew, sweep
from tuner.transforms.kernels.by_work import by_work
from tuner.transforms.kernels.diagonals import diagonals
from tuner.transforms.kernels.double_buffer import double_buffer
from tuner.transforms.kernels.kernel import kernel
from tuner.transforms.kernels.residence import to_device
from tuner.transforms.kernels.strip import strip
from tuner.transforms.libraries.complex_parts import split_complex
from tuner.transforms.libraries.elementary import cheapen
from tuner.transforms.libraries.mirror import mirror
from tuner.transforms.libraries.pack import pack
from tuner.transforms.libraries.regroup import regroup
from tuner.transforms.libraries.shields import shield
from tuner.transforms.loops.closed_forms import closed_forms
from tuner.transforms.loops.collapse import collapse, unravel
from tuner.transforms.loops.columns import columns, fuse_blocks, fuse_ranges
from tuner.transforms.loops.common_functions import common_functions
from tuner.transforms.loops.distribute import distribute
from tuner.transforms.loops.extremes import extremes
from tuner.transforms.loops.interchange import interchange
from tuner.transforms.loops.jam import jam, wavefront
from tuner.transforms.loops.last_writes import last_writes
from tuner.transforms.loops.lockstep import lockstep, mask_inside
from tuner.transforms.loops.normalise import normalise
from tuner.transforms.loops.panels import panels
from tuner.transforms.loops.parallelise import parallelise
from tuner.transforms.loops.peel import peel
from tuner.transforms.loops.pipeline import pipeline
from tuner.transforms.loops.powers import hoist_powers
from tuner.transforms.loops.precompute import precompute
from tuner.transforms.loops.predict_checks import predict_checks
from tuner.transforms.loops.ragged import even_out
from tuner.transforms.loops.range_checks import hoist_checks
from tuner.transforms.loops.searches import skip_ahead
from tuner.transforms.loops.selects import selects
from tuner.transforms.loops.sink import sink
from tuner.transforms.loops.speculate import speculate
from tuner.transforms.loops.switches import assume
from tuner.transforms.loops.tables import index_list, segments
from tuner.transforms.loops.tabulate import tabulate
from tuner.transforms.loops.teams import team_up
from tuner.transforms.loops.tile import tile
from tuner.transforms.loops.triangles import cut_triangle
from tuner.transforms.loops.ungather import ungather
from tuner.transforms.loops.unroll import unroll
from tuner.transforms.loops.vectorise import vectorise
from tuner.transforms.memory.carry import carry
from tuner.transforms.memory.flatten import flatten
from tuner.transforms.memory.relayout import relayout
from tuner.transforms.memory.scalarise import scalarise
from tuner.transforms.memory.stream import stream
from tuner.transforms.memory.transpose import transpose

ON_PROGRAMS: dict[str, Callable[..., Program]] = {
    "normalise": normalise,
    "assume": assume,
    "closed_forms": closed_forms,
    "common_functions": common_functions,
    "hoist_checks": hoist_checks,
    "predict_checks": predict_checks,
    "skip_ahead": skip_ahead,
    "fuse": fuse,
    "flatten": flatten,
    "transpose": transpose,
    "scalarise": scalarise,
    "stream": stream,
    "ungather": ungather,
    "shield": shield,
    "cheapen": cheapen,
    "split_complex": split_complex,
    "hoist_powers": hoist_powers,
    "team_up": team_up,
    "to_device": to_device,
}
ON_LOOPS: dict[str, Callable[..., Block]] = {
    "interchange": interchange,
    "collapse": collapse,
    "unravel": unravel,
    "unroll": unroll,
    "distribute": distribute,
    "cut_triangle": cut_triangle,
    "pack": pack,
    "mirror": mirror,
    "panels": panels,
    "tile": tile,
    "skew": skew,
    "peel": peel,
    "segments": segments,
    "index_list": index_list,
    "even_out": even_out,
    "sink": sink,
    "relayout": relayout,
    "tabulate": tabulate,
    "lockstep": lockstep,
    "mask_inside": mask_inside,
    "last_writes": last_writes,
    "extremes": extremes,
    "jam": jam,
    "wavefront": wavefront,
    "pipeline": pipeline,
    "parallelise": parallelise,
    "precompute": precompute,
    "selects": selects,
    "speculate": speculate,
    "vectorise": vectorise,
    "carry": carry,
    "double_buffer": double_buffer,
    "by_work": by_work,
    "strip": strip,
    "diagonals": diagonals,
}
#: The first option of these is the number of statements.
ON_RUNS: dict[str, Callable[..., Block]] = {
    "sweep": sweep,
    "columns": columns,
    "fuse_ranges": fuse_ranges,
    "fuse_blocks": fuse_blocks,
    "regroup": regroup,
    "kernel": kernel,
}


def run_step(program: Program, name: str, path: Sequence[int], *options: Any) -> Program:
    """`path` leads to a loop, and is empty for a rewrite of the whole program."""
    if name in ON_PROGRAMS and not path:
        return ON_PROGRAMS[name](program, *options)
    if name in ON_LOOPS and path:
        rewrite = ON_LOOPS[name]
        return rewrite_loop(
            program, tuple(path), lambda loop, scope: rewrite(loop, scope, *options)
        )
    if name in ON_RUNS and path:
        count, *rest = options
        return rewrite_run(
            program, tuple(path), count, lambda run, scope: ON_RUNS[name](run, scope, *rest)
        )
    raise Illegal(f"the loop tree has no step {name!r} for the place {list(path)}")
