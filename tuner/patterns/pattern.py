"""What won in one search, free of names and sizes."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tuner.apply.confirm import Program
from tuner.cutouts.regions import Region
from tuner.cutouts.traits import Traits, traits
from tuner.digest import digest
from tuner.search.strategies import Knob


@dataclass(frozen=True)
class Setting:
    """The circumstances of a search. The nearer two are, the likelier one winner fits both."""

    traits: Traits
    #: The bytes of all arguments.
    size: int
    device: str
    #: Equal where timings are comparable: the same processor, threads, compiler and exactness,
    #: and both a whole program or both a motif.
    machine: str

    @staticmethod
    def of(program: Program, environment: Mapping[str, Any], *, exact: bool) -> "Setting":
        buffers = program.dataset.buffers.values()
        return Setting(
            traits(Region(program.sdfg)),
            max(1, sum(buffer.size * np.dtype(buffer.dtype).itemsize for buffer in buffers)),
            "gpu" if environment.get("cuda") else "cpu",
            digest(environment, exact, program.whole)[:16],
        )

    @property
    def key(self) -> str:
        return digest(self.traits, round(math.log2(self.size)), self.device, self.machine)


@dataclass(frozen=True)
class Choice:
    """The winner's answer to one knob."""

    kind: str
    traits: Traits
    #: The answer, and its position among the options, of which the first is the expected best.
    value: Any
    rank: int
    #: Whether all of the knob's options were tried.
    is_settled: bool

    @staticmethod
    def of(knob: Knob, answer: Any, *, is_settled: bool) -> "Choice":
        return Choice(
            knob.kind, knob.traits, _plain(answer), knob.options.index(answer), is_settled
        )

    def answer(self, knob: Knob) -> Any:
        """The like answer to a knob of another program, whose options follow from that program."""
        same = [option for option in knob.options if _plain(option) == self.value]
        if same and (self.rank or knob.traits == self.traits):
            return same[0]
        return knob.options[self.rank if self.rank < len(knob.options) else 0]


@dataclass(frozen=True)
class Pattern:
    #: Of the program that it was found in, for people to read.
    name: str
    setting: Setting
    choices: tuple[Choice, ...]
    speedup: float
    #: How many times faster than DaCe's pipelines it is at any size; 0 if that is not known.
    lead: float
    #: The seconds that the search was allowed; 0 if it was cut short otherwise.
    budget: float

    @property
    def merit(self) -> tuple[float, ...]:
        """Of two patterns for one setting, the better searched one stays."""
        settled = sum(choice.is_settled for choice in self.choices)
        return settled / max(1, len(self.choices)), self.budget, self.speedup

    def to_json(self) -> dict[str, Any]:
        return dict(_plain(asdict(self)))

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> "Pattern":
        return Pattern(
            fields["name"],
            Setting(**fields["setting"]),
            tuple(Choice(**choice) for choice in fields["choices"]),
            fields["speedup"],
            fields["lead"],
            fields["budget"],
        )


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _record(**properties: Any) -> dict[str, Any]:
    closed = {"additionalProperties": False, "required": list(properties)}
    return {"type": "object", "properties": properties} | closed


_TEXT, _AMOUNT = {"type": "string"}, {"type": "number", "minimum": 0, "maximum": 1e18}
_COUNT = {"type": "integer", "minimum": 0, "maximum": 2**62}
_TRAITS = {"type": "object", "additionalProperties": _COUNT}
SCHEMA = _record(
    name=_TEXT,
    setting=_record(traits=_TRAITS, size=_COUNT | {"minimum": 1}, device=_TEXT, machine=_TEXT),
    choices={
        "type": "array",
        "items": _record(
            kind=_TEXT, traits=_TRAITS, value={}, rank=_COUNT, is_settled={"type": "boolean"}
        ),
    },
    speedup=_AMOUNT,
    lead=_AMOUNT,
    budget=_AMOUNT,
)
