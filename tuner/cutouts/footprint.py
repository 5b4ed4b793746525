"""How much device memory a program goes through between two visits of a region."""

from typing import Any

import dace
from dace import SDFG, nodes
from dace.sdfg.state import LoopRegion

from tuner.cutouts.cut import evaluate
from tuner.cutouts.regions import Region


def device_footprint(region: Region, symbols: dict[str, Any]) -> int:
    """The bytes of device arrays in the innermost loop around a region, or else in the program.

    `symbols` are the program's. An array whose size they do not settle is left out.
    """
    scope = region.block
    while (outer := _around(scope)) is not None:
        scope = outer
        if isinstance(scope, LoopRegion):
            break
    return _bytes(scope, local_symbols(scope.sdfg, symbols), arguments=True)


def local_symbols(sdfg: SDFG, symbols: dict[str, Any]) -> dict[str, Any]:
    """The symbols of a possibly nested SDFG whose values follow from the program's."""
    if sdfg.parent_nsdfg_node is None:
        return symbols
    return _mapped(
        sdfg.parent_nsdfg_node, sdfg.parent_sdfg, local_symbols(sdfg.parent_sdfg, symbols)
    )


def _mapped(node: nodes.NestedSDFG, outer: SDFG, symbols: dict[str, Any]) -> dict[str, Any]:
    mapped, known = {}, outer.constants | symbols
    for name, formula in node.symbol_mapping.items():
        dtype = node.sdfg.symbols.get(name)
        if dtype in dace.dtypes.INTEGER_TYPES and (value := evaluate(formula, known)) is not None:
            mapped[name] = dtype.type(value)
    return mapped


def _around(block: Any) -> Any:
    return block.parent if isinstance(block, SDFG) else block.parent_graph


def _bytes(scope: Any, symbols: dict[str, Any], *, arguments: bool) -> int:
    sdfg, total = scope.sdfg, 0
    members = [node for node, _ in Region(scope).nodes()]
    for name in {node.data for node in members if isinstance(node, nodes.AccessNode)}:
        desc = sdfg.arrays[name]
        counts = (desc.transient or arguments) and not isinstance(desc, dace.data.View)
        if counts and desc.storage == dace.StorageType.GPU_Global:
            total += (evaluate(desc.total_size, sdfg.constants | symbols) or 0) * desc.dtype.bytes
    for node in members:
        if isinstance(node, nodes.NestedSDFG):
            total += _bytes(node.sdfg, _mapped(node, sdfg, symbols), arguments=False)
    return total
