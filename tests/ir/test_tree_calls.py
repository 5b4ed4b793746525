"""What the loop tree cannot open stays a call, and the code around it is still rewritten."""

import random

import dace
import numpy as np
import pytest
from dace import Memlet, nodes
from dace.libraries.blas import Gemm
from dace.properties import CodeBlock
from dace.sdfg.state import LoopRegion
from running import assert_same, compiled, random_inputs
from trees import SIZES, M, N, assert_matches_python, lines, lowered, printed

from tuner.apply.protection import protect
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.ir.lift import lift
from tuner.ir.lower import lower
from tuner.ir.printing import show
from tuner.stages.tree.plan import Plan
from tuner.stages.tree.schedule import schedule
from tuner.stages.tree.stage import has_blas
from tuner.transforms import TRANSFORMS
from tuner.transforms.loop_tree import tree_of
from tuner.transforms.loops.normalise import normalise

f64 = dace.float64


def scheduled(program, original):
    plan = Plan(normalise(program), {"N": 3000, "M": 2000}, lambda kind, options, of: options[0])
    schedule(plan)
    sdfg = dace.SDFG.from_json(lower(plan.program, original).to_json())
    sdfg.validate()
    return sdfg


@dace.program
def implicit_steps(a: f64[N, N], u: f64[N, M]):
    for step in range(3):
        right = 2 * u + step
        u[:] = 0.5 * np.linalg.solve(a, right) + 1


@pytest.mark.skipif(not has_blas(), reason="needs LAPACK")
@pytest.mark.filterwarnings("error::UserWarning")
def test_loops_on_both_sides_of_a_solver_are_fused():
    assert printed(implicit_steps, calls=[0]) == lines("""
        local step
        step = 0
        while step < 3:
            for i in 0:N:
                for i in 0:M:
                    right[i, i] = (2 * u[i, i]) + float64(step)
            solve_a_right = call Solve(a, right)
            for i in 0:N:
                for i in 0:M:
                    u[i, i] = (0.5 * solve_a_right[i, i]) + 1
            step += 1
    """)
    sdfg = lowered(implicit_steps, calls=[0])
    sdfg.validate()
    a, u = np.eye(5) + 0.1, np.ones((5, 2))
    expected = u.copy()
    implicit_steps.f(a, expected)
    sdfg(a=a, u=u, N=5, M=2)
    np.testing.assert_allclose(u, expected)


@dace.program
def with_cpp(a: f64[N], b: f64[N], total: f64[1]):
    t = a * 2 + 1
    for k in range(M):
        if t[0] > 0.2 * k:
            for i in dace.map[0:N]:
                with dace.tasklet(dace.Language.CPP):
                    x << t[i]  # noqa: F821
                    y >> b[i]  # noqa: F821
                    """y = x * k + N;"""
        else:
            b[:] = b - t
        total[0] += np.sum(b)


@pytest.mark.slow
def test_a_map_of_cpp_sees_the_symbols_of_the_loops_around_it():
    sdfg = with_cpp.to_sdfg()
    assert "b = call" in show(lift(sdfg).body)
    inputs = [random_inputs(sdfg, N=n, M=m) for n, m in ((1, 0), (9, 30))]
    assert_same(sdfg, scheduled(lift(sdfg), sdfg), *inputs)


@dace.program
def chain(a: f64[N, N], b: f64[N, N], c: f64[N, N]):
    c[:] = (a + 1) @ b @ a + c


@pytest.mark.slow
@pytest.mark.parametrize("calls", [[0], [1], [0, 1]])
def test_each_product_is_a_call_or_loops_as_the_recipe_says(calls):
    sdfg = chain.to_sdfg()
    text = show(normalise(tree_of(sdfg, calls)).body)
    assert text.count("call MatMul") == len(calls)
    assert ("call MatMul(a, " in text) == (1 in calls)
    TRANSFORMS["loop_tree"](Region(sdfg), {"steps": [["normalise", []]], "calls": calls})
    assert_same(chain.to_sdfg(), sdfg, random_inputs(sdfg, N=9))


@pytest.mark.slow
def test_an_input_that_a_call_changes_is_read_before_it():
    @dace.program
    def before_and_after(a: f64[N, N], b: f64[N, N], c: f64[N, N]):
        old = c + 1
        c[:] = a @ b
        a[:] = old * c

    sdfg = before_and_after.to_sdfg()
    assert_same(sdfg, scheduled(tree_of(sdfg, [0]), sdfg), random_inputs(sdfg, N=6))


