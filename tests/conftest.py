import ctypes
import os
import tempfile
import traceback
from pathlib import Path

import pytest

# Tests run side by side, and threads that spin at a barrier would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# They also load the machine, and some of them expect timings to be stored.
os.environ["TUNER_IGNORE_LOAD"] = "1"


@pytest.fixture(autouse=True, scope="session")
def own_machine_lock(tmp_path_factory):
    """No test depends on a quiet machine, so each process takes its turns alone."""
    os.environ["TMPDIR"] = tempfile.tempdir = str(tmp_path_factory.mktemp("tmp"))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own folder, store and build cache."""
    work = tmp_path / "work"
    work.mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setenv("TUNER_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def own_cores(request):
    """Each test on a device would otherwise start a call of nvcc on every core."""
    cores = sorted(os.sched_getaffinity(0))
    if request.node.get_closest_marker("gpu") and (worker := os.getenv("PYTEST_XDIST_WORKER")):
        step = min(len(cores), int(os.environ["PYTEST_XDIST_WORKER_COUNT"]))
        os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % step :: step])
    yield
    os.sched_setaffinity(0, cores)


@pytest.fixture
def one_thread(monkeypatch):
    """For tests that need a gain. On a busy machine, waking a thread can take longer than that."""
    ctypes.CDLL("libgomp.so.1")  # This process reads the variable now, and keeps its threads.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def graph_route_only(monkeypatch):
    """For tests of what happens to the programs that the loop tree cannot hold."""
    monkeypatch.setattr("tuner.stages.tree.stage.TreeStage.can_hold", lambda *_: False)


@pytest.fixture(autouse=True)
def no_transform_crashes(monkeypatch):
    """`tune` survives an exception in a transform, but no test does.

    Exceptions that a test's own code raises are exempt, and so are those in DaCe's pipelines.
    """
    from tuner.errors import Crash  # OpenMP must not start before its variables are set.

    faults, record = [], Crash.of

    def watch(transform, lines, error):
        files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
        is_planted = any(file.is_relative_to(Path(__file__).parent) for file in files)
        is_daces = "dace_pipelines.py" in {f.name for f in files} and "dace" in files[-1].parts
        if not is_planted and not is_daces:
            faults.append(f"{transform}: {''.join(traceback.format_exception(error))}")
        return record(transform, lines, error)

    monkeypatch.setattr(Crash, "of", watch)
    yield faults
    assert not faults, faults[0]
