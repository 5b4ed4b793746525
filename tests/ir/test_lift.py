"""A lifted tree means what DaCe's C++ means, or the lift refuses. Each build holds many cases."""

import itertools

import dace
import numpy as np
import pytest
from dace import Memlet
from dace.libraries import blas, standard
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion, LoopRegion
from running import assert_same, compiled, outputs, random_inputs

from tuner.api import parsing
from tuner.errors import Illegal
from tuner.ir import dtypes, embedding, python_code
from tuner.ir.cpu import CpuFunction
from tuner.ir.expressions import Load
from tuner.ir.lift import lift
from tuner.ir.lower import lower
from tuner.ir.printing import show
from tuner.ir.tree import Call, Names
from tuner.stages.tree.plan import Plan
from tuner.stages.tree.schedule import schedule
from tuner.transforms.loops.normalise import normalise

N, M = dace.symbol("N", dace.int64), dace.symbol("M", dace.int64)
rng = np.random.default_rng(0)


def there_and_back(sdfg):
    return lower(lift(sdfg), sdfg)


def scheduled(sdfg):
    plan = Plan(normalise(lift(sdfg)), {}, lambda kind, options, about: options[0])
    schedule(plan)
    return lower(plan.program, sdfg)


class Cases:
    """An SDFG with a state and a result for each case."""

    def __init__(self):
        self.sdfg = dace.SDFG("cases")
        self.sdfg.add_array("a", [8], dace.float64)
        self.sdfg.add_symbol("k", dace.int32)
        self.last = self.sdfg.add_state()

    def then(self, block=None, **assignments):
        if block is None:
            block = dace.SDFGState(f"state_{len(self.sdfg.nodes())}")
        self.sdfg.add_node(block)
        self.sdfg.add_edge(self.last, block, dace.InterstateEdge(assignments=assignments))
        self.last = block
        return block

    def result(self, *shape, dtype=dace.float64):
        return self.sdfg.add_array("out", shape or [1], dtype, find_new_name=True)[0]

    def tasklet(self, code, *, read="a[0:8]", kind=None, state=None, **written):
        state, name = self.then() if state is None else state, self.result()
        node = state.add_tasklet("case", {"x"}, {"y": kind}, code)
        state.add_edge(state.add_read(read.split("[")[0]), None, node, "x", Memlet(read))
        state.add_edge(node, "y", state.add_write(name), None, Memlet(f"{name}[0]", **written))

    def on_edge(self, code):
        name = f"value_{len(self.sdfg.nodes())}"
        self.sdfg.add_symbol(name, dace.float64)
        self.tasklet(f"y = {name}", state=self.then(**{name: code}))

    def library(self, node, written, *shape, before=None, **reads):
        state, name = self.then(), self.result(*shape)
        state.add_node(node)
        for connector, read in (reads | ({written: name} if before else {})).items():
            node.add_in_connector(connector, force=True)
            state.add_edge(state.add_read(read.split("[")[0]), None, node, connector, Memlet(read))
        node.add_out_connector(written, force=True)
        state.add_edge(node, written, state.add_write(name), None, Memlet(name))
        for edge in state.edges():
            edge.data.subset = (
                edge.data.subset
                or Memlet.from_array(edge.data.data, self.sdfg.arrays[edge.data.data]).subset
            )

    def check(self, **symbols):
        inputs = random_inputs(self.sdfg, k=-3, **symbols)
        assert_same(self.sdfg, there_and_back(self.sdfg), inputs)


