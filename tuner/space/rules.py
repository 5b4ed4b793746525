"""What a search may try, and how long."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Rules:
    """None leaves a setting to the caller or to its default."""

    budget: float | None = None
    strategy: str | None = None
    seed: int | None = None
    exact: bool | None = None
    #: By the bytes of a floating-point number.
    tolerances: Mapping[int, float] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        """Whether every transform may be tried everywhere, with its own values."""
        return True
