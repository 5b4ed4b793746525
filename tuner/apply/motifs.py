"""Replacing each repeat of a motif by a call of one rewritten copy."""

import functools
from collections.abc import Mapping
from typing import Any

from dace import SDFGState

from tuner import dace_quirks
from tuner.apply.recipe import Step, replay
from tuner.cutouts import blocks
from tuner.cutouts.calls import call_instead
from tuner.cutouts.liveness import Liveness
from tuner.cutouts.pieces import Piece, piece_at
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.transform import Rewrite


def rewrite_motifs(
    region: Region, config: Mapping[str, Any], transforms: Mapping[str, Rewrite]
) -> None:
    """Each of the `places` names a line of `blocks` at a `path`, and one of the `recipes`.

    A recipe runs on the first of its places, cut out as a program of its own. Every other place is
    cut out too, and must give the same program, down to which results are still needed: so what
    was legal for the first is legal there.
    """
    sdfg = region.sdfg
    if sdfg.parent is not None:
        raise Illegal("motifs are rewritten in a whole program")
    places, around = dict(blocks.walk(sdfg)), functools.cache(Liveness)
    groups: dict[int, list[Piece]] = {}
    taken: set[SDFGState] = set()
    for place in config["places"]:
        piece = piece_at(places, tuple(place["path"]), place["blocks"], around)
        states = {b for top in piece.run for _, b in blocks.walk(top) if isinstance(b, SDFGState)}
        group = groups.setdefault(place["recipe"], [])
        group.append(piece)
        if states & taken or piece.identity.fingerprint != group[0].identity.fingerprint:
            raise Illegal("the places of a recipe overlap, or do not hold the same code")
        taken |= states
    rewritten = []
    for number, group in groups.items():
        inner = dace_quirks.clone(group[0].sdfg)
        replay(inner, [Step.from_json(step) for step in config["recipes"][number]], transforms)
        group[0].identity.variant(inner)
        rewritten.append((inner, group))
    call_instead(sdfg, rewritten)
