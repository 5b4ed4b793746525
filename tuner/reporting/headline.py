"""A run's gain in words: over DaCe's best pipeline first, then over the untouched program."""

from collections.abc import Mapping
from typing import Any

#: Stands for DaCe's best pipeline where none is faster than the untouched program.
NO_PIPELINE = "none"
#: An uncertain difference counts as none up to this factor.
_LEVEL = 1.1


def over_dace(summary: Mapping[str, Any]) -> str | None:
    """None where DaCe's pipelines were not measured."""
    if not (lead := summary.get("over_dace")):
        return None
    name = "the untouched program" if lead["pipeline"] == NO_PIPELINE else lead["pipeline"]
    low, high = lead["interval"]
    if low <= 1 <= high and 1 / _LEVEL < lead["speedup"] < _LEVEL:
        return f"level with DaCe's best ({name})"
    if lead["speedup"] < 1:
        return f"{1 / lead['speedup']:.2f}x slower than DaCe's best ({name})"
    return f"{lead['speedup']:.2f}x faster than DaCe's best ({name}; {low:.2f} to {high:.2f})"


def over_untouched(summary: Mapping[str, Any]) -> str:
    if summary.get("speedup_is_bound"):
        return f"at least {summary['speedup']:.2f}x faster than untouched"
    low, high = summary["speedup_interval"]
    return f"{summary['speedup']:.2f}x faster than untouched ({low:.2f} to {high:.2f})"


def gain(summary: Mapping[str, Any]) -> str:
    return ", ".join(filter(None, [over_dace(summary), over_untouched(summary)]))


def on_inputs(entry: Mapping[str, Any]) -> str:
    """For one of several sets of inputs."""
    sizes = ", ".join(f"{name} = {value}" for name, value in entry["symbols"].items())
    return f"At {sizes or 'these inputs'}: {gain(entry['gain']) if entry['gain'] else 'not run'}"
