"""Work is stopped at its deadline, wherever it is."""

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from programs import regions, scale, scale_inputs, set_code

from tuner import tune
from tuner.measure.builder import Job
from tuner.measure.measurer import open_measurer
from tuner.search.deadline import OutOfTime, within


def forever():
    while True:
        time.sleep(0.01)


def test_work_that_ends_in_time_gives_its_value_and_is_left_alone_afterwards():
    assert within(0.2, lambda: 7) == 7
    time.sleep(0.4)


def test_it_works_in_any_thread():
    with ThreadPoolExecutor(1) as pool, pytest.raises(OutOfTime):
        pool.submit(within, 0.05, forever).result()


def test_an_inner_limit_does_not_catch_the_outer_one():
    def patient():
        with contextlib.suppress(OutOfTime):
            within(600, forever)

    with pytest.raises(OutOfTime):
        within(0.05, patient)


@pytest.mark.slow
def test_code_that_swallows_every_exception_is_interrupted_again():
    def stubborn():
        with contextlib.suppress(BaseException):
            forever()
        forever()

    with pytest.raises(OutOfTime):
        within(0.05, stubborn)


@pytest.mark.slow
def test_a_compiler_stops_with_its_children():
    sdfg = scale.to_sdfg()
    os.mkfifo(pipe := os.path.abspath("silent"))
    sdfg.append_global_code(f'#include "{pipe}"')
    with open_measurer(sdfg) as measurer:
        measurer.builder.toolchain.header_flags()
        with pytest.raises(OutOfTime):
            within(3, lambda: measurer.builder.build([Job(sdfg)]))
    assert not [
        p for p in psutil.process_iter(["cwd"]) if str(measurer.scratch) in (p.info["cwd"] or "")
    ]


@pytest.mark.slow
def test_a_program_that_never_ends_does_not_hold_tune_up():
    sdfg = scale.to_sdfg()
    set_code(regions(sdfg, "map")[0], "while (*(volatile double *)&x > 0) usleep(1000);")
    summary = tune(sdfg, scale_inputs(), budget=6).report.data["summary"]
    assert not summary["tried"] and "the budget of 6 s ran out" in summary["result"]


def test_an_interruption_inside_a_finaliser_prints_nothing_and_comes_again(monkeypatch):
    def spin():
        while True:
            time.sleep(0.01)

    class Lingering:
        def __del__(self):
            spin()

    class Failing:
        def __del__(self):
            raise ValueError

    def work():
        Lingering()
        Failing()
        spin()

    seen = []
    monkeypatch.setattr("sys.unraisablehook", lambda each: seen.append(each.exc_type))
    with pytest.raises(OutOfTime):
        within(0.2, work)
    assert seen == [ValueError]
