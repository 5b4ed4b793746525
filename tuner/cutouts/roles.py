"""A fingerprint that also knows the arguments by their names."""

from dace import SDFG

from tuner.cutouts.canonical import Writer
from tuner.digest import digest


def call_fingerprint(sdfg: SDFG) -> str:
    """Equal for equal graphs in which each argument plays the same part: `a - b` is not `b - a`."""
    writer = Writer(sdfg)
    arguments = {name for name, desc in sdfg.arrays.items() if not desc.transient}
    names = arguments | (sdfg.free_symbols & writer.numbers.keys())
    return digest(writer.fingerprint, {name: writer.numbers.get(name) for name in sorted(names)})
