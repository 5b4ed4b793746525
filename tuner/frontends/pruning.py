"""Removing the statements of a trace whose results nothing uses."""

from collections.abc import Iterable

from tuner.frontends.allocation import with_room
from tuner.frontends.trace import Trace
from tuner.frontends.trace_statements import Break, Let, LibraryCall, Stop
from tuner.ir.tree import Assign, Block, If, Statement


def pruned(trace: Trace, results: Iterable[str]) -> tuple[Block, set[str]]:
    """What leads to the results, and the names of all arrays and variables in that."""
    needed = set[str]()

    def need(names: Iterable[str]) -> None:
        for name in set(names) - needed:
            needed.add(name)
            for size in (
                with_room(trace, trace.storages[name].sizes) if name in trace.storages else ()
            ):
                needed.update(size.variables)

    def block(statements: Iterable[Statement]) -> Block:
        kept = [own for each in reversed(list(statements)) if (own := statement(each))]
        return Block(tuple(reversed(kept)))

    def statement(old: Statement) -> Statement | None:
        new = old
        match old:
            case Assign(target) if target.array not in needed:
                return None
            case Let(name, scalar) if name in needed:
                need([scalar])
            case LibraryCall(_, inputs, output) if output in needed:
                need(inputs)
            case Let() | LibraryCall():
                return None
            case _ if old.blocks:
                new = old.with_blocks(map(block, old.blocks))
                if not any(
                    _does_something(each, keeps_breaks=isinstance(old, If)) for each in new.blocks
                ):
                    return None
                trace.places[new] = trace.places.get(old, ("", 0))
        for value in new.expressions:
            need(value.arrays | value.variables)
        return new

    need(results)
    while True:
        count, body = len(needed), block(trace.statements)
        if len(needed) == count:
            return body, needed


def _does_something(block: Block, *, keeps_breaks: bool) -> bool:
    kinds = (Assign, Let, LibraryCall, Stop, *[Break] * keeps_breaks)
    return any(isinstance(each, kinds) for statement in block for each in statement.walk())
