"""The compiled object of a result gives the right answer or a clear error, whatever the call."""

import copy
import gc
import pickle
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import dace
import numpy as np
import pytest

import tuner
from tuner import signature
from tuner.apply import checked
from tuner.apply.arguments import Parameters
from tuner.apply.protection import protect
from tuner.apply.shapes import Layout, Shapes
from tuner.cutouts.regions import Region
from tuner.transforms.graph.storage import allocate_once

N, M, S = (dace.symbol(name, dace.int64) for name in "NMS")


@dace.program
def blend(a: dace.float64[N, 3], out: dace.float64[N + 1, 3], times: dace.int32, w: dace.float64):
    out[1:] = a * times + w


def loaded(sdfg, folder):
    sdfg.name = f"{sdfg.name}_{uuid.uuid4().hex}"
    sdfg.build_folder = str(folder / "build")
    sdfg.save(folder / "tuned.sdfg")
    return tuner.load(folder / "tuned.sdfg")


@pytest.fixture(scope="module")
def sdfg(tmp_path_factory):
    sdfg = blend.to_sdfg()
    order = ["a", "out", "mode", "times", "w"]
    signature.declare(sdfg, defaults={"w": 0.5}, frozen={"mode": "add"}, positional=order)
    return loaded(sdfg, tmp_path_factory.mktemp("blend"))


@pytest.fixture(scope="module")
def program(sdfg):
    return sdfg.compile()


@pytest.fixture
def call():
    return {"a": np.random.default_rng(0).random((4, 3)), "out": np.zeros((5, 3)), "times": 2}


def test_sizes_and_defaults_are_filled_in(program, call):
    program(**call)
    np.testing.assert_allclose(call["out"][1:], 2 * call["a"] + 0.5)
    program(call["a"], call["out"], "add", 3.0, 1, N=4)
    np.testing.assert_allclose(call["out"][1:], 3 * call["a"] + 1)


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f8"),
        lambda x: np.vstack([x, x])[len(x) :],
    ],
)
def test_any_memory_order_is_read_and_written(program, call, arrange):
    a, out = arrange(call["a"]), arrange(call["out"] + 7)
    program(a=a, out=out, times=2)
    np.testing.assert_allclose(out, np.vstack([[7] * 3, 2 * call["a"] + 0.5]))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"a": np.ones((4, 5))}, ValueError, r"'a' has the shape \(4, 5\), and must have \(N, 3\)"),
        ({"a": np.ones(12)}, ValueError, "'a' has the shape"),
        ({"out": np.ones((4, 3))}, ValueError, "'out' has the shape .* with N=4"),
        ({"N": 400}, ValueError, "with N=400"),
        ({"a": np.ones((4, 3), np.float32)}, TypeError, "'a' must hold float64"),
        ({"out": np.broadcast_to(0.0, (5, 3))}, ValueError, "read-only"),
        ({"out": [[0.0] * 3] * 5}, TypeError, "not a list"),
        ({"times": 0.5}, TypeError, "'times' was compiled as int32"),
        ({"times": 2**40}, TypeError, "cannot hold"),
        ({"times": float("nan")}, TypeError, "cannot hold"),
        ({"w": 1j}, TypeError, "cannot hold"),
        ({"mode": "subtract"}, ValueError, "compiled for mode='add'"),
        ({"weight": 2}, TypeError, "no argument 'weight'"),
    ],
)
def test_a_call_that_cannot_be_served_is_refused_and_changes_nothing(
    program, call, change, error, words
):
    for entry in (program, program.construct_arguments):
        with pytest.raises(error, match=words):
            entry(**call | change)
    assert not call["out"].any()


def test_an_argument_that_was_frozen_at_another_value_than_its_default_must_be_given():
    sdfg = blend.to_sdfg()
    signature.declare(sdfg, defaults={"mode": "set", "axis": 0}, frozen={"mode": "add", "axis": 0})
    call = {"a": np.ones((1, 3)), "out": np.ones((2, 3)), "times": 1, "w": 1.0}
    assert Parameters(sdfg).bind((), call | {"mode": "add"}).values.keys() == {*call, "N"}
    with pytest.raises(TypeError, match="mode='add', which is not the default"):
        Parameters(sdfg).bind((), call)


def test_a_missing_argument_is_named(program, call):
    with pytest.raises(TypeError, match="needs a value for 'times'"):
        program(call["a"], call["out"])


