"""Calls that differ from the first in a way that a compiled program could miss."""

import contextlib
import copy
import dataclasses
import functools
import math

import numpy as np
import pytest
from jitting import differences, skip_the_search

import tuner

pytestmark = pytest.mark.slow
LINE, GRID = np.arange(1.0, 7.0), np.arange(12.0).reshape(3, 4)
PIXELS = np.array([200, 250, 220], np.uint8)
CASES = []


def called_with(*calls, is_whole=True):
    def add(function):
        CASES.append(pytest.param(function, calls, is_whole, id=function.__name__))
        return function

    return add


@called_with((LINE, 2, 0.25), (LINE, 5, 9.0))
def conditions_on_counters(a, k, x):
    for i in range(len(a)):
        if i & 1 or i / len(a) < 0.2 or i * 0.1 > x or (i - k) // 2 == 0:
            a[i] = 0


@called_with((np.ones(5000), 1, 9, 2), (np.ones(5000), 900, 1, 2), (np.ones(5000), 9, 1, -3))
def ranges_that_may_be_empty(a, low, high, step):
    return np.concatenate((np.arange(low, high, step), a)).sum(), len(range(low, high, step))


@called_with((np.arange(5000.0), -4, 1), (np.arange(5000.0), -4990, 9), (LINE, -5, 6))
def counts_with_two_terms_of_one_factor(a, n, k):
    total = 0.0
    for i in range(k):
        total += a[n : i + 1 + k : 2].sum()
    return total


@called_with((LINE, 5), (LINE, 25), (LINE, 70))
def integers_past_64_bits(a, n):
    factorial = 1
    for k in range(1, n):
        factorial *= k
        a += 1 / factorial
    return a * n**12 * 2**n


@called_with((LINE, 4.0), (LINE, -4.0), (LINE, 0.0), (LINE, 4000.0), is_whole=False)
def arithmetic_on_arguments(a, x):
    t, end = 0.0, 2 / x
    while t < end:
        a[0] += x**0.5 + math.exp(x)
        t += 1


@called_with((LINE, 0.7), (LINE, 1.4))
def sizes_from_floats(a, width):
    return np.pad(a, int(3 * width), "edge"), np.arange(0, 5, width)


@called_with((LINE, 3.0, 2), (LINE, 30.0, 2), (LINE, 3.0, 0))
def names_without_a_value(a, limit, n):
    for i in range(len(a)):
        if a[i] > limit:
            found = i
            break
    for i in range(n):
        last = a[i]
    return a * found + last


@called_with((LINE, 2, 0.0), (LINE, 3, 9.0))
def a_size_used_in_one_branch(a, n, limit):
    m = n * n + 1
    if a[0] > limit:
        a += np.isclose(a, m)
    return a * m


def with_reader(x):
    return x, lambda: x


@called_with((LINE, 3))
def arrays_held_by_functions(a, n):
    (x, first), y, z, w = with_reader(a * 1), a * 2, a * 3, a * 4
    add, dot, pairs = functools.partial(np.add, y), z.dot, zip([w], [2.0], strict=True)

    def doubled():
        return 2 * y

    for _ in range(n):
        x, y, z, w = x * 2, doubled(), z * 2, w * 2
    return x - first(), add(y), dot(z), [w - old * factor for old, factor in pairs]


@called_with(
    (LINE, np.array([1, 2]), 2.0), (LINE, np.array([9, 2]), 2.0), (LINE, np.array([1, 2]), 5.5)
)
def what_only_python_can_finish(a, picks, limit):
    a[a > 2] = a[a > limit] * 2
    return np.bincount(picks, minlength=4).max()


@called_with((GRID,), (np.hstack([GRID, GRID])[:, :4],))
def a_view_only_of_a_dense_array(a):
    flat = a.ravel()
    flat *= 2
    return flat.sum()


@called_with(*((LINE, np.polynomial.Polynomial(c)) for c in ([1.0, 2.0], [5.0, 7.0])))
def objects_of_a_library(a, polynomial):
    return np.polyval(polynomial.coef, a)


@called_with((np.array([1, -1, 0], np.int32), np.full(3, -(2**31), np.int32)))
def the_least_integer(a, b):
    return b // a, b % a


@called_with((PIXELS, 255), (PIXELS, 300), is_whole=False)
def a_python_integer_beside_small_ones(a, best):
    out = np.zeros(3)
    for i in range(3):
        value = 255 if a[i] > 210 else a[i]
        out[i] = value + 10
        best = min(best, a[i])
    return out, best


@dataclasses.dataclass
class Point:
    x: float
    y: float = 0.0


@called_with((LINE, 9.0, 3), (LINE, 0.0, 0), is_whole=False)
def second_names_across_a_split(u, limit, n):
    v = u * 2 if u[0] > limit else u
    point = other = Point(1.0)
    rows = same = [u * 2]
    for i in range(n):
        point = Point(point.x + u[i])
    rows.append(np.sort(u))
    v += 1
    point.y = 5.0
    return len(same), other.y


