"""From a name, a file or a mapping to rules."""

import collections
import math
import os
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tuner.errors import TunerError
from tuner.space import document, parameters
from tuner.space.constraints import Constraint
from tuner.space.document import DocumentNode, spelling, suggestion
from tuner.space.parameters import CHOICES, CUSTOM, PARAMETERS, TUNERS
from tuner.space.quantities import number, seconds
from tuner.space.rules import Pin, Rules
from tuner.space.selectors import Selector
from tuner.transforms import TRANSFORMS
from tuner.transforms.transform import Parameter

SpaceSource = str | os.PathLike[str] | Mapping[str, Any] | Rules | None

FORMAT_VERSION = 1
#: Of one transform's values, before constraints.
MOST_COMBINATIONS = 10_000
MOST_CONSTRAINTS = 100

_KEYS = (
    *("format_version", "budget", "strategy", "seed", "exact", "extra_memory_mib", "tolerances"),
    *("tuners", "values", "constraints", "regions", "pins"),
)
_STRATEGIES = ("guided", "random", "exhaustive", "optuna")
BYTES = {"float16": 2, "float32": 4, "float64": 8}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def load_space(space: SpaceSource) -> Rules:
    """`space` is the name of a space that ships, a YAML file, or the content of one."""
    if space is None or isinstance(space, Rules):
        return space or Rules()
    if isinstance(space, Mapping):
        return _rules(document.from_mapping(space))
    if isinstance(space, str | os.PathLike):
        return _rules(document.from_file(_locate(space)))
    raise TunerError(f"space must be a name, a YAML file or a mapping, not {space!r:.60}.")


