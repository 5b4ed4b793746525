"""Finding, fingerprinting, cutting and recording regions."""

import copy
import os
import random
from pathlib import Path

import dace
import numpy as np
import pytest
import workloads
from programs import M, N, f64, regions, smooth
from running import random_inputs

from tuner import Illegal
from tuner.apply.confirm import RecordedProgram
from tuner.cutouts import regions as places
from tuner.cutouts.canonical import fingerprint
from tuner.cutouts.cut import find_cutouts
from tuner.cutouts.identity import Identity
from tuner.cutouts.probes import COUNTERS
from tuner.cutouts.steering import steering_arguments
from tuner.engine import inputs
from tuner.engine.recording import Recorder
from tuner.measure.batch import Effort
from tuner.measure.measurer import open_measurer
from tuner.measure.requests import BASELINE, Request, Subject


def disguised(sdfg, seed):
    """The same program with other names and another order of nodes."""
    sdfg, rng = copy.deepcopy(sdfg), random.Random(seed)
    for name in [*sdfg.arrays, *sorted(sdfg.free_symbols)]:
        sdfg.replace(name, f"z{rng.randrange(10**9)}")
    for state in sdfg.states():
        members, edges = state.nodes(), state.edges()
        state.remove_nodes_from(members)
        state.add_nodes_from(rng.sample(members, len(members)))
        for e in rng.sample(edges, len(edges)):
            state.add_edge(e.src, e.src_conn, e.dst, e.dst_conn, e.data)
        state.label = f"s{rng.randrange(10**9)}"
    return sdfg


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_workloads_cut_cleanly_and_keep_their_fingerprint(name):
    sdfg = workloads.WORKLOADS[name][0].to_sdfg()
    assert fingerprint(dace.SDFG.from_json(sdfg.to_json())) == fingerprint(sdfg)
    assert {fingerprint(disguised(sdfg, seed)) for seed in range(3)} == {fingerprint(sdfg)}
    for kind in ("map", "state", "loop"):
        cutouts = find_cutouts(sdfg, kind)
        assert len({cutout.label for cutout in cutouts}) == len(cutouts)
        for cutout in cutouts:
            assert cutout.fresh_copy()[1].kind == kind
            assert places.locate(sdfg, places.address_of(cutout.region)) == cutout.region


@pytest.mark.parametrize(
    "change",
    [
        lambda s: setattr(s.arrays["a"], "dtype", dace.float32),
        lambda s: setattr(s.arrays["t"], "strides", (1, N)),
        lambda s: setattr(s.arrays["t"], "transient", False),
        lambda s: s.replace("M", "N"),
        lambda s: s.append_global_code("#define X"),
        lambda s: setattr(regions(s, "map")[0].map_entry.map, "collapse", 2),
        lambda s: regions(s, "map")[0].map_entry.map.params.reverse(),
    ],
)
def test_the_fingerprint_covers_what_matters(change):
    sdfg = smooth.to_sdfg()
    before = fingerprint(sdfg)
    change(sdfg)
    assert fingerprint(sdfg) != before


def test_swapped_arguments_are_another_variant():
    @dace.program
    def minus(a: f64[N], b: f64[N], c: f64[N]):
        c[:] = a - b

    @dace.program
    def reverse(a: f64[N], b: f64[N], c: f64[N]):
        c[:] = b - a

    identity = Identity(minus.to_sdfg())
    assert fingerprint(reverse.to_sdfg()) == identity.fingerprint
    assert identity.variant(reverse.to_sdfg()) != identity.unchanged


def test_an_address_refuses_another_structure():
    address = places.address_of(regions(smooth.to_sdfg(), "state")[0])
    with pytest.raises(Illegal, match="different structure"):
        places.locate(workloads.symmetrise.to_sdfg(), address)


def test_steering_data():
    @dace.program
    def shifted(index: dace.int32[N], weight: dace.int32[N], a: f64[N], b: f64[N]):
        moved = index - 1
        for i in dace.map[0:N]:
            b[i] = a[moved[i]] * weight[i]

    assert steering_arguments(shifted.to_sdfg()) == {"index"}
    assert steering_arguments(workloads.sparse_iteration.to_sdfg()) == {"rows", "cols"}


def recorded(sdfg, given, kind):
    """For each group of equal cutouts, the cutouts and the values recorded for them."""
    with open_measurer(sdfg) as measurer:
        program = RecordedProgram(
            measurer, sdfg, inputs.check(sdfg, given).dataset(sdfg, measurer.scratch)
        )
        groups, skipped = Recorder(measurer, program).record(find_cutouts(sdfg, kind))
        found = []
        for first, *_ in groups:
            buffers = first.dataset.buffers.items()
            values = {n: np.fromfile(b.file, b.dtype) for n, b in buffers if b.file}
            found.append(values | first.dataset.scalars)
        libraries = Path(os.environ["TUNER_CACHE_DIR"]).rglob("unit-*.so")
        recordings = sum(COUNTERS.encode() in library.read_bytes() for library in libraries)
        requests = [
            Request(Subject(c.sdfg, c.dataset, c.label), {BASELINE: c.sdfg}) for c, *_ in groups
        ]
        outcomes = [
            o for _, batch in measurer.measure(requests, Effort(1), "") for o in batch.values()
        ]
        assert [outcome.reason for outcome in outcomes] == [None] * len(groups)
    return list(zip(groups, found, strict=True)), skipped, recordings


