"""Timings that other work disturbed are named, and are not kept."""

import os
import subprocess
import sys

import pytest
from programs import CodeTuner, candidates, regions, scale, scale_inputs, set_code


def test_timings_under_load_are_taken_again_in_the_next_run(monkeypatch):
    sdfg = scale.to_sdfg()
    set_code(regions(sdfg, "map")[0], "for (volatile int k = 0; k < 100000; k = k + 1); y = 2 * x;")

    def batch():
        report = CodeTuner(sdfg, scale_inputs(), {"wrong": "y = x;"}).optimize(2)
        return candidates(report)["baseline"]["batch"], str(report)

    monkeypatch.delenv("TUNER_IGNORE_LOAD")
    busy = [sys.executable, "-c", "while True: pass"]
    others = [subprocess.Popen(busy) for _ in range(2 * len(os.sched_getaffinity(0)))]
    try:
        with pytest.warns(UserWarning, match="disturbed"):
            disturbed, table = batch()
    finally:
        for process in others:
            process.kill()
            process.wait()
    monkeypatch.setenv("TUNER_IGNORE_LOAD", "1")
    assert "disturbed the timings" in table
    assert disturbed != batch()[0] == batch()[0]
