"""Timings that other work disturbed are named and not kept, and none pays for page faults."""

import os
import subprocess
import sys

import pytest
from programs import CodeTuner, candidates, regions, scale, scale_inputs, set_code

from tuner import tune


@pytest.mark.slow
def test_timings_under_load_are_taken_again_in_the_next_run(monkeypatch):
    sdfg = scale.to_sdfg()
    # A run that fits into one of the scheduler's time slices may really be left alone.
    slow = "for (volatile int k = 0; k < 2000000; k = k + 1); y = 2 * x;"
    set_code(regions(sdfg, "map")[0], slow)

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
    ignoring = batch()[0]
    assert ignoring == batch()[0]
    # As for a run that heeds load, except that the workers still ignore the other tests.
    monkeypatch.setattr("tuner.measure.load.is_ignored", lambda: False)
    assert batch()[0] == batch()[0] not in (disturbed, ignoring)


@pytest.mark.slow
def test_temporaries_cost_no_page_faults_in_a_timing():
    sdfg = scale.to_sdfg()
    code = """
        long faults[2];
        for (int call = 0; call < 2; ++call) {
            rusage before, after;
            getrusage(RUSAGE_THREAD, &before);
            char *volatile blocks[5];
            for (auto &block : blocks) memset(block = (char *)malloc(20 << 20), 1, 20 << 20);
            for (auto &block : blocks) free(block);
            getrusage(RUSAGE_THREAD, &after);
            faults[call] = after.ru_minflt - before.ru_minflt;
        }
        if (faults[1] > 20) abort();
        y = 2 * x;"""
    sdfg.append_global_code("#include <sys/resource.h>\n#include <cstring>")
    set_code(regions(sdfg, "map")[0], code)
    assert tune(sdfg, {"N": 1}, candidates=1).report.data["program"]["median_ms"] > 0
