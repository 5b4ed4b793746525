"""A large program as groups of equal pieces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dace import SDFG, symbolic

from tuner import dace_quirks
from tuner.apply import guard, recipe
from tuner.apply.recipe import Step
from tuner.cutouts import blocks, regions
from tuner.cutouts.cut import evaluate
from tuner.cutouts.pieces import Piece
from tuner.cutouts.regions import Region
from tuner.errors import Illegal, describe
from tuner.patterns import partition
from tuner.space.parts import parts_in
from tuner.space.rules import Rules


@dataclass(frozen=True)
class Division:
    """`sdfg` is a copy of the program after `steps`. The pieces of a group have the same code, and
    the same sizes as far as the inputs tell."""

    sdfg: SDFG
    steps: list[Step]
    #: Of the whole of `sdfg`.
    address: regions.Address
    groups: list[list[Piece]]
    skipped: dict[Piece, str]

    def recipe(self, rewrites: Sequence[tuple[Sequence[Piece], Sequence[Step]]]) -> list[Step]:
        """The steps from the program to one in which each group has had its own."""
        config = {
            "recipes": [[step.to_json() for step in steps] for _, steps in rewrites],
            "places": [
                {"path": list(piece.path), "blocks": len(piece.run), "recipe": number}
                for number, (group, _) in enumerate(rewrites)
                for piece in group
            ],
        }
        return [*self.steps, Step("motifs", self.address, config)]


def divide(program: SDFG, scalars: Mapping[str, Any], rules: Rules) -> Division:
    """Raises `Illegal` if most of the program is in no piece that can stand alone."""
    sdfg, steps = dace_quirks.clone(program), []
    if splits := partition.splits(sdfg):
        steps.append(Step("split_states", regions.address_of(Region(sdfg)), splits))
        recipe.replay(sdfg, steps, guard.ALL_TRANSFORMS)
    groups: dict[Any, list[Piece]] = {}
    skipped = dict(partition.oversized(sdfg))
    covered = 0
    for piece in partition.pieces(sdfg):
        try:
            key: tuple[Any, ...] = piece.identity.fingerprint, _sizes(piece, scalars)
            if key not in groups:
                dace_quirks.validate(piece.sdfg)
        except Exception as error:
            skipped[piece] = describe(error)
            continue
        covered += sum(map(blocks.weight, piece.run))
        whole = Region(piece.sdfg)
        if kept := rules.kept(whole):
            if len(kept) == len(list(parts_in(whole))):
                skipped[piece] = "the space leaves it out"
                continue
            # Its equals elsewhere may be free to change.
            key += (frozenset(part.key for part in kept),)
        groups.setdefault(key, []).append(piece)
    if 2 * covered < blocks.weight(sdfg):
        raise Illegal("most of it cannot be cut into pieces")
    return Division(sdfg, steps, regions.address_of(Region(sdfg)), [*groups.values()], skipped)


def _sizes(piece: Piece, scalars: Mapping[str, Any]) -> frozenset[tuple[Any, int | None]]:
    names = {symbol.name for desc in piece.sdfg.arrays.values() for symbol in desc.free_symbols}
    owner, numbers = piece.liveness.sdfg, piece.numbers
    return frozenset((numbers.get(name), _value(name, owner, scalars)) for name in names)


def _value(expression: Any, sdfg: SDFG, scalars: Mapping[str, Any]) -> int | None:
    """What the program's arguments make of an expression in one of its SDFGs."""
    node = sdfg.parent_nsdfg_node
    if node is None:
        return evaluate(expression, sdfg.constants | dict(scalars))
    names = node.symbol_mapping.keys() & set(
        map(str, symbolic.pystr_to_symbolic(expression).free_symbols)
    )
    values = {name: _value(node.symbol_mapping[name], sdfg.parent_sdfg, scalars) for name in names}
    return evaluate(expression, {name: v for name, v in values.items() if v is not None})
