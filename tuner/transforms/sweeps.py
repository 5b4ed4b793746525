"""The tree's sweeps on one loop or state, for programs that do not go through the tree whole."""

import contextlib
from collections.abc import Mapping
from typing import Any

from tuner.analysis.cost import stride
from tuner.cutouts.calls import call_instead
from tuner.cutouts.liveness import Liveness
from tuner.cutouts.pieces import Piece
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.ir import paths
from tuner.ir.lower import lower
from tuner.ir.tree import Assign, Program
from tuner.transforms.fusion.sweep import WORTH_THREADS
from tuner.transforms.loop_tree import tree_of
from tuner.transforms.transform import LARGEST, Parameter, Transform
from tuner.transforms.tree_steps import run_step


class RegionTree:
    """A loop or a state as a normalised tree. Its sums keep their order."""

    def __init__(self, region: Region) -> None:
        self._piece = Piece((), [region.block], Liveness(region.sdfg))
        self.program = tree_of(self._piece.sdfg, is_exact=True)
        self.program = _rows_outermost(run_step(self.program, "normalise", []))
        self.program = run_step(run_step(self.program, "fuse", []), "normalise", [])

    def put_back(self, program: Program) -> None:
        inner, root = lower(program, self._piece.sdfg), self._piece.liveness.sdfg.root_sdfg
        call_instead(root, [(inner, [self._piece])], "sweep")


def _rows_outermost(program: Program) -> Program:
    """A map's dimensions may be in any order. Its loops follow the memory of what it writes."""
    for path, loop, scope in paths.loops(program):
        nest = loop.nest
        if len(nest) > 1:
            targets = (each.target for each in loop.walk() if isinstance(each, Assign))
            target = max(targets, key=lambda each: len(each.indices))
            strides = [stride(target, each.variable, scope.names) or 0 for each in nest]
            order = sorted(range(len(nest)), key=lambda depth: -strides[depth])
            if all(strides) and order != sorted(order):
                with contextlib.suppress(Illegal):
                    return _rows_outermost(run_step(program, "interchange", path, order))
    return program


def skew(region: Region, config: Mapping[str, int]) -> None:
    """Run `steps` iterations of a loop over stencils, `rows` at a time, while they are in cache."""
    keys = ("steps", "rows")
    if any(type(config.get(key)) is not int or config[key] < 1 for key in keys):
        raise Illegal(f"{config} does not give {', '.join(keys)} as positive numbers")
    tree = RegionTree(region)
    if len(tree.program.body) != 1:
        raise Illegal("the loop does not come out as one loop of the tree")
    options = config["steps"], config["rows"], WORTH_THREADS
    tree.put_back(run_step(tree.program, "skew", [0], *options))


def fuse_tiles(region: Region, config: None = None) -> None:
    """Move all maps of a state through the rows together."""
    tree = RegionTree(region)
    tree.put_back(run_step(tree.program, "sweep", [0], len(tree.program.body), 1, WORTH_THREADS))


_SWEEPS: list[Any] = [{"steps": steps, "rows": rows} for steps in (2, 8, 32) for rows in (1, 1024)]

SKEW = Transform(
    "skew",
    skew,
    summary="Runs several steps of a time loop in one sweep through the rows.",
    kind="loop",
    version=3,
    options=lambda cutout: _SWEEPS,
    parameters={
        "skew_steps": Parameter("skew", ("steps",), range(1, 2**16)),
        "skew_rows": Parameter("skew", ("rows",), range(1, LARGEST)),
    },
)
FUSE_TILES = Transform(
    "fuse_tiles",
    fuse_tiles,
    summary="Moves a chain of stencils through the rows together.",
    kind="state",
    version=3,
    options=[None],
)
