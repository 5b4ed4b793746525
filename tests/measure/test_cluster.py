"""The measurer on plain pools: who gets what, who waits for whom, and who is refused."""

import contextlib
import gc
import logging
import multiprocessing
import os
import sys
import threading
import types
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import dace
import numpy as np
import pytest
from clusters import code_tuner
from gpu_builds import needs_nvcc
from models import model
from programs import N, candidates, f64, regions, scale, scale_inputs, set_code, two_parts

from tuner import (
    DistributedCutoutTuner,
    DistributedSpaceTuner,
    MapPermutationTuner,
    TunerError,
    transfer,
    tune,
)
from tuner.engine import inputs
from tuner.measure import device, harness, machine, outputs, runner, turns
from tuner.measure import measurer as measuring
from tuner.measure.batch import Effort
from tuner.measure.cluster import node, terms
from tuner.measure.cluster.dispatch import open_cluster
from tuner.measure.cluster.engines import Spread
from tuner.measure.measurer import Measurer, open_measurer
from tuner.measure.requests import Request, Subject
from tuner.measure.scratch import scratch_folder
from tuner.patterns import partition

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]

CORES = sorted({turns.physical(core) for core in machine.own_cores()} & machine.own_cores())
needs_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="needs two physical cores")


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as executor:
        yield executor


@pytest.fixture
def sent(caplog):
    """The facts of each batch that a worker has finished."""
    caplog.set_level(logging.INFO, "tuner.cluster")
    return lambda: [r.args for r in caplog.records if r.name == "tuner.cluster" and r.levelno < 30]


@dace.program
def scale_by_sum(a: f64[N], b: f64[N]):
    b[:] = 2 * a + 0 * np.sum(a)


def variant(code):
    sdfg = scale.to_sdfg()
    set_code(regions(sdfg, "map")[0], code)
    return sdfg


def request(measurer, variants, n=200, whole=False):
    sdfg = scale.to_sdfg()
    dataset = inputs.check(sdfg, scale_inputs(n)).dataset(sdfg, measurer.scratch)
    return Request(Subject(sdfg, dataset, f"scale {n}", whole), variants)


def measure(measurer, requests, stage="race"):
    measured = measurer.measure(requests, Effort(2), stage)
    return [(name, o.status) for _, outcomes in measured for name, o in outcomes.items()]


def pinned_pool(cores):
    left = list(cores)
    return ThreadPoolExecutor(len(left), initializer=lambda: os.sched_setaffinity(0, {left.pop()}))


def test_failures_on_workers_are_outcomes(pool, sent):
    codes = {
        "ok": "y = x + x;",
        "wrong": "y = 3 * x;",
        "crashed": "abort();",
        "build_failed": "y = nothing;",
    }
    with open_measurer(scale.to_sdfg(), executor=pool) as measurer:
        requests = [request(measurer, {name: variant(code) for name, code in codes.items()})]
        assert dict(measure(measurer, requests)) == {name: name for name in codes}
        assert [batch["candidates"] for batch in sent()] == [2, 2]
        assert dict(measure(measurer, requests)) == {name: name for name in codes}
        assert len(sent()) == 2
    assert pool.submit(int).result() == 0


def test_many_whole_programs_travel_but_a_lone_pair_does_not(pool, sent):
    variants = {"sum": variant("y = x + x;")}
    with open_measurer(scale.to_sdfg(), executor=pool) as measurer:
        requests = [request(measurer, variants, n, whole=True) for n in range(10, 16)]
        assert measure(measurer, requests[:1]) == [("sum", "ok")]
        assert not sent()
        found = measure(measurer, requests[1:])
    assert len(found) == len(sent()) == 5


@pytest.mark.parametrize(
    ("spread", "sizes"), [(DistributedCutoutTuner, [4]), (DistributedSpaceTuner, [2, 2])]
)
def test_how_one_cutout_is_spread(spread, sizes, pool, sent):
    report = spread(code_tuner(4, pool)).optimize(3)
    assert [batch["candidates"] for batch in sent() if batch["round"] == 1] == sizes
    assert len(candidates(report)) == 5


def test_finalists_stay_together(pool, sent):
    variants = {"sum": variant("y = x + x;"), "product": variant("y = x * 2.0;")}
    with open_measurer(scale.to_sdfg(), executor=Spread(pool, "candidates")) as measurer:
        list(measurer.measure([request(measurer, variants, 10)], Effort(2, keep=1), "final"))
    assert [batch["candidates"] for batch in sent()] == [2]


def test_transfer_uses_the_tuners_executor(pool, sent):
    tuner = code_tuner(1, pool)
    tuner.optimize(3)
    count, target = len(sent()), code_tuner(1).sdfg
    assert transfer(target, tuner, inputs=scale_inputs(300), measurements=3).data["applied"]
    assert len(sent()) > count


