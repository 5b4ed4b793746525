"""Choose a guard's general branch where it will run: at other sizes than the recorded ones."""

import math
from collections.abc import Iterator, Mapping, Sequence

from tuner.apply.confirm import RecordedProgram
from tuner.dataset import Dataset
from tuner.engine import inputs
from tuner.engine.arrays import reshapes_fit
from tuner.engine.leaderboard import Entry
from tuner.engine.tasks.staged import StagedTask
from tuner.errors import TunerError
from tuner.measure.batch import Effort
from tuner.measure.measurer import Measurer
from tuner.measure.requests import Request

_FACTORS = (0.5, 1.2)
#: From this many bytes on, making up larger inputs takes longer than the search.
_MUCH_DATA, _FACTORS_FOR_MUCH_DATA = 2**27, (0.3, 0.6)
#: A program this much slower than the reference at one size is out, whatever it gains elsewhere.
_WORST_RATIO = 1.05
#: A program that takes this part of the reference's time does not lose to it at nearby sizes. One
#: that takes a third may, where its gain comes from a size that is a power of two.
_FAR_AHEAD = 0.1


def general_branch(measurer: Measurer, task: StagedTask, seconds: float) -> Entry:
    """The best program with symbolic sizes. It is run at other sizes if that fits in `seconds`."""
    fastest = task.fastest_at_any_size()
    safe = [task.leaderboard.unchanged, *task.baselines.values()]
    reference = min(safe, key=lambda entry: entry.cost)
    if fastest.cost < _FAR_AHEAD * reference.cost:
        return fastest
    # The other pipelines of DaCe may lead at other sizes if they are close here.
    close = min(1.2 * reference.cost, 2 * fastest.cost)
    rivals = [fastest, *(entry for entry in safe if entry.cost < close)]
    if seconds < _seconds_needed(task.program, reference, rivals):
        return fastest
    return best_at_other_sizes(measurer, task.program, task.sizes, reference, rivals) or fastest


def best_at_other_sizes(
    measurer: Measurer,
    program: RecordedProgram,
    sizes: Mapping[str, int],
    reference: Entry,
    rivals: Sequence[Entry],
) -> Entry | None:
    """The fastest of `reference` and those rivals that are right and never clearly slower.

    None if no other input can be made up, or the reference does not run on any.
    """
    ratios: dict[Entry, list[float]] = {entry: [] for entry in rivals if entry is not reference}
    if not ratios:
        return reference
    effort = _effort(program, reference, rivals)
    for dataset in _datasets(measurer, program, sizes):
        subject = program.variant(reference.draft.sdfg, reference.key, dataset)
        request = Request(subject, {entry.key: entry.draft.sdfg for entry in ratios})
        batches = list(measurer.measure([request], effort, "other sizes"))
        found = {name: outcome for _, batch in batches for name, outcome in batch.items()}
        for entry in ratios if subject.runs else ():
            ratios[entry].append(found[entry.key].ratio)
    if not any(ratios.values()):
        return None
    scores = {entry: math.prod(own) for entry, own in ratios.items() if max(own) < _WORST_RATIO}
    scores[reference] = 1.0
    return min(scores, key=scores.__getitem__)


def _seconds_needed(program: RecordedProgram, reference: Entry, rivals: Sequence[Entry]) -> float:
    """About how long the programs run, if their time grows with the cube of the sizes."""
    effort = _effort(program, reference, rivals)
    runs = 2 + effort.rounds * (1 + effort.settled)
    each = program.median_ms / 1e3 * sum(entry.cost for entry in {reference, *rivals})
    return runs * each * sum(factor**3 for factor in _factors(program))


def _factors(program: RecordedProgram) -> tuple[float, float]:
    return _FACTORS_FOR_MUCH_DATA if program.dataset.bytes_on_host >= _MUCH_DATA else _FACTORS


def _effort(program: RecordedProgram, reference: Entry, rivals: Sequence[Entry]) -> Effort:
    """A rival that is far ahead needs little more than the check of its outputs."""
    is_clear = min(entry.cost for entry in rivals) < reference.cost / 2
    is_long = program.median_ms * reference.cost > 100
    rounds = 1 if is_clear and is_long else 3 if is_clear or is_long else 7
    return Effort(rounds, keep=None, settled=not is_long)


def _datasets(
    measurer: Measurer, program: RecordedProgram, sizes: Mapping[str, int]
) -> Iterator[Dataset]:
    """Random data at odd sizes. Index arrays and free strides cannot be made up."""
    sdfg = program.sdfg
    extents = [extent for desc in sdfg.arrays.values() for extent in desc.shape]
    in_shapes = {symbol.name for e in extents for symbol in getattr(e, "free_symbols", ())}
    for factor in _factors(program) if in_shapes.issuperset(sizes) else ():
        scaled = {name: max(min(size, 7), int(size * factor) | 1) for name, size in sizes.items()}
        if not reshapes_fit(sdfg, scaled):
            continue
        try:
            given = inputs.check(sdfg, program.dataset.scalars | scaled)
        except TunerError:
            continue
        yield given.dataset(sdfg, measurer.scratch)
