"""A compiled plain function gives what Python gives. Builds are slow, so each holds many cases."""

import copy
import math

import dace
import numpy as np
import pytest

import tuner
from tuner.api import parsing
from tuner.apply.checked import check_calls

N = dace.symbol("N", dace.int64)
NAN, INF = np.nan, np.inf
rng = np.random.default_rng(0)


def agree(function, *calls, **sizes):
    """Parses for the first call, and compares arguments, results and types in each."""
    sdfg, _ = parsing.parse(function, calls[0])
    compiled = sdfg.compile()
    for call in calls:
        ours, theirs = copy.deepcopy(calls[0] | call), copy.deepcopy(calls[0] | call)
        with np.errstate(all="ignore"):
            expected = function(**theirs)
        got = compiled(**ours, **sizes)
        if not isinstance(expected, tuple):
            got, expected = ((), ()) if expected is None else ((got,), (expected,))
        pairs = dict(enumerate(zip(got, expected, strict=True)))
        pairs |= {n: (ours[n], theirs[n]) for n in ours if isinstance(ours[n], np.ndarray)}
        wrong = {
            name: (have, want)
            for name, (have, want) in pairs.items()
            if not same(have, np.atleast_1d(want))
        }
        assert not wrong, wrong


def same(have, want):
    if (have.dtype, have.shape) != (want.dtype, want.shape):
        return False
    tolerance = {"float32": 1e-6, "float64": 1e-12}.get(want.dtype.name, 0)
    return np.allclose(have, want, rtol=tolerance, atol=0, equal_nan=True)


@pytest.mark.slow
def test_reductions_widen_small_types():
    def totals(pixels, flags, counts):
        return (
            np.sum(pixels, axis=0),
            pixels.sum(),
            np.sum(flags),
            np.mean(pixels),
            flags.mean(),
            counts.mean(axis=1),
            counts.sum(1),
            np.prod(counts, axis=-1, keepdims=True),
            np.cumsum(pixels, axis=1),
            counts.cumsum(),
            np.any(counts),
            np.add.reduce(pixels),
            counts @ np.transpose(pixels * 0.5),
        )

    pixels = rng.integers(200, 256, (3, 4), np.uint8)
    agree(totals, {"pixels": pixels, "flags": pixels > 220, "counts": pixels.astype(np.int32)})


@pytest.mark.slow
def test_operators_follow_numpys_types():
    def mixed(small, whole, single, flags, weight):
        return (
            small * whole,
            flags * whole,
            flags * flags,
            whole**2,
            whole // 4,
            whole % -4,
            whole // (whole - 3),
            -small,
            np.invert(flags),
            small + 200,
            single * weight,
            single * (1 / 3),
            single // 0.25,
            single == 0.1,
            single > weight,
            np.where(flags, single, 0.0),
            np.where(flags, 1, 0.5),
            np.maximum(single, weight),
            math.sqrt(whole[3]),
            whole[1] or whole[2],
        )

    agree(
        mixed,
        {
            "small": np.array([1, 100, 200, 255], np.uint8),
            "whole": np.array([-7, 0, 3, 90], np.int32),
            "single": np.array([0.1, -0.7, 2.5, 3], np.float32),
            "flags": np.array([True, False, True, True]),
            "weight": 0.1,
        },
    )


@pytest.mark.slow
def test_rounding_and_remainders():
    def rounding(x, k, out):
        for i in range(6):
            out[i] = (i - 3) // 2 + 10 * ((i - 3) % 4) + i / (i + 1)
        k %= 4
        y = x.copy()
        y //= 0.1
        k[1:] //= -2
        return np.rint(x), np.round(x, 1), round(x[0]), round(x[2]), int(x[3]), x % 0.1, y

    x = np.array([0.5, 1.5, 2.5, -2.5, 1.0, -0.26])
    agree(rounding, {"x": x, "k": np.array([-7, -1, 3]), "out": np.zeros(6)})


@pytest.mark.slow
def test_nan_and_ties_survive():
    def extremes(x, y):
        return (
            np.min(x),
            x.max(),
            np.max(x, axis=1),
            np.maximum.reduce(x, axis=0, keepdims=True),
            np.minimum(x, y),
            np.maximum(x, 0.0),
            np.clip(x, 0.2, 0.8),
            x.clip(y, None),
            np.argmax(x),
            x.argmin(axis=1),
            np.sign(x),
            max(x[0, 1], y[0, 1]),
            min(y[0, 1], x[0, 1]),
            np.logaddexp(y, y + 900),
        )

    ties = np.array([[1.0, 0, 0], [1, 1, 0]])
    wild = np.array([[2, NAN, NAN], [-INF, -INF, -INF]])
    agree(extremes, {"x": ties, "y": 0.5 * ties}, {"x": wild}, {"y": wild})


