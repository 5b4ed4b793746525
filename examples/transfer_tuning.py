"""Tune one small kernel, and carry the result over to a larger program."""

import dace

from tuner import MapFusionTuner, transfer

N = dace.symbol("N", dace.int64)
Field = dace.float64[N, N]


@dace.program
def kernel(q: Field, out: Field):
    flux = 0.5 * (q[1:] + q[:-1])
    out[1:-1] = q[1:-1] - 0.1 * (flux[1:] - flux[:-1])


@dace.program
def model(heat: Field, salt: Field, work: Field):
    for _ in range(4):
        heat_flux = 0.25 * (heat[1:] + heat[:-1])
        work[1:-1] = heat[1:-1] - 0.2 * (heat_flux[1:] - heat_flux[:-1])
    for _ in range(2):
        salt_flux = 0.5 * (work[:, 1:] + work[:, :-1])
        salt[:, 1:-1] = work[:, 1:-1] - 0.3 * (salt_flux[:, 1:] - salt_flux[:, :-1])


tuner = MapFusionTuner(kernel.to_sdfg(), inputs={"N": 400})
print(transfer(model.to_sdfg(), tuner, k=5, inputs={"N": 600}))
