"""A whole program through the loop tree: lifted once, rewritten by steps, and lowered once."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from dace import SDFG, SDFGState, StorageType, data, nodes
from dace.libraries import blas, linalg

from tuner import dace_quirks
from tuner.cutouts.canonical import Dataflow
from tuner.cutouts.hosting import is_scheduled, on_host
from tuner.cutouts.nesting import call_copy
from tuner.cutouts.regions import Region, walk
from tuner.errors import Illegal
from tuner.ir.jumps import has_jumps
from tuner.ir.lift import lift
from tuner.ir.lower import lower, with_signature
from tuner.ir.tree import Call, Program
from tuner.transforms.gpu import kernels
from tuner.transforms.gpu.move import on_device, to_gpu
from tuner.transforms.graph.allocation import write_out_zeroing
from tuner.transforms.transform import Transform, any_device
from tuner.transforms.tree_steps import run_step

SOLVERS = (linalg.Solve, linalg.Inv, linalg.Cholesky)
_CALLABLE = (blas.MatMul, blas.Gemm, blas.BatchedMatMul, *SOLVERS)


def loop_tree(region: Region, config: Mapping[str, Any]) -> None:
    """`config["steps"]` lists each step as its name, the path of its loop, and its options.

    `calls` lists the numbers of the products and solvers that stay library calls. With `exact`,
    sums keep their order. With `gpu`, the steps make kernels.
    """
    sdfg = region.sdfg
    if region.kind != "program" or sdfg.parent is not None:
        raise Illegal("the loop tree is made of a whole program")
    calls, is_exact = config.get("calls", ()), config.get("exact", False)
    program = (
        gpu_tree_of(sdfg, calls) if config.get("gpu") else tree_of(sdfg, calls, is_exact=is_exact)
    )
    for step in config["steps"]:
        program = run_step(program, *step)
    dace_quirks.adopt(sdfg, (lower_for_gpu if config.get("gpu") else lower)(program, sdfg))


def tree_of(sdfg: SDFG, calls: Collection[int] = (), *, is_exact: bool = False) -> Program:
    is_zeroing = any(getattr(node, "setzero", False) for node, _ in sdfg.all_nodes_recursive())
    is_jumping = has_jumps(sdfg)
    sdfg = dace_quirks.clone(sdfg) if is_zeroing or is_jumping else sdfg
    numbered = enumerate(callable_nodes(sdfg) if calls else ())
    closed = [node for number, (node, _) in numbered if number in calls]
    if is_exact:  # Only LAPACK rounds as LAPACK does.
        closed += [node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, SOLVERS)]
    if is_jumping:
        dace_quirks.raise_control_flow(sdfg)
    for owner in sdfg.all_sdfgs_recursive() if is_zeroing else ():
        write_out_zeroing(owner)
    return replace(lift(sdfg, closed), is_exact=is_exact)


def gpu_tree_of(sdfg: SDFG, calls: Collection[int] = ()) -> Program:
    """Of a program for the host or for a GPU. DaCe moves the parts that stay closed."""
    for kernel in kernels.kernels_in(Region(sdfg)) if is_scheduled(sdfg) else ():
        kernels.require_plain(kernel.state, kernel.map_entry)
    for name, desc in sdfg.arrays.items():
        if isinstance(desc, data.Scalar) and not desc.transient and kernels.is_on_device(desc):
            raise Illegal(f"the argument '{name}' is a scalar on the device")
    program = tree_of(on_host(sdfg), calls)
    for call in (s for outer in program.body for s in outer.walk() if isinstance(s, Call)):
        for name in call.inputs:
            if isinstance(call.sdfg.arrays[name], data.Scalar):
                raise Illegal(f"{call.label} stays closed, and takes the scalar {name}")
            call.sdfg.arrays[name].storage = StorageType.GPU_Global
        to_gpu(Region(call.sdfg), {"fit": True})
    return program


def lower_for_gpu(program: Program, original: SDFG, symbols: set[str] | None = None) -> SDFG:
    """Arguments on the host are copied around a call of the lowered tree."""
    if not program.is_on_gpu:
        raise Illegal("a tree for a GPU must end with the step to_device")
    symbols = dace_quirks.argument_symbols(original) if symbols is None else symbols
    arguments = [d for d in original.arrays.values() if type(d) is data.Array and not d.transient]
    if all(map(kernels.is_on_device, arguments)):
        return lower(program, original, symbols)
    sdfg = dace_quirks.clone(original)
    with on_device(Region(sdfg), reads_ranges=False) as moved:
        inner = lower(program, moved, symbols)
        inner.name += "_kernels"
        outer = with_signature(moved, sorted(symbols - moved.arrays.keys()))
        for location in outer.global_code:
            outer.set_global_code("", location)  # The call has it.
        call_copy(outer.add_state("on_device", is_start_block=True), inner)
        dace_quirks.adopt(moved, outer)
    return sdfg


def callable_nodes(sdfg: SDFG) -> list[tuple[nodes.LibraryNode, SDFGState]]:
    """The matrix products and solvers outside all maps, in canonical order."""
    states = (r.state for r, _ in walk(sdfg, maps=False) if r.kind == "state" and r.sdfg is sdfg)
    return [
        (node, state)
        for state in states
        if any(isinstance(node, _CALLABLE) for node in state.nodes())
        for node in Dataflow(state).order()
        if isinstance(node, _CALLABLE) and state.entry_node(node) is None
    ]


LOOP_TREE = Transform(
    "loop_tree",
    loop_tree,
    summary="Rewrites the whole program as a tree of loops, and makes C++ tasklets of it.",
    kind="program",
    version=17,
    exact=lambda cutout, configs: [config for config in configs if config.get("exact")],
    devices=any_device,
    changes_everything=True,
)
