"""Steps, and the one piece of code that runs them: to measure, to apply and to replay."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dace import SDFG

from tuner import dace_quirks
from tuner.cutouts import regions
from tuner.cutouts.identity import Identity
from tuner.cutouts.regions import Address, Region
from tuner.errors import Illegal, TunerError
from tuner.transforms import Transform


@dataclass(frozen=True)
class Step:
    """A transform by name, where it applies in the graph that the step before left, and how."""

    transform: str
    address: Address
    config: Any

    def to_json(self) -> dict[str, Any]:
        address = {"path": list(self.address.path), "check": self.address.check}
        return {"transform": self.transform, "address": address, "config": self.config}

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> "Step":
        address = Address(tuple(fields["address"]["path"]), fields["address"]["check"])
        return Step(fields["transform"], address, fields["config"])


def as_json(config: Any) -> Any:
    """A configuration as it will come back from a saved report. NumPy values are accepted."""
    try:
        return json.loads(json.dumps(config, allow_nan=False, default=lambda v: v.tolist()))
    except (AttributeError, TypeError, ValueError):
        raise TunerError(f"space() must give JSON values, and {config!r} is not one.") from None


def rewrite(transform: Transform, region: Region, config: Any) -> None:
    """A refusal leaves nothing behind, not even the arrays that the transform had prepared."""
    sdfg = region.sdfg
    before = set(sdfg.arrays)
    try:
        transform(region, config)
    except Illegal:
        for name in sdfg.arrays.keys() - before:
            sdfg.remove_data(name, validate=False)
        raise
    dace_quirks.pin_schedules(region.sdfg)


def replay(sdfg: SDFG, steps: Sequence[Step], transforms: Mapping[str, Transform]) -> None:
    """Run steps on a graph, which is left half-way if one fails."""
    for step in steps:
        rewrite(transforms[step.transform], regions.locate(sdfg, step.address), step.config)
    dace_quirks.validate(sdfg)


def commit(
    sdfg: SDFG, result: SDFG, steps: Sequence[Step], transforms: Mapping[str, Transform]
) -> None:
    """Turn the user's graph into `result`, which the steps made from a copy: all or nothing.

    The steps run again in place, so that references to its states and maps stay valid.
    """
    original = dace_quirks.clone(sdfg)
    identity = Identity(original)
    try:
        replay(sdfg, steps, transforms)
        if identity.variant(sdfg) != identity.variant(result):
            raise Illegal("the steps gave another graph this time")
    except Exception:
        dace_quirks.adopt(sdfg, result)
    except BaseException:
        dace_quirks.adopt(sdfg, original)
        raise
