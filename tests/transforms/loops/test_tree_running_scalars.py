"""Counters, earlier values and flags no longer keep the iterations of a loop in order."""

import dace
import pytest
from tree_calls import difference, interpreted
from tree_reader import read_tree
from trees import N, lines, rewritten

from tuner.errors import Illegal
from tuner.ir.printing import show
from tuner.transforms.tree_steps import run_step

f64 = dace.float64
CLOSED, TIDIED = ["closed_forms", []], ["normalise", []]


def after(text, *steps):
    """The printed tree, once it has given the original's results."""
    original = read_tree(lines(text))
    program = run_step(original, *TIDIED)
    for step in steps:
        program = run_step(program, *step)
    assert difference(interpreted(original), program) is None
    return show(program.body)


@dace.program
def rises(a: f64[N], b: f64[N]):
    before = 0.0
    for i in range(N):
        b[i] = a[i] - before
        before = a[i]


@pytest.mark.slow
def test_the_value_of_the_iteration_before_is_loaded_again():
    assert rewritten(rises, CLOSED, TIDIED, ["vectorise", [2]]) == lines("""
        local before
        before = 0.0
        for i in 0:min(1, N):
            b[i] = a[i] - before
            before = a[i]
        simd for i in 1:N:
            b[i] = a[i] - a[i - 1]
    """)


def test_a_counter_that_both_branches_advance_follows_from_the_loop():
    text = """
        m = 0
        for i in range(N):
            if a[0, i] > 1:
                b[0, m] = a[0, i]
                m += 1
            else:
                m += 1
                b[0, m - 1] = 0.5
    """
    assert after(text, CLOSED, TIDIED) == lines("""
        for i in 0:N:
            b[0, i] = (a[0, i] > 1) ? a[0, i] : 0.5
    """)


def test_a_counter_keeps_its_last_value_also_after_an_empty_loop():
    text = """
        m = 3
        for i in range(2, N):
            for j in range(i, M):
                m += 2
                b[i, 0] += 0.1 * m
        for i in range(N):
            c[i, 0] = 0.1 * m
    """
    assert "m += int64(2)" not in after(text, CLOSED)


PACKED = """
    if N > 5:
        m = 0
        for i in range(3):
            for j in range(i, 3):
                b[0, m] = a[i, j]
                m += 1
            m += {gap}
"""


def test_the_rows_of_a_packed_triangle_go_to_threads_unless_they_overlap():
    steps = CLOSED, TIDIED, ["parallelise", [0, 0, 0], -1]
    assert "parallel for" in after(PACKED.format(gap=0), *steps)
    with pytest.raises(Illegal, match="an earlier one's b"):
        after(PACKED.format(gap=-1), *steps)


@pytest.mark.parametrize(
    "body",
    [
        "if a[0, i] > 1: m += 1",
        "m += idx[i]",
        "m = m + m",
        "s += 0.1",
        "s = b[0, i]",
        "if a[0, i] > 1: s = a[1 % N, i]",
    ],
)
def test_a_scalar_that_needs_the_earlier_iterations_stays(body):
    text = f"m = 1\ns = 0.5\nfor i in range(N):\n    b[0, i] += s * m\n    {body}"
    with pytest.raises(Illegal, match="no loop hands on"):
        after(text, CLOSED)


NOTING = """
    s = 0.5
    for i in range(N):
        b[0, i] = {stored}
        if a[0, i] > 1:
            s = {noted}
    for i in range(N):
        c[0, i] = s
"""


def test_the_last_hit_is_found_by_a_reduction():
    text = NOTING.format(stored="0.5", noted="a[i, 0]")
    assert after(text, ["last_writes", [1]]) == lines("""
        local s, last
        s = 0.5
        last = - 1
        for i in 0:N:
            b[0, i] = 0.5
            if a[0, i] > 1:
                last max= i
        if last >= 0:
            s = a[last, 0]
        for i_1 in 0:N:
            c[0, i_1] = s
    """)


@pytest.mark.parametrize(("stored", "noted"), [("s", "1.0"), ("0.5", "b[0, 0]")])
def test_a_flag_stays_if_the_loop_reads_it_or_changes_its_value(stored, noted):
    with pytest.raises(Illegal, match="overwrites no element"):
        after(NOTING.format(stored=stored, noted=noted), ["last_writes", [1]])


def test_a_long_chain_of_earlier_values_is_not_computed_again():
    text = "r = 0.5\ns = 0.5\nfor i in range(N):\n    b[0, i] = r\n    r = {0}\n    s = {1}"
    cheap, dear = (" + ".join([f"0.1 * {name}"] * 9) for name in ("s", "a[0, i]"))
    assert "i - 2" in after(text.format(cheap, "a[0, i]"), CLOSED)
    with pytest.raises(Illegal, match="no loop hands on"):
        after(text.format(cheap, dear), CLOSED)


def test_a_search_reads_nothing_past_its_array_where_the_end_of_its_range_overflows():
    text = """
        m = 0
        stop = False
        while not stop and m < M:
            if a[0, 2 * m] > 0:
                stop = True
            if not stop:
                m += 1
        b[0, 0] = m
    """
    program = run_step(read_tree(lines(text)), "skip_ahead", [], 4)
    assert "tuner_runtime::fits(M, 60)" in show(program.body)
