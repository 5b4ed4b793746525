"""Allocations leave a branch or a loop only if that is safe in the calls that skip it."""

import copy

import dace
import numpy as np
import pytest
from running import assert_same, random_inputs

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.graph.storage import allocate_once, safe_auto_optimize

N, K = (dace.symbol(name, dace.int64) for name in "NK")


@pytest.mark.slow
def test_arrays_from_a_skipped_branch_or_loop_do_not_abort_small_calls():
    @dace.program
    def differences(a: dace.float64[N], b: dace.float64[N]):
        if N > 3:
            wide = a[3:] - a[:-3]
            b[3:] += np.flip(wide)
        for _ in range(N - 2):
            narrow = a[2:] - a[:-2]
            b[2:] += np.flip(narrow)

    original = differences.to_sdfg()
    tuned = copy.deepcopy(original)
    allocate_once(Region(tuned))
    assert {tuned.arrays[n].lifetime for n in ("wide", "narrow")} == {dace.AllocationLifetime.SDFG}
    assert_same(original, tuned, *(random_inputs(original, N=n) for n in (1, 2, 9)))


@dace.program
def square_if_small(a: dace.float64[N]):
    if N < 100:
        pairs = np.ones((N, N))
        a[:] = pairs[0] + pairs[:, 0]


@dace.program
def quotient_if_defined(a: dace.float64[N], b: dace.float64[K]):
    if K > 0:
        part = np.ones((N // K,))
        a[0] = part[0]


@pytest.mark.parametrize("program", [square_if_small, quotient_if_defined])
def test_an_array_stays_in_the_branch_that_limits_its_size(program):
    with pytest.raises(Illegal):
        allocate_once(Region(program.to_sdfg()))


def test_auto_optimize_leaves_an_array_of_symbolic_size_the_lifetime_that_it_had():
    @dace.program
    def shifted(a: dace.float64[N], fixed: dace.float64[50_000]):
        kept = dace.ndarray((N,), dace.float64, lifetime=dace.AllocationLifetime.SDFG)
        kept[:] = a * 2
        a[:] = np.flip(kept)
        large = fixed * 2
        fixed[:] = np.flip(large)

    sdfg = shifted.to_sdfg()
    safe_auto_optimize(sdfg, dace.DeviceType.CPU)
    assert [sdfg.arrays[name].lifetime.name for name in ("kept", "large")] == ["SDFG", "Persistent"]


def test_a_transient_that_is_a_constant_stays_one():
    @dace.program
    def lookup(a: dace.float64[5], table: dace.float64[5]):
        a[:] = np.flip(a * table)

    sdfg = lookup.to_sdfg()
    sdfg.arrays["table"].transient, sdfg.arg_names = True, ["a"]
    sdfg.add_constant("table", np.arange(5.0))
    tuned = copy.deepcopy(sdfg)
    allocate_once(Region(tuned))
    assert_same(sdfg, tuned, {"a": np.ones(5)})
