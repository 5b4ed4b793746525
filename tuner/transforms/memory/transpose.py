"""Laying temporaries out as the arguments are that they are computed with."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuner.analysis.cost import stride
from tuner.errors import Illegal
from tuner.ir import paths
from tuner.ir.expressions import Load
from tuner.ir.tree import Assign, Names, Program


def transpose(program: Program) -> Program:
    """A temporary starts out in rows. If the loops that use it all walk their other arrays along
    another of its dimensions, that one becomes its last. With `a` in columns:

        t[i, k] = 2 * a[i, k]       ->      t[k, i] = 2 * a[i, k]
    """
    names, body = program.names.copy(), program.body
    for name, dimension in _adjacent_dimensions(program).items():
        array = names.arrays[name]
        others = [each for each in range(len(array.shape)) if each != dimension]
        if dimension != len(others):
            # An array whose first dimension is adjacent is in Fortran's order throughout.
            order = [*(others if dimension else reversed(others)), dimension]
            names.arrays[name] = replace(array, shape=tuple(array.shape[each] for each in order))
            body = body.replace_loads(name, functools.partial(_reordered, order))
    if body is program.body:
        raise Illegal("no temporary is walked across its rows wherever it is used")
    return replace(program, body=body, names=names)


def _reordered(order: Sequence[int], element: Load) -> Load:
    return replace(element, indices=tuple(element.indices[each] for each in order))


def _adjacent_dimensions(program: Program) -> dict[str, int]:
    """Of the temporaries whose uses agree. One that meets no argument follows other temporaries."""
    groups, found = list(_used_together(program)), dict[str, int]()
    while True:
        votes: dict[str, set[int]] = {}
        for group in groups:
            along = {v for element in group for v in _moving(element, program.names, found)}
            for element in group:
                if program.names.arrays[element.array].strides is None:
                    own = (d for d, i in enumerate(element.indices) if i.variables & along)
                    votes.setdefault(element.array, set()).update(own)
        new = {name: min(own) for name, own in votes.items() if len(own) == 1 and name not in found}
        if not new:
            return found
        found |= new


def _used_together(program: Program) -> Iterator[list[Load]]:
    """The elements of each block's own assignments, but for those of plain rows."""
    for _, block, _ in paths.blocks(program):
        values = (value for each in block if isinstance(each, Assign) for value in each.expressions)
        yield [load for value in values for load in value.loads() if load.indices[1:]]


def _moving(element: Load, names: Names, adjacent: dict[str, int]) -> Iterator[str]:
    """The variables that lead to the next element in memory, if the array's layout is settled."""
    for variable in element.variables:
        if names.arrays[element.array].strides is not None:
            if stride(element, variable, names) == 1:
                yield variable
        elif element.array in adjacent and element.indices[adjacent[element.array]].factor(
            variable
        ):
            yield variable