def shipped() -> dict[str, Path]:
    """The wheel has the spaces beside this file; a checkout has them in `spaces/`."""
    here = Path(__file__)
    folder = next(filter(Path.is_dir, (here.with_name("shipped"), here.parents[2] / "spaces")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def _locate(space: str | os.PathLike[str]) -> Path:
    path, names = os.path.expanduser(space), {spelling(n): p for n, p in shipped().items()}
    if isinstance(space, str) and spelling(space) in names:
        return names[spelling(space)]
    if not os.path.lexists(path) and re.fullmatch(r"[\w -]*", path):
        raise TunerError(
            f"{path!r:.60} is neither a file nor a space that ships. {suggestion(path, shipped())}"
        )
    return Path(path)


def _rules(root: DocumentNode) -> Rules:
    _check_version(root)
    given = {key: entry for key, entry in root.fields(_KEYS).items() if not entry.is_null}
    nothing = DocumentNode((), root.place)
    include, exclude = _selection(given.get("regions", nothing))
    pins = (
        [pin for entry in given["pins"].items() for pin in _pins(entry)] if "pins" in given else []
    )
    return Rules(
        budget=given["budget"].read(seconds) if "budget" in given else None,
        strategy=given["strategy"].word("strategy", _STRATEGIES) if "strategy" in given else None,
        seed=_whole(given["seed"], "seed", range(2**32)) if "seed" in given else None,
        exact=_TRUTH[given["exact"].word("truth value", _TRUTH)] if "exact" in given else None,
        extra_memory=_memory(given["extra_memory_mib"]) if "extra_memory_mib" in given else None,
        tolerances=_tolerances(given.get("tolerances", nothing)),
        forbidden=_forbidden(given.get("tuners", nothing)),
        values=_values(given.get("values", nothing)),
        constraints=_constraints(given["constraints"]) if "constraints" in given else {},
        include=tuple(map(_selector, include)),
        exclude=(*map(_selector, exclude), *dict.fromkeys(pin.selector for pin in pins)),
        pins=tuple(pins),
    )


def _check_version(root: DocumentNode) -> None:
    """Before all else, since a newer format may have keys that are unknown here."""
    for key, value in root.pairs():
        if spelling(key.text()) == "format_version":
            version = _whole(value, "format_version", range(1, 2**32))
            if version > FORMAT_VERSION:
                raise value.fault(
                    f"this space has format {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade dace-tuner."
                )


def _whole(entry: DocumentNode, name: str, domain: range) -> int:
    value = entry.read(number)
    if not isinstance(value, int) or value not in domain:
        raise entry.fault(
            f"{name} takes whole numbers from {domain[0]} to {domain[-1]}, not {entry.text()}."
        )
    return value


def _memory(entry: DocumentNode) -> float:
    if (mebibytes := entry.read(number)) < 0:
        raise entry.fault(f"extra_memory_mib is at least 0, not {entry.text()}.")
    return mebibytes


def _tolerances(entry: DocumentNode) -> dict[int, float]:
    found = {}
    for name, value in entry.fields(BYTES).items():
        found[BYTES[name]] = tolerance = float(value.read(number))
        if not 0 <= tolerance < 1:
            raise value.fault(f"a tolerance is at least 0 and below 1, not {value.text()}.")
    return found


def _selection(entry: DocumentNode) -> tuple[list[DocumentNode], list[DocumentNode]]:
    """What is included and what is excluded. A plain list is the first."""
    given = entry.fields(("include", "exclude")) if entry.is_mapping else {"include": entry}
    include, exclude = (given[k].items() if k in given else [] for k in ("include", "exclude"))
    if "include" in given and not include:
        raise given["include"].fault("the list is empty, so there would be nothing to try.")
    return include, exclude


def _forbidden(entry: DocumentNode) -> frozenset[str]:
    include, exclude = (
        {TUNERS.get(name, name) for e in side for name in [e.word("tuner", [*CHOICES, *TUNERS])]}
        for side in _selection(entry)
    )
    return frozenset(exclude | (set(CHOICES) - include if include else set()))


def _usual_name(name: str) -> str:
    """A size and the key of a user's configuration keep their letter case."""
    head, mark, key = name.partition("_")
    if head.casefold() == CUSTOM:
        return CUSTOM + mark + key
    return spelling(name) if spelling(name) in PARAMETERS else name


def _values(entry: DocumentNode) -> dict[str, tuple[Any, ...]]:
    found: dict[str, tuple[Any, ...]] = {}
    counts: dict[str, list[int]] = collections.defaultdict(list)
    for key, listed in entry.pairs():
        name = _usual_name(key.text())
        parameter = parameters.find(name) or PARAMETERS[key.word("key", PARAMETERS)]
        if name in found:
            raise key.fault(f"the key '{name}' is given twice. Remove one.")
        items = listed.items()
        if not items:
            raise listed.fault(f"{name} has no value. To try none, exclude its tuner.")
        for item in items[1:]:
            if isinstance(item.content, str) and re.fullmatch(r"0\d\d", item.content):
                raise item.fault(
                    f"{item.content!r} may be the end of a number such as 1,024. Write numbers "
                    "without commas and leading zeros."
                )
        if name == "loop_order" and not isinstance(items[0].content, list):
            items = [listed]
        values = [_value(item, name, parameter) for item in items]
        found[name] = tuple({repr(value): value for value in values}.values())
        counts[parameter.transform].append(len(found[name]))
        if (count := math.prod(counts[parameter.transform])) > MOST_COMBINATIONS:
            raise key.fault(
                f"the values of {parameter.transform} make {count:,} combinations, and the limit "
                f"is {MOST_COMBINATIONS:,}. List fewer."
            )
    if CUSTOM in found and len(counts[CUSTOM]) > 1:
        raise entry.fault(f"give either '{CUSTOM}' or single keys such as '{CUSTOM}_size'.")
    return found


def _pins(entry: DocumentNode) -> list[Pin]:
    """One for each transform that the entry's values belong to, in their order."""
    given = entry.fields(("region", "values"))
    if len(given) < 2 or not (values := _values(given["values"])):
        raise entry.fault("a pin needs a 'region' and 'values', such as {schedule: sequential}.")
    by_transform: dict[str, dict[str, tuple[Any, ...]]] = {}
    for name, listed in values.items():
        transform = PARAMETERS[name].transform if name in PARAMETERS else CUSTOM
        if transform == CUSTOM or TRANSFORMS[transform].kind != "map":
            raise entry.fault(f"{name} is no choice for a single map, so it cannot be pinned.")
        if len(listed) > 1:
            raise entry.fault(f"a pin takes one value of {name}, not {len(listed)}.")
        by_transform.setdefault(transform, {})[name] = listed
    selector = _selector(given["region"])
    return [Pin(selector, transform, own) for transform, own in by_transform.items()]


def _value(entry: DocumentNode, name: str, parameter: Parameter) -> Any:
    if parameter.transform == CUSTOM:
        return _json(entry)
    if isinstance(parameter.domain, range):
        return _whole(entry, name, parameter.domain)
    if parameter.domain is not None:
        return entry.word(name, parameter.domain)
    order = [_whole(item, name, range(64)) for item in entry.items()]
    if not order or sorted(order) != list(range(len(order))):
        raise entry.fault(f"{order!r:.60} is not an order of dimensions, such as [1, 0].")
    return order


def _json(entry: DocumentNode) -> Any:
    if entry.is_mapping:
        found = {key.text(): _json(value) for key, value in entry.pairs()}
        if len(found) < len(entry.pairs()):
            raise entry.fault("a key is given twice. Remove one.")
        return found
    if isinstance(entry.content, list):
        return [_json(item) for item in entry.content]
    text, words = entry.text(), {"true": True, "false": False, "null": None}
    if entry.is_quoted:
        return entry.content
    try:
        return number(text)
    except TunerError:
        return words.get(text.casefold(), text)


def _constraints(entry: DocumentNode) -> dict[str, tuple[Constraint, ...]]:
    if len(entry.items()) > MOST_CONSTRAINTS:
        raise entry.fault(f"a space may have at most {MOST_CONSTRAINTS} constraints.")
    found: dict[str, tuple[Constraint, ...]] = {}
    for item in entry.items():
        constraint = Constraint(item.text(), item.place, _usual_name)
        named = {n: p for n in constraint.names if (p := parameters.find(n))}
        transforms = sorted({parameter.transform for parameter in named.values()})
        if not transforms:
            nearest = suggestion(max(constraint.names, key=len, default=""), PARAMETERS)
            raise constraint.fault(f"names no parameter. {nearest}")
        if len(transforms) > 1:
            raise constraint.fault(
                f"mixes {' and '.join(transforms)}. Write one constraint for each transform."
            )
        if transforms != [CUSTOM]:
            _check_types(constraint, named)
        found[transforms[0]] = (*found.get(transforms[0], ()), constraint)
    return found


def _check_types(constraint: Constraint, named: Mapping[str, Parameter]) -> None:
    """A mistake shows now, and not in the middle of a search or as a search for nothing."""
    words = [word for p in named.values() if isinstance(p.domain, tuple) for word in p.domain]
    for string in constraint.strings:
        if string not in words:
            advice = suggestion(string, words) if words else "Write numbers without quotes."
            raise constraint.fault(f"has the unknown value {string!r:.60}. {advice}")
    samples = {name: p.domain[0] if p.domain else [0] for name, p in named.items()}
    constraint.holds(dict.fromkeys(constraint.names, 1) | samples)


def _selector(entry: DocumentNode) -> Selector:
    if not entry.is_mapping:
        if source := re.fullmatch(r"(.+\.\w+):([\d\s,\-\u2013]+)", entry.text()):
            return Selector(
                entry.place, file=source[1], lines=_lines(DocumentNode(source[2], entry.place))
            )
        return Selector(entry.place, label=entry.text())
    given = entry.fields(("label", "file", "lines", "writes"))
    if not given:
        raise entry.fault("give a label, a file, lines or an array that the region writes.")
    lines = _lines(given.pop("lines")) if "lines" in given else ()
    # An editor may store an accent apart from its letter, and Python's names never do.
    texts = {key: unicodedata.normalize("NFC", value.text()) for key, value in given.items()}
    return Selector(entry.place, lines=lines, **texts)


def _lines(entry: DocumentNode) -> tuple[range, ...]:
    spans = []
    for item in entry.items():
        for text in item.text().split(","):
            ends = re.fullmatch(r"(\d{1,9})(?:\s*[-\u2013]\s*(\d{1,9}))?", text.strip())
            spans.append(range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0))
            if not spans[-1]:
                raise item.fault(f"{text!r:.60} is not a line such as 12, or lines such as 12-20.")
    if not spans:
        raise entry.fault("the list of lines is empty.")
    return tuple(spans)