def test_a_process_generates_code_unless_it_might_come_out_differently(monkeypatch):
    generate, generated = harness.generate, []

    def counting(sdfg, *arguments, **options):
        generated.append(sdfg)
        return generate(sdfg, *arguments, **options)

    def is_generated_here(sdfg, stage):
        assert measure(measurer, [request(measurer, {"v": sdfg})], stage) == [("v", "ok")]
        return any(sdfg is each for each in generated)

    monkeypatch.setattr(harness, "generate", counting)
    script = types.ModuleType("only_here")
    script.__file__ = __file__
    script.Note = type("Note", (), {"__module__": "only_here"})
    monkeypatch.setitem(sys.modules, "only_here", script)
    plain, foreign, unpicklable = (variant("y = x + x;") for _ in range(3))
    foreign.note, unpicklable.note = script.Note(), lambda: None
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        open_measurer(scale.to_sdfg(), executor=pool) as measurer,
    ):
        assert not is_generated_here(plain, "plain")
        assert is_generated_here(foreign, "foreign")
        assert is_generated_here(unpicklable, "unpicklable")
        assert is_generated_here(scale_by_sum.to_sdfg(), "library")
        monkeypatch.setattr(harness, "_HARNESS", harness._HARNESS + "// Another generator.")
        assert is_generated_here(plain, "different")

        needy = variant("y = x + x;")
        lists = ["packages", "includes", "libraries", "compile_flags", "link_flags", "files"]
        fields = {f"cmake_{name}": [] for name in lists} | {"cmake_variables": {}}
        fields |= {"cmake_minimum_version": None, "init_code": "", "finalize_code": ""}
        fields |= {"headers": [], "state_fields": [], "dependencies": []}
        own = dace.library.environment(type("Own", (), fields | {"__module__": "only_here"}))
        for each, _ in needy.all_nodes_recursive():
            if isinstance(each, dace.nodes.Tasklet):
                each.environments = {own.full_class_path()}
        with pytest.raises(TunerError, match=r"needs the DaCe environment only_here\.Own"):
            is_generated_here(needy, "environment")


@pytest.mark.usefixtures("graph_route_only")
def test_the_motifs_of_a_large_program_share_a_round_on_forked_workers(monkeypatch, sent):
    monkeypatch.setattr(partition, "_LARGE", 10)
    splits = partition.splits
    monkeypatch.setattr(partition, "splits", lambda sdfg: splits(sdfg, above=10))
    with ProcessPoolExecutor(2) as pool:
        report = tune(model(), {"N": 60}, 3000, executor=pool, candidates=2).report
    assert len(report) > 1
    assert {c["status"] for each in report.data["cutouts"] for c in each["candidates"]} == {"ok"}
    assert len({batch["worker"] for batch in sent() if batch["round"] == 1}) == 2


def test_without_ranks_or_an_executor_a_distributed_tuner_runs_here(sent):
    tuner = MapPermutationTuner(two_parts.to_sdfg(), {"N": 9, "M": 8})
    assert len(DistributedCutoutTuner(tuner).optimize(2)) == 3
    assert not sent()


def test_what_is_no_tuner_or_no_executor_is_refused():
    with pytest.raises(TunerError, match="Expected a tuner"):
        DistributedSpaceTuner(scale.to_sdfg())
    with pytest.raises(TunerError, match=r"must be a concurrent\.futures\.Executor"):
        code_tuner(1, "mpi").optimize()
    closed = ThreadPoolExecutor(1)
    closed.shutdown()
    with pytest.raises(TunerError, match=r"The executor failed.*after shutdown"):
        code_tuner(1, closed).optimize()


def test_workers_take_the_coordinators_settings_and_threads(pool, monkeypatch):
    flags = dace.Config.get("compiler", "cpu", "args") + " -DFACTOR=2"
    with (
        dace.config.set_temporary("compiler", "precompiled_header", value=False),
        dace.config.set_temporary("compiler", "cpu", "args", value=flags),
        open_measurer(scale.to_sdfg(), executor=pool) as measurer,
    ):
        monkeypatch.setenv("OMP_NUM_THREADS", "3")
        variants = {"uses": variant('y = FACTOR * atoi(getenv("OMP_NUM_THREADS")) * x;')}
        assert measure(measurer, [request(measurer, variants)]) == [("uses", "ok")]


@pytest.mark.parametrize("losses", [1, 3])
def test_a_batch_that_the_engine_loses_is_sent_three_times_at_most(losses, pool, monkeypatch):
    calls, work = [], node.work

    def unreliable(*arguments):
        calls.append(arguments)
        if len(calls) <= losses:
            raise ConnectionError("the line is down")
        return work(*arguments)

    monkeypatch.setattr(node, "work", unreliable)
    failure = pytest.raises(TunerError, match=r"the line is down.*next run goes on")
    with (
        failure if losses == 3 else contextlib.nullcontext(),
        open_measurer(scale.to_sdfg(), executor=pool) as measurer,
    ):
        assert measure(measurer, [request(measurer, {"sum": variant("y = x + x;")})]) == [
            ("sum", "ok")
        ]
    assert len(calls) == min(3, losses + 1)


