"""Dimension order and padding of arrays."""

import collections
import json
from collections.abc import Hashable
from typing import Any

from dace import SDFG
from dace.data import Data

from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.cutouts.usage import reads_and_writes
from tuner.search.significance import GAIN_RATIO
from tuner.stages.layouts import Order, free_arrays
from tuner.transforms.gpu.kernels import is_on_device
from tuner.transforms.graph.layout import LAY_OUT
from tuner.tuners.base import CutoutTuner

Layouts = dict[str, dict[str, Any]]

_CACHE_LINE = 64
_GPU_CACHE_LINE = 128
#: Rows that are a multiple of this many bytes apart compete for a few cache sets.
_CONFLICT_BYTES = 512
_MOST_ALONE = 16


class DataLayoutTuner(CutoutTuner):
    """Chooses one layout per array. A configuration maps names to an `order` and a `pad`.

    The region is the whole SDFG that owns the arrays. So every map that touches an array counts as
    often as it runs, and the copies of a re-laid argument are timed with the rest.
    """

    _kind = "program"
    rewrite = staticmethod(LAY_OUT)

    def space(self, cutout: Cutout) -> list[Layouts]:
        """The orders in which some map walks an array, and one cache line of padding."""
        sdfg = cutout.region.sdfg
        arrays = free_arrays(sdfg, self._restrictions)
        _, written = reads_and_writes(Region(sdfg))
        current = {name: _current_order(cutout, sdfg, name) for name in arrays}

        def layouts(names: list[str], order: Order | None, padded: bool) -> Layouts:
            return {
                name: {
                    "order": list(order or current[name]),
                    "pad": _padding(cutout, sdfg.arrays[name], order or current[name]) * padded,
                }
                for name in names
                if padded or order != current[name]
            }

        def conflicts(name: str, order: Order) -> bool:
            desc = sdfg.arrays[name]
            return (
                cutout.value(desc.shape[order[-1]]) or 1
            ) * desc.dtype.bytes % _CONFLICT_BYTES == 0

        groups: dict[Hashable, list[str]] = collections.defaultdict(list)
        for name in arrays:
            desc = sdfg.arrays[name]
            role = "transient" if desc.transient else "output" if name in written else "input"
            groups[len(desc.shape), role].append(name)
            groups[len(desc.shape), "any"].append(name)
        configs = []
        for names in [*groups.values(), *([name] for name in list(arrays)[:_MOST_ALONE])]:
            walked = {order for name in names for order in arrays[name] if order != current[name]}
            for order in sorted(walked):
                configs.append(layouts(names, order, padded=False))
                if any(conflicts(name, order) for name in names):
                    configs.append(layouts(names, order, padded=True))
            crossed = walked and any(conflicts(name, current[name]) for name in names)
            if crossed or names in groups.values():
                configs.append(layouts(names, None, padded=True))
        return list({json.dumps(config): config for config in configs}.values())

    def _has_options(self, cutout: Cutout) -> bool:
        return bool(free_arrays(cutout.region.sdfg, self._restrictions))

    def _combinations(self, cutout: Cutout, ranked: list[tuple[Any, float]]) -> list[Layouts]:
        """Add gaining layouts of further arrays to the best candidate, one after another."""
        configs: list[Layouts] = [ranked[0][0]]
        for config, ratio in ranked[1:]:
            if ratio < GAIN_RATIO and config.keys() - configs[-1].keys():
                configs.append(config | configs[-1])
        return configs[1:]

    def _pattern(self, region: Region, config: Any) -> Hashable:
        arrays = free_arrays(region.sdfg)
        return frozenset(
            (_signature(region.sdfg, name, arrays[name]), json.dumps(layout))
            for name, layout in config.items()
        )

    def _match(self, region: Region, pattern: Any) -> list[Any]:
        wanted = dict(sorted(pattern))
        config = {
            name: json.loads(wanted[signature])
            for name, orders in free_arrays(region.sdfg, self._restrictions).items()
            if (signature := _signature(region.sdfg, name, orders)) in wanted
        }
        return [config] if config else []


def _padding(cutout: Cutout, desc: Data, order: Order) -> int:
    """One cache line. On a GPU, what makes each row start on one."""
    if not is_on_device(desc):
        return max(1, int(_CACHE_LINE // desc.dtype.bytes))
    line = max(1, int(_GPU_CACHE_LINE // desc.dtype.bytes))
    return -(cutout.value(desc.shape[order[-1]]) or 0) % line or line


def _signature(sdfg: SDFG, name: str, orders: set[Order]) -> str:
    desc = sdfg.arrays[name]
    unit = [dim for dim, stride in enumerate(desc.strides) if stride == 1]
    return f"{desc.transient} {len(desc.shape)} {unit} {sorted(orders)}"


def _current_order(cutout: Cutout, sdfg: SDFG, name: str) -> Order:
    strides = [cutout.value(stride) or 0 for stride in sdfg.arrays[name].strides]
    return tuple(sorted(range(len(strides)), key=lambda dim: -strides[dim]))
