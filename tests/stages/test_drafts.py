"""What a draft remembers of the transforms that were attempted on it."""

import dace
import pytest
from dace.sdfg.graph import NodeNotFoundError
from dace.sdfg.validation import InvalidSDFGError
from programs import N, f64

from tuner.errors import describe
from tuner.search.strategies import Point
from tuner.stages.draft import Draft


@dace.program
def double(a: f64[N, N]):
    for i, j in dace.map[0:N, 0:N]:
        a[i, j] *= 2


def attempting(*steps):
    def stage(editor):
        for transform, config in steps:
            editor.attempt(transform, editor.regions("map")[0], config)

    return stage


def test_a_crash_is_kept_and_the_stage_goes_on_without_it(no_transform_crashes):
    start = Draft(double.to_sdfg())
    steps = ("tile", None), ("tile", [4]), ("permute", [1, 0])
    first = start.through("first", attempting(*steps), Point())
    second = first.through("second", attempting(("block", 7)), Point())
    last = second.through("last", attempting(("tile", [4, 4])), Point())

    assert second is first and not start.crashes
    assert [step.transform for step in last.steps] == ["permute", "tile"]
    assert [crash.transform for crash in last.crashes] == ["tile", "block"]
    assert last.crashes[0].source.startswith("test_drafts.py:")
    assert last.crashes[0].reason.startswith("TypeError: ")
    # Without this, the test would fail like any other in which a transform crashes.
    assert len(no_transform_crashes) == 2
    no_transform_crashes.clear()


def test_an_error_that_cannot_find_its_place_still_gives_its_message():
    error = InvalidSDFGError("two blocks have one name", dace.SDFG("empty"), 3)
    with pytest.raises(NodeNotFoundError):
        str(error)
    assert describe(error) == "InvalidSDFGError: two blocks have one name"
