"""Put the cutouts' winners together into one recipe that makes the whole program faster."""

import collections
import contextlib
import copy
import functools
import itertools
import json
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import checked, recipe
from tuner.apply.confirm import Verdict
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.cut import Cutout
from tuner.cutouts.likeness import likeness, sliced_fingerprint
from tuner.cutouts.terms import IDENTIFIER
from tuner.dataset import Dataset
from tuner.engine.exploration import NO_OPTIONS, CutoutGroup, Exploration
from tuner.engine.signed import SignedCheck
from tuner.errors import Illegal, describe
from tuner.search.budget import Budget
from tuner.search.deadline import OutOfTime, within

_ATTEMPTS = 4


@dataclass
class Selection:
    """`sdfg` is a copy of the program after `steps`; without a gain there are no steps."""

    sdfg: SDFG
    verdict: Verdict
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def select(
    exploration: Exploration, transform: str, budget: Budget, signed: SignedCheck
) -> Selection:
    """Try all winners together. If the program does not gain, try halves, the better one first."""
    program = exploration.program
    winners = sorted((m for m in exploration.motifs if m.winner), key=_saving, reverse=True)
    verdict = Verdict(
        "no candidate beat its baseline" if exploration.tried else _why_untried(exploration, budget)
    )
    notes: list[str] = []

    def confirmed(motifs: list[CutoutGroup]) -> tuple[SDFG, list[Step], Verdict]:
        changes = [change for motif in motifs for change in _changes(exploration, motif, notes)]
        sdfg, steps = _assemble(exploration, transform, changes, notes)
        if not steps:
            return sdfg, steps, Verdict("no winner is legal in the whole program")
        with budget.phase("confirm"):
            return sdfg, steps, signed.after(program.confirm(sdfg), sdfg, budget)

    pending = [winners] if winners else []
    for attempt in range(_ATTEMPTS):
        if not pending or (attempt and budget.left < program.confirmation_seconds):
            break
        motifs = pending.pop(0)
        try:
            sdfg, steps, verdict = within(overtime(budget), functools.partial(confirmed, motifs))
        except OutOfTime:
            verdict = Verdict("the budget ran out before the winners were confirmed")
            break
        if verdict.reason is None:
            return Selection(sdfg, verdict, steps, list(dict.fromkeys(notes)))
        if len(motifs) > 1:
            pending += [motifs[: len(motifs) // 2], motifs[len(motifs) // 2 :]]
    return Selection(program.sdfg, verdict, [], list(dict.fromkeys(notes)))


def overtime(budget: Budget) -> float:
    """The seconds left for a confirmation. It may run a little over, as all is lost without it."""
    return budget.left + budget.seconds / 10


def _why_untried(exploration: Exploration, budget: Budget) -> str:
    candidates = [c for motif in exploration.motifs for c in motif.candidates.values()]
    reasons = collections.Counter(exploration.skipped.values())
    reasons.update(c.outcome.reason or "it changes nothing" for c in candidates if c.outcome)
    if exploration.ran_out:
        why = f"a budget of {budget.seconds:g} s is too short to measure and confirm a candidate"
    elif not reasons:
        why = "the program has no region of the kind that this tuner works on"
    elif reasons.keys() == {NO_OPTIONS}:
        why = "no configuration fits any region"
    else:
        del reasons[NO_OPTIONS]
        why = f"each region or candidate was passed over, mostly as {reasons.most_common(1)[0][0]}"
    return f"nothing was tried: {why}"


def _saving(motif: CutoutGroup) -> float:
    assert motif.winner is not None and motif.winner.outcome is not None
    return motif.total_ms * (1 - motif.winner.outcome.ratio)


def _changes(
    exploration: Exploration, motif: CutoutGroup, notes: list[str]
) -> Iterator[tuple[Cutout, Any]]:
    """For each occurrence the configuration that makes the winner, whatever its names."""
    winner, (first, *others) = motif.winner, motif.cutouts
    assert winner is not None
    words = set(IDENTIFIER.findall(json.dumps(winner.config)))

    def space(cutout: Cutout) -> list[Any]:
        if cutout.dataset is None:
            cutout.dataset = Dataset({}, exploration.program.dataset.scalars)
        return list(map(recipe.as_json, exploration.proposer.space(cutout)))

    def result(cutout: Cutout, config: Any, is_equal: bool) -> str | None:
        with contextlib.suppress(Exception):
            if is_equal:
                return exploration.variant(cutout, config)[0]
            sdfg, region = cutout.fresh_copy()
            recipe.rewrite(exploration.proposer.rewrite, region, copy.deepcopy(config))
            return sliced_fingerprint(sdfg)
        return None

    @functools.cache
    def wanted(is_equal: bool) -> tuple[str | None, list[int]]:
        """The winner's graph, and its place in the space, which is likely the same elsewhere."""
        places = [index for index, config in enumerate(space(first)) if config == winner.config]
        return result(first, winner.config, is_equal), places[:1]

    yield first, winner.config
    for cutout in others:
        # The numbers of a state's maps follow its slices too.
        identity = likeness if first.region.kind == "map" else operator.attrgetter("identity")
        if identity(first).means_the_same_in(identity(cutout), words):
            yield cutout, winner.config
            continue
        is_equal = first.identity.fingerprint == cutout.identity.fingerprint
        (graph, places), own = wanted(is_equal), space(cutout)
        options = [*(own[index] for index in places if index < len(own)), winner.config, *own]
        same = (c for c in options if graph and result(cutout, c, is_equal) == graph)
        # A rewrite may hide which slice it uses, and then the graphs cannot be compared.
        unproven = [] if is_equal else options[:1]
        for config in itertools.chain(same, unproven):
            yield cutout, config
            break
        else:
            notes.append(f"{cutout.label} stays as it is: no configuration makes the winner there")


def _assemble(
    exploration: Exploration, transform: str, changes: list[tuple[Cutout, Any]], notes: list[str]
) -> tuple[SDFG, list[Step]]:
    """Rewrite a copy of the program. A change that is illegal there is left out, with a note."""
    while True:
        sdfg, steps = dace_quirks.clone(exploration.sdfg), list(exploration.first_steps)
        places = regions.by_path(sdfg, [cutout.region for cutout, _ in changes])
        editor, refused, spoilt = recipe.Replayer(sdfg), set(), set()
        for cutout, config in changes:
            try:
                region = places[cutout.path]
                # A rewrite that failed may have left its state half-way: its others wait.
                if region.block not in spoilt:
                    steps.append(Step(transform, editor.addresses.address_of(region), config))
                    own = copy.deepcopy(config)
                    editor.rewrite(transform, exploration.proposer.rewrite, region, own)
            except Exception as error:
                notes.append(f"{cutout.label} stays as it is: {describe(error)}")
                refused.add(cutout)
                spoilt.update([places[cutout.path].block] if cutout.path in places else [])
        if not refused:
            break
        changes = [(cutout, config) for cutout, config in changes if cutout not in refused]
    editor.finish()
    checked.check_rewritten(sdfg, [step.transform for step in steps])
    try:
        exploration.program.identity.check_call(sdfg)
    except Illegal as error:
        notes.append(f"the winners were not applied: {error}")
        return sdfg, []
    return sdfg, steps if changes else []
