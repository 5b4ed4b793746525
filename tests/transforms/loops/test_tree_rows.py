"""Short rows become one long one, and divided counters become two loops."""

import re

import dace
import numpy as np
import pytest
from jitting import differences
from trees import SIZES, M, N, assert_matches_python, lines, printed, rewritten, tree

from tuner import Illegal, dace_quirks
from tuner.api.parsing import parse_for_all
from tuner.ir.printing import show
from tuner.ir.tree import Program
from tuner.search.strategies import Point
from tuner.stages.stages import Space

f64 = dace.float64


@dace.program
def smoothed(a: f64[N, 3], b: f64[N, 3]):
    for i in range(1, N):
        for j in range(3):
            b[i, j] = a[i, j] + b[i - 1, j]


def test_short_rows_become_one_in_the_same_order():
    assert rewritten(smoothed, ["flatten", [], ["a", "b"]], ["collapse", [0]]) == lines("""
        for j in 3:3 * N:
            b[j] = a[j] + b[j - 3]
    """)


@dace.program
def weighted(a: f64[N, 3], w: f64[N]):
    for i in range(N):
        for j in range(3):
            a[i, j] = a[i, j] + w[i]


@dace.program
def partial(a: f64[N, 3]):
    for i in range(N):
        for j in range(2):
            a[i, j] = 1


@dace.program
def counted(a: f64[N, 3]):
    for i in range(N):
        for j in range(3):
            a[i, j] = j


@pytest.mark.parametrize("program", [weighted, partial, counted])
def test_a_body_that_tells_rows_from_columns_keeps_both_loops(program):
    assert "a[3 * i + j]" in rewritten(program, ["flatten", [], ["a"]])
    with pytest.raises(Illegal, match="where it left off"):
        tree(program, ["flatten", [], ["a"]], ["collapse", [0]])


def test_rows_with_gaps_or_of_any_length_are_not_joined():
    @dace.program
    def padded(a: dace.data.Array(f64, [N, 3], strides=[4, 1]), b: f64[N, M]):
        a[:] = 1
        b[:] = 1

    for name, words in (("a", "do not follow"), ("b", "no constant length")):
        with pytest.raises(Illegal, match=words):
            tree(padded, ["flatten", [], [name]])


def first_candidate(function, *arguments):
    """Its tree, once it has matched Python."""
    given = dict(zip(function.__code__.co_varnames, arguments, strict=False))
    with dace_quirks.quiet():
        sdfg, _ = parse_for_all(function, [given])
        draft = Space(sdfg, None, {}, exact=False).build(Point())
    assert not differences(draft.sdfg(**given), function(*arguments))
    (made,) = (each.own_tree for each in draft.history if isinstance(each.own_tree, Program))
    return show(made.body)


def field(*shape):
    return np.random.default_rng(0).random(shape)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.repeat(a, 4, axis=2) * 2,
        lambda a: a.ravel() * 2,
        lambda a: a.ravel()[:-5] * 2,
        lambda a: a.ravel()[34:] * 2,
    ],
)
def test_a_reshape_leaves_no_division_in_its_main_loop(function):
    def named(a):
        return function(a)

    main = first_candidate(named, field(6, 2, 17)).splitlines()
    assert " / " not in next(line for line in main if "__return[" in line)


def test_a_loop_that_starts_within_a_row_keeps_its_division():
    def shifted(a):
        return a.ravel()[5:] * 2

    assert " / 17" in first_candidate(shifted, field(6, 17))
    with pytest.raises(Illegal, match="nothing divides"):
        printed(smoothed, ["unravel", [0]])


def test_the_first_candidate_joins_the_colours_of_an_image():
    def edges(image):
        steps = abs(image[:, 1:] - image[:, :-1])
        return steps / steps.max()

    text = first_candidate(edges, field(9, 40, 3))
    assert "in 0:117" in text and "in 0:3:" not in text


def test_one_component_is_filled_along_its_rows():
    def filled(x, z):
        z[:, :, 0] = x[:, None]
        return x

    outer, inner = (
        line for line in first_candidate(filled, field(20), field(20, 30, 3)).splitlines()[:2]
    )
    assert "0:20" in outer and "0:30" in inner


def test_the_components_of_a_force_become_scalars():
    @dace.program
    def pull(x: dace.float64[N, 3], force: dace.float64[N, 3]):
        for i in range(N):
            for j in range(N):
                gap = x[j] - x[i]
                force[i] += gap / (1 + np.dot(gap, gap))

    draft = Space(pull.to_sdfg(), None, {"N": 500}, exact=False).build(Point())
    assert "scalarise" in str(draft.steps) and "gap[" not in show(draft.tree.body)
    assert_matches_python(pull, draft.sdfg.compile(), SIZES)


def test_only_the_recurrence_of_a_block_of_columns_crosses_their_rows():
    @dace.program
    def heating(tau: dace.float64[N, M], flux: dace.float64[N, M], heat: dace.float64[N, M]):
        for i in range(N):
            for k in range(1, M):
                flux[i, k] = flux[i, k - 1] / (2 + tau[i, k])
            heat[i, :-1] = flux[i, 1:] - flux[i, :-1]

    draft = Space(heating.to_sdfg(), None, {"N": 5000, "M": 60}, exact=False).build(Point())
    text = show(draft.tree.body)
    assert re.search(r"for \w+ in 0:8:\n +flux\[", text)
    assert re.search(r"simd for \w+ in 0:M - 1:\n +heat\[", text)
    assert_matches_python(heating, draft.sdfg.compile(), SIZES)


def test_the_cells_of_one_colour_are_independent():
    @dace.program
    def red_black(u: dace.float64[N, M]):
        for colour in range(2):
            for i in range(1, N - 1):
                for j in range(1, M - 1):
                    if (i + j) % 2 == colour:
                        u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])

    assert "parallel for" in rewritten(red_black, ["parallelise", [0, 0, 0], 0])
