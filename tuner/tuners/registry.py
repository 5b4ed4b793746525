"""Tuners for a program, made from users' classes or from the names in a report."""

import inspect
from collections.abc import Callable, Iterable

from dace import SDFG

from tuner.engine import carried
from tuner.engine.region_tuner import RegionTuner
from tuner.errors import TunerError
from tuner.patterns.pattern import Pattern
from tuner.patterns.reading import in_report
from tuner.reporting.report import Report
from tuner.space.rules import Rules

#: A user's tuner, or its class.
Own = Callable[[SDFG], RegionTuner] | RegionTuner

#: Our own tuner for each transform that has one. The package fills it, as it knows them all.
BUILT_IN: dict[str, Callable[[SDFG], RegionTuner]] = {}


def instance(given: Own, sdfg: SDFG) -> RegionTuner:
    if isinstance(given, RegionTuner):
        return given
    try:
        inspect.signature(given).bind(sdfg)
    except TypeError as error:
        name = getattr(given, "__name__", "The tuner")
        raise TunerError(
            f"{name} needs more than the program ({error}). Pass an instance."
        ) from None
    return given(sdfg)


def joining(tuners: Iterable[Own], sdfg: SDFG, rules: Rules) -> list[RegionTuner]:
    """The user's tuners for a run of `tune` with these rules."""
    found = [instance(each, sdfg)._retargeted(sdfg, rules) for each in tuners]
    for tuner in found:
        name = type(tuner).__name__
        if tuner._rules is not rules and (rules.exact or not rules.is_open):
            raise TunerError(f"Both {name} and tune have a space. Give one space, to tune.")
        if sum(each._transform == f"custom:{name}" for each in found) > 1:
            raise TunerError(
                f"Two tuners are called {name}. Recipes know them by their class's name."
            )
        tuner._check_space(sdfg, applies=True)
    return found


def for_patterns(
    sdfg: SDFG, report: Report, tuners: Iterable[Own]
) -> list[tuple[RegionTuner, list[Pattern]]]:
    """Each with its patterns in the report. A name there is never imported."""
    found = carried.by_tuner(in_report(report))
    if len(found) > 1 and "patterns" not in report.data:
        raise TunerError(f"{report.path} is not the report of one tuner. Run that tuner again.")
    return [
        (_tuner(sdfg, name or transform.removeprefix("custom:"), transform, tuners), own)
        for (name, transform), own in found.items()
    ]


def _tuner(sdfg: SDFG, name: str, transform: str, tuners: Iterable[Own]) -> RegionTuner:
    for given in tuners:
        is_named = (given if isinstance(given, type) else type(given)).__name__ == name
        if is_named and (tuner := instance(given, sdfg))._transform == transform:
            return tuner
    if transform.startswith("custom:"):
        raise missing(name)
    if transform not in BUILT_IN:
        raise TunerError(
            f"The report uses the transform {transform!r:.80}, which no tuner here has. Upgrade "
            "dace-tuner, or pass its tuner in tuners=."
        )
    return BUILT_IN[transform](sdfg)


def missing(name: str) -> TunerError:
    return TunerError(
        f"The report uses your own tuner: pass tuners=[{name:.80}], or --tuner file.py:{name:.80}."
    )


def check_own(tuners: Iterable[Own]) -> list[Own]:
    listed = list(tuners) if isinstance(tuners, Iterable) else None
    if listed is None or not all(
        issubclass(each if isinstance(each, type) else type(each), RegionTuner) for each in listed
    ):
        raise TunerError(f"tuners must list CutoutTuner classes or objects, not {tuners!r:.80}.")
    return listed