@pytest.mark.slow
def test_indices_count_from_the_end():
    def lookups(x, grid, picks, k, out):
        for i in range(6):
            out[i] = x[i - 2] + x[-i] + x[picks[i]] + grid[i - 3][k]
            grid[i - 5][k] += 1
        out[k] += x[k - 1]
        grid[picks, 1] = x
        x[picks] += 1.0
        return x[picks], x[[0, -1]]

    picks = np.array([-1, 2, 2, -6, 5, 0], np.int32)
    data = {"x": rng.random(6), "grid": rng.random((6, 3)), "picks": picks, "out": np.zeros(6)}
    agree(lookups, data | {"k": 1}, {"k": -2})


@pytest.mark.slow
def test_slices_are_clipped_and_reversed():
    def slices(x, square, k, out):
        for i in range(0, 7, 3):
            out[i : i + 3] = 2 * x[i : i + 3]
        for i in range(3):
            out[i] += np.sum(x[i - 1 : i + 2])
        out[:0] = 99
        out[k:] += 1
        out[k:-1] *= 2
        out[::2] += x[:4]
        square[0, ::-1] = x[:3]
        return x[2:100] * 1, x[::-1], x[5:0:-2], np.sum(x[:k]), square - square[:, 0:1]

    data = {"x": rng.random(7), "square": rng.random((3, 3)), "out": np.zeros(7)}
    agree(slices, data | {"k": 2}, {"k": -2}, {"k": 50}, {"k": 0})


def test_symbolic_sizes_wrap_too():
    def lagged(x: dace.float64[N], out: dace.float64[N]):
        for i in range(x.shape[0]):
            out[i] = x[i - 1] + np.sum(x[i : i + 2])
        out[:] += x[::-1]

    agree(lagged, {"x": rng.random(5), "out": np.zeros(5)}, N=5)


def test_overlapping_assignments_read_first():
    def shifts(a, b, c, d, e, square, other):
        a[1:] = a[:-1]
        b[1:] += b[:-1]
        tail = c[1:]
        tail[:] = c[:-1]
        d[:] = d[::-1]
        np.add(e[:-1], 1.0, out=e[1:])
        square += square.T
        other[:] = other.T

    data = {name: rng.random(40) for name in "abcde"}
    agree(shifts, data | {"square": rng.random((9, 9)), "other": rng.random((9, 9))})


def halve(step):
    step = step / 2
    return step


@pytest.mark.slow
def test_numbers_change_type_and_do_not_alias():
    def numbers(rates, single, n):
        gain, total, small = 1, 0, 0
        for i in range(4):
            gain *= 1.0 + rates[i]
            total = total + rates[i]
            small += single[i]
        place = rates[0] * 3
        place = int(place)
        a, b = 1, 2
        for _ in range(n):
            a, b = b, a
            b += a
        first = rates[1]
        second = first
        first += 1
        half = halve(n)
        mean = np.mean(rates)
        if mean > 1:
            half += 100
        return gain, total, small, rates[place], a, b, first, second, half, n

    agree(numbers, {"rates": rng.random(4), "single": np.ones(4, np.float32), "n": 3})


@pytest.mark.slow
def test_loop_variables_are_pythons():
    def loops(x, n, step):
        for i in range(5):
            x[i] += 1
        last = i + 1
        count = 0
        for _ in range(2):
            for _ in range(3):
                count += 1
        for j in range(n):
            n -= 1
            j += 2
            count += 10 * j
        for k in range(3, 1, step):
            count += 1000 * k
        squares = 0
        for m in range(99_990, 100_000):
            squares += m * m
        return last + 0, count, squares

    agree(loops, {"x": np.zeros(5), "n": 4, "step": -1}, {"step": 1})


def test_swapped_arrays_stay_where_they_are():
    def relax(x, out, steps):
        for _ in range(steps):
            out[1:] = 0.5 * x[:-1]
            x, out = out, x
        x[0] = -1

    agree(relax, {"x": rng.random(6), "out": rng.random(6), "steps": 5}, {"steps": 2}, {"steps": 0})


@pytest.mark.slow
def test_three_arrays_rotate_until_a_test_fails():
    def wave(old, now):
        new = np.zeros_like(now)
        while np.sum(now) < 50:
            new[1:] = 2 * now[1:] + old[:-1]
            spare = old
            old = now
            now = new
            new = spare
        return now

    agree(wave, {"old": rng.random(4), "now": rng.random(4)})


def scaled(v):
    v = v * 3
    return v


def follow(target, source):
    target[:] = source + 1


def first_negative(v):
    for i in range(len(v)):
        if v[i] < 0:
            return i
    return -1


