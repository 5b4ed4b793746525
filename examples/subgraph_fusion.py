"""Merge the maps of two formulas that share their inputs."""

import dace

from tuner import SubgraphFusionTuner

N = dace.symbol("N", dace.int64)
Field = dace.float64[N]


@dace.program
def diagnostics(u: Field, v: Field, density: Field, energy: Field, momentum: Field):
    energy[:] = 0.5 * density * (u * u + v * v)
    momentum[:] = density * (u + v)


print(SubgraphFusionTuner(diagnostics.to_sdfg(), inputs={"N": 500_000}).optimize(apply=True))
