"""The stages that take several stencils through memory together, one loop or state at a time."""

from collections.abc import Iterator, Mapping

from dace import nodes

from tuner.analysis.cost import Sizes
from tuner.cutouts.regions import Kind, Region
from tuner.errors import Illegal
from tuner.ir.tree import Loop, Program
from tuner.stages.draft import Editor
from tuner.stages.tree.sweeps import SweepEstimate
from tuner.transforms.sweeps import RegionTree


def _trees(editor: Editor, transform: str, kind: Kind) -> Iterator[tuple[Region, Program]]:
    least_maps = 2 if kind == "state" else 1
    for region in reversed(editor.places(transform, kind)):
        if sum(isinstance(node, nodes.MapEntry) for node, _ in region.nodes()) >= least_maps:
            try:
                tree = RegionTree(region)
            except Illegal:
                continue
            yield region, tree.program


def skew_loops(editor: Editor, sizes: Mapping[str, int]) -> None:
    for region, tree in _trees(editor, "skew", "loop"):
        match tree.body.statements:
            case (Loop() as loop,):
                inside = Sizes(sizes).inside(loop)
                estimate = SweepEstimate.of(loop.body.statements, tree.names, inside)
                if estimate and (options := estimate.steps(Sizes(sizes).count(loop))):
                    _skew(editor, region, options, estimate.stretch)


def _skew(editor: Editor, region: Region, options: list[int], rows: int) -> None:
    configs = editor.configs("skew", region, [{"steps": n, "rows": rows} for n in options if n])
    counts, name = [config["steps"] for config in configs], region.block.loop_variable
    counts.insert(options.index(0), 0)
    if steps := editor.choose("steps in one sweep", counts, region, name):
        heights = [config["rows"] for config in configs if config["steps"] == steps]
        rows = editor.choose("rows in the sweep", heights, region, name)
        editor.attempt("skew", region, {"steps": steps, "rows": rows})


def fuse_stencils(editor: Editor, sizes: Mapping[str, int]) -> None:
    for region, tree in _trees(editor, "fuse_tiles", "state"):
        estimate = SweepEstimate.of(tree.body.statements, tree.names, Sizes(sizes))
        if estimate and estimate.may_gain:
            is_expected = estimate.is_light and estimate.stretch < 16
            if editor.choose("fuse tiles", [is_expected, not is_expected], region):
                editor.attempt("fuse_tiles", region)
