"""What is asked of the measurer, and which parts of that are built or run together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from dace import SDFG, ScheduleType, nodes

from tuner import dace_quirks
from tuner.cutouts.hosting import is_scheduled
from tuner.dataset import Dataset
from tuner.measure.kernel import Kernel
from tuner.outcome import Outcome

#: The name under which a subject's own outcome is found among its variants'.
BASELINE = "baseline"


@dataclass(eq=False)
class Subject:
    """A graph with its data, to which variants are compared."""

    sdfg: SDFG
    dataset: Dataset
    #: Equal for subjects that may share timings.
    key: str
    #: A whole program is built as DaCe would build it, and timed by the clock on any device.
    whole: bool = False
    #: The program that says what is right, where `sdfg` is a rewritten form of it.
    original: SDFG | None = None
    kernels: dict[str, Kernel | Outcome] = field(default_factory=dict, repr=False)
    #: The code that was generated here for a cluster, packed, for when it goes again.
    code: dict[str, bytes] = field(default_factory=dict, repr=False)
    #: False after its baseline failed. That may be the machine's fault, so it is not stored.
    runs: bool = True


@dataclass(frozen=True)
class Request:
    """Variants of one subject, each under a key that is equal for equal graphs."""

    subject: Subject
    variants: dict[str, SDFG]


def lots(requests: Sequence[Request], size: int) -> Iterator[list[Request]]:
    """Whole requests, until they hold `size` programs."""
    lot, count = [], 0
    for request in requests:
        lot.append(request)
        count += len(request.variants)
        if count >= size:
            yield lot
            lot, count = [], 0
    if lot:
        yield lot


def at_once(
    batches: list[tuple[Subject, list[str]]], most: int
) -> list[list[tuple[Subject, list[str]]]]:
    """Groups that may run together. What computes on the host needs all cores, and runs alone."""
    light = [batch for batch in batches if most > 1 and _only_launches(batch[0])]
    groups = [light[start : start + most] for start in range(0, len(light), max(1, most))]
    return groups + [[batch] for batch in batches if batch not in light]


def _only_launches(subject: Subject) -> bool:
    if subject.whole or not is_scheduled(subject.sdfg):
        return False
    return not any(
        isinstance(node, nodes.MapEntry | nodes.LibraryNode)
        and node.schedule == ScheduleType.CPU_Multicore
        for node, _ in dace_quirks.with_schedules(subject.sdfg).all_nodes_recursive()
    )
