"""Constant sizes must not turn 64-bit arithmetic into 32-bit arithmetic."""

import dace
import numpy as np
import pytest
from running import compiled

from tuner.apply.guard import with_constant_sizes
from tuner.apply.widths import keep_wide

N = dace.symbol("N", dace.int64)


def test_products_of_sizes_and_counters_keep_their_64_bits():
    @dace.program
    def powers(k: dace.int32[N], out: dace.int64[3, N]):
        for i in dace.map[0:N]:
            with dace.tasklet:
                factor << k[i]  # noqa: F821
                cube >> out[0, i]  # noqa: F821
                volume >> out[1, i]  # noqa: F821
                scaled >> out[2, i]  # noqa: F821
                cube = i * i * i  # noqa: F841
                volume = N * N * N + i  # noqa: F841
                scaled = factor * N  # noqa: F821, F841

    constant = with_constant_sizes(powers.to_sdfg(), {"N": 3000})
    assert not constant.free_symbols
    k, out = np.full(3000, 10**9, np.int32), np.zeros((3, 3000), np.int64)
    compiled(constant)(k=k, out=out)
    assert out[:, -1].tolist() == [2999**3, 3000**3 + 2999, 3 * 10**12]


@dace.program
def offset(a: dace.uint8[N, N, N]):
    a[:] = 1


@dace.program
def index(a: dace.float64[N], b: dace.float64[N]):
    for i in dace.map[0:N]:
        b[i] = a[(i * i * i) % N]


@dace.program
def condition(a: dace.float64[N]):
    for i in range(N):
        if i * i * i > N:
            a[i] = 0


@pytest.mark.parametrize("program", [offset, index, condition])
def test_sizes_stay_symbols_where_no_cast_can_help(program):
    sdfg = program.to_sdfg()
    assert "N" not in with_constant_sizes(sdfg, {"N": 100}).free_symbols
    assert "N" in with_constant_sizes(sdfg, {"N": 3000}).free_symbols


def test_ordinary_arithmetic_is_left_as_it_is():
    @dace.program
    def ramp(a: dace.float64[N, N], rows: dace.int32[N], steps: dace.int32):
        for _ in range(steps):
            for i, j in dace.map[1:N, 0:N]:
                a[i, j] += (i * N + j) / N + a[rows[i], 0]

    sdfg = ramp.to_sdfg()
    tasklets = [n for n, _ in sdfg.all_nodes_recursive() if isinstance(n, dace.nodes.Tasklet)]
    before = [tasklet.code.as_string for tasklet in tasklets]
    assert keep_wide(sdfg, {"N": 4000})
    assert [tasklet.code.as_string for tasklet in tasklets] == before
