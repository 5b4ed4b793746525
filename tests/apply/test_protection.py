"""What a tuned SDFG tests by itself, so that it holds for a saved file in stock DaCe."""

import copy
import ctypes
import warnings
from concurrent.futures import ThreadPoolExecutor

import dace
import numpy as np
import pytest
from dace import Memlet
from dace.libraries.stencil import Stencil
from dace.properties import CodeBlock
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion, ReturnBlock
from running import compiled

from tuner import signature
from tuner.apply.guard import ALL_TRANSFORMS, specialize
from tuner.apply.protection import is_protected, protect
from tuner.cutouts.identity import Identity
from tuner.cutouts.regions import Region
from tuner.engine.tasks.gpu_program import Start

N, M = (dace.symbol(name, dace.int64) for name in "NM")


def reloaded_and_compiled(sdfg):
    sdfg.save("saved.sdfg")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return compiled(dace.SDFG.from_file("saved.sdfg"))


def filling(value):
    @dace.program
    def fill(a: dace.float64[N, M], b: dace.float64[N, M], c: dace.float64[N, M]):
        c[:] = a[0, 0] * 0 + b[0, 0] * 0 + value

    return fill.to_sdfg()


def test_a_program_that_needs_separate_arrays_itself_gets_no_untouched_copy():
    original, tuned = filling(1), filling(2)
    signature.require_separate_arrays(original)
    protect(tuned, original)
    assert signature.needs_separate_arrays(tuned) and not is_protected(tuned)


def test_the_untouched_program_runs_exactly_when_a_written_argument_overlaps():
    original, tuned = filling(1), filling(2)
    states = list(tuned.states())
    protect(tuned, original)
    Identity(original).check_call(tuned)
    assert set(states) < set(tuned.states())
    program, memory = reloaded_and_compiled(tuned), np.zeros(60)

    def branch(*starts):
        a, b, c = (memory[start : start + 12].reshape(3, 4) for start in starts)
        with dace.config.set_temporary("compiler", "allow_view_arguments", value=True):
            program(a=a, b=b, c=c, N=3, M=4)
        return {1: "untouched", 2: "tuned"}[c[0, 0]]

    assert {branch(0, 12, 24), branch(0, 0, 12), branch(12, 15, 0)} == {"tuned"}
    assert {branch(0, 24, 0), branch(0, 12, 23), branch(30, 11, 0)} == {"untouched"}


def test_the_strides_of_an_array_that_is_never_used_do_not_become_arguments():
    @dace.program
    def ignores(a: dace.float64[N], unused: dace.float64[3, M], out: dace.float64[N]):
        out[:] = a + 1

    protect(tuned := ignores.to_sdfg(), ignores.to_sdfg())
    assert is_protected(tuned)
    Identity(ignores.to_sdfg()).check_call(tuned)


def test_a_size_that_the_program_is_not_told_does_not_become_an_argument():
    @dace.program
    def gather(x: dace.float64[M], index: dace.int32[N], out: dace.float64[N]):
        for i in dace.map[0:N]:
            out[i] = x[index[i]]

    original = gather.to_sdfg()
    tuned = copy.deepcopy(original)
    protect(tuned, original)
    assert is_protected(tuned) and list(tuned.arglist()) == list(original.arglist())


def test_a_program_that_needs_no_test_gets_none():
    @dace.program
    def total(a: dace.float64[N], b: dace.float64[N]):
        return a + b

    tuned = total.to_sdfg()
    protect(tuned, total.to_sdfg())
    assert not is_protected(tuned)


@pytest.mark.slow
def test_threads_take_turns_with_persistent_arrays():
    @dace.program
    def reverse(a: dace.float64[20_000], b: dace.float64[20_000]):
        t = np.exp(a)
        b[:] = np.flip(t) + t

    original = reverse.to_sdfg()
    tuned = copy.deepcopy(original)
    ALL_TRANSFORMS["allocate_once"](Region(tuned), None)
    protect(tuned, original)
    program = reloaded_and_compiled(tuned)

    def is_right(value):
        a, b = np.full(20_000, value), np.zeros(20_000)
        program(a=a, b=b)
        return np.allclose(b, 2 * np.exp(value))

    assert is_right(0.0)
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, np.linspace(0, 5, 400)))


@pytest.fixture
def counting():
    """With global code, a constant, and a count of its calls."""
    sdfg = dace.SDFG("counting")
    for name in "ab":
        sdfg.add_array(name, (1,), dace.float64)
    sdfg.add_constant("step", 10)
    sdfg.append_global_code("static double twice(double x) { return 2 * x; }")
    sdfg.add_transient("calls", (1,), dace.int64, lifetime=dace.AllocationLifetime.Persistent)
    state = sdfg.add_state()
    code = "later = before + step; y = twice(same(x)) + later;"
    helper = "static double same(double x) { return x; }"
    ports = dict.fromkeys(["x", "before"]), dict.fromkeys(["y", "later"])
    tasklet = state.add_tasklet("count", *ports, code, dace.Language.CPP, code_global=helper)
    for name, connector in (("a", "x"), ("calls", "before")):
        state.add_edge(state.add_read(name), None, tasklet, connector, Memlet(f"{name}[0]"))
    for name, connector in (("b", "y"), ("calls", "later")):
        state.add_edge(tasklet, connector, state.add_write(name), None, Memlet(f"{name}[0]"))
    for node in state.data_nodes():
        node.setzero = node.data == "calls"
    return sdfg


