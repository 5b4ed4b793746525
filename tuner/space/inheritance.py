"""What a report keeps of its space, so that `transfer` leaves out what the first run left out."""

from dataclasses import replace
from typing import Any

from dace import SDFG

from tuner.cutouts.regions import Region
from tuner.errors import TunerError
from tuner.space.loading import BYTES, load_space
from tuner.space.parts import parts_in
from tuner.space.rules import Rules
from tuner.space.selectors import Selector


def as_document(rules: Rules) -> dict[str, Any]:
    """A space with all that a result must keep to. The rest concerns one run."""
    sides = {"include": rules.include, "exclude": rules.exclude}
    fields = {
        "regions": {side: list(map(_entry, each)) for side, each in sides.items() if each},
        "tuners": rules.forbidden and {"exclude": sorted(rules.forbidden)},
        "tolerances": {n: rules.tolerances[s] for n, s in BYTES.items() if s in rules.tolerances},
        "exact": rules.exact,
    }
    memory = {} if rules.extra_memory is None else {"extra_memory_mib": rules.extra_memory}
    return {key: value for key, value in fields.items() if value} | memory


def _entry(selector: Selector) -> dict[str, Any]:
    lines = [f"{span[0]}-{span[-1]}" for span in selector.lines]
    fields = {"label": selector.label, "file": selector.file, "writes": selector.writes}
    return {key: value for key, value in (fields | {"lines": lines}).items() if value}


def inherited(document: Any, sdfg: SDFG, origin: str) -> Rules:
    """The rules for another program, which need not have every region that they name."""
    try:
        if not isinstance(document, dict):
            raise TunerError("it is not a mapping.")
        rules = load_space(document)
    except TunerError as error:
        raise TunerError(f"{origin} has a damaged space: {error}") from None
    parts = list(parts_in(Region(sdfg))) if rules.include or rules.exclude else []
    include, exclude = (
        tuple(selector for selector in side if selector.select(sdfg, parts))
        for side in (rules.include, rules.exclude)
    )
    return replace(rules, include=include, exclude=exclude)
