"""Specialising a program on its sizes, behind a run-time test."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import dace
from dace import SDFG
from dace.properties import CodeBlock
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion

from tuner import dace_quirks
from tuner.apply.motifs import rewrite_motifs
from tuner.apply.recipe import Step, replay
from tuner.apply.widths import keep_wide
from tuner.cutouts.cut import Cutout
from tuner.cutouts.nesting import call_copy
from tuner.cutouts.regions import Region
from tuner.cutouts.usage import assigned_symbols
from tuner.errors import Illegal
from tuner.reporting.recipes import flattened
from tuner.transforms import TRANSFORMS
from tuner.transforms.graph.keep_rounding import DEFINITION
from tuner.transforms.transform import Rewrite, Transform, any_device

#: A literal in place of any other type would change the arithmetic around it.
_INTEGERS = (dace.int32, dace.int64)


def size_symbols(sdfg: SDFG) -> list[str]:
    """The arguments that are shapes or strides. A step count is none.

    A program with global code, constants or data that outlives a call cannot be held twice.
    """
    code = [*sdfg.global_code.values(), *sdfg.init_code.values(), *sdfg.exit_code.values()]
    lifetimes = {desc.lifetime for _, _, desc in sdfg.arrays_recursive()}
    has_code = any(block.as_string.replace(DEFINITION, "").strip() for block in code)
    if has_code or lifetimes - _PER_CALL or sdfg.constants_prop:
        return []
    sizes = {symbol.name for desc in sdfg.arrays.values() for symbol in desc.free_symbols}
    return sorted(sizes & dace_quirks.argument_symbols(sdfg) - assigned_symbols(sdfg))


def with_constant_sizes(sdfg: SDFG, sizes: Mapping[str, int]) -> SDFG:
    """A copy that is right only at these sizes. They stay symbols if literals might overflow."""
    result = dace_quirks.clone(sdfg)
    if not keep_wide(result, sizes):
        return dace_quirks.clone(sdfg)
    _substitute(result, sizes)
    return result


def _substitute(sdfg: SDFG, sizes: Mapping[str, int]) -> None:
    if not sizes:
        return
    sdfg.replace_dict({name: str(value) for name, value in sizes.items()})
    for state in sdfg.states():
        for node in state.nodes():
            if isinstance(node, dace.nodes.NestedSDFG):
                mapping = {
                    n: dace.symbolic.pystr_to_symbolic(v) for n, v in node.symbol_mapping.items()
                }
                constant = {
                    name: int(value)
                    for name, value in mapping.items()
                    if value.is_Integer and node.sdfg.symbols.get(name, dace.int32) in _INTEGERS
                }
                for name in assigned_symbols(node.sdfg):
                    constant.pop(name, None)
                _substitute(node.sdfg, constant)
                node.symbol_mapping = {n: v for n, v in mapping.items() if n not in constant}


def branch_starts(sdfg: SDFG, config: Mapping[str, Any]) -> dict[str, SDFG]:
    """The two copies of `specialize`, before their recipes."""
    sizes = config["sizes"] if config.get("constant", True) else {}
    fast = with_constant_sizes(sdfg, sizes) if sizes else dace_quirks.clone(sdfg)
    return {"fast": fast, "general": dace_quirks.clone(sdfg)}


def specialize(
    region: Region, config: Mapping[str, Any], transforms: Mapping[str, Rewrite] | None = None
) -> None:
    """Run a copy with constant `sizes` when the call has them, and a general copy otherwise.

    `fast` and `general` are the recipes for the two copies. With `"constant": false`, the sizes
    stay symbols in both.
    """
    sdfg, sizes = region.sdfg, config["sizes"]
    if sdfg.parent is not None or not sizes or not sizes.keys() <= set(size_symbols(sdfg)):
        raise Illegal(f"{sorted(sizes)} are not sizes of a whole program")
    if any(type(value) is not int for value in sizes.values()):
        raise Illegal(f"{sizes} are not whole numbers")
    copies = branch_starts(sdfg, config)
    for name, inner in copies.items():
        steps = [Step.from_json(step) for step in config.get(name, [])]
        replay(inner, steps, transforms or ALL_TRANSFORMS)
        inner.name = f"{sdfg.name}_{name}"

    for name in assigned_symbols(sdfg) & sdfg.symbols.keys() - sdfg.free_symbols:
        sdfg.remove_symbol(name)
    for block in sdfg.nodes():
        sdfg.remove_node(block)
    for name in [name for name, desc in sdfg.arrays.items() if desc.transient]:
        sdfg.remove_data(name, validate=False)
    choice = ConditionalBlock("sizes")
    sdfg.add_node(choice, is_start_block=True)
    test = CodeBlock(" and ".join(f"{name} == {value}" for name, value in sizes.items()))
    for (name, inner), condition in zip(copies.items(), (test, None), strict=True):
        branch = ControlFlowRegion(name, sdfg)
        choice.add_branch(condition, branch)
        state = branch.add_state(f"run_{name}", is_start_block=True)
        call_copy(state, inner, as_views=name == "fast" and config.get("constant", True))
    sdfg.reset_cfg_list()


_PER_CALL = {dace.AllocationLifetime[name] for name in ("Scope", "State", "SDFG")}


def _sizes(cutout: Cutout) -> list[dict[str, Any]]:
    return [{"sizes": {name: cutout.value(name) for name in size_symbols(cutout.sdfg)}}]


SPECIALIZE = Transform(
    "specialize",
    specialize,
    summary="Runs a copy with constant sizes when a call has them, and a general one otherwise.",
    kind="program",
    options=_sizes,
    devices=any_device,
    changes_everything=True,
)


def _motifs(region: Region, config: Mapping[str, Any]) -> None:
    rewrite_motifs(region, config, ALL_TRANSFORMS)


MOTIFS = Transform(
    "motifs",
    _motifs,
    summary="Rewrites code that occurs many times once, and calls the result at each place.",
    kind="program",
    devices=any_device,
    selectable=False,
)

#: Every transform that a recipe may name. These two run recipes, so `transforms` cannot hold them.
ALL_TRANSFORMS: dict[str, Transform] = TRANSFORMS | {t.name: t for t in (SPECIALIZE, MOTIFS)}


def open_to_additions() -> dict[str, Rewrite]:
    """`ALL_TRANSFORMS`, such that what is added can also be named inside `specialize`."""
    known: dict[str, Rewrite] = dict(ALL_TRANSFORMS)
    known["specialize"] = replace(
        SPECIALIZE, rewrite=functools.partial(specialize, transforms=known)
    )
    return known


def versions(steps: list[Any]) -> dict[str, int]:
    """Of each built-in transform in a recipe's JSON, as they are now."""
    names = {step["transform"] for step in flattened(steps)}
    return {name: ALL_TRANSFORMS[name].version for name in sorted(names & ALL_TRANSFORMS.keys())}
