"""A whole program through the loop tree: lifted once, rewritten by steps, and lowered once."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from dace import SDFG, SDFGState, nodes
from dace.libraries import blas

from tuner import dace_quirks
from tuner.cutouts.canonical import Dataflow
from tuner.cutouts.regions import Region, walk
from tuner.errors import Illegal
from tuner.ir.lift import lift
from tuner.ir.lower import lower
from tuner.ir.tree import Program
from tuner.transforms.graph.allocation import write_out_zeroing
from tuner.transforms.transform import Transform
from tuner.transforms.tree_steps import run_step

_PRODUCTS = (blas.MatMul, blas.Gemm, blas.BatchedMatMul)


def loop_tree(region: Region, config: Mapping[str, Any]) -> None:
    """`config["steps"]` lists each step as its name, the path of its loop, and its options.

    `calls` lists the numbers of the products that stay library calls. With `exact`, sums keep their
    order.
    """
    sdfg = region.sdfg
    if region.kind != "program" or sdfg.parent is not None:
        raise Illegal("the loop tree is made of a whole program")
    program = tree_of(sdfg, config.get("calls", ()), is_exact=config.get("exact", False))
    for step in config["steps"]:
        program = run_step(program, *step)
    dace_quirks.adopt(sdfg, lower(program, sdfg))


def tree_of(sdfg: SDFG, calls: Collection[int] = (), *, is_exact: bool = False) -> Program:
    is_zeroing = any(getattr(node, "setzero", False) for node, _ in sdfg.all_nodes_recursive())
    sdfg = dace_quirks.clone(sdfg) if is_zeroing else sdfg
    closed = [node for n, (node, _) in enumerate(products(sdfg) if calls else ()) if n in calls]
    for owner in sdfg.all_sdfgs_recursive() if is_zeroing else ():
        write_out_zeroing(owner)
    return replace(lift(sdfg, closed), is_exact=is_exact)


def products(sdfg: SDFG) -> list[tuple[nodes.LibraryNode, SDFGState]]:
    """The matrix products outside all maps, in canonical order."""
    states = (r.state for r, _ in walk(sdfg, maps=False) if r.kind == "state" and r.sdfg is sdfg)
    return [
        (node, state)
        for state in states
        if any(isinstance(node, _PRODUCTS) for node in state.nodes())
        for node in Dataflow(state).order()
        if isinstance(node, _PRODUCTS) and state.entry_node(node) is None
    ]


LOOP_TREE = Transform(
    "loop_tree",
    loop_tree,
    summary="Rewrites the whole program as a tree of loops, and makes C++ tasklets of it.",
    kind="program",
    version=4,
    exact=lambda cutout, configs: [config for config in configs if config.get("exact")],
    changes_everything=True,
)
