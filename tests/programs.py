"""Small programs and tuners that several test files use."""

import dace
import numpy as np
from dace.properties import CodeBlock

from tuner import CutoutTuner
from tuner.cutouts.regions import walk

N, M = dace.symbol("N", dace.int64), dace.symbol("M", dace.int64)
f64 = dace.float64


@dace.program
def scale(a: f64[N], b: f64[N]):
    for i in dace.map[0:N]:
        with dace.tasklet:
            x << a[i]  # noqa: F821
            y >> b[i]  # noqa: F821
            y = 2 * x  # noqa: F821, F841


@dace.program
def smooth(a: f64[N, M], b: f64[N, M]):
    t = a * a + 1.0
    b[1:-1] = t[2:] + t[:-2]


@dace.program
def two_parts(a: f64[N, M], b: f64[N, M], c: f64[M, N], d: f64[N, M]):
    t = a * 3.0
    b[1:-1] = t[2:] - t[:-2]
    for i, j in dace.map[0:N, 0:M]:
        d[i, j] = c[j, i] + 1.0


@dace.program
def fixed_chain(a: f64[500, 500], b: f64[500, 500]):
    t = (a * 2.0 + 1.0) * a - 3.0
    b[1:-1] = (t[2:] + t[:-2]) * 0.5 + a[1:-1]


def regions(sdfg, kind):
    return [region for region, _ in walk(sdfg) if region.kind == kind]


def count_maps(sdfg):
    return sum(isinstance(node, dace.nodes.MapEntry) for node, _ in sdfg.all_nodes_recursive())


def candidates(report):
    return {c["key"]: c for cutout in report.data["cutouts"] for c in cutout["candidates"]}


SLOW = "volatile int spin = 0; while (spin < 300) spin = spin + 1; y = 2 * x;"


def slow_scale():
    """`scale` with a delay in each iteration, so that removing it is a gain beyond any noise."""
    sdfg = scale.to_sdfg()
    set_code(regions(sdfg, "map")[0], SLOW)
    return sdfg


def scale_inputs(n=200):
    return {"a": np.linspace(1, 2, n).copy(), "b": np.zeros(n), "N": n}


def set_code(region, code):
    (tasklet,) = (n for n, _ in region.nodes() if isinstance(n, dace.nodes.Tasklet))
    tasklet.code = CodeBlock(code, dace.Language.CPP)


class CodeTuner(CutoutTuner):
    """Each candidate replaces the map's one tasklet with C++ code."""

    def __init__(self, sdfg, inputs=None, codes=None):
        super().__init__(sdfg, inputs)
        self.codes = codes or {"fast": "y = 2 * x;"}

    def space(self, cutout):
        return list(self.codes)

    def rewrite(self, region, config):
        set_code(region, self.codes[config])
