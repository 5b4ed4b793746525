"""The statements that a trace has beside those of the loop tree."""

from dataclasses import dataclass

from tuner.ir.tree import Statement


@dataclass(frozen=True, eq=False)
class Let(Statement):
    """Gives a variable the value of a scalar, so that sizes and subscripts can use it."""

    variable: str
    scalar: str


class Break(Statement):
    """Leaves the innermost loop."""


class Stop(Statement):
    """Leaves the program."""


@dataclass(frozen=True, eq=False)
class LibraryCall(Statement):
    """One of DaCe's library nodes, between whole arrays."""

    kind: str
    inputs: tuple[str, ...]
    output: str
