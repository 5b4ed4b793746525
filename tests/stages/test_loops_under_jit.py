"""Loops as people write them for Numba: their first candidates, which must mean the same."""

import numpy as np
import pytest
from jitting import agree, skip_the_search

import tuner
from tuner.dispatch import compiling
from tuner.ir.embedding import printed_tree

pytestmark = pytest.mark.slow
LONG = 120_000


@pytest.fixture(autouse=True)
def trees(monkeypatch):
    """The printed tree of each function that the test has compiled."""
    skip_the_search(monkeypatch, on_the_tree=True)
    found, first = [], compiling.tune

    def noting(*arguments, **options):
        result = first(*arguments, **options)
        nodes = result.sdfg.all_nodes_recursive()
        found.append("\n".join(line for node, _ in nodes for line in printed_tree(node)))
        return result

    monkeypatch.setattr(compiling, "tune", noting)
    return found


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def usual_version(tree):
    """What follows the test of the subscripts."""
    return tree.partition("if tuner_runtime::likely")[2].partition("\n")[2].partition("\nelse:")[0]


def sparse_steps(starts, columns, values, x):
    y = np.zeros(len(x))
    for _ in range(2):
        for i in range(len(x)):
            for j in range(starts[i], starts[i + 1]):
                y[i] += values[j] * x[columns[j]]
    return y


def test_compressed_rows_are_checked_once_for_all_steps(trees, rng):
    starts = np.concatenate([[0], rng.integers(0, 6, 9000).cumsum()]).astype(np.int32)
    columns = rng.integers(0, 9000, starts[-1]).astype(np.int32)
    values, x = rng.random(starts[-1]), rng.random(9000)
    calls = [(starts, columns, values, x), (starts, columns - 9000, values, x)]
    calls += [(starts - starts[-1], columns, values, x), (0 * starts, columns, values, x)]
    fast = agree(sparse_steps, *calls)
    assert "x_[columns_[" in (usual := usual_version(trees[0]))
    assert "uint64" not in usual
    assert "checked" not in usual
    for table, place, entry in ((columns, -1, 9000), (columns, 0, -9001), (starts, -1, 2**31 - 1)):
        kept, table[place] = table[place], min(entry, len(values) + 1)
        with pytest.raises(IndexError):
            fast(starts, columns, values, x)
        table[place] = kept


def with_skips(x, neighbours):
    out = np.zeros(len(x))
    for i in range(len(x)):
        for k in range(neighbours.shape[1]):
            if neighbours[i, k] >= 0:
                out[i] += x[neighbours[i, k] * 2]
    return out


def test_a_skip_value_needs_no_check_and_a_huge_entry_is_still_noticed(trees, rng):
    x, neighbours = rng.random(500), rng.integers(-1, 250, (500, 4))
    fast = agree(with_skips, (x, neighbours), (x, np.full((500, 4), -1)))
    assert "x_[2 * neighbours_[" in usual_version(trees[0])
    neighbours[7, 1] = 2**61
    with pytest.raises((IndexError, OverflowError)):
        fast(x, neighbours)


def follow(successors, start, steps):
    total = 0
    for _ in range(steps):
        start = successors[start]
        total += start
    return total


def test_a_subscript_that_cannot_be_foreseen_is_checked_by_a_branch(trees, rng):
    successors = rng.integers(-50, 50, 50)
    fast = agree(follow, (successors, 3, 400), (successors, -50, 400))
    assert "successors_[tuner_runtime::checked(" in trees[0]
    for start in (50, -51, -(2**63)):
        with pytest.raises(IndexError):
            fast(successors, start, 400)


def distances(x, out):
    k = 0
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            out[k] = abs(x[i] - x[j])
            k += 1
    return k


