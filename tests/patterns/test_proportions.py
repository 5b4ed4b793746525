"""A pattern knows the proportions of the shapes and strides that it won on."""

import dace
import pytest
from programs import M, N

from tuner.patterns import library
from tuner.patterns.advice import Advice
from tuner.patterns.pattern import Choice, Pattern
from tuner.patterns.setting import Proportions, Setting
from tuner.search.strategies import Knob

KNOB = Knob("tiles", ("default", "tall", "wide", "columns"), (), "tiles", {"map of rank 2": 1})


def proportions(rows, columns, strides=(M, 1)):
    sdfg = dace.SDFG("arrays")
    sdfg.add_array("small", [3, 2], dace.float64)
    sdfg.add_array("large", [N, M], dace.float64, strides=strides)
    sdfg.add_transient("scratch", [N, M, 9], dace.float64)
    return Proportions.of(sdfg, {"N": rows, "M": columns})


def setting(*form):
    return Setting(KNOB.traits, 10**6, "cpu", "this machine", proportions(*form))


FORMS = {"tall": (4096, 16), "wide": (16, 4096), "columns": (4096, 16, (1, N))}
PATTERNS = [
    Pattern(setting(*form), (Choice.of(KNOB, name, is_settled=True),), 0.5, 1.5, 120)
    for name, form in FORMS.items()
]


def test_they_are_those_of_the_largest_argument_at_any_size():
    assert proportions(64, 8) == proportions(8000, 1000) == Proportions((3, 0), (1, 0))
    assert proportions(8, 64, (1, N)) == Proportions((0, 3), (0, 1))


@pytest.mark.parametrize(
    ("form", "name"), [((900, 30), "tall"), ((30, 900), "wide"), ((900, 30, (1, N)), "columns")]
)
def test_the_winner_of_the_nearest_proportions_is_tried_first(form, name):
    first, *others = Advice(PATTERNS, setting(*form), 120).points(3)
    assert first.choose(KNOB) == name
    assert others  # Proportions this far off are not trusted, so the search goes on.


def test_a_winner_is_trusted_for_its_own_proportions():
    assert Advice(PATTERNS, setting(20, 3000), 120).own is PATTERNS[1]


def test_a_library_keeps_a_winner_for_each():
    assert len(library.merged(PATTERNS)) == 3
