"""What won in one search, free of names and sizes."""

import collections
import functools
import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.regions import Region
from tuner.cutouts.traits import Traits, traits
from tuner.digest import digest
from tuner.search.strategies import Knob

#: The traits that tell nothing but structure: maps, accesses, operators, NumPy's functions and
#: types, and DaCe's commonest library nodes. Any other one is a name that a user may have chosen.
_STRUCTURAL = re.compile(r"loop|branch|if|map of rank \d+|\*\*|[-+*/%<>]")
_ACCESS = re.compile(r"(read|write|add) (.*?)(\[\[[][\d, ]*)")
_PUBLIC = frozenset(
    {
        *(name for module in (np, math) for name in dir(module) if name.islower()),
        *("call", "other", "int", "float", "complex", "int_floor", "int_ceil", "ipow"),
        *("Reduce", "Transpose", "MatMul", "Gemm", "Gemv", "BatchedMatMul", "Dot", "Axpy", "Ger"),
        *("Einsum", "TensorDot", "TensorTranspose", "Cholesky", "Inv", "Solve", "FFT", "IFFT"),
    }
)


def without_names(found: Traits) -> Traits:
    """A function or library node of the user's counts as a `call`, and a type as `other`."""
    kept: collections.Counter[str] = collections.Counter()
    for trait, count in found.items():
        if access := _ACCESS.fullmatch(trait):
            kind, dtype, walk = access.groups()
            kept[f"{kind} {dtype if dtype in _PUBLIC else 'other'}{walk}"] += count
        else:
            kept[trait if trait in _PUBLIC or _STRUCTURAL.fullmatch(trait) else "call"] += count
    return dict(kept)


@functools.cache
def this_release() -> str:
    """A hash of this package's source, since any change may bring a better default."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest([file.read_text(encoding="utf-8") for file in files])[:16]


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
    def of(program: RecordedProgram, environment: Mapping[str, Any], *, exact: bool) -> "Setting":
        buffers = program.dataset.buffers.values()
        return Setting(
            without_names(traits(Region(program.sdfg))),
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
        rank = knob.options.index(answer)
        return Choice(knob.kind, without_names(knob.traits), _plain(answer), rank, is_settled)

    def answer(self, knob: Knob) -> Any:
        """The like answer to a knob of another program, whose options follow from that program."""
        same = [option for option in knob.options if _plain(option) == self.value]
        if same and (self.rank or without_names(knob.traits) == self.traits):
            return same[0]
        return knob.options[self.rank if self.rank < len(knob.options) else 0]


@dataclass(frozen=True)
class Pattern:
    setting: Setting
    choices: tuple[Choice, ...]
    speedup: float
    #: How many times faster than DaCe's pipelines it is at any size; 0 if that is not known.
    lead: float
    #: The seconds that the search was allowed; 0 if it was cut short otherwise.
    budget: float
    #: The code that searched. What another release decided is only a suggestion.
    release: str = field(default_factory=this_release)

    @property
    def is_current(self) -> bool:
        return self.release == this_release()

    @property
    def merit(self) -> tuple[float, ...]:
        """Of two patterns for one setting, this release's stays, or else the better searched."""
        settled = sum(choice.is_settled for choice in self.choices)
        return self.is_current, settled / max(1, len(self.choices)), self.budget, self.speedup

    def to_json(self) -> dict[str, Any]:
        return dict(_plain(asdict(self)))

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> "Pattern":
        def nameless(part: Mapping[str, Any]) -> dict[str, Any]:
            return {**part, "traits": without_names(part["traits"])}

        return Pattern(
            Setting(**nameless(fields["setting"])),
            tuple(Choice(**nameless(choice)) for choice in fields["choices"]),
            fields["speedup"],
            fields["lead"],
            fields["budget"],
            fields.get("release", ""),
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
#: The first format has the program's name, which is dropped, and no release.
SCHEMA["properties"] |= {"name": _TEXT, "release": _TEXT}
