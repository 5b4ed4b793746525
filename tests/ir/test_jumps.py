"""Programs that spell their loops as edges between states, and arrays that count from one."""

import copy
import random

import dace
import numpy as np
import pytest
from dace import InterstateEdge, Memlet
from dace.frontend.fortran import fortran_parser
from dace.sdfg.state import LoopRegion, UnstructuredControlFlow
from trees import N, first_tree, lines, rewritten

import tuner
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.ir.printing import show
from tuner.transforms import TRANSFORMS
from tuner.transforms.loop_tree import tree_of
from tuner.transforms.tree_steps import run_step


def normal_form(sdfg):
    return show(run_step(tree_of(sdfg), "normalise", []).body)


def assert_lowered_alike(sdfg, *calls):
    lowered = copy.deepcopy(sdfg)
    lowered.name += "_lowered"
    TRANSFORMS["loop_tree"](Region(lowered), {"steps": [["normalise", []]]})
    programs = sdfg.compile(), lowered.compile()
    for given in calls:
        expected, actual = copy.deepcopy(given), copy.deepcopy(given)
        programs[0](**expected)
        programs[1](**actual)
        assert not np.array_equal(expected["a"], given["a"], equal_nan=True)
        np.testing.assert_array_equal(actual["a"], expected["a"])


def update(state, element, code, language=dace.Language.Python):
    tasklet = state.add_tasklet("update", {"x": None}, {"y": None}, f"y = {code};", language)
    state.add_edge(state.add_read("a"), None, tasklet, "x", Memlet(element))
    state.add_edge(tasklet, "y", state.add_write("a"), None, Memlet(element))
    return state


def with_array(name, size, offset=0):
    sdfg = dace.SDFG(name)
    sdfg.add_array("a", [size], dace.float64, offset=[offset])
    return sdfg


@pytest.mark.parametrize(
    ("start", "stays", "leaves", "step"),
    [("1", "i <= N", "not (i <= N)", "i + 1"), ("N", "i > 0", "i <= 0", "i - 1")],
)
def test_a_loop_of_edges_over_an_array_from_one_is_counted(start, stays, leaves, step):
    sdfg = with_array(f"edges_from_{start}", N, offset=-1)
    sdfg.add_symbol("i", dace.int64)
    before, guard, body, after = (sdfg.add_state(is_start_block=not n) for n in range(4))
    sdfg.add_edge(before, guard, InterstateEdge(assignments={"i": start}))
    sdfg.add_edge(guard, after, InterstateEdge(leaves))
    sdfg.add_edge(guard, update(body, "a[i]", "x + i"), InterstateEdge(stays))
    sdfg.add_edge(body, guard, InterstateEdge(assignments={"i": step}))
    update(after, "a[1]", "x * i")
    assert normal_form(sdfg).startswith("for ")
    assert_lowered_alike(sdfg, *({"a": np.ones(n), "N": n} for n in (1, 5)))


def test_a_nan_takes_the_edge_that_it_takes_in_dace():
    sdfg = with_array("neither", 2)
    first, low, high, last = (sdfg.add_state(is_start_block=not n) for n in range(4))
    update(first, "a[1]", "x + 1")
    for state, test, code in ((low, "a[0] < 0", "x * 3"), (high, "a[0] >= 0", "x * 5")):
        sdfg.add_edge(first, update(state, "a[1]", code), InterstateEdge(test))
        sdfg.add_edge(state, last, InterstateEdge())
    update(last, "a[1]", "x + 100")
    assert_lowered_alike(sdfg, *({"a": np.array([x, 1.0])} for x in (-1, 1, np.nan)))


def random_graph(rng, sdfg, number):
    """Each state adds its digit to a trace. Only an edge with fuel left leads backwards."""
    region = UnstructuredControlFlow(f"graph_{number}", sdfg)
    sdfg.add_node(region, is_start_block=not number)
    states = [region.add_state(is_start_block=not n) for n in range(rng.randint(3, 6))]
    region.add_edge(states[0], states[1], InterstateEdge(assignments={"fuel": "4"}))
    for n, state in list(enumerate(states))[1:]:
        update(state, f"a[{number}]", f"x * 7 + {n}")
        ahead = rng.sample(states[n + 2 :], min(rng.randint(0, 1), len(states[n + 2 :])))
        edges = [(each, f"(N + fuel) % {rng.randint(2, 3)} == 0", {}) for each in ahead]
        if rng.random() < 0.4:
            edges.append((rng.choice(states[1 : n + 1]), "fuel > 0", {"fuel": "fuel - 1"}))
        last = rng.choice(["1", "N != 2", *(f"not ({test})" for _, test, _ in edges)])
        edges += [(each, last, {}) for each in states[n + 1 : n + 2]]
        for target, test, assignments in rng.sample(edges, len(edges)):
            region.add_edge(state, target, InterstateEdge(test, assignments))
    return region


def test_any_graph_of_jumps_visits_its_states_in_the_same_order():
    sdfg, rng, count = with_array("jumping", 20), random.Random(0), 20
    sdfg.add_symbol("N", dace.int64)
    regions = [random_graph(rng, sdfg, number) for number in range(count)]
    for number in range(1, count):
        sdfg.add_edge(regions[number - 1], regions[number], InterstateEdge())
    assert show(tree_of(sdfg).body).count("\nwhile next_block") > count / 2
    assert_lowered_alike(sdfg, *({"a": np.zeros(count), "N": n} for n in range(6)))


