"""A whole program through the loop tree: lifted once, rewritten by steps, and lowered once."""

from collections.abc import Mapping
from typing import Any

from dace import SDFG

from tuner import dace_quirks
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.ir.lift import lift
from tuner.ir.lower import lower
from tuner.ir.tree import Program
from tuner.transforms.graph.allocation import write_out_zeroing
from tuner.transforms.transform import Transform, never_exact
from tuner.transforms.tree_steps import run_step


def loop_tree(region: Region, config: Mapping[str, Any]) -> None:
    """`config["steps"]` lists each step as its name, the path of its loop, and its options."""
    sdfg = region.sdfg
    if region.kind != "program" or sdfg.parent is not None:
        raise Illegal("the loop tree is made of a whole program")
    program = tree_of(sdfg)
    for step in config["steps"]:
        program = run_step(program, *step)
    dace_quirks.adopt(sdfg, lower(program, sdfg))


def tree_of(sdfg: SDFG) -> Program:
    if any(getattr(node, "setzero", False) for node, _ in sdfg.all_nodes_recursive()):
        sdfg = dace_quirks.clone(sdfg)
        for owner in sdfg.all_sdfgs_recursive():
            write_out_zeroing(owner)
    return lift(sdfg)


LOOP_TREE = Transform(
    "loop_tree",
    loop_tree,
    summary="Rewrites the whole program as a tree of loops, and makes one tasklet of it.",
    kind="program",
    exact=never_exact,
    changes_everything=True,
)
