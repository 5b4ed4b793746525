"""A real Dask cluster on the loopback interface."""

import os
import re
from pathlib import Path

import dask
import pytest
from clusters import assert_nodes_kept_the_rules, code_tuner, events
from distributed import Client, LocalCluster
from programs import candidates
from running import ROOT, run_script

from tuner import TunerError
from tuner.measure.cluster import dispatch
from tuner.measure.toolchain import Toolchain

pytestmark = pytest.mark.slow


@pytest.fixture
def client(one_thread):
    preload = f"import clusters\ndef dask_setup(worker): clusters.become_node({os.getcwd()!r})"
    with (
        dask.config.set({"distributed.nanny.pre-spawn-environ": {}}),
        # On a busy machine, the cluster would give up on a worker that is being restarted.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            preload=[preload],
        ) as cluster,
        Client(cluster, timeout=120) as client,
    ):
        yield client


def test_a_killed_workers_batch_runs_again_and_another_compiler_is_refused(client, caplog):
    with pytest.raises(TunerError, match=r"Pass its get_executor\(\)"):
        code_tuner(1, client).optimize()

    Path("doom").touch()
    report = code_tuner(6, client.get_executor()).optimize(5, apply=True)
    assert [c["status"] for c in candidates(report).values()] == ["ok"] * 7
    assert report.data["applied"]
    (lost,) = events("died")
    assert events("ended")[1]["names"] == lost["names"]
    assert events("ended")[1]["node"] != lost["node"]

    # The lost worker's successor joins in, and gets the recordings too.
    client.wait_for_workers(2, timeout=200)
    assert len(candidates(code_tuner(8, client.get_executor()).optimize(5))) == 9
    assert_nodes_kept_the_rules()

    other, odd = Path("other-c++").absolute(), min(client.nthreads())
    real = Toolchain.detect().executable
    other.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "Other C++ 1.0"\nexec {real} "$@"\n')
    other.chmod(0o755)
    client.run(lambda: os.environ.update(CXX=str(other)), workers=[odd])
    count = len(events("began"))
    with pytest.raises(TunerError, match=rf"{re.escape(odd)} is refused: its compiler is 'Other C"):
        code_tuner(9, client.get_executor(workers=[odd])).optimize(5)
    assert len(events("began")) == count

    assert len(candidates(code_tuner(11, client.get_executor()).optimize(5))) == 12
    assert caplog.text.count(f"{odd} is refused") == 1
    assert len({each["node"] for each in events("began")[count:]}) == 1

    good = [name for name in client.nthreads() if name != odd]
    assert len(candidates(code_tuner(9, client.get_executor(workers=good)).optimize(5))) == 10


def test_an_executor_for_some_workers_outlives_one_and_gives_up_without_any(client, monkeypatch):
    chosen = list(client.nthreads())
    Path("doom").touch()
    report = code_tuner(4, client.get_executor(workers=chosen)).optimize(3)
    assert [c["status"] for c in candidates(report).values()] == ["ok"] * 5
    (lost,) = events("died")
    assert len({entry["node"] for entry in events("began")} - {lost["node"]}) == 1
    received = [entry["file"] for entry in events("received")]
    assert len(received) == len(set(received))

    monkeypatch.setattr(dispatch, "_PATIENCE_SECONDS", 1)
    monkeypatch.setattr(dispatch, "_POLL_SECONDS", 0.2)
    gone = sorted(set(chosen) - client.nthreads().keys())
    for options in ({"workers": gone}, {"resources": {"GPU": 1}}):
        with pytest.raises(TunerError, match="no worker that the executor may use"):
            code_tuner(1, client.get_executor(**options)).optimize(3)


def test_the_example():
    output = run_script((ROOT / "examples" / "cluster" / "with_dask.py").read_text())
    assert "Report: " in output
    assert len(set(re.findall(r"tcp://127.0.0.1:\d+", output))) == 2