def test_pairs_in_a_packed_list_get_threads_and_lanes(trees, rng):
    calls = ((rng.random(n), np.zeros(n * (n - 1) // 2 + 1)) for n in (600, 1, 2, 601))
    fast = agree(distances, *calls)
    assert "parallel for" in usual_version(trees[0])
    assert "simd for j" in usual_version(trees[0])
    with pytest.raises(IndexError):
        fast(rng.random(600), np.zeros(600 * 599 // 2 - 1))


def area(x, y):
    total, j = 0.0, len(x) - 1
    for i in range(len(x)):
        total += (x[j] + x[i]) * (y[j] - y[i])
        j = i
    return total, j


def test_the_corner_before_is_the_neighbour_in_memory(trees, rng):
    agree(area, *((rng.random(n), rng.random(n)) for n in (1000, 1, 2)))
    assert "simd for" in usual_version(trees[0])


def relax(u, v, tolerance):
    has_changed = False
    for i in range(1, len(u) - 1):
        v[i] = 0.5 * (u[i - 1] + u[i + 1])
        if abs(v[i] - u[i]) > tolerance:
            has_changed = True
    return has_changed


def test_a_flag_leaves_its_loop_the_threads(trees, rng):
    agree(relax, *((rng.random(LONG), np.zeros(LONG), limit) for limit in (0.9, 2.0)))
    assert "parallel for" in trees[0]


def first_above(x, limit, stop):
    for i in range(stop):
        if x[i] > limit:
            return i
    return -1


def test_a_search_passes_over_blocks_and_finds_the_first_hit(trees):
    x = np.arange(2000.0)
    limits = (1500.5, -1.0, 126.5, 127.5, 128.5, 1998.5, 2000.0, np.nan)
    agree(first_above, *((x, limit, 2000) for limit in limits), (x, 900.0, 128))
    assert "simd for ahead" in trees[0]


def damped_totals(x):
    out, total = np.empty(len(x)), 0.0
    for i in range(len(x)):
        row = 0.0
        for j in range(x.shape[1]):
            row += x[i, j] ** 2
        total = 0.9 * total + row
        out[i] = total
    return out


def test_the_work_before_a_running_total_gets_threads(trees, rng):
    agree(damped_totals, (rng.random((900, 200)),), (rng.random((1, 3)),))
    assert "parallel for" in trees[0]


def diagonal_sums(a, b):
    for i in range(1, a.shape[0]):
        for j in range(1, a.shape[1]):
            a[i, j] = a[i - 1, j - 1] + b[i, j]


def test_a_recurrence_along_diagonals_keeps_its_rows_innermost(trees, rng):
    agree(diagonal_sums, (rng.random((300, 400)), rng.random((300, 400))))
    assert "simd for j" in trees[0]


def in_threes(x, first):
    i = first
    while i + 3 <= len(x):
        x[i] += x[i + 1] * x[i + 2]
        i += 3
    k = i
    while k > 1:
        k = k - 2
        x[0] += 0.001 * k
    else:
        x[0] += 1
    return i, k


def test_a_while_that_only_counts_is_a_for(trees, rng):
    agree(in_threes, *((rng.random(n), first) for n, first in ((900, 0), (901, 2), (7, 7), (2, 0))))
    assert "while" not in trees[0]


def to_a_fraction(x, end):
    i = 0
    while i < end:
        x[i] += 1
        i += 1
    return i


def with_a_moving_end(x, end):
    i = 0
    while i < end:
        end -= x[i] > 0.5
        i += 1
    return i


def with_a_second_step(x, end):
    i = 0
    while i < end:
        if x[i] > 0.5:
            i += 2
        i += 1
    return i


@pytest.mark.parametrize(
    ("function", "end"), [(to_a_fraction, 40.5), (with_a_moving_end, 40), (with_a_second_step, 40)]
)
def test_any_other_while_stays_one(trees, rng, function, end):
    x = rng.random(50)
    assert tuner.jit(function)(x.copy(), end) == function(x.copy(), end)
    assert "while" in trees[0]


def until_the_end(x, limit):
    i, total = 0, 0.0
    while i < limit:
        total += x[int(total)] + 1
        i += 1
    return total


def test_a_while_with_a_far_limit_ends_at_its_first_error(trees, rng):
    fast = agree(until_the_end, (rng.random(100), 20))
    assert "while" in trees[0]
    with pytest.raises(IndexError):
        fast(rng.random(100), 10**15)


def as_good_as_for_ever(x):
    i, total = 0, x.sum()
    if total > 1:
        while i < 1_000_000_000_000_000:
            total += x[int(total)] + 1
            i += 1
    return total


def test_a_far_limit_may_be_a_constant(trees):
    fast = agree(as_good_as_for_ever, (np.zeros(100),))
    assert "while" in trees[0]
    with pytest.raises(IndexError):
        fast(np.full(100, 0.5))


def in_narrow_steps(x, out, k, step):
    for i in range(len(out)):
        if k >= 0:  # noqa: SIM102
            if k < len(x):
                out[i] = x[k]
        k += step


def behind_a_narrow_sum(x, out, k, step):
    for i in range(len(out)):
        at = k[i] + step + step
        if at >= 0:  # noqa: SIM102
            if at < len(x):
                out[i] = x[at]


def test_a_number_of_32_bits_wraps_around_as_in_numpy(rng):
    x, first = rng.random(100), np.full(100, 7, np.int32)
    for function, k in ((in_narrow_steps, first[0]), (behind_a_narrow_sum, first)):
        agree(function, *((x, np.zeros(100), k, np.int32(s)) for s in (1, 2**30, -(2**31))))


def scaled_entries(x, entries, scale):
    total = 0.0
    for i in range(len(entries)):
        total += x[entries[i] * scale]
    return total


def test_a_product_that_overflows_into_the_array_does_not_pass_the_test(trees, rng):
    x, entries = rng.random(100), np.arange(49)
    fast = agree(scaled_entries, (x, entries, 2))
    assert "checked" not in usual_version(trees[0])
    with pytest.raises((IndexError, OverflowError)):
        fast(x, entries, 2**64 // 48 + 1)


def triangular(n):
    total = 0
    for i in range(n):
        total += i
    return total


def test_a_closed_form_overflows_only_where_the_sum_does(trees):
    n = 4_000_000_001
    assert agree(triangular, (1000,))(n) == n * (n - 1) // 2
    assert "for" not in trees[0]
