"""A few blocks that follow each other, as a program of their own that can be called instead."""

import copy
import functools
import itertools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import dace
from dace import SDFG, nodes
from dace.sdfg.state import BreakBlock, ContinueBlock, ReturnBlock
from dace.subsets import Range

from tuner.cutouts import blocks, cut
from tuner.cutouts.aliases import aliased_arguments
from tuner.cutouts.blocks import states_in, within
from tuner.cutouts.identity import Identity
from tuner.cutouts.liveness import Liveness
from tuner.cutouts.regions import Path, Region
from tuner.cutouts.slices import narrow
from tuner.cutouts.terms import IDENTIFIER
from tuner.cutouts.usage import assigned_symbols, read_by_control_flow, reads_and_writes
from tuner.errors import Illegal


@dataclass(frozen=True)
class Argument:
    """What the surrounding SDFG passes for an array of the piece."""

    name: str
    #: The part of it, where the piece sees it with another shape.
    window: Range | None = None


@dataclass(eq=False)
class Piece:
    """`run` is a line of blocks, the first of which is at `path`."""

    path: Path
    run: list[Any]
    liveness: Liveness = field(repr=False)

    @property
    def sdfg(self) -> SDFG:
        """The piece alone. Whatever the rest of the program may read is an argument."""
        return self._parts[0]

    @property
    def arguments(self) -> dict[str, Argument]:
        return self._parts[1]

    @functools.cached_property
    def identity(self) -> Identity:
        return Identity(self.sdfg, whole=False)

    @functools.cached_property
    def lines(self) -> list[tuple[str, int]]:
        return sorted(
            {line for state in states_in(self.run) for line in Region(state).source_lines()}
        )

    @property
    def label(self) -> str:
        name = f"{os.path.basename(self.lines[0][0])}:{self.lines[0][1]}" if self.lines else "motif"
        return f"{name}@{'.'.join(map(str, self.path))}"

    @property
    def numbers(self) -> Mapping[str, Any]:
        """For each array and symbol, a number that is the same in equal pieces."""
        return self.identity._writer.numbers

    def names_in(self, other: "Piece") -> dict[str, str]:
        """What an equal piece calls each of this one's arrays and symbols."""
        theirs = {number: name for name, number in other.numbers.items()}
        return {name: theirs[number] for name, number in self.numbers.items()}

    @functools.cached_property
    def _parts(self) -> tuple[SDFG, dict[str, Argument]]:
        owner = self.liveness.sdfg
        _require_movable(self.run)
        sdfg = SDFG("motif")
        copies = [copy.deepcopy(block, {id(owner): sdfg}) for block in self.run]
        for block in copies:
            sdfg.add_node(block, is_start_block=block is copies[0])
        for first, second in itertools.pairwise(copies):
            sdfg.add_edge(first, second, dace.InterstateEdge())
        self._declare_arrays(sdfg)
        sdfg.symbols = self._symbols(sdfg)
        cut.check_supported(sdfg)
        windows = narrow(sdfg)
        sdfg.symbols = self._symbols(sdfg)
        self._require_closed(sdfg)
        cut._inherit_code(owner, sdfg)
        names = [name for name, desc in sdfg.arrays.items() if not desc.transient]
        arguments = {name: Argument(name, windows.get(name)) for name in names}
        for name in sorted(reads_and_writes(Region(sdfg))[1] & arguments.keys()):
            if cut.by_value(sdfg.arrays[name]):
                del arguments[name]
                arguments[cut._pass_by_pointer(sdfg, name)] = Argument(name, Range([(0, 0, 1)]))
        for name in [name for name in arguments if name.startswith("__return")]:
            renamed = sdfg.find_new_symbol(name.strip("_") + "_value")
            sdfg.replace(name, renamed)
            arguments[renamed] = arguments.pop(name)
        sdfg.reset_cfg_list()
        return sdfg, arguments

    def _declare_arrays(self, sdfg: SDFG) -> None:
        owner, states = self.liveness.sdfg, states_in(self.run)
        outer = {node.data for state in states for node in state.data_nodes()}
        outer.update(*map(read_by_control_flow, self.run))
        on_edges = {edge.data.data for state in states for edge in state.edges()} - {None}
        private = self.liveness.private_to_run(self.run)
        if aliased := aliased_arguments(owner) & outer:
            raise Illegal(f"its caller passes the memory of '{min(aliased)}' twice")
        for name in sorted(outer | on_edges):
            if name not in owner.arrays or "." in name:
                raise Illegal(f"'{name}' is part of a structure, which cannot be recorded")
            if name in owner.constants_prop:
                sdfg.constants_prop[name] = copy.deepcopy(owner.constants_prop[name])
            desc = sdfg.arrays[name] = copy.deepcopy(owner.arrays[name])
            is_inner = name in private or name in owner.constants_prop or name not in outer
            if not is_inner and not isinstance(desc, dace.data.View):
                if desc.transient and name in self.liveness.zeroed:
                    raise Illegal(f"'{name}' starts as zeros and is also used outside it")
                desc.transient, desc.lifetime = False, dace.AllocationLifetime.Scope
                desc.storage = cut._argument_storage(owner, name)

    def _symbols(self, sdfg: SDFG) -> dict[str, Any]:
        """Declares the constants that the piece uses, and returns the types of its symbols."""
        owner, types = self.liveness.sdfg, self.liveness.symbols.types(self.run)
        # DaCe finds a symbol in a tasklet's code only if it is declared.
        words = {
            word
            for state in sdfg.states()
            for node in state.nodes()
            if isinstance(node, nodes.Tasklet)
            for word in IDENTIFIER.findall(node.code.as_string or "")
        }
        sdfg.symbols = {name: types[name] for name in words if name in types}
        needed = sdfg.used_symbols(all_symbols=True) | assigned_symbols(sdfg)
        needed.update(*(map(str, desc.free_symbols) for desc in sdfg.arrays.values()))
        for name in (needed | words) & owner.constants_prop.keys():
            sdfg.constants_prop[name] = copy.deepcopy(owner.constants_prop[name])
        return {name: types[name] for name in sorted(needed) if name in types}

    def _require_closed(self, sdfg: SDFG) -> None:
        """No symbol that the piece sets may carry a value into it or out of it."""
        assigned = assigned_symbols(sdfg)
        crossing = self.liveness.symbols.leaked(self.run, assigned)
        crossing |= assigned.intersection(cut.call_symbols(sdfg))
        if crossing:
            raise Illegal(f"the value of '{min(crossing)}' is also used outside it")
        for name, desc in sdfg.arrays.items():
            outer = self.liveness.sdfg.arrays[name]
            varying = self.liveness.symbols.assigned.intersection(map(str, outer.free_symbols))
            if outer.transient and not desc.transient and varying:
                raise Illegal(f"'{name}' changes its size and is also used outside it")


def piece_at(
    places: dict[Path, Any], path: Path, count: int, around: Callable[[SDFG], Liveness]
) -> Piece:
    run: list[Any] = [places.get(path)]
    while len(run) < count and run[-1] is not None:
        run.append(blocks.successor(run[-1]))
    if run[-1] is None or isinstance(run[0], SDFG) or count < 1:
        raise Illegal(f"the program has no line of {count} blocks at this address")
    return Piece(path, run, around(run[0].sdfg))


def _require_movable(run: list[Any]) -> None:
    for block in within(run):
        if isinstance(block, ReturnBlock | BreakBlock | ContinueBlock):
            raise Illegal("it holds a break, continue or return")
    for state in states_in(run):
        for node, owner in state.all_nodes_recursive():
            if isinstance(node, nodes.CodeNode) and node.has_side_effects(owner.sdfg):
                raise Illegal(f"'{node.label}' has side effects, which measuring would repeat")
