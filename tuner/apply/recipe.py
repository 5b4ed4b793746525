"""Steps, and the one piece of code that runs them: to measure, to apply and to replay."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dace import SDFG, StorageType

from tuner import dace_quirks
from tuner.apply import checked, protection
from tuner.cutouts import regions
from tuner.cutouts.analysis_cache import AnalysisCache
from tuner.cutouts.regions import Address, Region
from tuner.cutouts.roles import call_fingerprint
from tuner.errors import Illegal, TunerError
from tuner.transforms import TRANSFORMS
from tuner.transforms.transform import Rewrite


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


def rewrite(transform: Rewrite, region: Region, config: Any) -> None:
    """A refusal leaves nothing behind, not even the arrays that the transform had prepared."""
    _run(transform, region, config)
    dace_quirks.pin_schedules(region.sdfg)


def _run(transform: Rewrite, region: Region, config: Any) -> None:
    sdfg = region.sdfg
    if region.kind in ("map", "state") and any(
        node.desc(sdfg).storage == StorageType.CPU_ThreadLocal and not region.state.entry_node(node)
        for node in region.state.data_nodes()
    ):
        raise Illegal("thread-local data makes the results depend on which thread runs what")
    before = set(sdfg.arrays)
    try:
        transform(region, config)
    except Illegal:
        for name in set(sdfg.arrays) - before:
            sdfg.remove_data(name, validate=False)
        raise


class Replayer:
    """Runs many steps on one graph. One that stays within a state costs what that state does."""

    def __init__(self, sdfg: SDFG) -> None:
        self._sdfg, self.addresses = sdfg, regions.AddressIndex()
        self._analysis_caches: dict[SDFG, AnalysisCache] = {}
        #: The SDFGs that were rewritten since they were last tidied.
        self._untidy: set[SDFG] = set()

    def rewrite(self, name: str, transform: Rewrite, region: Region, config: Any) -> None:
        owner, is_small = region.sdfg, region.kind in ("map", "state")
        if is_small and name in TRANSFORMS and TRANSFORMS[name].within_a_state:
            with self._analysis_caches.setdefault(owner, AnalysisCache(owner)).rewriting(
                region.state
            ):
                self._untidy.add(owner)
                _run(transform, region, config)
            dace_quirks.pin_schedules(region.state)
        elif is_small and name.startswith("custom:"):
            self._analysis_caches.clear()
            self._untidy.add(owner)
            _run(transform, region, config)
        else:
            self.finish()
            rewrite(transform, region, config)

    def finish(self) -> None:
        """Do once what is due after any number of steps."""
        for owner in self._untidy:
            dace_quirks.pin_schedules(owner)
        if self._untidy:
            self._sdfg.reset_cfg_list()
        self.addresses, self._analysis_caches, self._untidy = regions.AddressIndex(), {}, set()


def replay(sdfg: SDFG, steps: Sequence[Step], transforms: Mapping[str, Rewrite]) -> None:
    """Run steps on a graph, which is left half-way if one fails."""
    editor = Replayer(sdfg)
    for step in steps:
        region = editor.addresses.locate(sdfg, step.address)
        editor.rewrite(step.transform, transforms[step.transform], region, step.config)
    editor.finish()
    dace_quirks.validate(sdfg)


def commit(
    sdfg: SDFG,
    result: SDFG,
    steps: Sequence[Step],
    transforms: Mapping[str, Rewrite],
    *,
    protected: bool = False,
) -> None:
    """Turn the user's graph into `result`, which the steps made from a copy: all or nothing.

    The steps run again in place, so that references to its states and maps stay valid.
    A result of `tune` was `protected` after them.
    """
    original = dace_quirks.clone(sdfg)
    try:
        replay(sdfg, steps, {**TRANSFORMS, **transforms})
        if protected:
            protection.protect(sdfg, original)
        if call_fingerprint(sdfg) != call_fingerprint(result):
            raise Illegal("the steps gave another graph this time")
    except Exception:
        dace_quirks.adopt(sdfg, result)
    except BaseException:
        dace_quirks.adopt(sdfg, original)
        raise
    checked.check_rewritten(sdfg, [] if protected else [step.transform for step in steps])