def test_expressions_have_the_types_that_the_compiler_gives_them():
    real = "sqrt exp exp2 log log1p sin tanh erf cbrt ceil round trunc"
    unary = [f"{module}{name}(a)" for name in real.split() for module in ("", "math.")]
    unary += ["abs(a)", "Abs(a)", "fabs(a)", "floor(a)", "sign(a)", "sgn(a)", "expf(a)", "-a"]
    unary += ["a ** 2", "a ** -2", "a ** 0.5", "a ** 0", "a ** 1.5", "2 * math.pi * a", "float(a)"]
    unary += ["a + 3000000000", "a + -3000000000", "a * inf", "reciprocal(a)", "isnan(a)"]
    binary = ["a ** b", "a // b", "a if a else b", "min(a, b)", "Max(a, b)", "Mod(a, b)", "a / b"]
    binary += ["pow(a, b)", "fmax(a, b)", "atan2(a, b)", "math.pow(a, b)", "IfExpr(True, a, b)"]
    on_complex = ["abs(a)", "exp(a)", "real(a)", "conj(a)", "a ** 2", "math.sqrt(a)", "a * b"]
    kinds = ("int8", "int32", "uint32", "int64", "float32", "float64")
    cases = [
        *itertools.product(unary, kinds, ["int32"]),
        *itertools.product(binary, kinds, kinds),
        *((code, kind, kind) for code in on_complex for kind in dtypes.COMPLEX),
    ]
    lines = [f"{dtypes.ctype(kind)} v_{kind} = 1;" for kind in (*kinds, *dtypes.COMPLEX)]
    for code, a, b in cases:
        given = {"a": Load(f"v_{a}", (), a), "b": Load(f"v_{b}", (), b)}
        value = python_code.value_of(python_code.expression(code), lambda n, _, g=given: g[n])
        assert value.dtype or ("pi" in code and a not in dtypes.FLOATS), (code, a, b)
        if value.dtype:
            actual = f"std::decay_t<decltype({CpuFunction(Names(), {}).value(value)})>"
            ours = dtypes.ctype(value.dtype)
            tests = (
                f"{t}<{actual}> == {t}<{ours}>" for t in ("std::is_integral_v", "std::is_signed_v")
            )
            same = " && ".join([f"sizeof({actual}) == sizeof({ours})", *tests])
            lines.append(f'static_assert({same}, "{code} of {a} and {b} is not {value.dtype}");')
    sdfg = dace.SDFG("types")
    sdfg.append_global_code(embedding._runtime())
    sdfg.add_state().add_tasklet("types", {}, {}, "\n".join(lines), dace.Language.CPP)
    compiled(sdfg)


@pytest.mark.slow
def test_arithmetic_differs_between_tasklets_edges_and_subscripts_as_in_dace():
    cases = Cases()
    cases.sdfg.add_constant("TWO", 2)
    for code in ("k // 2", "k % 2", "k / 2", "4.0 ** (1 / 2)", "k ** TWO / 2", "k < 3000000000"):
        cases.tasklet(f"y = {code}")
        cases.on_edge(code)
    for subscript in ("4 + k // 2", "4 + k % 2", "4 + (k - 2) / 2", "4 + int_floor(k, 2)"):
        cases.tasklet(f"y = x[{subscript}]")
        cases.tasklet("y = x", read=f"a[{subscript}]")
        cases.on_edge(f"a[{subscript}]")
    cases.on_edge("a[-1]")
    state, name = cases.then(), cases.result(8)
    state.add_mapped_tasklet(
        "half",
        {"i": "0:(k + 9) / 2"},
        {},
        "y = 0",
        {"y": Memlet(f"{name}[i]")},
        external_edges=True,
    )
    cases.check()


@pytest.mark.slow
def test_a_tasklet_has_locals_loops_and_connectors_as_in_dace():
    cases = Cases()
    cases.tasklet("f = dace.float32(x[0])\nt = math.exp(f)\nu = exp(f)\ny = t * 1e9 + u")
    cases.tasklet("t = 1\nt += x[0]\nu: dace.float32 = x[1]\ny = t + u")
    cases.tasklet("t = 0.0\nfor i in range(1, 7):\n  for j in range(i, 0, -1): t += x[j]\ny = t")
    cases.tasklet("t = x[0]\nwhile t < 100: t *= 2\ny = t")
    cases.tasklet("y = x[0]\ny = y + x[1]", wcr="lambda p, q: p + q")
    cases.tasklet("y = x[0]\ny = x[1]", wcr="lambda p, q: p + q", dynamic=True)
    cases.tasklet("y = x[0]", wcr="lambda p, q: p / 2 - q")
    cases.tasklet("if k > 0: y = 1", dynamic=True)
    cases.tasklet("if k > 0: y = 1", kind=dace.pointer(dace.float64))
    table = np.arange(6.0).reshape(2, 3) + 0.25
    cases.sdfg.add_constant("table", table)
    cases.tasklet("y = table[1, k + 4]")
    cases.sdfg.add_transient("weights", [3], dace.float64)
    cases.sdfg.add_constant("weights", table[0])
    cases.tasklet("y = x", read="weights[k + 5]")
    cases.check()


