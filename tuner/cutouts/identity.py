"""Keys under which timings may be shared, whatever the arrays and symbols are called."""

import functools
from collections.abc import Iterable

from dace import SDFG

from tuner import dace_quirks
from tuner.cutouts.canonical import Writer
from tuner.cutouts.steering import steering_arguments
from tuner.dataset import Dataset
from tuner.digest import digest
from tuner.errors import Illegal


class Identity:
    """A baseline graph, from which the keys of its calls and of its variants follow."""

    def __init__(self, sdfg: SDFG, *, whole: bool = True) -> None:
        self._sdfg, self._whole = sdfg, whole
        self._writer = Writer(sdfg)
        self.fingerprint = self._writer.fingerprint

    @functools.cached_property
    def steering(self) -> set[str]:
        return steering_arguments(self._sdfg)

    @functools.cached_property
    def _symbols(self) -> set[str]:
        """The symbols that a caller passes. In a cutout, that includes those in shapes."""
        if self._whole:
            return dace_quirks.argument_symbols(self._sdfg)
        shapes = (map(str, desc.free_symbols) for desc in self._sdfg.arrays.values())
        return set(self._sdfg.used_symbols(all_symbols=False)).union(*shapes)

    def call(self, dataset: Dataset) -> str:
        """Covers the graph, the symbols' values and the data that steers; no other data."""
        names = self.steering | (dataset.scalars.keys() - self._sdfg.arrays.keys())
        numbers = self._writer.numbers
        values = {numbers[name]: dataset.content(name) for name in names if name in numbers}
        return digest(self.fingerprint, values)

    def variant(self, sdfg: SDFG) -> str:
        """Covers a rewritten graph and the part each argument plays: `a - b` is not `b - a`."""
        self.check_call(sdfg)
        return self._key(Writer(sdfg))

    def check_call(self, sdfg: SDFG) -> None:
        """Refuse a rewritten graph that cannot be called as the baseline is."""
        if _signature(sdfg) != _signature(self._sdfg) or any(
            sdfg.symbols.get(name, dtype) != dtype for name, dtype in self._sdfg.symbols.items()
        ):
            raise Illegal("the rewrite changes the arguments or their layout")
        if added := sdfg.used_symbols(all_symbols=False) - self._symbols:
            raise Illegal(f"the rewrite needs the new arguments {sorted(added)}")

    def means_the_same_in(self, other: "Identity", names: Iterable[str]) -> bool:
        """Whether a configuration with these words, and the numbers of maps, suits both graphs."""
        own, others = self._writer, other._writer
        is_named_alike = all(own.numbers.get(name) == others.numbers.get(name) for name in names)
        return self.fingerprint == other.fingerprint and is_named_alike and not own.has_twins

    @property
    def unchanged(self) -> str:
        """The key of a variant that is the baseline itself."""
        return self._key(self._writer)

    def _key(self, writer: Writer) -> str:
        arrays = self._sdfg.arrays
        roles = {
            number: writer.numbers.get(name)
            for name, number in self._writer.numbers.items()
            if name in self._sdfg.symbols or (name in arrays and not arrays[name].transient)
        }
        return digest(writer.fingerprint, roles)


def _signature(sdfg: SDFG) -> dict[str, str]:
    return {
        name: f"{type(desc).__name__} {desc.dtype} {list(desc.shape)} {list(desc.strides)}"
        for name, desc in sdfg.arrays.items()
        if not desc.transient
    }
