"""What a jitted function does with each kind of call."""

import logging
import pickle
import threading

import numpy as np
import pytest
from jitting import Counting, agree, differences, skip_the_search

import tuner
from tuner import TunerError
from tuner.dispatch import compiling
from tuner.frontends.values import TRANSLATIONS
from tuner.signature import needs_separate_arrays

rng = np.random.default_rng(0)
RATE, TABLE = 0.5, np.arange(4.0)


@pytest.fixture(autouse=True)
def tunings(monkeypatch):
    """The programs that were given to `tune`."""
    skip_the_search(monkeypatch, on_the_tree=True)
    found, tune = [], compiling.tune
    monkeypatch.setattr(compiling, "tune", lambda *a, **k: found.append(a[0]) or tune(*a, **k))
    return found


def relax(u, out, /, weight=0.25, *more, steps=1, **ignored):
    """Smooths."""
    for _ in range(steps):
        out[1:-1] += weight * (u[2:] + u[:-2]) + sum(more)
    return out.sum(), u * 2, len(u)


def test_it_is_called_like_the_function_and_does_its_work_once(tunings):
    fast, u, out = tuner.jit(relax), rng.random(9), np.zeros(9)
    calls = [((), {}), ((0.5,), {}), ((), {"weight": 1e-3, "steps": 3}), ((), {"steps": 0})]
    results = []
    for args, kwargs in calls:
        wanted = out.copy()
        expected = relax(u, wanted, *args, **kwargs)
        results.append(fast(u, out, *args, **kwargs))
        assert not differences((results[-1], out), (expected, wanted))
    assert len(tunings) == 1 and not np.shares_memory(results[0][1], results[1][1])
    assert (fast.py_func, fast.__name__, fast.__doc__) == (relax, "relax", "Smooths.")
    with pytest.raises(TypeError, match=r"relax\(\) missing .* 'out'"):
        fast(u)


def test_other_shapes_and_strides_run_at_once_and_other_kinds_are_tuned(tunings):
    def grids(shape, order="C", dtype=float):
        return tuple(np.asarray(rng.random(shape), dtype, order) for _ in range(2))

    fast = agree(relax, grids((5, 4)), grids((90, 70)), grids((3, 2)))
    for call in (grids((2, 1)), grids((1, 3)), grids((0, 3))):
        expected = relax(call[0], call[1].copy())
        assert not differences(fast(*call), expected)
    wide, wanted = rng.random((20, 16)), np.zeros((20, 16))
    out = wanted.copy()
    with Counting(fast) as python:
        fast(wide[::-2, 1:5], out[:10, ::4])
    relax(wide[::-2, 1:5], wanted[:10, ::4])
    assert not differences(out, wanted) and not python.runs and len(tunings) == 1
    assert agree(relax, grids((5, 4), "F"))(*grids((6, 3), "F"))[1].flags.f_contiguous
    agree(relax, grids((5, 4), dtype=np.float32))
    assert len(tunings) == 3


def test_overlapping_and_read_only_arguments_get_numpys_behaviour():
    fast, ours = agree(relax, (rng.random(8), np.zeros(8))), rng.random(9)
    theirs = ours.copy()
    for cut in (lambda a: (a, a), lambda a: (a[1:], a[:-1])):
        assert not differences(fast(*cut(ours), steps=2), relax(*cut(theirs), steps=2))
    assert np.array_equal(ours, theirs) and needs_separate_arrays(fast.sdfg)
    ours.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fast(theirs, ours)
    with pytest.raises(ValueError, match="broadcast"):
        fast(np.zeros(5000), np.zeros(6000))
    with Counting(fast) as python:
        fast(np.zeros(5000), np.zeros(5000))
    assert not python.runs and not fast.refusals


class Unstable(Exception):
    pass


def advance(u, picks, dt, steps):
    assert u.ndim == 1 and len(u) > 2, "too short"
    for step in range(steps):
        u[picks] *= 1 + 1 / dt
        if u.max() > 100:
            raise Unstable(f"{u.max():.1f} in step {step}", steps)
    assert u[0] >= 0


def test_exceptions_are_raised_with_their_values_after_the_same_work():
    picks = np.array([1, -1])
    fast = agree(advance, (np.ones(4), picks, 1.0, 2))
    u = np.ones(4)
    with Counting(fast) as python:
        with pytest.raises(Unstable) as caught:
            fast(u, picks, 1.0, 50)
        assert caught.value.args == ("128.0 in step 6", 50) and u[1] == 128
        with pytest.raises(AssertionError):
            fast(-np.ones(4), picks, 1.0, 1)
        for wild in (4, -5, 2**40):
            with pytest.raises(IndexError, match=r"test_jit.py, line \d+"):
                fast(np.ones(4), np.array([0, wild]), 1.0, 1)
    assert not python.runs
    with pytest.raises(ZeroDivisionError):
        fast(np.zeros(4), picks, 0.0, 1)
    with pytest.raises(AssertionError, match="too short"):
        fast(np.ones(2), picks, 1.0, 1)