def test_a_nested_sdfg_gets_widened_symbols_and_outer_constants():
    cases = Cases()
    cases.sdfg.add_symbol("wide", dace.float64)
    cases.sdfg.add_constant("SCALE", 1.5)
    inner, name = dace.SDFG("inner"), cases.result(2)
    inner.add_array("out", [2], dace.float64)
    inner.add_symbol("narrow", dace.float32)
    inner.add_symbol("half", dace.int32)
    body = inner.add_state()
    node = body.add_tasklet("both", {}, {"y"}, "y[0] = narrow\ny[1] = half * SCALE")
    body.add_edge(node, "y", body.add_write("out"), None, Memlet("out[0:2]"))
    state = cases.then()
    call = state.add_nested_sdfg(inner, {}, {"out"}, {"narrow": "wide", "half": "k // 2"})
    state.add_edge(call, "out", state.add_write(name), None, Memlet(f"{name}[0:2]"))
    cases.check(wide=0.1)


def test_a_copy_waits_for_the_empty_edges_into_its_target():
    cases = Cases()
    state, target, seen = cases.then(), cases.result(8), cases.result()
    source, written = state.add_read("a"), state.add_write(target)
    state.add_nedge(source, written, Memlet("a[0:8]"))
    node, done = state.add_tasklet("look", {"x"}, {"y"}, "y = x"), state.add_write(seen)
    state.add_edge(state.add_read(target), None, node, "x", Memlet(f"{target}[0]"))
    state.add_edge(node, "y", done, None, Memlet(f"{seen}[0]"))
    state.add_nedge(done, written, Memlet())
    cases.check()


@pytest.mark.slow
def test_loops_with_unsigned_counters_are_counted_and_keep_their_last_value():
    cases = Cases()
    for number, (own, bound) in enumerate(
        [("uint32", "int32"), ("int32", "uint32"), ("uint64",) * 2]
    ):
        i, n = f"i{number}", f"n{number}"
        cases.sdfg.add_symbol(i, getattr(dace, own))
        cases.sdfg.add_symbol(n, getattr(dace, bound))
        loop = cases.then(
            LoopRegion(f"loop{number}", f"{i} < {n} - 1", i, f"{i} = 1", f"{i} = {i} + 1")
        )
        cases.tasklet(f"y = x[{i}]", state=loop.add_state(), wcr="lambda p, q: p + q")
        cases.tasklet(f"y = {i} - 7")
    assert "while" not in show(lift(cases.sdfg).body)
    cases.check(n0=6, n1=1, n2=5)


@pytest.mark.slow
def test_jumps_leave_the_right_loops():
    @dace.program
    def jumps(a: dace.float64[N], out: dace.float64[N]):
        for i in range(N):
            if a[i] < 3:
                continue
            for j in range(N - 1, -1, -2):
                if a[j] > a[i]:
                    break
                out[i] += j
            if out[i] > 40:
                return
            out[i] += 0.5
        out[0] = -1

    sdfg = jumps.to_sdfg()
    assert_same(sdfg, there_and_back(sdfg), *(random_inputs(sdfg, n, N=n) for n in (1, 6, 30)))


@pytest.mark.slow
def test_library_nodes_keep_their_properties():
    cases = Cases()
    cases.sdfg.add_array("p", [3, 4], dace.float64)
    cases.sdfg.add_array("q", [4, 4], dace.float64)
    gemm = blas.Gemm("gemm", transA=True, transB=True, alpha=0.5, beta=2, cin=False)
    cases.library(gemm, "_c", 4, 3, _a="q[0:4, 0:4]", _b="p[0:3, 0:4]")
    gemv = blas.Gemv("gemv", transA=True, alpha=2, beta=3)
    cases.library(gemv, "_y", 4, before=True, _A="p[0:3, 0:4]", _x="a[1:4]")
    fill = standard.FillLibraryNode("fill", value=0.1)
    fill.remove_in_connector("_fill_val")
    cases.library(fill, "_fill_out", 2, 3)
    cases.library(blas.MatMul("column_by_row"), "_c", 1, _a="q[0:4, 1]", _b="p[2, 0:4]")
    cases.library(standard.Reduce("onto", "lambda a, b: a + b", [1]), "_out", 3, _in="p[0:3, 0:4]")
    cases.check()


