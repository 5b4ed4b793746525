"""The statements that a trace has beside those of the loop tree."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from tuner.ir.expressions import Expr
from tuner.ir.tree import Statement


@dataclass(frozen=True, eq=False)
class _Simple(Statement):
    @property
    def expressions(self) -> tuple[Expr, ...]:
        return ()

    def with_expressions(self, change: Callable[[Expr], Expr]) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class Let(_Simple):
    """Gives a variable the value of a scalar, so that sizes and subscripts can use it."""

    variable: str
    scalar: str


class Break(_Simple):
    """Leaves the innermost loop."""


class Stop(_Simple):
    """Leaves the program."""


@dataclass(frozen=True, eq=False)
class LibraryCall(_Simple):
    """One of DaCe's library nodes, between whole arrays."""

    kind: str
    inputs: tuple[str, ...]
    output: str