@called_with((LINE, 1.0), (LINE, 0.0), is_whole=False)
def exceptions_across_a_split(a, d):
    x = 0.0
    with contextlib.suppress(ZeroDivisionError):
        x = (a * 2).sum()
        x += 1 / d
    if d:
        found = np.sort(a)[0] * x
    with contextlib.suppress(FloatingPointError), np.errstate(divide="raise"):
        a[:] = a / d
    return found


@called_with((LINE,), (LINE,), is_whole=False)
def closures_across_a_split(u):
    dt = 0.1
    rate = lambda x: -dt * x  # noqa: E731
    scaled = (x * dt for x in range(3))
    for _ in range(3):
        u = u + np.sort(rate(u)) + next(scaled)
        dt = dt / 2
    return u


@called_with((LINE,), is_whole=False)
def arrays_without_dimensions(a):
    total = np.array((a * a).sum())
    kept = total
    total += np.median(a)
    other = np.asarray((a * 2).sum())
    other[...] = np.median(a)
    return kept + 0, other + 0


@called_with((GRID,), is_whole=False)
def views_of_whole_arrays(a):
    b = a * a
    flat, fixed = b[:], a[...]
    flat.resize(12)
    fixed.setflags(write=False)
    a += 1
    return b


@called_with((LINE, 99.0), is_whole=False)
def a_whole_number_across_a_split(a, limit):
    place = 0
    for x in a * a:
        if x > limit:
            place = x / 2
    return np.sort(a)[place]


def inner(a):
    return np.sort(a)


@called_with((LINE,), is_whole=False)
def a_helper_named_like_a_wrapper(a):
    return inner(a * 2) + 1


@called_with((LINE, 0.0), (LINE, 2.0), is_whole=False)
def a_view_without_dimensions_sees_writes(a, x):
    first, second, third = a[0, ...], a[1:2].reshape(()), np.squeeze(a[2:3])
    a[:3] += x
    return a * first + second * third


@called_with((LINE, 0.0), (LINE, 2.0), is_whole=False)
def a_view_without_dimensions_is_written(a, x):
    a *= 2
    first = a[0, ...]
    first += x


@called_with((LINE,), is_whole=False)
def views_without_dimensions_do_not_swap(a):
    a[0, ...], a[1, ...] = a[1, ...], a[0, ...]


@called_with((LINE, 1.0), (LINE, 2.0), is_whole=False)
def a_view_without_dimensions_comes_out_of_a_loop(a, x):
    largest = a[0, ...]
    for i in range(1, len(a)):
        if a[i] > largest:
            largest = a[i, ...]
    a /= x
    return largest + 0


@called_with((LINE, 0.0), (LINE, 2.0), is_whole=False)
def a_view_without_dimensions_comes_out_of_a_branch(a, x):
    end = a[0, ...] if a[1] > a[2] else a[-1, ...]
    same = np.asarray(a[1, ...], dtype=float)
    a += x
    return end + same


@called_with((LINE, 0.0), (LINE, 2.0), is_whole=False)
def a_view_without_dimensions_is_broadcast(a, x):
    spread = np.broadcast_to(a[0, ...], (3,))
    a += x
    return spread + 0


@called_with((LINE, 0.0), (LINE, 2.0), is_whole=False)
def a_view_without_dimensions_sees_the_turn_before(a, x):
    first = a[0, ...]
    for i in range(len(a)):
        a[i] = first + x


@called_with((LINE,), (GRID,))
def views_without_dimensions_are_used_before_the_write(state):
    for _ in range(len(state)):
        x, y = state[..., 0], state[..., 1]
        state[..., 2] += np.sin(x * y)
    last = state[..., -1]
    state /= last


@called_with((LINE,), (GRID,))
def rows_or_elements(a):
    for i in range(1, len(a)):
        a[i, ...] += np.sin(a[i - 1, ...])


@called_with(
    *((LINE, which, x) for which in range(5) for x in (1.0, 2000.0, np.inf)), (LINE, 5, -1.0)
)
def numbers_past_pythons_limits(a, which, x):
    total = 0.0
    for i in range(len(a)):
        value = float(a[i]) * x
        if which == 0:
            total += math.exp(value)
        elif which == 1:
            total += math.cosh(value)
        elif which == 2:
            total += 1.5**value
        elif which == 3:
            total += math.atanh(value / 7)
        elif which == 4:
            total += math.acosh(1 + 7 - value)
        else:
            total += i >> int(value)
    return total


def outcome(function, call):
    """A strided argument stays strided."""
    own = [
        each.base.copy()[:, :4]
        if np.ndim(each) == 2 and not each.flags.forc
        else copy.deepcopy(each)
        for each in call
    ]
    try:
        with np.errstate(all="ignore"):
            result = function(*own)
    except Exception as error:
        result = type(error)
    return result if not isinstance(result, type) else result.__name__, own


@pytest.mark.parametrize(("function", "calls", "is_whole"), CASES)
def test_each_call_gives_what_python_gives(function, calls, is_whole, monkeypatch):
    skip_the_search(monkeypatch, on_the_tree=True)
    fast = tuner.jit(function)
    for call in calls:
        assert not differences(outcome(fast, call), outcome(function, call))
    assert bool(fast.refusals) != is_whole, fast.refusals
    assert fast._family.latest or not is_whole
