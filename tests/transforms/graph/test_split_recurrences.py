"""Slow work that leaves a loop, and work that must stay in it."""

import copy

import dace
import numpy as np
import pytest
from programs import M, N, f64, regions
from running import assert_same, random_inputs

from tuner import Illegal, TransformTuner
from tuner.transforms import TRANSFORMS
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.model import Nest, descend
from tuner.transforms.graph.prices import price

pytestmark = pytest.mark.slow

SIZES = [{"N": 7, "M": 70}, {"N": 1, "M": 1}, {"N": 5, "M": 2}, {"N": 3, "M": 3}]


def with_loop_inside(program):
    original = program.to_sdfg()
    sdfg = copy.deepcopy(original)
    TRANSFORMS["loop_into_maps"](regions(sdfg, "loop")[0], 1)
    return original, sdfg


def prices(sdfg):
    """Of the inner maps and loops, in their order."""
    region = regions(sdfg, "map")[0]
    nest = lift(region.state, loops=True).nest(region.map_entry)
    return [(item.form, price(item)) for item in list(descend(nest))[1:] if isinstance(item, Nest)]


@dace.program
def upwards(a: f64[N, M], x: f64[N, M]):
    for k in range(2, M):
        through = np.exp(-a[:, k] * a[:, k - 2])
        x[:, k] = x[:, k - 1] * through + np.sqrt(x[:, k - 2]) * (1.0 - through)


@dace.program
def downwards(a: f64[N, M], x: f64[N, M]):
    for k in range(M - 2, -1, -1):
        x[:, k] = x[:, k + 1] + np.log(a[:, M - 1 - k] / a[:, k]) * np.float64(k)


@pytest.mark.parametrize(
    ("program", "expected"),
    [(upwards, [("map", 30), ("up", 8)]), (downwards, [("map", 35), ("down", 0)])],
)
def test_only_independent_work_leaves_the_loop(program, expected):
    original, sdfg = with_loop_inside(program)
    TRANSFORMS["split_recurrences"](regions(sdfg, "map")[0], None)
    assert prices(sdfg) == expected
    assert_same(original, sdfg, *(random_inputs(original, **sizes) for sizes in SIZES))


@dace.program
def changes_its_input(a: f64[N, M], x: f64[N, M]):
    for k in range(1, M - 1):
        x[:, k] = x[:, k - 1] + np.exp(-a[:, k])
        a[:, k + 1] = x[:, k]


@dace.program
def cheap(a: f64[N, M], x: f64[N, M]):
    for k in range(1, M):
        x[:, k] = x[:, k - 1] + 2.0 * a[:, k]


@dace.program
def strided(a: f64[N, M], x: f64[N, M]):
    for k in range(2, M, 2):
        x[:, k] = x[:, k - 2] + np.exp(a[:, k])


@pytest.mark.parametrize("program", [changes_its_input, cheap, strided])
def test_other_loops_are_refused(program):
    _, sdfg = with_loop_inside(program)
    with pytest.raises(Illegal, match="no loop in the map"):
        TRANSFORMS["split_recurrences"](regions(sdfg, "map")[0], None)


@dace.program
def longer_than_its_input(a: f64[N, M], x: f64[N, 4 * M]):
    for i in dace.map[0:N]:
        for k in range(1, 4 * M):
            x[i, k] = 0.5 * x[i, k - 1] + np.exp(-a[i, k // 4])


@dace.program
def flattened(a: f64[N * M], x: f64[N * M]):
    for i in dace.map[0:N]:
        for k in range(3, M):
            x[i * M + k] = 0.5 * x[i * M + k - 1] + np.exp(-a[i * M + k])


@pytest.mark.parametrize(("program", "length"), [(longer_than_its_input, 279), (flattened, 67)])
def test_the_buffer_is_as_long_as_the_loop(program, length):
    original = program.to_sdfg()
    sdfg = copy.deepcopy(original)
    TRANSFORMS["split_recurrences"](regions(sdfg, "map")[0], None)
    sizes = [
        dace.symbolic.evaluate(d.total_size, SIZES[0]) for d in sdfg.arrays.values() if d.transient
    ]
    assert max(sizes) == length
    loaded = dace.SDFG.from_json(sdfg.to_json())
    assert_same(original, loaded, *(random_inputs(original, **each) for each in SIZES))


def test_it_works_as_a_tuner_of_its_own():
    _, sdfg = with_loop_inside(upwards)
    report = TransformTuner(sdfg, {"N": 20, "M": 30}, transform="split_recurrences").optimize(2)
    tried = [c for cutout in report.data["cutouts"] for c in cutout["candidates"][1:]]
    assert [candidate["status"] for candidate in tried] == ["ok"]