def test_an_index_past_the_end_is_never_read():
    def search(a, n, limit):
        i, total = 0, 0.0
        for j in range(n):
            total += a[j]
        while a[i] < limit:
            i += 1
        return total, i

    fast = agree(search, (np.arange(6.0), 6, 3.0))
    for n, limit in ((7, 3.0), (6, 9.0)):
        with pytest.raises(IndexError):
            fast(np.arange(6.0), n, limit)


def decayed(u):
    return u * RATE + TABLE[1]


def uses_globals(u):
    return decayed(u) + 1


def test_a_change_in_a_global_or_a_helper_is_seen(tunings, monkeypatch):
    fast, u = tuner.jit(uses_globals), rng.random(5)

    def counts(**changes):
        for name, value in changes.items():
            monkeypatch.setitem(globals(), name, value)
        assert not differences(fast(u), uses_globals(u))
        return len(tunings)

    assert [counts(), counts(TABLE=np.full(3, 7.0)), counts(RATE=0.7), counts(RATE=0.9)] == [
        1,
        1,
        2,
        2,
    ]
    assert counts(decayed=lambda u: -u) == 3


@pytest.mark.slow
def test_a_call_without_a_loop_form_stays_in_python_between_compiled_parts(tunings, caplog):
    def filtered(v):
        spectrum = np.fft.rfft(v * v + 1)
        return np.fft.irfft(spectrum / 2, len(v)) + v

    def solve(u, history, steps):
        u = np.sqrt(u) + 1
        for step in range(steps):
            change = np.linalg.solve(np.eye(len(u)) * 2, u)
            u = u - 0.1 * change**2
            if u.min() < 1.2:
                break
            history.append(step)
        return filtered(u) * 2

    with caplog.at_level(logging.WARNING, "tuner"):
        fast = agree(solve, (rng.random(8) + 1, [], 9), (rng.random(6) + 1, [], 2), is_whole=False)
    line = solve.__code__.co_firstlineno + 3
    assert f"test_jit.py, line {line}: " in fast.refusals[0] and "np.linalg" in fast.refusals[0]
    assert caplog.messages == fast.refusals and len(tunings) == 2


def test_a_loop_over_a_call_of_python_is_put_back_together(tunings):
    def printing(a):
        for i in range(3):
            twice = 2 * a[i]
            print(twice)
            a[i] = twice + 1

    fast = agree(printing, (np.arange(3.0),), is_whole=False)
    (loaded,) = fast._used
    assert (
        len(loaded.inlined) == 2
        and not tunings
        and "print has no form as loops" in fast.refusals[0]
    )


def sorting(a, log):
    a *= 2
    log.append(np.sort(a)[0])
    return a + 1


@pytest.fixture
def contest(monkeypatch):
    """Gives who ran each call, where the parts take one unit for each of its work."""

    def turns(python_seconds, works, gain=2):
        found, fast, a, log = [], tuner.jit(sorting), np.ones(9), []

        def timed(call, **_):
            found[-1] = "P" if call.func is sorting else "s"
            return call(), works[len(found) - 1] * (python_seconds if found[-1] == "P" else 1)

        def beside_python(_, variant, result):
            variant.compiled.gain = gain
            return {}

        monkeypatch.setattr("tuner.dispatch.function.timed", timed)
        monkeypatch.setattr(compiling._Tuning, "_beside_python", beside_python)
        for number, _ in enumerate(works, 1):
            found.append("s")
            assert fast(a, log)[0] - 1 == log[-1] == 2**number == 2 ** len(log)
        return "".join(found), any("as a whole" in each for each in fast.refusals)

    return turns


@pytest.mark.parametrize(
    ("python_seconds", "works", "gain", "turns", "stays"),
    [
        (0.5, [1] * 9, 2, "ssPPssPPP", True),
        (1.0, [1] * 9, 2, "ssPPssPss", False),
        (9.0, [1] * 5, 2, "ssPss", False),
        (0.5, [1] * 5, 1000, "sssss", False),
        (1.5, [1, 20] * 4, 2, "ssPPssss", False),
        (0.5, [1] * 8 + [50] * 3, 2, "ssPPssPPPsP", False),
    ],
)
def test_python_is_the_rival_of_a_split_function(
    contest, python_seconds, works, gain, turns, stays
):
    assert contest(python_seconds, works, gain) == (turns, stays)


def test_only_pythons_defeat_is_kept_for_later(contest):
    assert contest(0.5, [1] * 8)[1]
    assert contest(9.0, [1] * 4)[0] == "ssPs"
    assert contest(0.5, [1] * 4)[0] == "ssss"


def test_containers_that_grow_are_not_tuned_again_and_again(tunings):
    def step(u, history, log):
        history.append(2.0)
        log[len(history)] = 1
        last = history[-1]
        return u * u * last

    fast, history, log = tuner.jit(step), [], {}
    for _ in range(30):
        assert fast(np.ones(9), history, log)[0] == 2
    with Counting(fast) as python:
        fast(np.ones(9), history, log)
    assert len(tunings) == 4 and not python.runs


