"""Threads and registers for recurrences along both rows and columns."""

import dace
import pytest
from running import threads
from trees import (
    SIZES,
    M,
    N,
    assert_matches_python,
    lines,
    lowered,
    printed,
    refuses,
    rewritten,
)

f64, i32 = dace.float64, dace.int32


@dace.program
def alignment(a: i32[N], b: i32[M], score: i32[N, M], best: i32[1]):
    for i in range(1, N):
        for j in range(1, M):
            score[i, j] = max(score[i - 1, j], score[i, j - 1]) - 1
            matched = score[i - 1, j - 1] + 2
            if a[i] == b[j] and matched > score[i, j]:
                score[i, j] = matched
            best[0] = max(best[0], score[i, j])


@dace.program
def backwards(u: f64[N, M], change: f64[1]):
    for i in range(N - 2, 0, -1):
        for j in range(M - 2, 0, -1):
            step = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) - u[i, j]
            u[i, j] += step
            change[0] += step * step


@dace.program
def running_sums(a: f64[N, M]):
    for i in range(N):
        for j in range(1, M):
            a[i, j] += 0.5 * a[i, j - 1]


@pytest.mark.slow
@pytest.mark.parametrize("program", [alignment, backwards])
def test_a_pipeline_with_rows_in_registers_is_right_on_any_number_of_threads(program):
    rows = [1, 0, 0, 0, 1]
    steps = ["pipeline", [0], 5, 1], ["wavefront", rows, 2, 1], ["carry", [*rows, 0, 1]]
    text = printed(program, *steps)
    assert "parallel for part in 0:parts" in text and "local own_" in text
    compiled = lowered(program, *steps, ["team_up", []]).compile()
    for count in (1, 2, 5):
        with threads(count):
            assert_matches_python(program, compiled, SIZES)


def test_a_pipeline_refuses_what_a_later_strip_still_has_to_give():
    @dace.program
    def from_the_right(a: f64[N, M]):
        for i in range(1, N):
            for j in range(1, M - 1):
                a[i, j] = a[i, j - 1] + a[i - 1, j + 1]

    @dace.program
    def to_the_left(a: f64[N, M]):
        for i in range(N - 1):
            for j in range(1, M):
                a[i, j] = a[i, j - 1] + a[i + 1, j - 1]

    @dace.program
    def triangle(a: f64[N, N]):
        for i in range(1, N):
            for j in range(1, i):
                a[i, j] = a[i, j - 1] + a[i - 1, j]

    @dace.program
    def by_diagonals(a: f64[N, M], sums: f64[N + M]):
        for i in range(1, N):
            for j in range(1, M):
                a[i, j] = a[i, j - 1] + a[i - 1, j]
                sums[i + j] += a[i, j]

    step = ["pipeline", [0], 4, 1]
    refuses(from_the_right, step, "shares a with later columns")
    refuses(to_the_left, step, "shares a with later columns")
    refuses(triangle, step, "rectangular")
    refuses(by_diagonals, step, "a copy of sums")


@pytest.mark.slow
def test_carried_values_are_stored_but_not_loaded_again():
    assert rewritten(running_sums, ["carry", [0, 0, 0]]) == lines("""
        for i in 0:N:
            if 1 < M:
                local old
                old = a[i, 0]
                for j in 1:M:
                    local new
                    new = a[i, j]
                    new += 0.5 * old
                    a[i, j] = new
                    old = new
    """)


def test_nothing_is_carried_past_a_store_that_may_hit_it_or_from_where_it_may_not_exist():
    @dace.program
    def mirrored(a: f64[N]):
        for i in range(1, N):
            a[i] = 0.5 * a[i - 1]
            a[N - i] = 1

    @dace.program
    def guarded(a: f64[N]):
        for i in range(N):
            if i > 0:
                a[i] = 0.5 * a[i - 1]

    for program in (mirrored, guarded):
        refuses(program, ["carry", [0]], "neighbours that it has just written")
