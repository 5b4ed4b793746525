"""What one attempt to parse a function learns for the next."""

import ast
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from tuner.frontends.bounds import Bounds


class ParseAgain(BaseException):
    """A statement shows that earlier ones need a mend. No handler of DaCe's may catch this."""


@dataclass
class Findings:
    #: For variables that outgrow their first type, a value or a descriptor of the type needed.
    numbers: dict[str, Any] = field(default_factory=dict)
    #: Variables of numbers whose assignments get names of their own.
    versioned: list[str] = field(default_factory=list)
    #: Names of arrays that move, and whether copies may stand in for the moves.
    moving: dict[str, bool] = field(default_factory=dict)
    #: By the place of a helper's call, the parameters whose arrays it returns.
    handed_back: dict[tuple[int, int], set[str]] = field(default_factory=dict)
    #: Lines where a clipped slice would not fit the other operands, and is an error in Python.
    unclipped: set[int] = field(default_factory=set)
    #: The names that the rewrites for `moving` have dealt with, each with the one that caused it.
    resolved: dict[str, str] = field(default_factory=dict)

    def split(self, name: str) -> None:
        if name not in self.versioned and "__" not in name:
            self.versioned.append(name)
            raise ParseAgain

    def fix(self, name: str, may_copy: bool) -> None:
        """Returns if nothing more can be done for this name."""
        cause = self.resolved.get(name, name)
        if cause not in self.moving or (self.moving[cause] and not may_copy):
            self.moving[cause] = may_copy
            raise ParseAgain


@dataclass
class ParseAttempt:
    """One attempt, shared by the parsers of the function and of the maps in it."""

    findings: Findings
    #: The arguments that are Python's numbers and not NumPy's.
    weak_arguments: set[str]
    bounds: Bounds = field(default_factory=Bounds)
    tree: ast.AST | None = None
    arguments: set[str] = field(default_factory=set)
    #: How often each name is assigned.
    stores: Counter[str] = field(default_factory=Counter)
    #: The names whose arrays may change.
    written: set[str] = field(default_factory=set)
    #: The constants with which variables start.
    starts: dict[str, Any] = field(default_factory=dict)
    #: Whether an operation has met a type of fewer than 64 bits.
    has_narrow_types: bool = False
    clipped: set[int] = field(default_factory=set)
    line: int = 0