def test_data_that_outlasts_a_call_of_the_program_is_kept():
    sdfg = dace.SDFG("remembers")
    sdfg.add_array("a", [4], f64)
    sdfg.add_transient("last", [4], f64, lifetime=dace.AllocationLifetime.Persistent)
    sdfg.add_symbol("is_first", dace.int32)
    reads = {"x": Memlet("a[i]"), "old": Memlet("last[i]")}
    writes = {"y": Memlet("a[i]"), "kept": Memlet("last[i]")}
    code = "y = 0 if is_first else old\nkept = x"
    state = sdfg.add_state()
    state.add_mapped_tasklet("swap", {"i": "0:4"}, reads, code, writes, external_edges=True)
    program, a = compiled(scheduled(lift(sdfg), sdfg)), np.arange(4.0)
    program(a=a, is_first=1)
    assert not a.any()
    program(a=a, is_first=0)
    assert a.tolist() == [0, 1, 2, 3]


@dace.program
def mixed(a: f64[N, M], x: f64[M], y: f64[N], steps: dace.int64):
    scale = np.dot(x, x)
    for k in range(steps):
        t = a @ x
        if t[0] > k:
            y[1:] += t[:-1] / scale
            continue
        for j in range(M):
            a[:, j] = a[:, j] * 0.5 + y * (k + j)
        x[:] = np.sum(a, axis=0) / (scale + np.max(a))
        if k > 5:
            break
    return y + scale


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*uninitialized")
@pytest.mark.parametrize("seed", range(4))
def test_any_choice_of_closed_nodes_gives_the_same_results(seed):
    sdfg, rng = mixed.to_sdfg(), random.Random(seed)
    kinds = (nodes.MapEntry, nodes.LibraryNode, nodes.Tasklet)
    outermost = (node for state in sdfg.states() for node in state.scope_children()[None])
    closed = [node for node in outermost if isinstance(node, kinds) and rng.random() < 0.4]
    program = lift(sdfg, closed)
    assert show(program.body).count("call ") == len(closed) > 0
    inputs = [random_inputs(sdfg, N=n, M=3) | {"steps": steps} for n, steps in ((2, 0), (7, 12))]
    assert_same(sdfg, scheduled(program, sdfg), *inputs)


def test_side_effects_keep_a_program_from_the_tree():
    sdfg = dace.SDFG("prints")
    sdfg.add_state().add_tasklet("say", {}, {}, 'puts("");', dace.Language.CPP, side_effects=True)
    with pytest.raises(Illegal, match="side effects"):
        lift(sdfg)


def with_vector():
    sdfg = dace.SDFG("vector")
    sdfg.add_array("a", [N], f64)
    return sdfg


def add_map(state, code, language=dace.Language.CPP):
    ends = {"x": Memlet("a[i]")}, code, {"y": Memlet("a[i]")}
    options = {"language": language, "external_edges": True}
    return state.add_mapped_tasklet("each", {"i": "0:N"}, *ends, **options)[0]


def test_cpp_sees_a_loop_variable_that_is_not_declared():
    sdfg, loop = with_vector(), LoopRegion("steps", "k < 3", "k", "k = 0", "k = k + 1")
    sdfg.add_node(loop, is_start_block=True)
    add_map(loop.add_state(is_start_block=True), "y = x + k;")
    assert_same(sdfg, scheduled(lift(sdfg), sdfg), random_inputs(sdfg, N=3))


def test_a_call_takes_no_array_whose_size_is_assigned():
    sdfg = with_vector()
    add_map(sdfg.add_state_after(sdfg.add_state(), assignments={"N": "N - 1"}), "y = x + 1;")
    with pytest.raises(Illegal, match="size N varies"):
        lift(sdfg)


def test_a_call_keeps_global_code_that_is_a_part_of_another_text():
    sdfg = with_vector()
    first = sdfg.add_state()
    add_map(first, "y = x;").code_global = CodeBlock("#define FAST_SUM", dace.Language.CPP)
    second = add_map(sdfg.add_state_after(first), "y = x;\n#ifdef FAST\ny += 1;\n#endif")
    second.code_global = CodeBlock("#define FAST", dace.Language.CPP)
    assert_same(sdfg, scheduled(lift(sdfg), sdfg), random_inputs(sdfg, N=3))


def test_a_macro_must_not_change_the_code_of_the_tree():
    sdfg = with_vector()
    add_map(sdfg.add_state(), "y = 2 * x", dace.Language.Python)
    sdfg.append_global_code("#define REAL double\n")
    lower(lift(sdfg), sdfg)
    sdfg.append_global_code("#define T double\n")
    with pytest.raises(Illegal, match="macro T"):
        lower(lift(sdfg), sdfg)


