"""What all parts of one run share."""

from dataclasses import dataclass, field

from tuner.apply.guard import open_to_additions
from tuner.engine.memory import MemoryGauge
from tuner.measure.measurer import Measurer
from tuner.search.budget import Budget
from tuner.transforms.transform import Rewrite


@dataclass(frozen=True)
class TuneContext:
    measurer: Measurer
    budget: Budget
    memory: MemoryGauge
    #: By name, all that the run's recipes may use: ours, and the rewrites of the user's tuners.
    transforms: dict[str, Rewrite] = field(default_factory=open_to_additions)
    #: For the report.
    notes: list[str] = field(default_factory=list)
