"""Interrupts, kills, and runs that share a store."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import cmake
import pytest
from running import script_environment

from tuner import dace_quirks
from tuner.measure import machine

# The last candidate waits for a file, which holds the run in its second batch.
SCRIPT = """
import json, os, signal
from programs import *
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
here = os.getcwd()
codes = {f"c{k}": f"double v{k} = x; y = 2 * v{k};" for k in range(16)}
codes["waits"] = (
    f'if (access("{here}/go", F_OK)) {{ FILE *f = fopen("{here}/pid", "a");'
    'fprintf(f, "%d ", getpid()); fclose(f); for (;;) pause(); } y = 2 * x;'
)
report = CodeTuner(scale.to_sdfg(), scale_inputs(), codes).optimize(3, timeout=300)
print(json.dumps({key: [c["status"], c["batch"]] for key, c in candidates(report).items()}))
"""


def start():
    Path("script.py").write_text(SCRIPT)
    return subprocess.Popen(
        [sys.executable, "script.py"], env=script_environment(), stdout=subprocess.PIPE, text=True
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    status = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
    return status.stdout.strip()[:1] not in ("", "Z")


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_worker_and_loses_only_the_batch_in_flight(how):
    run = start()
    wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
    worker = Path("pid").read_text().split()[0]
    assert is_running(worker)
    run.send_signal(how)
    run.communicate()
    wait_until(lambda: not is_running(worker))
    stored = (Path(os.environ["TUNER_CACHE_DIR"]) / "store.sqlite").read_bytes()

    Path("go").touch()
    found = json.loads(start().communicate()[0])
    assert {status for status, _ in found.values()} == {"ok"}
    assert [key for key, (_, batch) in found.items() if batch.encode() not in stored] == ["waits"]
    assert not list(machine.private_folder().glob("run-*"))


@pytest.mark.slow
def test_two_runs_share_a_store_and_agree():
    Path("go").touch()
    one, two = (json.loads(run.communicate()[0]) for run in [start(), start()])
    assert one == two
    assert len(one) == 18


def test_an_older_cmake_on_the_path_is_passed_over(tmp_path, monkeypatch):
    (tmp_path / "cmake").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    dace_quirks.expose_build_tools()
    assert Path(shutil.which("cmake")).parent == Path(cmake.CMAKE_BIN_DIR)
