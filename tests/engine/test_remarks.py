"""`report.remarks`: what became of each transform at each source line."""

import inspect

import dace
import numpy as np
import pytest
from programs import SLOW, CodeTuner, scale_inputs, slow_scale

from tuner import tune
from tuner.remarks import APPLIED, LOST, REFUSED, Remark, summarised
from tuner.reporting import report as reports

N = dace.symbol("N", dace.int64)
TREE_ONLY = {"tuners": ["loop_tree"]}


@dace.program
def two_nests(x: dace.float64[N, 64], gram: dace.float64[N, N], chain: dace.float64[N]):
    for i in range(N):
        for j in range(N):
            gram[i, j] = np.dot(x[i, :], x[j, :])
    for i in range(1, N):
        chain[i] += 0.5 * chain[i - 1]


def line_of(program, text):
    lines, first = inspect.getsourcelines(program.f)
    return f"test_remarks.py:{first + next(n for n, line in enumerate(lines) if text in line)}"


@pytest.mark.slow
def test_each_line_says_what_was_applied_and_why_not():
    report = tune(two_nests, {"N": 80}, candidates=2, space=TREE_ONLY).report
    found = {(remark.source, remark.transform): remark for remark in report.remarks}
    assert len(found) == len(report.remarks)
    assert found[line_of(two_nests, "np.dot"), "mirror"].outcome == APPLIED
    refused = found[line_of(two_nests, "+= 0.5"), "vectorise"]
    assert refused.outcome == REFUSED
    assert refused.reason.endswith("may need an earlier one's chain")
    assert reports.read(report.path).remarks == report.remarks
    assert "may need an earlier one&#39;s chain" in report.html()


def test_a_program_that_the_tree_cannot_hold_says_why():
    sdfg = two_nests.to_sdfg()
    sdfg.append_init_code("int unused = 0;")
    report = tune(sdfg, {"N": 8}, candidates=2, space=TREE_ONLY).report
    assert Remark("", "loop_tree", REFUSED, "the program has C++ code of its own") in report.remarks


def test_the_remark_that_got_farthest_stands_for_its_line():
    refused = Remark("a.py:10", "tile", REFUSED, "it is too short")
    tried, other = Remark("a.py:10", "tile"), Remark("a.py:9", "tile", REFUSED, "it is no map")
    assert summarised([refused, tried.as_lost, other]) == [other, tried.as_lost]
    assert summarised([tried.as_lost, refused, tried]) == [tried]
    assert (tried.as_lost.outcome, refused.as_lost.outcome) == (LOST, REFUSED)


@pytest.mark.slow
def test_a_single_tuner_remarks_on_its_regions():
    def outcomes(code):
        report = CodeTuner(slow_scale(), scale_inputs(), {"only": code}).optimize()
        return [(remark.source.partition(":")[0], remark.outcome) for remark in report.remarks]

    assert outcomes("y = 2 * x;") == [("programs.py", APPLIED)]
    assert outcomes(SLOW.replace("300", "3000")) == [("programs.py", LOST)]