@pytest.mark.parametrize("is_updated_first", [True, False])
def test_a_loop_may_test_its_condition_last(is_updated_first):
    sdfg = with_array(f"tested_last_{is_updated_first}", 8)
    sdfg.add_symbol("N", dace.int64)
    loop = LoopRegion("turns", "i < N", "i", "i = 1", "i = i + 1", inverted=True)
    loop.update_before_condition = is_updated_first
    sdfg.add_symbol("i", dace.int64)
    sdfg.add_node(loop, is_start_block=True)
    update(loop.add_state(is_start_block=True), "a[i]", "x + i")
    update(sdfg.add_state_after(loop), "a[0]", "x + i")
    assert_lowered_alike(sdfg, *({"a": np.zeros(8), "N": n} for n in (0, 1, 5)))


@pytest.mark.parametrize("language", [dace.Language.Python, dace.Language.CPP])
def test_a_tasklet_that_moves_a_counter_is_not_cut_off_from_it(language):
    sdfg = with_array("moves_its_counter", 8)
    loop = LoopRegion("turns", "i < 8", "i", "i = 1", "i = i + 1")
    sdfg.add_symbol("i", dace.int64)
    sdfg.add_node(loop, is_start_block=True)
    update(loop.add_state(is_start_block=True), "a[i]", "x + 1; i = 2 * i", language)
    with pytest.raises(Illegal, match="assigns to the symbol i"):
        tree_of(sdfg)


def test_the_two_remainders_of_fortran_keep_their_signs():
    sdfg = with_array("remainders", 2)
    sdfg.add_symbol("N", dace.int32)
    state = update(sdfg.add_state(), "a[0]", "10 * FtnMod(N, 3) + FtnModulo(N, 3)")
    update(state, "a[1]", "10 * FtnMod(x, 3.0) + FtnModulo(x, 3.0)")
    assert "call" not in normal_form(sdfg)
    assert_lowered_alike(sdfg, *({"a": np.array([0, n + 0.5]), "N": n} for n in (-7, 7)))


@dace.program
def counted_by_hand(a: dace.float64[N], last: dace.int64[1]):
    k = 1
    while k < N:
        a[k] = a[k] * 2
        k += 3
        a[k - 3] += k
    last[0] = k


@dace.program
def skips_ahead(a: dace.float64[N]):
    k = 0
    while k < N:
        a[k] += 1
        if a[k] > 1:
            k += 1
        k += 1


@dace.program
def meets_in_the_middle(a: dace.float64[N]):
    k = 0
    end = 0
    end += N - 1
    while k < end:
        a[k] += a[end]
        end -= 1
        k += 1


def test_a_while_that_only_counts_gets_threads():
    assert "while" not in rewritten(counted_by_hand)
    assert "parallel for" in first_tree(counted_by_hand, N=10**6)
    assert "while" in rewritten(skips_ahead)
    assert "while" in rewritten(meets_in_the_middle)


@pytest.mark.parametrize(("test", "step"), [("<", 1), ("<", 3), (">", -1)])
def test_a_while_between_the_extreme_numbers_takes_no_turn(test, step):
    sdfg = with_array(f"extremes_{step + 1}", 1)
    sdfg.add_array("ends", [2], dace.int64)
    sdfg.symbols |= {"k": dace.int64, "end": dace.int64}
    first, loop = update(sdfg.add_state(), "a[0]", "x + 1"), LoopRegion("turns", f"k {test} end")
    sdfg.add_node(loop)
    sdfg.add_edge(first, loop, InterstateEdge(assignments={"k": "ends[0]", "end": "ends[1]"}))
    turn = update(loop.add_state(is_start_block=True), "a[0]", "x * 2")
    loop.add_edge(turn, loop.add_state(), InterstateEdge(assignments={"k": f"k + {step}"}))
    assert "while" not in normal_form(sdfg)
    limits = np.iinfo(np.int64)
    cases = ([limits.max, limits.min], [limits.max, -5], [2, 9])
    order = 1 if step > 0 else -1
    assert_lowered_alike(sdfg, *({"a": np.ones(1), "ends": np.array(c[::order])} for c in cases))


FORTRAN = """
PROGRAM columns
  double precision t(300, 20), rain(300)
  CALL columns_test_function(t, rain)
END
SUBROUTINE columns_test_function(t, rain)
  double precision t(300, 20), rain(300)
  integer jl, jk
  DO jk = 2, 20
    DO jl = 1, 300
      IF (t(jl, jk) > t(jl, jk - 1)) THEN
        rain(jl) = rain(jl) + t(jl, jk)
      ELSE
        t(jl, jk) = 0.5 * t(jl, jk - 1)
      ENDIF
    ENDDO
  ENDDO
END SUBROUTINE columns_test_function
"""


def test_a_fortran_subroutine_becomes_plain_loops():
    text = normal_form(fortran_parser.create_sdfg_from_string(FORTRAN, "columns"))
    levels, columns = (line.split()[1] for line in text.splitlines()[:2])
    assert text.replace(levels, "k").replace(columns, "i") == lines("""
        for k in 1:20:
            for i in 0:300:
                if t[i, k] > t[i, k - 1]:
                    rain[i] += t[i, k]
                else:
                    t[i, k] = 0.5 * t[i, k - 1]
    """)


@pytest.mark.slow
def test_tune_takes_a_fortran_subroutine_through_the_tree():
    sdfg = fortran_parser.create_sdfg_from_string(FORTRAN, "columns")
    given = {"t": np.random.default_rng(0).random((300, 20)).copy("F"), "rain": np.zeros(300)}
    result = tuner.tune(sdfg, given, space={"tuners": ["loop_tree"]}, candidates=2)
    (cutout,) = result.report.data["cutouts"]
    assert [each["status"] for each in cutout["candidates"]] == ["ok", "ok"]
    expected = copy.deepcopy(given)
    sdfg(**expected)
    result.sdfg(**given)
    np.testing.assert_allclose(given["rain"], expected["rain"])
