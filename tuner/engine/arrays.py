"""A dataset's flat memory as the arrays of a call, and the same call with other data."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from dace import SDFG, data, nodes
from dace.sdfg import utils

from tuner import signature
from tuner.cutouts.cut import evaluate
from tuner.cutouts.steering import steering_arguments
from tuner.dataset import Buffer, Dataset, keep
from tuner.engine import inputs
from tuner.engine.inputs import Inputs
from tuner.errors import TunerError

#: No size is made smaller than this, which leaves room for the halo of a stencil.
_SMALLEST = 11


def shaped(sdfg: SDFG, dataset: Dataset, name: str, memory: np.ndarray) -> np.ndarray:
    """A view of an argument's flat memory."""
    desc, known = sdfg.arrays[name], sdfg.constants | dataset.scalars
    strides = [step * memory.itemsize for step in _evaluated(desc.strides, known)]
    return np.ndarray(_evaluated(desc.shape, known), memory.dtype, memory, strides=strides)


def with_other_digits(dataset: Dataset, folder: Path) -> Dataset:
    """Each floating-point element grows by a little, which gives it a full mantissa."""
    rng, buffers = np.random.default_rng(0), {}
    for name, buffer in dataset.buffers.items():
        file = buffer.file
        if file and (values := buffer.memory()).dtype.kind in "fc":
            growth = np.finfo(values.dtype).eps ** 0.4 * rng.random(values.size)
            with np.errstate(all="ignore"):
                file = keep((values * (1 + growth)).astype(values.dtype), folder)
        buffers[name] = Buffer(buffer.dtype, buffer.size, file, buffer.on_gpu)
    return Dataset(buffers, dataset.scalars, dataset.footprint)


def arguments(sdfg: SDFG, dataset: Dataset) -> dict[str, Any]:
    """The values that a run starts from. An array that is only written holds the marker."""
    return dataset.scalars | {
        name: shaped(sdfg, dataset, name, buffer.memory())
        for name, buffer in dataset.buffers.items()
        if not name.startswith("__return")
    }


def smaller(sdfg: SDFG, given: Inputs, factor: float) -> Inputs | None:
    """The leading corner of each array, which keeps a matrix symmetric or positive definite.

    None where the sizes are constant, or where indices, strides or reshapes would no longer fit.
    """
    arrays = {n: v for n, v in given.values.items() if isinstance(v, np.ndarray)}
    numbers = {n: v for n, v in given.values.items() if n not in arrays}
    descs = [desc for desc in sdfg.arrays.values() if not desc.transient]
    in_shapes = {s.name for d in descs for n in d.shape for s in getattr(n, "free_symbols", ())}
    in_layouts = {symbol.name for desc in descs for symbol in desc.free_symbols}
    sizes = {name: int(numbers[name]) for name in in_shapes & numbers.keys()}
    scaled = {
        name: min(size, max(_SMALLEST, int(size * factor) | 1)) for name, size in sizes.items()
    }
    steering = steering_arguments(sdfg, tasklet_branches=False)
    has_indices = any(arrays[name].dtype.kind in "iu" for name in steering & arrays.keys())
    if scaled == sizes or has_indices or in_layouts - in_shapes:
        return None
    # Another integer may be an index, which must stay inside its array, or a number of steps,
    # of which some must be left.
    numbers |= {
        name: type(value)(max(_SMALLEST // 2, int(value * factor) - 1))
        for name, value in numbers.items()
        if isinstance(value, int | np.integer) and value >= _SMALLEST
    }
    known = sdfg.constants | numbers | scaled
    if not all(signature.holds(each, known) for each in signature.declared(sdfg).conditions):
        return None
    if not reshapes_fit(sdfg, known):
        return None
    corners = {
        name: array[tuple(map(slice, _evaluated(sdfg.arrays[name].shape, known)))]
        for name, array in arrays.items()
    }
    try:
        return inputs.check(sdfg, numbers | scaled | corners)
    except TunerError:
        return None


def reshapes_fit(sdfg: SDFG, sizes: Mapping[str, Any]) -> bool:
    """A reshape may tie one size to others. With sizes that break the tie, the program would read
    past an array, and its results would mean nothing."""
    known = sdfg.constants | dict(sizes)
    for state in sdfg.states():
        for node in (node for node in state.data_nodes() if isinstance(node.desc(sdfg), data.View)):
            edge = utils.get_view_edge(state, node)
            viewed = edge and (edge.src if edge.dst is node else edge.dst)
            if isinstance(viewed, nodes.AccessNode):
                descs = node.desc(sdfg), viewed.desc(sdfg)
                seen, held = (evaluate(math.prod(each.shape), known) for each in descs)
                if seen and held and seen > held:
                    return False
    return True


def _evaluated(formulas: Any, known: Mapping[str, Any]) -> list[int]:
    return [evaluate(formula, dict(known)) or 0 for formula in formulas]
