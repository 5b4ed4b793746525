"""The names by which a space refers to transforms, and to the numbers in their configurations."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.transforms.gpu.launch import MOST_THREADS, allows_registers
from tuner.transforms.graph.dace_pipelines import PIPELINES
from tuner.transforms.graph.schedule import SCHEDULES

#: Stands for every tuner that a user wrote, and for its configuration.
CUSTOM = "custom"

#: What a space can allow or leave out.
CHOICES = (
    *("dace_pipeline", "merge_states", "to_maps", "fuse_on_the_fly", "loop_into_maps"),
    *("accumulate", "fuse_rows", "fuse_subgraph", "skew", "fuse_tiles", "lay_out", "permute"),
    *("tile", "block", "block_inner", "simd_reductions", "schedule", "outline", "allocate_once"),
    *("vector_math", "specialize", "to_kernels", "fuse_siblings", "coarsen", "launch"),
    *("fuse_kernels", "gpu_libraries", "snapshot_slices", "split_recurrences", CUSTOM),
)
TUNERS = {
    "MapTilingTuner": "tile",
    "MapPermutationTuner": "permute",
    "DataLayoutTuner": "lay_out",
    "MapFusionTuner": "fuse_on_the_fly",
    "OnTheFlyMapFusionTuner": "fuse_on_the_fly",
    "SubgraphFusionTuner": "fuse_subgraph",
    "GPUBlockSizeTuner": "launch",
}


@dataclass(frozen=True)
class Parameter:
    transform: str
    #: The keys and indices that lead to it in a configuration.
    path: tuple[str | int, ...] = ()
    #: The whole numbers or the words that it can be. None for an order of dimensions.
    domain: range | tuple[str, ...] | None = None
    #: What it counts as in a configuration that lacks it.
    absent: Any = None


_LARGEST = 2**31
#: The threads on one multiprocessor of any GPU.
_MOST_RESIDENT = 2048
_THREADS = range(1, MOST_THREADS + 1)

PARAMETERS = {
    "tile_i": Parameter("tile", (0,), range(_LARGEST), 1),
    "tile_j": Parameter("tile", (1,), range(_LARGEST), 1),
    "tile_k": Parameter("tile", (2,), range(_LARGEST), 1),
    "loop_order": Parameter("permute"),
    "padding": Parameter("lay_out", ("pad",), range(2**16)),
    "block_size": Parameter("block", (1,), range(2, 2**16)),
    "inner_block_size": Parameter("block_inner", (), range(2, 2**16)),
    "lanes": Parameter("simd_reductions", (), range(2, 1025)),
    "schedule": Parameter("schedule", (), SCHEDULES),
    "skew_steps": Parameter("skew", ("steps",), range(1, 2**16)),
    "skew_rows": Parameter("skew", ("rows",), range(1, _LARGEST)),
    "fuse_depth": Parameter("fuse_rows", (), range(1, 65)),
    "loop_depth": Parameter("loop_into_maps", (), range(1, 65)),
    "pipeline": Parameter("dace_pipeline", (), PIPELINES),
    "threads_x": Parameter("launch", ("block", 0), _THREADS),
    "threads_y": Parameter("launch", ("block", 1), _THREADS),
    "threads_z": Parameter("launch", ("block", 2), range(1, 65)),
    "maxnreg": Parameter("launch", ("maxnreg",), range(256), 0),
    "min_blocks": Parameter("launch", ("min_blocks",), range(33), 0),
    "items": Parameter("coarsen", (1,), range(2, 65)),
    "fused_threads": Parameter("fuse_kernels", (), _THREADS),
}


def choice_of(transform: str) -> str:
    """The name under which a space knows a recipe's transform."""
    return CUSTOM if transform.startswith(f"{CUSTOM}:") else transform


def find(name: str) -> Parameter | None:
    """`custom` is the configuration of a user's tuner, and `custom_x` its key `x`."""
    head, _, key = name.partition("_")
    if head == CUSTOM:
        return Parameter(CUSTOM, (key,) if key else ())
    return PARAMETERS.get(name)


def read(parameter: Parameter, config: Any) -> Any:
    """None where the configuration has no such thing."""
    if parameter.transform == "lay_out":
        return max((layout["pad"] for layout in config.values()), default=0)
    try:
        for key in parameter.path:
            config = config[key]
    except (LookupError, TypeError):
        return parameter.absent
    return config


def is_settable(parameter: Parameter, config: Any, rank: int) -> bool:
    """A map with `rank` dimensions has no tile size and no threads along further ones."""
    if parameter.transform in ("tile", "launch"):
        last = parameter.path[-1]
        if isinstance(last, int) and last >= rank:
            return False
    return not parameter.path or read(parameter, config) is not None


def written(config: Any, values: Mapping[Parameter, Any]) -> Any:
    """A copy of a configuration, with other values."""
    config = copy.deepcopy(config)
    for parameter, value in values.items():
        if not parameter.path:
            config = value
            continue
        for holder in config.values() if parameter.transform == "lay_out" else [config]:
            for key in parameter.path[:-1]:
                holder = holder[key]
            holder[parameter.path[-1]] = value
            if parameter.transform == "launch" and value == 0:
                del holder[parameter.path[-1]]
    return config


def is_possible(transform: str, config: Any, rank: int) -> bool:
    """Values that are each fine may still give nothing that suits a map."""
    if transform == "permute":
        return len(config) == rank
    if transform == "tile":
        return any(config) and set(config) != {1}
    if transform == "launch":
        threads, registers = math.prod(config.get("block", ())), config.get("maxnreg")
        if registers and ("min_blocks" in config or not allows_registers(threads, registers)):
            return False
        return threads <= MOST_THREADS and threads * config.get("min_blocks", 1) <= _MOST_RESIDENT
    return True


def starting_points(transform: str, listed: Sequence[Parameter], rank: int) -> list[Any]:
    """What takes the listed values where a tuner proposes nothing by itself."""
    if transform == "tile":
        first = min(int(parameter.path[0]) for parameter in listed)
        return [[int(dim < first) for dim in range(rank)]]
    return [] if any(parameter.path for parameter in listed) else [None]
