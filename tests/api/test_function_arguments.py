"""The arguments of a plain function's SDFG, what is refused, and what stays as DaCe has it."""

import copy
import inspect
import pickle
import sys

import dace
import numpy as np
import pytest

from tuner import TunerError, signature, to_sdfg, tune
from tuner.api import parsing
from tuner.cutouts.canonical import fingerprint

N, M = dace.symbol("N"), dace.symbol("M")
X = np.arange(6.0)


def parsed(function, **given):
    return parsing.to_sdfg(function, given)


def test_numeric_defaults_stay_arguments_unless_they_shape_the_program():
    def decay(u, rate=0.1, steps=2, axis=0, mode="plain", length=3):
        for _ in range(steps):
            u *= 1.0 - rate
        return np.sum(u, axis=axis) + np.zeros(length)

    sdfg, given = parsing.parse(decay, {"u": X})
    assert (given["rate"], given["steps"]) == (0.1, 2)
    assert signature.declared(sdfg).defaults == {"rate": 0.1, "steps": 2, "length": 3}
    assert signature.declared(sdfg).frozen.keys() == {"axis", "mode"}
    assert parsed(decay, u=X)(u=np.ones(6), rate=0.5, steps=1).tolist() == [3, 3, 3]


def test_an_integer_is_a_float_where_only_floats_meet_it():
    def advance(u, counts, dt, steps, offset, seed, shift):
        for _ in range(steps):
            u += dt * dt
        counts += offset
        counts[0] = seed * 3
        u[0] = u[shift]

    numbers = dict.fromkeys(("dt", "steps", "offset", "seed", "shift"), 1)
    sdfg = parsed(advance, u=X, counts=np.zeros(3, int), **numbers)
    assert [name for name in numbers if sdfg.arglist()[name].dtype == dace.float64] == ["dt"]


def test_a_threshold_takes_a_fraction_and_an_integer_refuses_one():
    def capped(x, counts, limit, more):
        x[x > limit] = limit
        counts += more

    x, counts = X.copy(), np.zeros(2, int)
    compiled = parsed(capped, x=x, counts=counts, limit=1, more=1).compile()
    compiled(x, counts, 0.5, 1)
    assert x.max() == 0.5
    with pytest.raises(TypeError, match="more"):
        compiled(x, counts, 1, 0.5)


def test_the_gaps_of_a_view_are_not_compiled_in():
    def double(a):
        return 2 * a

    assert parsed(double, a=np.ones((8, 6))[::2, ::2]).arrays["a"].strides == (3, 1)


def stable(a):
    if a.max() > 10:
        raise ValueError("unstable")  # Refused.


def through_a_helper(a):
    stable(a)
    a *= 2


def asserting(a):
    assert a[0] >= 0  # Refused.
    a *= 2


def sorting(a):
    a[:] = np.sort(a)  # Refused.


def shrinking(a):
    while a[0] < 9:  # Refused.
        a = a[1:] + a[:-1]
    return a


@pytest.mark.parametrize(
    ("function", "culprit"),
    [(through_a_helper, stable), *((f, f) for f in (asserting, sorting, shrinking))],
)
def test_what_cannot_be_mended_is_refused_with_its_line(function, culprit):
    lines, first = inspect.getsourcelines(culprit)
    (line,) = (first + at for at, text in enumerate(lines) if "# Refused." in text)
    with pytest.raises(TunerError, match=f"test_function_arguments.py, line {line}: "):
        parsed(function, a=X)


def test_checks_of_shapes_and_types_are_settled_when_parsing():
    def checked(a, b):
        assert a.shape == b.shape and a.dtype == np.float64 and isinstance(a, np.ndarray)
        if a.ndim != 1 or len(a) < 3:
            raise ValueError(f"too short: {len(a)}")
        for i in range(len(a)):
            assert 0 <= i < b.size
            b[i] = a[i]

    parsed(checked, a=X, b=X.copy())
    with pytest.raises(TunerError, match="line"):
        parsed(checked, a=X[:2], b=X[:2].copy())


def guarded(a: dace.float64[N, N], b: dace.float64[N]):
    for i in range(N):
        for j in range(i):
            a[i, i - j - 1] += a[N - 1, j // 2]
        if i > 0:
            b[i] += b[i - 1]
    for k in dace.map[1:N]:
        a[0, k] = b[k - 1]


def test_a_function_in_daces_own_language_gets_daces_own_graph():
    assert fingerprint(parsed(guarded)) == fingerprint(dace.program(guarded).to_sdfg())


def test_a_call_that_breaks_an_assumption_about_sizes_is_refused():
    def halves(a: dace.float64[N], out: dace.float64[M]):
        out[:] = a[1:] - a[:-1]

    compiled, out = parsed(halves).compile(), np.zeros(5)
    compiled(X, out)
    assert out.tolist() == [1] * 5
    with pytest.raises(ValueError, match="compiled for calls in which"):
        compiled(X, np.zeros(9))


def test_a_dace_program_keeps_daces_meaning_even_as_a_helper():
    @dace.program
    def doubled(a):
        a = a * 2  # DaCe writes this into the caller's array.

    def caller(a):
        doubled(a)

    assert fingerprint(parsed(doubled, a=X)) == fingerprint(doubled.to_sdfg(a=X))
    a = X.copy()
    parsed(caller, a=a)(a=a)
    assert a.tolist() == (2 * X).tolist()


def reverse(a, b):
    b[:] = a[::-1]


def shift(a, b):
    b[1:] = a[:-1] + 1


def exchange(a, b):
    a[:], b[:] = b + 1, a * 2


@pytest.mark.slow
@pytest.mark.parametrize("function", [reverse, shift, exchange])
def test_the_right_side_is_read_first_even_if_arguments_overlap(function):
    given = {"a": np.arange(100), "b": np.arange(100)}
    compiled = to_sdfg(function, given).compile()
    for gap in (0, 1):
        ours, theirs = np.arange(101) ** 2, np.arange(101) ** 2
        compiled(ours[:100], ours[gap:][:100])
        function(theirs[:100], theirs[gap:][:100])
        assert ours.tolist() == theirs.tolist()


WEIGHTS = np.ones(500)


@pytest.mark.slow
def test_a_call_need_not_pass_a_global_array():
    def weigh(a, out):
        out[:] = a * WEIGHTS

    given = {"a": np.arange(500.0), "out": np.zeros(500)}
    for sdfg in (tune(weigh, given, candidates=2).sdfg, to_sdfg(weigh, given)):
        compiled = copy.deepcopy(sdfg).compile()
        WEIGHTS[:] += 1
        compiled(**given)
        assert given["out"].tolist() == (given["a"] * WEIGHTS).tolist()
        assert b"_GlobalArrays" not in pickle.dumps(sdfg)


def test_parsing_ends_with_the_budget(monkeypatch):
    def many(a):
        for k in tuple(range(120)):
            a[1:] = np.roll(a, k)[:-1] / (1 + a.max())

    monkeypatch.setattr(sys.modules["tuner.api.tune"], "_LEAST_FOR_PARSING", 0)
    with pytest.raises(TunerError, match=r"Parsing the function used up the budget of 0\.2 s"):
        tune(many, {"a": np.ones(50)}, budget=0.2)
