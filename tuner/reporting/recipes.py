"""The steps that a reader wants to see, which `specialize` and `motifs` hold inside them."""

from collections.abc import Iterator, Mapping
from typing import Any


def branch_labels(sizes: Mapping[str, Any]) -> dict[str, str]:
    """What to call the two recipes of a `specialize` step."""
    values = ", ".join(f"{name} = {value}" for name, value in sizes.items())
    return {"fast": f"at {values}", "general": "at other sizes"}


def outline(label: str, steps: list[Any]) -> list[dict[str, Any]]:
    """A recipe in the form of a report's `changes`, without any code."""
    own, inner = [], []
    for step in steps:
        if recipes := _recipes_in(step):
            inner += [e for name, recipe in recipes for e in outline(f"{label} {name}", recipe)]
        else:
            own.append({"transform": step["transform"], "config": step["config"], "diff": None})
    return [{"label": label, "diff": None, "steps": own}] * bool(own or not inner) + inner


def flattened(steps: list[Any]) -> Iterator[Any]:
    """Each step, and after it those inside it."""
    for step in steps:
        yield step
        for _, recipe in _recipes_in(step):
            yield from flattened(recipe)


def _recipes_in(step: dict[str, Any]) -> list[tuple[str, list[Any]]]:
    """Nothing where the configuration has another form, since no schema covers it."""
    match step:
        case {"transform": "specialize", "config": {"sizes": dict(sizes)} as config}:
            found = [(label, config.get(name, [])) for name, label in branch_labels(sizes).items()]
        case {"transform": "motifs", "config": {"recipes": list(recipes)}}:
            found = [(f"in motif {number}", recipe) for number, recipe in enumerate(recipes, 1)]
        case _:
            found = []
    return found if all(_is_recipe(recipe) for _, recipe in found) else []


def _is_recipe(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_step, value))


def _is_step(value: Any) -> bool:
    match value:
        case {"transform": str(), "address": {"check": _}, "config": _}:
            return True
    return False