def test_a_copy_cannot_stand_in_for_an_overlapping_array_or_in_a_fast_call(program, call):
    out = np.asfortranarray(call["out"])
    with pytest.raises(ValueError, match="'out' is written and overlaps 'a'"):
        program(a=out[:-1], out=out, times=2)
    with pytest.raises(ValueError, match="fast_call"):
        program.construct_arguments(**call | {"out": out})
    program.fast_call(*program.construct_arguments(**call))
    np.testing.assert_allclose(call["out"][1:], 2 * call["a"] + 0.5)


def test_it_is_saved_and_pickled_as_dace_s_own_class(sdfg):
    assert type(copy.deepcopy(sdfg)) is checked.SDFG
    for plain in (pickle.loads(pickle.dumps(sdfg)), dace.SDFG.from_json(sdfg.to_json())):
        assert type(plain) is dace.SDFG
        plain.validate()
        assert signature.declared(plain).defaults == {"w": 0.5}


def test_free_strides_and_sizes_in_expressions_follow_from_the_arrays():
    arrays = {
        "a": dace.data.Array(dace.float64, (2 * N + 1, M * M), strides=(S, 1)),
        "b": dace.data.Array(dace.float64, (N // 2,)),
    }
    layouts = [("a", Layout((11, 9), (160, 8), 8)), ("b", Layout((2,), (8,), 8))]
    shapes = Shapes(arrays, {})
    assert shapes.fit(layouts, []) == ({"N": 5, "M": 3, "S": 20}, {})
    assert shapes.fit(layouts[1:], []) == ({}, {})
    with pytest.raises(ValueError, match="S=9"):
        shapes.fit(layouts, [("S", 9)])


def test_a_rewrite_in_place_refuses_overlap_also_after_saving(tmp_path):
    @dace.program
    def shift(a: dace.float64[N], b: dace.float64[N]):
        b[:] = a + 1

    sdfg = shift.to_sdfg()
    checked.check_rewritten(sdfg, ["tile", "permute"])
    assert not signature.needs_separate_arrays(sdfg)
    checked.check_rewritten(sdfg, ["fuse_on_the_fly"])
    sdfg, x = loaded(sdfg, tmp_path), np.zeros(8)
    program = sdfg.compile()
    for a, b in ((x, x), (x[:4], x[3:7])):
        with pytest.raises(ValueError, match="'b' is written and overlaps 'a'"):
            program(a, b)
    program(x[:4], x[4:])
    assert x.tolist() == [0] * 4 + [1] * 4


def test_threads_run_at_once_with_their_own_buffers_and_returned_arrays(tmp_path):
    @dace.program
    def reverse(a: dace.float64[5000]):
        t = np.exp(a)
        return np.flip(t) + t

    tuned = reverse.to_sdfg()
    allocate_once(Region(tuned))
    protect(tuned, reverse.to_sdfg())
    program, together = loaded(tuned, tmp_path).compile(), threading.Barrier(3, timeout=60)
    values = np.linspace(0, 5, 90)

    def meet(*_):
        together.wait()

    with dace.hooks.on_compiled_sdfg_call(before=meet), ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda value: program(np.full(5000, value)), values))
    np.testing.assert_allclose(results, np.outer(2 * np.exp(values), np.ones(5000)))
    gc.collect()
    np.testing.assert_allclose(program(np.zeros(5000)), 2)


@pytest.mark.parametrize("dtype", [dace.complex64, dace.complex128])
def test_a_complex_number_arrives_whole(dtype):
    @dace.program
    def turn(z: dtype[N], before: dace.float64, k: dtype, later: dace.float64):
        z[:] = z * k + (before - later)

    sdfg = turn.to_sdfg()
    sdfg.name += f"_{uuid.uuid4().hex}"
    compiled, z = checked.check_calls(sdfg).compile(), np.ones(3, dtype.type)
    compiled(z, 5.0, 2 + 3j, 1.0)
    assert list(z) == [6 + 3j] * 3
    compiled.fast_call(*compiled.construct_arguments(z, 1.0, 1j, 1.0))
    assert list(z) == [-3 + 6j] * 3


def running_count(a, out):
    for i in range(1, len(a)):
        out[i] = a[i - 1] + 1


@pytest.mark.slow
@pytest.mark.parametrize("is_tuned", [False, True])
def test_the_compiler_does_not_take_the_arrays_of_a_function_as_separate(is_tuned):
    sdfg = tuner.to_sdfg(running_count, {"a": np.ones(5000), "out": np.ones(5000)})
    if is_tuned:
        protect(sdfg, copy.deepcopy(sdfg))
        sdfg.save("saved.sdfg")
        sdfg = dace.SDFG.from_file("saved.sdfg")
    both = np.zeros(5000)
    sdfg.compile()(a=both, out=both)
    assert both.tolist() == list(range(5000))