@pytest.mark.slow
def test_numpy_calls_become_loops():
    @dace.program
    def calls(a: dace.float64[N, N], v: dace.float64[N], t: dace.float64[2, N, 3]):
        column = np.reshape(v, (N, 1))
        chosen = np.where(column > 4, a, v)
        rolled = np.roll(a, -2, axis=1) + np.arange(N) * np.broadcast_to(v, (N, N))
        traced = np.einsum("bik,ij->kj", t, a)
        summed = np.tensordot(t, a, axes=([1], [0]))
        return chosen, rolled, traced, summed, a @ t, np.sum(v[::2]), np.reshape(t, (6 * N,)) + 1

    sdfg = calls.to_sdfg()
    for node, _ in sdfg.all_nodes_recursive():
        if type(node).__name__ == "TensorDot":
            node.implementation = "pure"
    assert_same(sdfg, there_and_back(sdfg), random_inputs(sdfg, N=5))


@pytest.mark.slow
def test_a_plain_function_keeps_numpys_results_through_the_schedule():
    def summary(a, b):
        scaled = np.clip(np.exp(b) - b.mean(axis=0), 1, 2)
        rows, columns = np.any(a > 0.999, axis=1), np.all(a < 0.999, axis=0)
        return np.max(a, axis=1), np.argmax(a, axis=0), scaled, rows, columns, np.any(a > 2)

    inputs = {"a": rng.random((300, 400)), "b": rng.random((5, 7), np.float32)}
    inputs["a"][3, 4] = np.nan
    sdfg, _ = parsing.parse(summary, inputs)
    for have, want in zip(compiled(scheduled(sdfg))(**inputs), summary(**inputs), strict=True):
        np.testing.assert_allclose(have, want, rtol=1e-5)


def test_a_chain_of_unread_temporaries_goes_entirely():
    @dace.program
    def idle(a: dace.float64[N]):
        first = a + 1
        second = first * first
        third = second * second  # noqa: F841
        a[0] = 1

    assert show(normalise(lift(idle.to_sdfg(simplify=False))).body) == "a[0] = 1"


def test_the_lowered_sdfg_takes_the_same_arguments():
    @dace.program
    def corner(a: dace.float64[N], b: dace.float64[M], unused: dace.int32):
        return b + a[0]

    sdfg = corner.to_sdfg()
    sdfg.specialize({"M": 3})
    lowered = there_and_back(sdfg)
    assert list(lowered.arglist()) == list(sdfg.arglist()) == ["__return", "a", "b", "unused"]
    got = outputs(compiled(lowered), {"a": np.ones(2), "b": np.ones(3), "unused": 0})
    assert got["returned 0"].tolist() == [2, 2, 2]


def branch_on(cases, condition):
    choice = cases.then(ConditionalBlock("choice"))
    choice.add_branch(condition, ControlFlowRegion("then"))


def reduce(cases, read, identity):
    cases.library(standard.Reduce("sum", "lambda a, b: a + b", None, identity), "_out", _in=read)


@pytest.mark.parametrize(
    "add",
    [
        lambda c: c.tasklet("y = rand()"),
        lambda c: c.tasklet("y = k in x"),
        lambda c: c.tasklet("y = 1 < k < 3"),
        lambda c: c.tasklet("t = math.pi\ny = t"),
        lambda c: c.tasklet("y = 1", kind=dace.int64),
        lambda c: c.tasklet("y = 1", wcr="lambda p, q: max(p, abs(q))"),
        lambda c: reduce(c, "a[0:8:2]", 0),
        lambda c: reduce(c, "a[3]", 5),
        lambda c: c.library(blas.Dot("dot", n=2), "_result", _x="a", _y="a"),
        lambda c: c.library(blas.MatMul("m", alpha=2), "_c", _a="a", _b="a"),
    ],
)
def test_what_may_mean_something_else_as_loops_stays_closed(add):
    cases = Cases()
    add(cases)
    assert [type(statement) for statement in lift(cases.sdfg).body][-1] is Call


@pytest.mark.parametrize(
    ("add", "reason"),
    [
        (lambda c: c.tasklet("a[0] = 1\ny = 1"), "not its own.*without an edge"),
        (lambda c: branch_on(c, "a"), "as a pointer"),
        (lambda c: branch_on(c, dace.properties.CodeBlock("!k", dace.Language.CPP)), "not Python"),
    ],
)
def test_what_the_tree_cannot_hold_is_refused(add, reason):
    cases = Cases()
    add(cases)
    with pytest.raises(Illegal, match=reason):
        lift(cases.sdfg)
