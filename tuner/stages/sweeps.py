"""The stages that take several stencils through memory together."""

import math
from collections.abc import Mapping
from typing import Any

from tuner.cutouts.cut import evaluate
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.measure import machine
from tuner.stages.draft import Editor
from tuner.transforms.graph.fuse_tiles import widest_halo
from tuner.transforms.graph.nests import rows
from tuner.transforms.graph.skew import Body, analyse

_MOST_STEPS = 64
#: A map should work on about this many elements each time that it is entered.
_STRIP = 1024
#: With more rows than this, a ring saves little memory and much is computed twice.
_WIDEST_HALO = 32


def skew_loops(editor: Editor, symbols: Mapping[str, Any]) -> None:
    for region in editor.places("skew", "loop"):
        try:
            body = analyse(region)
        except Illegal:
            continue
        steps, height, footprint = _tile(region, body, symbols)
        name = region.block.loop_variable
        # Between small arrays, where it saves barriers, and large ones, where it saves traffic, a
        # sweep costs more than it gains.
        is_doubtful = 0.5 < footprint < 4
        own = [
            {"steps": count, "rows": strip}
            for count in (steps, max(1, steps // 2), 2 * steps)
            for strip in (height, 4 * height, max(1, height // 4))
        ]
        configs = editor.configs("skew", region, own)
        options = [config["steps"] for config in configs]
        options.insert(0 if is_doubtful else 1, 0)
        if steps := editor.choose("steps in one sweep", options, region, name):
            heights = [config["rows"] for config in configs if config["steps"] == steps]
            height = editor.choose("rows in the sweep", heights, region, name)
            config = {"steps": steps, "rows": height}
            editor.attempt("skew", region, config)


def _tile(region: Region, body: Body, symbols: Mapping[str, Any]) -> tuple[int, int, float]:
    """As many steps as leave the rows in use in the cache and the wedges small; the rows of a
    strip; and a thread's data as a multiple of its cache."""
    values = dict(symbols) | region.sdfg.constants
    elements, row_bytes = 1, 0
    for name in {name for each in body.passes for name in each.reaches}:
        desc = region.sdfg.arrays[name]
        others = [n for dim, n in enumerate(desc.shape) if dim != rows.row_dimension(desc)]
        size = evaluate(math.prod(others), values) or 1
        if name not in body.scalars and desc.total_size != 1:
            elements, row_bytes = max(elements, size), row_bytes + size * desc.dtype.bytes
    count = max(evaluate(p.ends[1] - p.ends[0] + 1, values) or _STRIP for p in body.passes)
    chunk = max(1, count // machine.threads())
    height = 1 if elements >= _STRIP // 8 else min(chunk, _STRIP // elements)
    # What spills is still in the third-level cache, and costs less than another sweep.
    cached = 2 * machine.cache_bytes(2) // max(row_bytes, 1) - height
    most = min(cached // max(body.slope[1], 1), chunk // (4 * max(sum(body.slope), 1)))
    steps = 2 ** int(math.log2(max(2, min(_MOST_STEPS, most))))
    return steps, height, chunk * row_bytes / machine.cache_bytes(2)


def fuse_stencils(editor: Editor) -> None:
    for region in editor.places("fuse_tiles", "state"):
        halo = widest_halo(region)
        is_narrow = halo <= _WIDEST_HALO
        if halo and editor.choose("fuse tiles", [is_narrow, not is_narrow], region):
            editor.attempt("fuse_tiles", region)