def test_both_branches_share_global_code_and_the_programs_own_state(counting):
    tuned = copy.deepcopy(counting)
    protect(tuned, counting)
    program, a, b = reloaded_and_compiled(tuned), np.ones(1), np.zeros(1)
    program(a=a, b=b)
    program(a=a, b=a)
    assert (b[0], a[0]) == (12, 22)


def test_an_early_return_lets_the_next_call_in():
    @dace.program
    def double(a: dace.float64[8]):
        t = np.flip(a) + 1
        a[:] = t

    original = double.to_sdfg()
    original.add_symbol("early", dace.int32)
    start, choice = original.start_block, ConditionalBlock("maybe")
    original.add_node(choice, is_start_block=True)
    original.add_edge(choice, start, dace.InterstateEdge())
    branch = ControlFlowRegion("leave", original)
    choice.add_branch(dace.properties.CodeBlock("early > 0"), branch)
    branch.add_node(ReturnBlock("done"), is_start_block=True)
    tuned = copy.deepcopy(original)
    ALL_TRANSFORMS["allocate_once"](Region(tuned), None)
    protect(tuned, original)
    assert is_protected(tuned)
    program, a = reloaded_and_compiled(tuned), np.zeros(8)
    program(a=a, early=1)
    (flag,) = (name for name, _ in type(program.get_state_struct())._fields_ if "running" in name)
    address = getattr(program.get_state_struct(), flag)
    assert ctypes.c_int32.from_address(address).value == 0
    program(a=a, early=0)
    assert (a == 1).all()


def test_arrays_on_a_gpu_are_compared_on_the_host():
    original = filling(1)
    for desc in original.arrays.values():
        if not desc.transient:
            desc.storage = dace.StorageType.GPU_Global
    original.apply_gpu_transformations()
    tuned = copy.deepcopy(original)
    protect(tuned, original)
    with dace.config.set_temporary("compiler", "cuda", "backend", value="cuda"):
        host, device = (code.clean_code for code in tuned.generate_code()[:2])
    assert "__spans" in host and "__spans" not in device


@pytest.mark.slow
def test_a_guarded_result_with_views_in_loops_loads_and_compiles_without_warnings():
    @dace.program
    def upper(A: dace.float64[M, M], B: dace.float64[M, N]):
        for row in range(M):
            for column in range(N):
                B[row, column] += np.dot(A[row, row:], B[row:, column])

    original = upper.to_sdfg()
    original.add_symbol("unused", dace.int32)
    tuned = copy.deepcopy(original)
    specialize(Region(tuned), {"sizes": {"M": 5, "N": 3}})
    protect(tuned, original)
    program = reloaded_and_compiled(tuned)
    for rows in (5, 4):
        A, B = np.arange(rows * rows, dtype=float).reshape(rows, rows).copy(), np.ones((rows, 3))
        expected = B + np.triu(A) @ B
        program(A=A, B=B, M=rows, N=3)
        np.testing.assert_allclose(B, expected)


@pytest.mark.slow
def test_a_reshape_whose_size_dace_cannot_prove_compiles_without_warnings():
    @dace.program
    def folded(a: dace.float64[N, 6], b: dace.float64[M, 3]):
        rows = np.reshape(a, (M, 3))
        b[:] = rows + 1
        rows[:] = b * 2

    original = folded.to_sdfg()
    with pytest.warns(UserWarning, match="Dimensionality mismatch"):
        original.validate()
    protect(tuned := copy.deepcopy(original), original)
    program = reloaded_and_compiled(tuned)
    a, b = np.arange(12.0).reshape(2, 6).copy(), np.zeros((4, 3))
    program(a=a, b=b, N=2, M=4)
    assert b.ravel().tolist() == [*range(1, 13)] and a.ravel().tolist() == [*range(2, 26, 2)]


def test_a_reshape_of_a_structures_member_stays_valid():
    sdfg = dace.SDFG("member")
    sdfg.add_datadesc("grid", dace.data.Structure({"x": dace.float64[N, 6]}, "Grid"))
    sdfg.add_array("b", (M, 3), dace.float64)
    sdfg.add_view("rows", (M, 3), dace.float64)
    state = sdfg.add_state()
    rows, whole = state.add_access("rows"), Memlet("grid.x[0:N, 0:6] -> [0:M, 0:3]")
    edge = state.add_edge(state.add_read("grid"), None, rows, "views", whole)
    state.add_nedge(rows, state.add_write("b"), Memlet("rows[0:M, 0:3]"))
    protect(sdfg, copy.deepcopy(sdfg))
    sdfg.validate()
    assert (edge.data.data, edge.data.other_subset) == ("grid.x", None)


