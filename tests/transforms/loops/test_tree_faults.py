"""Programs that a step of the loop tree once got wrong. A step may refuse, but not change them."""

import contextlib
import textwrap

import pytest
from tree_calls import compiled_differences, difference, interpreted
from tree_reader import read_tree

from tuner.errors import Illegal
from tuner.ir.expressions import Load, as_index, index, number
from tuner.ir.tree import Array, Assign, Block, Loop, Names, Scope
from tuner.transforms.loops.jam import iteration
from tuner.transforms.tree_steps import run_step

NORMALISE = ["normalise", []]

INTERPRETED = {
    "selects reads a scalar that only the last thread may use": (
        """
        r = dt
        for i in range(N):
            if i == N - 1:
                r += 0.4 * a[i, i] + 0.3 * r
                a[i, i] = 0.2 * r
            b[i, 0] = a[i, i]
        """,
        [NORMALISE, ["parallelise", [1], -1], ["selects", [2, 0, 0]]],
    ),
    "interchange divides by the count of an empty loop": (
        """
        for i in range(M):
            for j in range(N // M):
                a[0, j] += 1.0
        """,
        [["interchange", [0], [1, 0]]],
    ),
    "sink reads a bound for an empty loop": (
        """
        for i in range(N):
            for j in range(idx[0]):
                a[i, j] = 1.0
        """,
        [["sink", [0], None]],
    ),
    "the estimate of work reads a bound that a branch guards": (
        """
        for i in range(N):
            if N > 5:
                for j in range(idx[5]):
                    for k in range(j):
                        a[i, k] += 1.0
        """,
        [["parallelise", [0], 0]],
    ),
    "the estimate of work divides by the count of an empty loop": (
        """
        for i in range(M):
            for j in range(N // M):
                a[0, j] += 1.0
        """,
        [["parallelise", [0], 0]],
    ),
    "a sum in a register is read before it is stored": (
        """
        if N > 1:
            for i in range(N):
                if i == 1:
                    a[0, 0] += 1.0
                    b[0, 0] = a[0, 0]
                a[1, 1] += c[0, i]
        """,
        [["vectorise", [0, 0, 0]]],
    ),
    "inlining makes a recurrence in a SIMD loop": (
        """
        for i in range(N - 1):
            v[i] = a[0, i + 1]
        for i in range(N - 1):
            a[0, i] = v[i]
        """,
        [["vectorise", [1]], NORMALISE],
    ),
    "two reads of a stale temporary cancel in a subscript": (
        """
        if N > 2:
            idx[0] = 1
            for i in range(3):
                ks[i] = i * idx[0]
            idx[0] = 0
            a[0, ks[2] - ks[1]] = 5.0
        """,
        [["normalise", [], 9]],
    ),
    "a temporary is read only by one that is never read": (
        """
        r = dt
        s = r + r
        """,
        [NORMALISE],
    ),
    "a select makes all threads assign to one scalar": (
        """
        s = 1.0
        for i in range(N):
            if i == 1:
                s = a[0, i]
        for i in range(N):
            b[i, i] = s
        """,
        [["parallelise", [1], -1], ["selects", [2, 0, 0]]],
    ),
    "a hoisted load is a bound of its loop too": (
        """
        if N > 0:
            for i in range(idx[0]):
                a[idx[0], i] = 1.0
        """,
        [["vectorise", [0, 0, 0]]],
    ),
    "a snapshot's size is read for an empty loop": (
        """
        for i in range(N):
            for j in range(idx[0]):
                t[i, j] = a[i, 0] * a[0, j]
        for i in range(N):
            for j in range(idx[0]):
                a[i, j] = t[i, j]
        """,
        [NORMALISE],
    ),
}

COMPILED = {
    "a thread assigns to a shared scalar": (
        """
        s = 1.0
        for i in range(N):
            if i == N - 1:
                s = a[i, i]
        for i in range(N):
            b[i, i] = s
        """,
        [["parallelise", [1], -1]],
    ),
    "a product reads the factor of a row without columns": (
        """
        for i in range(N):
            for j in range(i):
                for k in range(N):
                    c[i, j] += a[i - 1, k] * b[k, j]
        """,
        [["pack", [0]]],
    ),
    "a product reads its bounds though it has no rows": (
        """
        for i in range(N):
            for j in range(N):
                for k in range(idx[0]):
                    c[i, j] += a[i, k] * b[k, j]
        """,
        [["pack", [0]]],
    ),
}


def before_and_after(text, steps):
    original = program = read_tree(textwrap.dedent(text))
    *preparation, last = steps
    for step in preparation:
        program = run_step(program, *step)
    with contextlib.suppress(Illegal):
        program = run_step(program, *last)
    return original, program


@pytest.mark.parametrize("name", INTERPRETED)
def test_a_step_keeps_the_results(name):
    original, rewritten = before_and_after(*INTERPRETED[name])
    assert difference(interpreted(original), rewritten) is None


@pytest.mark.slow
def test_the_compiled_code_keeps_the_results(tmp_path):
    pairs = [before_and_after(*case) for case in COMPILED.values()]
    verdicts = compiled_differences(pairs, tmp_path, ("-O2", "-fsanitize=address"))
    assert dict(zip(COMPILED, verdicts, strict=True)) == dict.fromkeys(COMPILED)


def test_a_size_does_not_divide_by_the_count_of_an_empty_loop():
    text = """
        for i in range(M):
            for j in range(N // M, N):
                w[j - N // M] = a[0, j]
                b[0, j] += w[j - N // M]
    """
    program = read_tree(textwrap.dedent(text))
    program.names.arrays["w"] = Array("float64", (None,))
    with pytest.raises(Illegal, match="the size of w is not known before it is used"):
        interpreted(program)


def test_a_copy_of_an_iteration_sizes_its_temporaries_by_its_own_scalars():
    names = Names()
    count = names.scalar("count", "int64")
    row = Load(names.declare("row", Array("float64", (as_index(count),))), (index(0),), "float64")
    body = Block(
        (Assign(count, index("i") + 1), Assign(row, number(0, "float64"))), ("count", "row")
    )
    own_count, own_row = iteration(
        Loop("i", index(0), index(9), body), index(3), Scope(names)
    ).locals
    assert own_count != "count" and names.arrays[own_row].shape[0].arrays == {own_count}
