"""From a name, a file or a mapping to rules."""

import os
from collections.abc import Mapping
from typing import Any

from tuner.space.rules import Rules

SpaceSource = str | os.PathLike[str] | Mapping[str, Any] | None


def load_space(space: SpaceSource) -> Rules:
    if space is None:
        return Rules()
    raise NotImplementedError
