"""A compiled program, as a worker sees it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kernel:
    """`library` exports `init_<key>`, `run_<key>` and `exit_<key>`."""

    key: str
    library: str
    #: The arguments, in the order in which those functions take their addresses.
    parameters: tuple[str, ...]