@pytest.mark.slow
@pytest.mark.parametrize("length", [M, 100_000])
def test_a_row_that_may_not_fit_on_the_stack_compiles_without_warnings(length):
    @dace.program
    def reversed_rows(a: dace.float64[N, length], b: dace.float64[N, length]):
        for i in dace.map[0:N]:
            row = a[i] * 2
            for j in range(length):
                b[i, j] = row[length - 1 - j]

    original = reversed_rows.to_sdfg()
    with pytest.warns(UserWarning, match="allocated on the heap"):
        original.generate_code()
    protect(tuned := copy.deepcopy(original), original)
    a = np.random.default_rng(0).random((3, 100_000))
    reloaded_and_compiled(tuned)(a=a, b=(b := np.zeros_like(a)), N=3, M=100_000)
    np.testing.assert_array_equal(b, 2 * a[:, ::-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "code"),
    [("CPP", "out = second(row) + row[0];"), ("Python", "out = second(row) + row[0]")],
)
def test_a_tasklet_still_gets_a_mutable_pointer_inside_the_branches(language, code):
    original = dace.SDFG("legacy_call")
    for name in "ab":
        original.add_array(name, (N, M) if name == "a" else (N,), dace.float64)
    inputs, outputs = {"row": Memlet("a[i, 0:M]")}, {"out": Memlet("b[i]")}
    tasklet, _, _ = original.add_state().add_mapped_tasklet(
        "call",
        {"i": "0:N"},
        inputs,
        code,
        outputs,
        external_edges=True,
        language=dace.Language[language],
    )
    function = "static double second(double *values) { return values[1]; }"
    tasklet.code_global = CodeBlock(function, dace.Language.CPP)
    tuned = copy.deepcopy(original)
    specialize(Region(tuned), {"sizes": {"M": 3, "N": 2}})
    protect(tuned, original)
    program = reloaded_and_compiled(tuned)
    for rows in (2, 4):
        a, b = np.random.default_rng(0).random((rows, 3)), np.zeros(rows)
        program(a=a, b=b, N=rows, M=3)
        np.testing.assert_array_equal(b, a[:, 1] + a[:, 0])


@pytest.mark.slow
def test_a_symbol_that_only_a_library_node_uses_reaches_each_branch_without_warnings():
    original = dace.SDFG("scaled_sum")
    original.add_symbol("factor", dace.float64)
    state, node = original.add_state(), Stencil("scale", "b[0] = factor * a[0]")
    node.implementation = "pure"
    state.add_node(node)
    for name in "ab":
        original.add_array(name, (N,), dace.float64)
    state.add_memlet_path(state.add_read("a"), node, dst_conn="a", memlet=Memlet("a[0:N]"))
    state.add_memlet_path(node, state.add_write("b"), src_conn="b", memlet=Memlet("b[0:N]"))
    tuned = copy.deepcopy(original)
    specialize(Region(tuned), {"sizes": {"N": 3}})
    protect(tuned, original)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*unused symbol")
        program = compiled(dace.SDFG.from_json(tuned.to_json()))
    for size in (3, 4):
        a, b = np.ones(size), np.zeros(size)
        program(a=a, b=b, factor=2.5, N=size)
        program(a=b, b=b, factor=2.5, N=size)
        assert b.tolist() == [6.25] * size


def test_a_result_loads_although_dace_could_not_sum_up_how_often_a_state_runs():
    @dace.program
    def halving(a: dace.float64[2**N]):
        for level in range(N):
            for k in range(2 ** (N - level - 1)):
                a[k] += 1

    tuned = halving.to_sdfg()
    dace.sdfg.propagation.propagate_states(tuned)
    assert any("Sum" in str(state.executions) for state in tuned.states())
    protect(tuned, halving.to_sdfg())
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        loaded = dace.SDFG.from_json(tuned.to_json())
    assert [s.label for s in loaded.states()] == [s.label for s in tuned.states()]


def test_a_program_that_cannot_run_is_no_branch_of_its_result():
    on_gpu = dace.float64[N] @ dace.StorageType.GPU_Global

    @dace.program
    def stranded(a: on_gpu, b: on_gpu):
        for i in range(1, N):
            b[i] = b[i - 1] + a[i]

    original = stranded.to_sdfg()
    result = Start.of(original).stand_in
    protect(result, original)
    assert result.generate_code() and signature.needs_separate_arrays(result)


def test_a_result_maps_no_symbol_that_it_does_not_use():
    @dace.program
    def rectify(a: dace.float64[N], b: dace.float64[M]):
        for i in dace.map[0:N]:
            if a[i] < 0:
                a[i] = 0

    result = rectify.to_sdfg()
    (inner,) = list(result.all_sdfgs_recursive())[1:]
    inner.parent_nsdfg_node.symbol_mapping["M"] = M
    protect(result, rectify.to_sdfg())
    a = np.array([-1.0, 2])
    reloaded_and_compiled(result)(a=a, b=np.zeros(3), N=2, M=3)
    assert a.tolist() == [0, 2]
