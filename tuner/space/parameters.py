"""The names by which a space refers to transforms, and to the numbers in their configurations."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.transforms import TRANSFORMS
from tuner.transforms.gpu.launch import MOST_THREADS, allows_registers
from tuner.transforms.transform import Parameter

#: Stands for every tuner that a user wrote, and for its configuration.
CUSTOM = "custom"

#: What a space can allow or leave out.
CHOICES = (*(t.name for t in TRANSFORMS.values() if t.selectable), "specialize", CUSTOM)
TUNERS = {
    "MapTilingTuner": "tile",
    "MapPermutationTuner": "permute",
    "DataLayoutTuner": "lay_out",
    "MapFusionTuner": "fuse_on_the_fly",
    "OnTheFlyMapFusionTuner": "fuse_on_the_fly",
    "SubgraphFusionTuner": "fuse_subgraph",
    "GPUBlockSizeTuner": "launch",
}


#: The threads on one multiprocessor of any GPU.
_MOST_RESIDENT = 2048

PARAMETERS = {name: each for t in TRANSFORMS.values() for name, each in t.parameters.items()}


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
