"""Put the cutouts' winners together into one recipe that makes the whole program faster."""

import contextlib
import copy
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import recipe
from tuner.apply.confirm import Verdict
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.cut import Cutout
from tuner.cutouts.terms import IDENTIFIER
from tuner.dataset import Dataset
from tuner.errors import Illegal, describe
from tuner.search.budget import Budget
from tuner.tuners.exploration import Exploration, Motif

_ATTEMPTS = 4


@dataclass
class Selection:
    """`sdfg` is a copy of the program after `steps`; without a gain there are no steps."""

    sdfg: SDFG
    verdict: Verdict
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def select(exploration: Exploration, transform: str, budget: Budget) -> Selection:
    """Try all winners together. If the program does not gain, try halves, the better one first."""
    program = exploration.program
    winners = sorted((m for m in exploration.motifs if m.winner), key=_saving, reverse=True)
    verdict = Verdict(
        "no candidate beat its baseline" if exploration.motifs else "nothing was tried"
    )
    notes: list[str] = []
    pending = [winners] if winners else []
    for attempt in range(_ATTEMPTS):
        if not pending or (attempt and budget.left < program.confirmation_seconds):
            break
        motifs = pending.pop(0)
        changes = [
            (cutout, config)
            for motif in motifs
            for cutout in motif.cutouts
            for config in _winning_config(exploration, motif, cutout)
        ]
        sdfg, steps = _assemble(exploration, transform, changes, notes)
        if not steps:
            verdict = Verdict("no winner is legal in the whole program")
        else:
            with budget.phase("confirm"):
                verdict = program.confirm(sdfg)
        if verdict.reason is None:
            return Selection(sdfg, verdict, steps, list(dict.fromkeys(notes)))
        if len(motifs) > 1:
            pending += [motifs[: len(motifs) // 2], motifs[len(motifs) // 2 :]]
    return Selection(program.sdfg, verdict, [], list(dict.fromkeys(notes)))


def _saving(motif: Motif) -> float:
    assert motif.winner is not None and motif.winner.outcome is not None
    return motif.total_ms * (1 - motif.winner.outcome.ratio)


def _winning_config(exploration: Exploration, motif: Motif, cutout: Cutout) -> list[Any]:
    """The configuration that makes the winner at this occurrence, whose names may differ."""
    winner = motif.winner
    assert winner is not None
    first = motif.cutouts[0].identity
    words = set(IDENTIFIER.findall(json.dumps(winner.config)))
    if cutout is motif.cutouts[0] or first.means_the_same_in(cutout.identity, words):
        return [winner.config]

    def options() -> Iterator[Any]:
        yield winner.config
        if cutout.dataset is None:
            cutout.dataset = Dataset({}, exploration.program.dataset.scalars)
        yield from map(recipe.as_json, exploration.proposer.space(cutout))

    for config in options():
        with contextlib.suppress(Exception):
            if exploration.variant(cutout, config)[0] == winner.variant:
                return [config]
    return []


def _assemble(
    exploration: Exploration, transform: str, changes: list[tuple[Cutout, Any]], notes: list[str]
) -> tuple[SDFG, list[Step]]:
    """Rewrite a copy of the program. A change that is illegal there is left out, with a note."""
    while True:
        sdfg, steps = dace_quirks.clone(exploration.sdfg), list(exploration.first_steps)
        places = regions.by_path(sdfg, [cutout.region for cutout, _ in changes])
        editor, refused, spoilt = recipe.Editor(sdfg), set(), set()
        for cutout, config in changes:
            try:
                region = places[cutout.path]
                # A rewrite that failed may have left its state half-way: its others wait.
                if region.block not in spoilt:
                    steps.append(Step(transform, editor.atlas.address_of(region), config))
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
    try:
        exploration.program.identity.check_call(sdfg)
    except Illegal as error:
        notes.append(f"the winners were not applied: {error}")
        return sdfg, []
    return sdfg, steps if changes else []