@dace.program
def inner(x: f64[N]):
    for _ in range(2):
        x[:] = x * 3.0


@dace.program
def everywhere(a: f64[N], b: f64[N], flag: dace.int32):
    t = a + 1.0
    b[:] = t * t
    for k in range(5):
        b[:] = b - k
    if flag > 0:
        a[:] = a / 7.0
    inner(b)


@pytest.mark.slow
def test_maps_in_mid_state_loops_branches_and_nested_sdfgs_get_their_real_inputs():
    sdfg = everywhere.to_sdfg(simplify=False)
    for node, _ in sdfg.all_nodes_recursive():
        if isinstance(node, dace.nodes.NestedSDFG):
            node.no_inline = True
    sdfg.simplify()
    a = np.arange(6.0)
    found, skipped, recordings = recorded(sdfg, {"a": a, "b": np.zeros(6), "flag": 0}, "map")
    assert recordings == 1
    assert list(skipped.values()) == ["it never ran on these inputs"]
    assert [group[0].count for group, _ in found] == [1, 1, 5, 2]
    assert found[3][0][0].region.sdfg is not sdfg
    for (_, values), expected in zip(
        found, [a, a + 1, (a + 1) ** 2, (a + 1) ** 2 - 10], strict=True
    ):
        (array,) = (value for value in values.values() if isinstance(value, np.ndarray))
        np.testing.assert_array_equal(array, expected)
        assert values["N"] == 6


@pytest.mark.slow
def test_equal_cutouts_are_grouped_even_behind_a_branch_that_is_not_taken():
    @dace.program
    def thrice(a: f64[N], b: f64[N], c: f64[N], flag: dace.int32):
        if flag > 0:
            a[:] = a * 2.0
        b[:] = b * 2.0
        c[:] = c * 2.0

    given = {name: np.ones(4) for name in "abc"} | {"flag": 0}
    found, skipped, _ = recorded(thrice.to_sdfg(), given, "map")
    assert [len(group) for group, _ in found] == [2]
    assert len(skipped) == 1


@pytest.mark.slow
def test_a_range_that_grows_with_the_loop_is_recorded_in_the_middle():
    @dace.program
    def triangle(a: f64[N, N]):
        for k in range(N):
            for j in dace.map[0:k]:
                a[k, j] = a[k, j] + 1.0

    [((cutout,), values)], _, _ = recorded(triangle.to_sdfg(), {"a": np.zeros((60, 60))}, "map")
    assert (cutout.count, values["k"]) == (60, 26)
    assert values["a"].sum() == sum(range(26))


@pytest.mark.slow
def test_accumulators_scalars_views_and_return_values_replay():
    @dace.program
    def mixed(a: f64[N, M], gain: f64):
        total = 1.5
        for i, j in dace.map[0:N, 0:M]:
            total += a[i, j] * gain
        flat = np.reshape(a, (N * M,))
        flat[:] = flat + total
        return a * 2.0

    given = {"a": np.ones((3, 4)), "gain": 2.0}
    found, skipped, _ = recorded(mixed.to_sdfg(), given, "map")
    assert not skipped
    (summing, *_), values = found[0]
    assert values["gain"] == 2.0
    assert values["total_io"] == [1.5]
    assert isinstance(summing.sdfg.arrays["total_io"], dace.data.Array)
    np.testing.assert_array_equal(found[-1][1]["a"], np.full(12, 26.5))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["state", "loop"])
def test_states_and_loops_replay(kind):
    sdfg = workloads.column_solver.to_sdfg()
    given = random_inputs(sdfg, NI=3, NJ=4, NK=6)
    found, skipped, _ = recorded(sdfg, given, kind)
    assert not skipped
    assert [group[0].count for group, _ in found] == ([1, 5, 1, 5] if kind == "state" else [1, 1])
    forward = found[kind == "state"][1]
    first_level = given["upper"][:, :, 0] / given["diag"][:, :, 0]
    np.testing.assert_allclose(forward["c"].reshape(3, 4, 6)[:, :, 0], first_level)


def test_results_that_only_a_condition_or_the_next_iteration_reads_are_outputs():
    @dace.program
    def iterate(a: f64[N], b: f64[N]):
        previous = np.zeros_like(a)
        for _ in range(3):
            b[:] += previous
            previous[:] = a * 2.0
            local = a + 1.0
            test = local * local
            if test[0] > 4:
                a[0] = 0

    outputs = set()
    for cutout in find_cutouts(iterate.to_sdfg(), "state"):
        outputs |= cutout.origins.keys()
    assert "previous" in outputs
    assert any(name.startswith("test") for name in outputs)
    assert "local" not in outputs
