"""Each transform is one record, from which all else about it follows."""

import importlib
import pkgutil

import tuner.transforms
from tuner.apply.guard import ALL_TRANSFORMS
from tuner.space.parameters import CHOICES, CUSTOM, PARAMETERS
from tuner.transforms import TRANSFORMS
from tuner.transforms.transform import Transform


def test_every_record_is_listed_under_a_name_of_its_own():
    modules = pkgutil.walk_packages(tuner.transforms.__path__, "tuner.transforms.")
    records = {
        value
        for module in modules
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, Transform)
    }
    assert records == set(TRANSFORMS.values())


def test_spaces_know_what_the_records_say():
    records = ALL_TRANSFORMS.values()
    assert set(CHOICES) == {record.name for record in records if record.selectable} | {CUSTOM}
    owners = [(name, record.name) for record in records for name in record.parameters]
    assert owners == [(name, parameter.transform) for name, parameter in PARAMETERS.items()]
