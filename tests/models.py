"""A model that repeats two motifs for each of three tracers."""

import dace
from programs import N, f64


@dace.program
def chain(q: f64[N, N], rate: dace.compiletime):
    q[:] = (((q * rate + 1.0) * q - 3.0) * 0.01 + q) * 0.5 + 1.0


@dace.program
def blur(q: f64[N, N]):
    q[1:-1] = ((((q[2:] + q[:-2]) * 0.25 + q[1:-1] * 0.5) * 0.9 + 0.1) * 1.5 - 0.2) * 0.7


@dace.program
def edited_blur(q: f64[N, N]):
    q[:, 1:-1] = ((q[:, 2:] - q[:, :-2]) / 4.0 + q[:, 1:-1] / 2.0) / 1.1 - 0.1


def model(second=blur, rates=(0.5, 0.5, 0.5)):
    @dace.program
    def steps(q: f64[3, N, N]):
        for t in dace.unroll(range(3)):
            chain(q[t], rates[t])
            second(q[t])

    return steps.to_sdfg()