def test_a_worker_with_another_processor_is_named_and_refused(pool, monkeypatch):
    own, here = dace.codegen.compiler.host_cpu(), threading.current_thread()
    monkeypatch.setattr(
        dace.codegen.compiler,
        "host_cpu",
        lambda: own if threading.current_thread() is here else ("Other CPU", *own[1:]),
    )
    with pytest.raises(TunerError, match=rf"process {os.getpid()} .*its device is 'Other CPU'"):
        code_tuner(1, pool).optimize()


def test_a_worker_with_another_dace_tuner_is_refused(pool, monkeypatch):
    own, here = terms._source_hash(), threading.current_thread()
    monkeypatch.setattr(
        terms, "_source_hash", lambda: own if threading.current_thread() is here else "other"
    )
    with pytest.raises(TunerError, match=f"dace-tuner's source is 'other'.*{own}"):
        code_tuner(1, pool).optimize()


@needs_two_cores
def test_a_worker_with_fewer_cores_than_threads_is_refused(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with pinned_pool(CORES[:1]) as pool, pytest.raises(TunerError, match="may use 1 of"):
        code_tuner(1, pool).optimize()


def _take_role(roles):
    if roles.get() == "odd":
        terms._source_hash = lambda: "other"


def test_a_pool_goes_on_without_a_refused_worker(caplog):
    context = multiprocessing.get_context("spawn")
    roles = context.Queue()
    for role in ("odd", "usual"):
        roles.put(role)
    with ProcessPoolExecutor(2, context, _take_role, (roles,)) as pool:
        while len(set(pool.map(_process_after_a_pause, range(2)))) < 2:
            pass
        report = code_tuner(20, pool).optimize(3)
    assert [each["status"] for each in candidates(report).values()] == ["ok"] * 21
    assert caplog.text.count("source is 'other'") == 1


def _process_after_a_pause(_):
    threading.Event().wait(0.2)
    return os.getpid()


@needs_nvcc
@needs_two_cores
def test_workers_time_at_once_only_with_cores_and_devices_of_their_own(monkeypatch):
    """The devices are made up, and the kernels run on the processor."""
    gpu, run_batch = device.Device("GPU", "sm_90", device.Limits(), "0", "bus"), node.run_batch
    variants = {"sum": variant("y = x + x;"), "product": variant("y = x * 2.0;")}

    def meet(cores, describe, patience):
        """Whether the two workers are ever inside their batches together."""
        barrier, met = threading.Barrier(2), []

        def waiting(*arguments):
            with contextlib.suppress(threading.BrokenBarrierError):
                met.append(barrier.wait(patience))
            return run_batch(*arguments)

        monkeypatch.setattr(node, "run_batch", waiting)
        monkeypatch.setattr(device, "_query", lambda _: [describe(machine.own_cores())])
        with (
            pinned_pool(cores) as pool,
            open_cluster(pool, True, outputs.TOLERANCES) as cluster,
            scratch_folder() as scratch,
        ):
            measurer = Measurer(scratch, scale.to_sdfg(), None, outputs.TOLERANCES, cluster)
            assert len(measure(measurer, [request(measurer, variants)], str(scratch))) == 2
        return bool(met)

    def own_device(cores):
        return replace(gpu, bus=f"bus{min(cores)}")

    assert meet(CORES[:2], own_device, 120)
    assert not meet(CORES[:1] * 2, own_device, 2)
    assert not meet(CORES[:2], lambda cores: gpu, 2)
    with pytest.raises(TunerError, match="its device is 'GPU 1', and the coordinator's is 'GPU 2'"):
        meet(CORES[:2], lambda cores: replace(gpu, name=f"GPU {min(len(cores), 2)}"), 2)


@pytest.mark.parametrize("away", [False, True])
def test_many_subjects_leave_no_files_open(away, pool):
    variants = {"sum": variant("y = x + x;")}
    with open_measurer(scale.to_sdfg(), executor=pool if away else None) as measurer:
        first = request(measurer, variants)
        counts = []
        for lot in range(2):
            subjects = [replace(first.subject, key=f"{lot} {k}") for k in range(4 if away else 40)]
            assert len(measure(measurer, [Request(s, variants) for s in subjects])) == len(subjects)
            gc.collect()
            counts.append(len(os.listdir("/dev/fd")))
    assert counts[1] <= counts[0]


def test_libraries_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(runner, "_MOST_LIBRARIES", 2)
    monkeypatch.setattr(measuring, "_LOT_SIZE", 0)
    with open_measurer(scale.to_sdfg()) as measurer:
        variants = [{"v": variant(f"double v{k} = x; y = 2 * v{k};")} for k in range(3)]
        requests = [request(measurer, each, n) for n, each in enumerate(variants, 10)]
        assert measure(measurer, requests) == [("v", "ok")] * 3
        assert measurer.builder.built == 4
        maps = Path(f"/proc/{measurer.runner._process._child.pid}/maps").read_text()
    assert len({line.split()[-1] for line in maps.splitlines() if "/unit-" in line}) == 2
