"""Make the choices that a space has pinned, ahead of any search."""

from dataclasses import replace

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import recipe
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.regions import Region
from tuner.errors import Illegal, TunerError
from tuner.space.parts import parts_in
from tuner.space.rules import Pin, Rules
from tuner.transforms import TRANSFORMS

#: What the values of a pin are written into, where the transform has no starting point of its own.
_STARTS = {"launch": [{"block": [1, 1, 1]}]}


def pinned(program: SDFG, rules: Rules) -> tuple[SDFG, list[Step], Rules]:
    """A copy with the pins, the steps to it, and rules that leave the pinned maps out of that.

    `rules` must be bound to the program.
    """
    sdfg, steps = dace_quirks.clone(program), []
    before = list(parts_in(Region(sdfg)))
    maps = [region for region, _ in regions.walk(sdfg) if region.kind == "map"]
    targets = [(pin, _selected(pin, sdfg, maps)) for pin in rules.pins]
    for pin, selected in targets:
        for region in selected:
            where = f"{pin.selector.place}: {pin.transform} cannot be pinned on {_name(region)}"
            starts = _STARTS.get(pin.transform, [])
            configs = Rules(values=pin.values).configs(pin.transform, starts, region)
            if not configs:
                raise TunerError(f"{where}, since the values do not suit that map.")
            if region.map_entry not in region.state.scope_children()[None]:
                raise TunerError(f"{where}, since an earlier pin has replaced that map.")
            steps.append(Step(pin.transform, regions.address_of(region), configs[0]))
            try:
                recipe.rewrite(TRANSFORMS[pin.transform], region, recipe.as_json(configs[0]))
            except Illegal as reason:
                raise TunerError(f"{where}: {reason}.") from None
    changed = {part.key for part in parts_in(Region(sdfg))} - {part.key for part in before}
    return sdfg, steps, replace(rules, left_out=rules.left_out | changed)


def _selected(pin: Pin, sdfg: SDFG, maps: list[Region]) -> list[Region]:
    keys = {part.key for part in pin.selector.select(sdfg, list(parts_in(Region(sdfg))))}
    found = [region for region in maps if any(part.key in keys for part in parts_in(region))]
    if not found:
        raise TunerError(f"{pin.selector.place}: this pin selects no map of {sdfg.name}.")
    return found


def _name(region: Region) -> str:
    assert region.map_entry is not None
    return str(region.map_entry.label)
