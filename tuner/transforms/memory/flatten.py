"""Addressing the last two dimensions of an array as one. No element moves."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from tuner.errors import Illegal
from tuner.ir import paths
from tuner.ir.cpp import shape_of
from tuner.ir.expressions import Load
from tuner.ir.tree import Array, Loop, Program, Schedule


def flatten(program: Program, arrays: Sequence[str]) -> Program:
    """Their rows have a constant length, and follow each other without a gap.

    a[k, i, j]      ->      a[k, 3 * i + j]
    """
    names, body = program.names.copy(), program.body
    for name in dict.fromkeys(arrays):
        length, array = _row_length(program, name), names.arrays[name]
        *outer, rows, _ = array.shape
        strides = array.strides and (*array.strides[:-2], array.strides[-1])
        names.arrays[name] = Array(array.dtype, (*outer, rows and rows * length), strides)
        body = body.replace_loads(name, functools.partial(_flattened, length))
    return replace(program, body=body, names=names)


def _row_length(program: Program, name: str) -> int:
    array = program.names.arrays[name]
    if len(array.shape) < 2:
        raise Illegal(f"{name} has no rows")
    for each in (inner for statement in program.body for inner in statement.walk()):
        if isinstance(each, Loop) and each.schedule is Schedule.PRODUCT and name in each.arrays:
            raise Illegal(f"{name} is a matrix of a packed product")
    length = array.shape[-1]
    if length is None:
        owners = [block for _, block, _ in paths.blocks(program) if name in block.locals]
        length = shape_of(owners[0], name, program.names)[-1] if len(owners) == 1 else None
    if length is None or length.terms or length.constant < 1:
        raise Illegal(f"the rows of {name} have no constant length")
    if array.strides and array.strides[-2] != array.strides[-1] * length:
        raise Illegal(f"the rows of {name} do not follow each other")
    return length.constant


def _flattened(length: int, element: Load) -> Load:
    *outer, row, column = element.indices
    return replace(element, indices=(*outer, row * length + column))
