"""What the stages expect to be best. With few candidates, this is all that a search tries."""

import dace
import numpy as np
import pytest
import workloads
from programs import M, N, f64
from running import assert_same, random_inputs

from tuner.apply.guard import with_constant_sizes
from tuner.search.strategies import ROUTE, Point
from tuner.stages.stages import GRAPH, Space

pytestmark = pytest.mark.slow


def first(program, **sizes):
    """The first candidate at these sizes, and its answers by kind of knob."""
    original, point = program.to_sdfg(), Point({ROUTE: GRAPH})
    draft = Space(original, with_constant_sizes(original, sizes), sizes, exact=False).build(point)
    assert draft.steps
    assert_same(original, draft.sdfg, random_inputs(original, **sizes))
    return draft, {knob.kind: answer for knob, answer in point.answers.items()}


@dace.program
def slow_flux(a: f64[N, M], b: f64[N, M]):
    flux = np.exp(a[1:] - a[:-1])
    b[1:-1] = flux[1:] - flux[:-1]


@dace.program
def cheap_flux(a: f64[N, M], b: f64[N, M]):
    flux = a[1:] * a[:-1]
    b[1:-1] = flux[1:] - flux[:-1]


@dace.program
def slow_but_in_one_place(a: f64[N, M], b: f64[N, M]):
    value = np.exp(a)
    b[:] = (value + 1.0) * (value - 2.0)


@pytest.mark.parametrize(
    ("program", "policy"),
    [(slow_flux, "once"), (cheap_flux, "same rank"), (slow_but_in_one_place, "same rank")],
)
def test_a_value_is_stored_only_if_slow_work_would_be_repeated(program, policy):
    assert first(program, N=20, M=30)[1]["recompute"] == policy


@dace.program
def in_place(u: f64[N, M]):
    change = u[1:-1] * (u[2:] - u[1:-1]) + u[:-2] * (u[:-2] + u[2:])
    u[1:-1] -= 0.1 * change


def test_an_update_in_place_stores_one_array():
    draft, _ = first(in_place, N=20, M=30)
    arrays = [desc for _, _, desc in draft.sdfg.arrays_recursive() if desc.transient]
    assert sum(desc.total_size != 1 for desc in arrays) == 1


def test_few_columns_that_lie_far_apart_are_solved_together(monkeypatch):
    monkeypatch.setattr("tuner.measure.machine.threads", lambda: 2)
    assert first(workloads.column_solver, NI=32, NJ=24, NK=10)[1]["block"] == (0, 2)