def test_what_a_list_holds_keeps_only_such_lists_in_python():
    def total(arrays):
        return sum(arrays) * 2

    fast = tuner.jit(total)
    fast([np.ones(9, np.float16)])
    assert "float16" in fast.refusals[0] and fast._family.latest is None
    assert fast([np.ones(9), np.ones(9)])[0] == 4 and fast._family.latest


@pytest.mark.parametrize("order", "CF")
def test_results_have_numpys_memory_order(order):
    def turned(u):
        return u.T * 2 + 1, u * u

    u = np.ones((4, 5), order=order)
    assert [each.strides for each in agree(turned, (u,))(u)] == [e.strides for e in turned(u)]


def in_storage_order(u):
    t = u * u + 1
    return t.ravel(order="K") * 2


def marked(u):
    t = u * u + 1
    t.ravel()[::3] = 0
    return t


def marked_across(u):
    return marked(u.T), marked(u[:, np.array([2, 0, 1])])


@pytest.mark.parametrize("function", [in_storage_order, marked, marked_across])
def test_code_that_sees_the_memory_order_follows_each_argument(function):
    fast, block = tuner.jit(function), rng.random((5, 6, 7))
    turned = block.transpose(1, 0, 2), block.transpose(0, 2, 1)
    for u in (block, block.T[1:-1, :, ::2], block[::-1, 1:], *turned):
        assert not differences(fast(u), function(u))


def test_a_slice_of_a_fortran_array_gives_a_fortran_array():
    def doubled(u):
        out = np.zeros((4, 3)) + u[:4, :3].T.sum()
        flat = np.zeros((4, 3))
        flat.ravel()[::2] = 1
        later = flat * 2
        later.ravel()[1] = 5
        return u * 2, out + later

    fast, u = agree(doubled, (np.ones((5, 6)),)), np.ones((7, 8), order="F")[1:-1, 1:-1]
    assert fast(u)[0].flags.fnc and not fast.refusals


def test_an_argument_that_overlaps_itself_is_left_to_python():
    def count(a):
        for i in range(len(a)):
            a[i] += 1

    fast, cell = tuner.jit(count), np.zeros(1)
    for _ in range(2):
        fast(np.lib.stride_tricks.as_strided(cell, (9,), (0,)))
        fast(np.zeros(20)[::2])
    assert cell[0] == 18 and fast._family.latest and not fast.refusals


def test_a_write_that_the_compiled_program_lacks_keeps_the_function_in_python(monkeypatch):
    def counting(a, b):
        np.asarray(a)[0] += 1
        return b * 2

    monkeypatch.setitem(TRANSLATIONS, np.asarray, TRANSLATIONS[np.array])
    fast, a = tuner.jit(counting), np.zeros(3)
    for _ in range(2):
        fast(a, np.ones(9))
    assert a[0] == 2 and "would not change an array" in fast.refusals[0]


def test_what_has_no_source_stays_in_python_and_says_so():
    fast = tuner.jit(eval("lambda a: a + 1"))
    assert fast(np.zeros(2)).tolist() == [1, 1] and "source" in fast.refusals[0]


def test_threads_call_at_once_from_the_first_call_on(tunings):
    def smooth(u):
        for _ in range(20):
            u = np.cumsum(u[::-1]) / len(u)
        return u

    fast, data, wrong = tuner.jit(smooth), [rng.random(3000 + n) for n in range(4)], []

    def work(u):
        expected = smooth(u)
        wrong.extend(bool(differences(fast(u), expected)) for _ in range(30))

    threads = [threading.Thread(target=work, args=[u]) for u in data]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    assert wrong == [False] * 120 and len(tunings) == 1


class Model:
    def __init__(self):
        self.u, self.dt = np.ones(5), 0.5

    @tuner.jit
    def step(self):
        self.u *= 1 - self.dt


@tuner.jit(budget=30)
def decorated(a):
    return a + 1


def test_methods_and_pickles():
    model = Model()
    model.step()
    model.dt = 0.75
    with Counting(Model.step) as python:
        model.step()
    assert model.u.tolist() == [0.125] * 5 and not python.runs
    assert pickle.loads(pickle.dumps(decorated)) is decorated


def test_the_switch_for_debugging(monkeypatch, tunings):
    monkeypatch.setenv("TUNER_DISABLE_JIT", "1")
    fast = tuner.jit(uses_globals)
    assert fast(np.zeros(2)).tolist() == [2, 2] and not tunings and fast.report is None


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tuner.jit(budgte=3), "no option 'budgte'"),
        (lambda: tuner.jit(60), "budget=60"),
        (lambda: tuner.jit(decayed, budget=-1)(np.ones(3)), "budget"),
    ],
)
def test_bad_options_are_named(call, words):
    with pytest.raises(TunerError, match=words):
        call()