@pytest.mark.slow
def test_views_helpers_and_fractions():
    def assorted(a, b, grid, fortran):
        a[0], a[5] = a[5], a[0]
        follow(b[1:], b[:-1])
        grid *= grid[0]
        for i in range(6):
            a[i] += i**0.5 + int((i + 1) / 3) + 2**-i + (1 << i)
        last = b[first_negative(b)]
        return fortran.reshape(2, -1) * 1, np.flip(grid[:, 1:]), abs(grid[:, ::2]), last

    grid = rng.random((3, 4))
    data = {"a": rng.random(6), "b": rng.random(6), "grid": grid}
    agree(assorted, data | {"fortran": np.asfortranarray(grid)})


@pytest.mark.slow
def test_binding_a_name_leaves_the_old_array_alone():
    def rebind(a, b, c, d, steps):
        a = a * 2
        a = a[1:] + 1
        for _ in range(steps):
            new = b + 1
            b = new
        for _ in range(steps):
            c[0] += 1
            c = c * 2
        t = d + 1
        kept = t
        t = t * 2
        row = d[:2]
        row = d[2:]
        row[0] = 7
        return a, b + 0, c + 0, kept, t, scaled(d)

    agree(rebind, {name: rng.random(4) for name in "abcd"} | {"steps": 3}, {"steps": 0})


def test_small_types_wrap_before_they_are_widened():
    def wrapping(small, flags, x, each, whole, products, cut):
        for i in range(3):
            each[i] = small[i] + small[2] + (flags[0] + flags[2])
            if small[i] - small[2] > 0:
                each[i] += 1000
        whole[:] = small + small
        np.multiply(small, small, out=products)
        truncated = np.zeros(3, np.int64)
        truncated[:] = 10 * x
        cut[:] = truncated
        x[:] = np.array(10 * x, dtype=np.int32)

    small = np.array([1, 200, 255], np.uint8)
    outputs = {name: np.zeros(3) for name in ("each", "whole", "products", "cut")}
    agree(wrapping, {"small": small, "flags": small > 0, "x": rng.random(3)} | outputs)


def test_pythons_integers_have_64_bits():
    def large(counts):
        n, half, square, total = 100_000, 2_000_000_000, 70_000, 0
        square *= square
        for i in range(n):
            j = i + 1
            total += j * j + i * n
        for k in range(300, 302):
            area = k * k
            total += area * area
        return n * n, n**2, half + half, square, total, int(counts[0]) * int(counts[1])

    agree(large, {"counts": np.full(2, 50_000, np.int32)})


def test_a_long_float32_sum_is_as_accurate_as_numpys():
    def totals(x):
        return np.sum(x), x.mean(), np.mean(x, axis=1)

    agree(totals, {"x": np.full((2, 200_000), 0.1, np.float32)})


def test_tests_for_nan_and_infinity_are_kept():
    def health(x, seen):
        first = x[0]
        if first != first:
            seen[0] = 1
        if first - first == 0:
            seen[1] = 1
        if first < np.inf:
            seen[2] = 1
        if max(first, 0.0) >= 0:
            seen[3] = 1
        return x * 0, np.maximum.accumulate(x), np.minimum.outer(x, x)

    data = {"x": rng.random(40), "seen": np.zeros(4)}
    agree(health, data, {"x": np.resize([NAN, 1], 40)}, {"x": np.resize([INF, 1, NAN], 40)})


@pytest.mark.slow
def test_an_accumulator_of_rows_starts_as_an_integer():
    def rows(grid, out):
        for j in range(2):
            total = 0
            for i in range(3):
                total += (j + 1) * grid[i]
            out[j] = total
        product = 1
        for i in range(3):
            product = product * grid[i]
        mass = count = 0
        mass += grid[0, 0]
        count += 1
        return product, mass, count

    agree(rows, {"grid": rng.random((3, 4)), "out": np.zeros((2, 4))})


def exchange(now, new):
    new[1:] = 2 * now[:-1]
    return new, now


def doubled(v):
    v *= 2
    return v


def interior(v):
    return v[1:-1]


@pytest.mark.slow
def test_a_helper_returns_its_argument_and_flatten_a_copy():
    def stepping(a, b, c, grid, steps):
        for _ in range(steps):
            a, b = exchange(a, b)
            c = doubled(c)
        a[0] = doubled(steps)
        inner = interior(c)
        inner += 1
        flat = grid.flatten()
        flat[0] = 7
        grid[1, 1] = 8
        return flat

    data = {name: rng.random(4) for name in "abc"} | {"grid": rng.random((2, 2))}
    agree(stepping, data | {"steps": 3}, {"steps": 2})


def test_the_largest_unsigned_number_starts_an_empty_range():
    def count(start, stop, turns):
        for c in range(len(turns)):
            for _ in range(start[c], stop[c]):
                turns[c] += 1

    start, stop = np.array([[2, 2**64 - 1], [5, 5]], np.uint64)
    given = {"start": start.copy(), "stop": stop.copy(), "turns": np.zeros(2)}
    check_calls(tuner.to_sdfg(count, given)).compile()(**given)
    assert list(given["turns"]) == [3, 0]
