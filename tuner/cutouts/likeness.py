"""Taking the code for `q[0]` and for `q[1]` as one region, as with the tracers of a model."""

import weakref

from dace import SDFG

from tuner import dace_quirks
from tuner.cutouts.canonical import fingerprint
from tuner.cutouts.cut import Cutout
from tuner.cutouts.identity import Identity
from tuner.cutouts.slices import narrow

_known: "weakref.WeakKeyDictionary[Cutout, Identity]" = weakref.WeakKeyDictionary()


def likeness(cutout: Cutout) -> Identity:
    """A cutout's identity, apart from which one slice of an argument it uses.

    Where data steers, another slice may take another time, so the slice stays a part of it.
    """
    if cutout not in _known:
        found = cutout.identity
        if cutout.region.kind in ("map", "state") and _has_slice(cutout.sdfg):
            sdfg = dace_quirks.clone(cutout.sdfg)
            if not found.steering and narrow(sdfg):
                found = Identity(sdfg, whole=False)
        _known[cutout] = found
    return _known[cutout]


def sliced_fingerprint(variant: SDFG) -> str:
    """The same for a rewritten cutout, which this uses up."""
    narrow(variant)
    return fingerprint(variant)


def _has_slice(sdfg: SDFG) -> bool:
    """Whether some argument may have a dimension with one fixed index. This saves a copy."""
    return any(
        first == last
        for state in sdfg.states()
        for node in state.data_nodes()
        if not node.desc(sdfg).transient and len(node.desc(sdfg).shape) > 1
        for edge in state.all_edges(node)
        for subset in (edge.data.subset, edge.data.other_subset)
        if subset is not None
        for first, last, _ in subset.ndrange()
    )
