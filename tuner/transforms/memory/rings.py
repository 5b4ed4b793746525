"""A temporary of a sweep as a ring of a few rows for each thread."""

from dataclasses import dataclass, replace

from tuner.analysis.passes import Chain, Margins
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Load, as_index
from tuner.ir.tree import Array, Assign, Block, Loop, Names


@dataclass(frozen=True)
class Chunk:
    """One thread's rows."""

    number: Index
    start: Index
    stop: Index


class Ring:
    """The rows near a cut between two chunks are needed again later, and so keep their places:

    | cut 0 | ring of chunk 0 | cut 1 | ring of chunk 1 | cut 2 |
    """

    def __init__(self, chain: Chain, array: str, repeats: int, rows: int) -> None:
        self.array, self._dimension = array, chain.dimensions[array]
        self._reach: Margins = chain.reach(array, repeats)
        ahead = max(use.offset - chain.margins[use.number].back for use in chain.uses[array])
        self._at_cut = self._reach.front + self._reach.back
        #: From the row that the first pass has reached back to that of the last.
        self._length = ahead + self._reach.back + rows

    def declare(self, names: Names, shape: list[Index], chunks: Index) -> str:
        shape = list(shape)
        shape[self._dimension] = self._cut(chunks) + self._at_cut
        self._name = names.declare(self.array, Array(names.arrays[self.array].dtype, (*shape,)))
        return self._name

    def rewritten(self, rows: Loop, names: Names, chunk: Chunk, *, is_at_cut: bool) -> Loop:
        """A pass over a chunk, or over the rows at the cut at its end."""
        slots: dict[Index, Load] = {}

        def in_ring(element: Load) -> Load:
            indices = list(element.indices)
            if (row := indices[self._dimension]) not in slots:
                slots[row] = names.scalar("slot", "int64")
            indices[self._dimension] = as_index(slots[row])
            return Load(self._name, tuple(indices), element.dtype)

        body = rows.body.replace_loads(self.array, in_ring)
        first = [
            Assign(slot, self._near(row, chunk.number + 1, chunk.stop))
            if is_at_cut
            else Assign(slot, self._slot(row, chunk))
            for row, slot in slots.items()
        ]
        own = (*(slot.array for slot in slots.values()), *body.locals)
        return replace(rows, body=Block((*first, *body), own))

    def _cut(self, number: Index) -> Index:
        return number * (self._at_cut + self._length)

    def _near(self, row: Index, number: Index, cut: Index) -> Index:
        return self._cut(number) + row - cut + self._reach.back

    def _slot(self, row: Index, chunk: Chunk) -> Expr:
        turn = Apply(ex.MODULO, (row, ex.index(self._length)), "int64")
        slot: Expr = self._cut(chunk.number) + self._at_cut + as_index(turn)
        is_last = ex.predicate(ex.AT_LEAST, row, chunk.stop - self._reach.back)
        slot = Apply(
            ex.SELECT, (is_last, self._near(row, chunk.number + 1, chunk.stop), slot), "int64"
        )
        is_first = ex.predicate(ex.LESS, row, chunk.start + self._reach.front)
        return Apply(
            ex.SELECT, (is_first, self._near(row, chunk.number, chunk.start), slot), "int64"
        )
