"""What was decided for one kind of call, in a form that can be stored."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple


class Passed(NamedTuple):
    """An array, or with no order a number."""

    name: str
    path: str
    dtype: str
    order: str | None
    is_written: bool
    must_be_dense: bool
    is_on_device: bool
    permutation: str | None


class Output(NamedTuple):
    name: str
    #: Its name in the compiled program.
    parameter: str
    dtype: str
    sizes: list[str]
    order: str
    is_on_device: bool
    #: If Python goes on with it in neither C nor Fortran order: its axes, the outermost first.
    axes: list[int] | None


@dataclass
class Compiled:
    """Its sizes, conditions and results are Python text, in the names of its parameters."""

    key: str
    parameters: list[str]
    #: For each whole number of a call, its path and what it must equal.
    integers: list[tuple[str, str]]
    conditions: list[str]
    arguments: list[Passed]
    outputs: list[Output]
    returned: str
    #: The output that tells of an exception, and for each value from one on, that exception.
    status: str | None
    raised: list[str]
    #: The values of the status that stand for a check of ours, and not for a `raise`.
    checks: list[int]
    #: Whether a check can fail where Python would get through, which must then take over.
    has_limits: bool
    #: How many times as fast as Python it was. Infinite if Python took too long to tell.
    gain: float = math.inf
    #: Python was faster, and serves calls whose arrays have at most this many elements.
    python_up_to: float = -1
    #: The compute capability that it was built for, if it takes or gives CuPy's arrays.
    gpu: str | None = None


@dataclass
class Variant:
    """With neither a program nor a place to split the function, Python runs it as it is."""

    #: For each path whose value was compiled in, the token of that value.
    fixed: dict[str, str]
    compiled: Compiled | None = None
    #: Of the statement that stays in Python, counted through the function's syntax tree.
    culprit: int | None = None
    #: Whether the fault lies in a function that this statement calls.
    is_in_helper: bool = False
    #: What could not be compiled, and why.
    message: str | None = None
    #: Whether the call may have been at fault. It is only kept if Python gets through that call.
    is_doubtful: bool = False
    #: The paths of the global numbers and the containers that change, and so are not compiled in.
    varying: list[str] = field(default_factory=list)
