"""Reading search spaces: the format, files as people save them, mistakes and limits."""

import codecs
import dataclasses
import os
import re
from pathlib import Path

import numpy as np
import pytest
from running import ROOT

from tuner import TunerError
from tuner.space import parameters
from tuner.space.constraints import Constraint
from tuner.space.loading import load_space, shipped
from tuner.space.rules import Rules
from tuner.transforms import TRANSFORMS

FIXTURE = ROOT / "tests/fixtures/space-v1.yaml"
TEXT = FIXTURE.read_text(encoding="utf-8")


def meaning(rules):
    """All that a space says, without the places where it says so."""
    return vars(rules) | {
        "constraints": {
            name: [c.text.lower() for c in each] for name, each in rules.constraints.items()
        },
        "include": [dataclasses.astuple(selector)[1:] for selector in rules.include],
        "exclude": [dataclasses.astuple(selector)[1:] for selector in rules.exclude],
    }


def load(content, name="space.yaml"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_space(name)


def test_format_1():
    assert meaning(load_space(FIXTURE)) == meaning(Rules()) | {
        "budget": 120,
        "strategy": "random",
        "seed": 7,
        "exact": False,
        "tolerances": {4: 1e-3, 8: 1e-6},
        "forbidden": set(parameters.CHOICES) - {"tile", "permute", "schedule", "launch", "custom"},
        "values": {
            "tile_i": (16, 64),
            "tile_j": (16, 64),
            "loop_order": ([1, 0], [2, 0, 1]),
            "schedule": ("sequential", "collapse"),
            "threads_x": (128,),
            "custom_Unroll": (2, "4", True),
        },
        "constraints": {
            "tile": ["tile_i * tile_j <= 1024", "tile_j <= min(n, 512)"],
            "schedule": ['schedule != "collapse"'],
        },
        "include": [
            (None, "model.py", (range(10, 21), range(31, 32)), None),
            ("time_loop", None, (), None),
        ],
        "exclude": [
            (None, "données/model.py", (range(12, 13), range(14, 16)), "flux"),
            ("halo@0.2", None, (), None),
        ],
    }


def other_keys(change):
    return re.sub(r"\b(?!custom)\w+(?=:\s)", lambda key: change(key[0]), TEXT)


SPELLINGS = {
    "byte-order mark": codecs.BOM_UTF8 + TEXT.encode(),
    "UTF-16": TEXT.encode("utf-16"),
    "CRLF": TEXT.replace("\n", "\r\n"),
    "non-breaking spaces": TEXT.replace(" ", "\N{NO-BREAK SPACE}"),
    "upper case": other_keys(str.upper).replace("random", "RANDOM").replace("tile_i", "TILE_I"),
    "hyphens": other_keys(lambda key: key.title().replace("_", "-")),
    "exponents": TEXT.replace("2m", "1.2E2").replace("[16, 64]", "[1.6e1, 64.0]"),
    "other words": TEXT.replace("2m", "1 min 60 s").replace("exact: false", "exact: No"),
    "quotes": TEXT.replace("seed: 7", "'seed': '07'"),
    "no version": TEXT.replace("format_version: 1", "---").rstrip(),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_other_spellings_mean_the_same(content):
    assert meaning(load(content, "mon éspace 1.yml")) == meaning(load_space(FIXTURE))


def test_a_mapping_is_read_like_a_file():
    given = {"Budget": "2m", "seed": None, "values": {"tile_i": np.arange(8, 17, 8), "lanes": 4}}
    text = "budget: 120\nseed: ~\nvalues: {tile_i: [8, 16], lanes: [4]}"
    assert load_space(given) == load(text) != Rules()
    with pytest.raises(TunerError, match=r"space\['values'\]\['lanes'\]\[1\]: lanes takes whole"):
        load_space({"values": {"lanes": [4, 1]}})


MISTAKES = [
    ("seed: 1\nbudjet: 5", "line 2: unknown key 'budjet'. Did you mean 'budget'?"),
    ("values:\n  lanes: 4\n  tile_ii: 8", "line 3: unknown key 'tile_ii'. Did you mean 'tile_i'?"),
    ("regions:\n  exclude:\n  - line: 3", "line 3: unknown key 'line'. Did you mean 'lines'?"),
    ("tuners: [tiles]", "line 1: unknown tuner 'tiles'. Did you mean 'tile'?"),
    ("strategy: best", "unknown strategy 'best'. Choose from"),
    ("budget: 1\nBudget: 2", "line 2: the key 'budget' is given twice"),
    ("values: {lanes: 4, LANES: 8}", "the key 'lanes' is given twice"),
    ("budget: 1:30", "'1:30' is not a time"),
    ("budget: 0", "not a time above zero"),
    ("budget: 1e999", "not a time above zero"),
    ("tolerances: {float64: '1,5e-9'}", "is not a number"),
    ("tolerances: {float64: 1}", "at least 0 and below 1"),
    ("values: {tile_i: [8.5]}", "tile_i takes whole numbers"),
    ("values: {tile_i: [1,024]}", "'024' may be the end of a number"),
    ("values: {tile_i: []}", "tile_i has no value"),
    ("values: {loop_order: [[0, 0]]}", "not an order of dimensions"),
    ("regions: {include: []}", "the list is empty"),
    ("regions: {exclude: [{lines: 9-3}]}", "'9-3' is not a line"),
    ("format_version: 2\nnew_key: 1", "has format 2, and this release reads up to 1"),
    ("- budget", "expected lines of the form 'key: value', not a list"),
    ("# nothing", "is empty"),
    ("seed: 1\nvalues:\n  tile_i: [8, 1", "line 3: not valid YAML"),
    ("regions:\n  exclude:", "Is the file cut off?"),
    ("constraints:\n  - tile_i * tile_j", "line 2: the constraint 'tile_i * tile_j' compares no"),
    ("values:\n\tlanes: 4", "line 2: not valid YAML"),
    ("seed: 1\n---\nseed: 2", "line 2: not valid YAML: expected a single document"),
    ("constraints: tile_i <= lanes", "mixes simd_reductions and tile"),
    ("constraints: tile_x <= 4", "names no parameter. Did you mean"),
    ("constraints: schedule < 4", "mixes types"),
    ("constraints: schedule == 'paralel'", "unknown value 'paralel'. Did you mean 'parallel'?"),
    ("constraints: tile_i == '8'", "Write numbers without quotes"),
    ("# é\nseed: 1".encode("cp1252"), "Save it as UTF-8"),
    (b"\x80\x04\x95\x00", "is not text"),
]
LIMITS = [
    ("#" * 300_000, "larger than 256 KiB"),
    ("values: " + "[" * 100_000, "nested at most 16 levels"),
    ("values: &loop {custom: [*loop]}", "nested at most 16 levels"),
    (f"values: {{lanes: [&a 4{', *a' * 201}]}}", "at most 200 aliases"),
    (
        "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12)),
        "at most 20,000 entries, with aliases written out",
    ),
    (
        f"values: {{tile_i: &a {list(range(30))}, tile_j: *a, tile_k: *a}}",
        "27,000 combinations, and the limit is 10,000",
    ),
    ("constraints:\n" + "- lanes < 9\n" * 101, "at most 100 constraints"),
    (f"constraints: {'lanes + ' * 60}1 < 9", "longer than 400 characters"),
]


@pytest.mark.parametrize(
    ("content", "message"), MISTAKES + LIMITS, ids=[message for _, message in MISTAKES + LIMITS]
)
def test_a_short_message_names_the_file_and_the_cause(content, message):
    with pytest.raises(TunerError, match=rf"^space\.yaml.*{re.escape(message)}") as caught:
        load(content)
    assert len(str(caught.value)) < 300


def test_what_is_no_space():
    os.mkdir("folder")
    for space, message in [
        ("quik", "Did you mean 'quick'?"),
        ("missing.yaml", "No such file"),
        ("folder", "Cannot read the space folder"),
        (3, "must be a name, a YAML file or a mapping"),
    ]:
        with pytest.raises(TunerError, match=re.escape(message)):
            load_space(space)


@pytest.mark.parametrize(
    "content",
    [
        "seed: !!python/object/apply:os.mkdir [ran]",
        "constraints: __import__('os').mkdir('ran') == lanes",
        "constraints: open('ran', 'w') != lanes",
        "constraints: lanes.real < 4",
        "constraints:\n- 0 < min([lanes for lanes in [1]])",
    ],
)
def test_a_space_runs_no_code(content):
    with pytest.raises(TunerError, match=r"holds plain values|may hold only"):
        load(content)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4 <= a * b < 1e2 and not a == b", True),
        ("a < b < 8", False),
        ("b % a == 1 or -a // 3 == -2", True),
        ("max(a, b) / abs(a - b) == 2 ** 1", True),
        ("a in [2, 4] and order[-1] not in (1, 2)", True),
        ("a / (b - 8) > 0", False),
        ("missing > 0", False),
        ("9 ** 9 ** 9 ** 9 > a", False),
    ],
)
def test_constraints(text, expected):
    assert Constraint(text, "here").holds({"a": 4, "b": 8, "order": [1, 0]}) is expected


def test_the_spaces_that_ship_load_by_name():
    budgets = {name: load_space(name.upper()).budget for name in shipped()}
    assert budgets == {"quick": 30, "thorough": 1800, "cpu-stencils": 300, "gpu-stencils": 600}


def test_the_manual_has_every_name_and_its_examples_load():
    manual = (ROOT / "docs/spaces.md").read_text()
    names = [*parameters.CHOICES, *parameters.PARAMETERS, *shipped()]
    assert not [name for name in names if f"`{name}`" not in manual]
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert examples and not any(load(example).is_open for example in examples)
    assert set(parameters.CHOICES) - TRANSFORMS.keys() == {"specialize", "custom"}
    assert {each.transform for each in parameters.PARAMETERS.values()} <= set(parameters.CHOICES)


def test_an_accent_in_a_name_may_be_stored_apart_from_its_letter():
    (selector,) = load_space({"regions": {"exclude": [{"writes": "flu\u0308x"}]}}).exclude
    assert selector.writes == "fl\u00fcx"
