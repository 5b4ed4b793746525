"""A node's cores and memory: waiting for them, keeping to a job's part, and leaving them quiet."""

import ctypes
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import dace
import dask
import psutil
import pytest
from clusters import code_tuner
from distributed import Client
from gpu_builds import needs_nvcc
from gpu_programs import coded
from programs import scale
from running import run_script, script_environment, threads

from tuner import TunerError, memory_limit
from tuner.engine import inputs
from tuner.files import limits
from tuner.measure import builder, device, machine, outputs, placement
from tuner.measure import measurer as measuring
from tuner.measure.batch import Effort
from tuner.measure.measurer import open_measurer
from tuner.measure.requests import BASELINE, Request, Subject
from tuner.measure.worker import Worker
from tuner.outcome import Outcome
from tuner.search.budget import Budget
from tuner.search.deadline import OutOfTime, within

GIB = 2**30


def until(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


def other_run(leaves):
    """Holds the machine until `leaves` says so."""
    holding = threading.Event()

    def hold():
        with machine.turn():
            holding.set()
            until(leaves)

    threading.Thread(target=hold).start()
    holding.wait()


def subject_of(measurer, sdfg, given):
    return Subject(sdfg, inputs.check(sdfg, given).dataset(sdfg, measurer.scratch), sdfg.name)


def test_a_deadline_is_put_off_by_a_wait_for_another_run(monkeypatch):
    """The wait takes a day, by a clock that moves in no other way."""
    now, turn, seen = [0.0], machine.turn(), []
    monkeypatch.setattr("tuner.search.clock.time", type("time", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr("tuner.search.clock._threads", threading.local())
    monkeypatch.setattr("tuner.measure.turns.NOTABLE_SECONDS", 0.3)
    monkeypatch.setattr("tuner.measure.turns._log.warning", lambda *_: now.__setitem__(0, 86400))
    other_run(leaves=lambda: now[0])
    budget = Budget(0.1)

    def work():
        with turn:
            seen.append((budget.spent, budget.waited))
        now[0] += 1
        until(lambda: False)

    with pytest.raises(OutOfTime):
        within(budget.left, work)
    assert seen == [(0, 86400)]


@pytest.mark.slow
def test_a_wait_is_shown_and_reported(caplog):
    other_run(leaves=lambda: "Waiting for another run" in caplog.text)
    notes = code_tuner(1).optimize(1).data["summary"]["notes"]
    assert caplog.text.count("Waiting for another run") == 1
    assert any("for other runs on this machine, outside the budget" in note for note in notes)


@pytest.mark.parametrize(
    ("group", "mount", "file"),
    [
        ("0::/slurm/job_7/step_0/task_0", "/ {} rw - cgroup2 none rw", "slurm/job_7/memory.max"),
        ("0::/slurm/job_7/step_0", "/slurm/job_7 {} rw shared:9 - cgroup2 none rw", "memory.high"),
        (
            "5:cpu:/other\n4:memory:/slurm/job_7/step_0\n0::/",
            "/ {} rw - cgroup cgroup rw,memory",
            "slurm/job_7/memory.limit_in_bytes",
        ),
    ],
    ids=["v2", "container", "v1"],
)
def test_limits_follow_the_cgroup_of_the_job(group, mount, file, monkeypatch):
    groups = Path("groups").absolute()
    (groups / "slurm/job_7/step_0").mkdir(parents=True)
    (groups / "slurm/job_7/step_0/memory.max").write_text("max\n")
    Path("cgroup").write_text(group)
    Path("mountinfo").write_text(f"36 27 0:32 {mount.format(groups)}")
    monkeypatch.setattr(memory_limit, "_PROCESS", Path())
    limits.check_arguments(GIB // 2, "They")
    (groups / file).write_text(f"{GIB}\n")
    with pytest.raises(TunerError, match=r"at most 341\.3 MiB.*this job's memory limit"):
        limits.check_arguments(GIB // 2, "They")
    assert builder.compilers() == 1


@pytest.mark.slow
def test_a_dask_worker_refuses_arguments_beyond_its_limit():
    options = {
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    lenient = {f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause")}
    with dask.config.set(lenient), Client(n_workers=1, memory_limit=1000, **options) as client:
        assert client.submit(builder.compilers).result() == 1
        with pytest.raises(TunerError, match="a third of the Dask worker's memory limit"):
            code_tuner(2, client.get_executor()).optimize()


def page_faults():
    tasks = Path("/proc/self/task").iterdir()
    return {t.name: int((t / "stat").read_text().rpartition(")")[2].split()[7]) for t in tasks}


@pytest.mark.parametrize(("nodes", "touching"), [(1, 0), (2, 2)])
def test_on_several_numa_nodes_every_thread_touches_its_part_of_an_array(
    nodes, touching, monkeypatch
):
    for core in machine.own_cores():
        Path(f"cpu{core}", "node0").mkdir(parents=True)
        Path(f"cpu{core}", f"node{nodes - 1}").mkdir(exist_ok=True)
    monkeypatch.setattr(placement, "_CORES", Path())
    sdfg, size = scale.to_sdfg(), 3 * 2**21
    with open_measurer(sdfg) as measurer, threads(3):
        assert ("on 2 NUMA nodes" in measurer.environment["binding"]) == (nodes == 2)
        subject = subject_of(measurer, sdfg, {"N": size})
        measurer.build([Request(subject, {})])
        worker = Worker(progress=-1)
        worker.load(subject.dataset, 0, outputs.TOLERANCES, False)
        prctl, disable_huge_pages = ctypes.CDLL(None).prctl, 41
        prctl(disable_huge_pages, 1, 0, 0, 0)
        try:
            before = page_faults()
            worker.reference(subject.kernels[BASELINE], 0)
            faults = {task: count - before.get(task, 0) for task, count in page_faults().items()}
        finally:
            prctl(disable_huge_pages, 0, 0, 0, 0)
        del faults[str(threading.get_native_id())]
        pages = 2 * 8 * size // os.sysconf("SC_PAGE_SIZE")
        assert sum(count > 0.3 * pages for count in faults.values()) == touching
        assert worker.check(subject.kernels[BASELINE], 0)[1] is None


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({}, "threads not bound"),
        ({"OMP_PLACES": "cores", "OMP_PROC_BIND": "FALSE"}, "threads not bound"),
        ({"KMP_AFFINITY": "verbose,none"}, "threads not bound"),
        (
            {"OMP_PLACES": "cores", "OMP_PROC_BIND": "spread"},
            "threads bound by OMP_PROC_BIND=spread OMP_PLACES=cores",
        ),
    ],
)
def test_the_binding_is_stated(variables, words, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert machine.binding().partition(",")[0] == words


IDLE_WORKER = """
import signal
from programs import scale, scale_inputs
from tuner.engine import inputs
from tuner.measure.measurer import open_measurer
from tuner.measure.requests import BASELINE, Request, Subject
sdfg = scale.to_sdfg()
with open_measurer(sdfg) as measurer:
    subject = Subject(sdfg, inputs.check(sdfg, scale_inputs()).dataset(sdfg, measurer.scratch), "")
    for _ in range(2):
        assert measurer.check(Request(subject, {BASELINE: sdfg}))[BASELINE].ok
    print(measurer.runner._process._child.pid, flush=True)
    signal.pause()
"""


@pytest.mark.slow
def test_an_idle_worker_does_not_run_and_still_ends_with_its_parent():
    command, environment = [sys.executable, "-c", IDLE_WORKER], script_environment()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as parent:
        try:
            worker = psutil.Process(int(parent.stdout.readline()))
            until(lambda: worker.status() == psutil.STATUS_STOPPED)
        finally:
            parent.kill()
    until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


OWN_THREADS = """
import ctypes, json, os, pathlib, time
from multiprocessing.connection import Connection
from tuner.measure.runner import Runner

def tasks():
    return set(os.listdir("/proc/self/task"))

def state():
    return pathlib.Path(f"/proc/self/task/{helper}/stat").read_text().rpartition(")")[2].split()[0]

def poll(*arguments, real=Connection.poll):
    end = time.monotonic() + 30
    while state() == "R" and time.monotonic() < end:
        time.sleep(0.01)
    seen["meanwhile"] = state()
    return real(*arguments)

before, openmp = tasks(), ctypes.CDLL("libgomp.so.1")
openmp.GOMP_parallel(ctypes.CDLL(None).getpid, None, 0, 0)
(helper,) = tasks() - before
seen = {"before": state()}
Connection.poll = poll
runner = Runner(pathlib.Path())
runner.call("release", [])
runner.close()
print(json.dumps(seen | {"level": openmp.omp_get_level(), "lives": helper in tasks()}))
"""


@pytest.mark.slow
@pytest.mark.skipif(machine.cores() < 2, reason="threads that outnumber the cores do not spin")
def test_the_callers_own_threads_sleep_while_a_worker_runs():
    variables = {"OMP_WAIT_POLICY": "active", "OMP_NUM_THREADS": "2"}
    seen = json.loads(run_script(OWN_THREADS, **variables))
    assert seen == {"before": "R", "meanwhile": "S", "level": 0, "lives": True}


@needs_nvcc
@pytest.mark.skipif(len(machine.shares(2)) < 2, reason="needs two physical cores")
def test_batches_on_several_devices_have_cores_of_their_own(monkeypatch):
    """The devices are made up and no kernel is built, but the workers are real."""
    gpus = [device.Device("GPU", "sm_90", device.Limits(), str(n), f"bus{n}") for n in range(3)]
    monkeypatch.setattr(device, "_query", lambda _: gpus)
    monkeypatch.setattr(machine, "shares", lambda most, real=machine.shares: real(min(most, 2)))
    monkeypatch.setattr(measuring, "BATCH_SIZE", 1)
    monkeypatch.setattr(builder.Builder, "build", lambda _, jobs: [Outcome("built")] * len(jobs))
    seen = []

    def run_batch(runner, dataset, baseline, entries, effort):
        runner.call("release", [])
        worker = psutil.Process(runner._process._child.pid)
        seen.append((worker.environ()["CUDA_VISIBLE_DEVICES"], set(worker.cpu_affinity())))
        return dict.fromkeys(entries, Outcome("ok", None, (1.0,), (1.0,))), True

    monkeypatch.setattr(measuring, "run_batch", run_batch)
    launches, computes = coded("y = 2 * x;"), coded("y = 2 * x;")
    computes.add_array("host", [9], dace.float64)
    computes.add_state_after(computes.sink_nodes()[0]).add_mapped_tasklet(
        "fill", {"i": "0:9"}, {}, "y = 1", {"y": dace.Memlet("host[i]")}, external_edges=True
    )
    with open_measurer(launches) as measurer:
        dataset = subject_of(measurer, launches, {"N": 9}).dataset
        subjects = [Subject(launches, dataset, "launches"), Subject(computes, dataset, "computes")]
        subjects.append(Subject(launches, dataset, "whole", whole=True))
        requests = [Request(each, {"one": each.sdfg, "two": each.sdfg}) for each in subjects]
        list(measurer.measure(requests, Effort(1), ""))
    (first, some), (second, others), *alone = seen
    assert {first, second} == {"0", "1"}
    assert some.isdisjoint(others) and some | others == machine.own_cores()
    assert alone == [("0", machine.own_cores())] * 4