def test_lasting_data_in_a_closed_map_is_one_for_separate_and_overlapping_arguments():
    sdfg = with_vector()
    sdfg.add_array("b", [N], f64)
    sdfg.add_transient("last", [1], f64, lifetime=dace.AllocationLifetime.Persistent)
    state = sdfg.add_state()
    entry, end = state.add_map("once", {"i": "0:1"}, dace.ScheduleType.Sequential)
    ends = dict.fromkeys(["x", "old"]), dict.fromkeys(["y", "kept"])
    swap = state.add_tasklet("swap", *ends, "y = old; kept = x;", dace.Language.CPP)
    old, kept, a, b = map(state.add_access, ("last", "last", "a", "b"))
    state.add_nedge(entry, old, Memlet())
    state.add_edge(old, None, swap, "old", Memlet("last[0]"))
    state.add_edge(swap, "kept", kept, None, Memlet("last[0]"))
    state.add_nedge(kept, end, Memlet())
    state.add_memlet_path(b, entry, swap, dst_conn="x", memlet=Memlet("b[0]"))
    state.add_memlet_path(swap, end, a, src_conn="y", memlet=Memlet("a[0]"))
    tuned = scheduled(lift(sdfg), sdfg)
    protect(tuned, sdfg)
    program, both = compiled(tuned), np.zeros(1)
    program(a=np.zeros(1), b=np.full(1, 7.0), N=1)
    program(a=both, b=both, N=1)
    assert both[0] == 7


def test_simplify_leaves_the_tree_the_transients_that_it_writes_last():
    @dace.program
    def smoothed(a: f64[N], b: f64[N]):
        level = np.sum(a)
        ahead = np.empty_like(a)
        for i in range(N):
            level = level * 0.5 + a[i]
            ahead[i] = level
        for i in range(N):
            b[i] = ahead[N - 1 - i]

    sdfg = smoothed.to_sdfg()
    sums = [node for node, _ in sdfg.all_nodes_recursive() if type(node).__name__ == "Reduce"]
    tuned = scheduled(lift(sdfg, sums), sdfg)
    tuned.simplify()
    assert_same(sdfg, tuned, random_inputs(sdfg, N=5))


def test_only_a_recipe_that_keeps_the_order_of_sums_is_exact():
    configs = [{"steps": []}, {"steps": [], "exact": True}]
    assert TRANSFORMS["loop_tree"].exact(None, configs) == configs[1:]


@pytest.mark.slow
def test_simplify_keeps_a_call_whose_result_the_next_iteration_reads():
    @dace.program
    def delayed(a: f64[4, 4], b: f64[4, 4]):
        t = np.empty_like(a)
        for k in range(3):
            if k > 0:
                b[:] = b + t
            t[:] = a @ b

    sdfg = delayed.to_sdfg()
    tuned = scheduled(tree_of(sdfg, [0]), sdfg)
    tuned.simplify()
    assert_same(sdfg, tuned, random_inputs(sdfg))


@pytest.mark.filterwarnings("error:.*uninitialized")
def test_lasting_data_is_not_read_uninitialised():
    sdfg = with_vector()
    sdfg.add_transient("last", [N], f64, lifetime=dace.AllocationLifetime.Persistent)
    state = sdfg.add_state()
    state.add_nedge(state.add_read("a"), state.add_write("last"), Memlet("a"))
    scheduled(lift(sdfg), sdfg)


def test_a_call_has_no_symbol_that_dace_sees_only_after_expansion():
    sdfg = dace.SDFG("scaled")
    sdfg.add_symbol("scale", f64)
    state, product = sdfg.add_state(), Gemm("product", alpha=dace.symbol("scale", f64))
    for name in "abc":
        sdfg.add_array(name, [N, N], f64)
    for name in "ab":
        state.add_edge(state.add_read(name), None, product, f"_{name}", Memlet(name))
    state.add_edge(product, "_c", state.add_write("c"), None, Memlet("c"))
    with pytest.raises(Illegal, match="scale"):
        lift(sdfg, [product])


@pytest.mark.slow
def test_loops_around_calls_may_share_a_counter_in_different_branches():
    @dace.program
    def either(a: dace.float64[N, N], b: dace.float64[N, N]):
        if N > 2:
            for turn in range(2):
                b[:] = a @ b + turn
        else:
            for turn in range(3):
                b[:] = b @ a - turn

    assert printed(either, calls=(0, 1)).count("while turn") == 2
    assert_matches_python(either, lowered(either, calls=(0, 1)).compile(), SIZES)
