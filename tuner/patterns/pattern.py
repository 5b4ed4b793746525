"""What won in one search, free of names. Reports, the store and libraries all hold this."""

import functools
import json
from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from tuner.cutouts.traits import Traits
from tuner.digest import digest
from tuner.patterns.setting import Proportions, Setting, without_names
from tuner.search.strategies import Knob

#: In place of a tuner's name and of its transform's, for the stages of `tune`.
TUNE = "tune"


@functools.cache
def this_release() -> str:
    """A hash of this package's source, since any change may bring a better default."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest([file.read_text(encoding="utf-8") for file in files])[:16]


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
class VerbatimStep:
    """A configuration for the regions whose address has this check, whatever their structure."""

    check: str
    config: str


@dataclass(frozen=True)
class Pattern:
    setting: Setting
    #: The answers to the knobs of `tune`.
    choices: tuple[Choice, ...]
    #: Its time over that of the unchanged code.
    ratio: float
    #: How many times faster than DaCe's pipelines it is at any size; 0 if that is not known.
    lead: float = 0
    #: The seconds that the search was allowed; 0 if it was cut short otherwise.
    budget: float = 0
    #: The code that searched. What another release decided is only a suggestion.
    release: str = field(default_factory=this_release)
    #: The name of a tuner's class, which is empty in the oldest reports, and of its transform.
    tuner: str = TUNE
    transform: str = TUNE
    #: A tuner's configuration with the structure that it suited, as its `_match` takes it.
    pattern: Hashable = None
    #: Its place among the working candidates of its region, from 0.
    rank: int = 0
    #: Whether every rounding was kept because the user asked, or because the program needs it.
    exact: bool = False
    chaotic: bool = False

    @property
    def is_current(self) -> bool:
        return self.release == this_release()

    @property
    def merit(self) -> tuple[float, ...]:
        """Of two patterns for one setting, this release's stays, or else the better searched."""
        settled = sum(choice.is_settled for choice in self.choices)
        return self.is_current, settled / max(1, len(self.choices)), self.budget, -self.ratio

    def to_json(self) -> dict[str, Any]:
        return dict(_plain(asdict(replace(self, pattern=_encode(self.pattern)))))

    @staticmethod
    def from_json(entry: Mapping[str, Any]) -> "Pattern":
        def nameless(part: Mapping[str, Any]) -> dict[str, Any]:
            return {**part, "traits": without_names(part["traits"])}

        setting, form = nameless(entry["setting"]), entry["setting"]["proportions"]
        setting["proportions"] = Proportions(tuple(form["shape"]), tuple(form["strides"]))
        return replace(
            Pattern(**{each.name: entry[each.name] for each in fields(Pattern)}),
            setting=Setting(**setting),
            choices=tuple(Choice(**nameless(choice)) for choice in entry["choices"]),
            pattern=_decode(entry["pattern"]),
        )


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _encode(pattern: Hashable) -> Any:
    """Tuples become arrays, and sets become `{"set": [...]}`."""
    if isinstance(pattern, frozenset):
        return {"set": sorted(map(_encode, pattern), key=json.dumps)}
    if isinstance(pattern, VerbatimStep):
        return {"check": pattern.check, "config": json.loads(pattern.config)}
    if isinstance(pattern, tuple):
        return [_encode(part) for part in pattern]
    if pattern is None or isinstance(pattern, str | int):
        return pattern
    raise TypeError(f"a pattern cannot hold {pattern!r}")


def _decode(value: Any) -> Hashable:
    match value:
        case {"set": list(members)}:
            return frozenset(map(_decode, members))
        case {"check": str(check), "config": config}:
            return VerbatimStep(check, json.dumps(config))
        case dict():
            raise ValueError("it holds an object that is no set")
    return tuple(map(_decode, value)) if isinstance(value, list) else value
