"""Six programs of the suite's kinds that the search was not developed on."""

import dace
import numpy as np

f32, f64 = dace.float32, dace.float64
NI, NJ, NK, N, M, STEPS = (
    dace.symbol(name, dace.int64) for name in ("NI", "NJ", "NK", "N", "M", "STEPS")
)


@dace.program
def vorticity_advection(psi: f64[N, M], tendency: f64[N, M]):
    zeta = psi[2:, 1:-1] + psi[:-2, 1:-1] + psi[1:-1, 2:] + psi[1:-1, :-2] - 4.0 * psi[1:-1, 1:-1]
    u = 0.5 * (psi[2:-2, 1:-3] - psi[2:-2, 3:-1])
    v = 0.5 * (psi[3:-1, 2:-2] - psi[1:-3, 2:-2])
    along = u * (zeta[2:, 1:-1] - zeta[:-2, 1:-1])
    across = v * (zeta[1:-1, 2:] - zeta[1:-1, :-2])
    tendency[2:-2, 2:-2] = -0.5 * (along + across)


@dace.program
def two_stream(depth: f64[NI, NJ, NK], source: f64[NI, NJ, NK], net: f64[NI, NJ, NK]):
    down = np.empty_like(depth)
    up = np.empty_like(depth)
    passing = np.exp(-1.66 * depth)
    down[:, :, 0] = 0.0
    for k in range(1, NK):
        down[:, :, k] = (down[:, :, k - 1] - source[:, :, k]) * passing[:, :, k] + source[:, :, k]
    up[:, :, NK - 1] = source[:, :, NK - 1]
    for k in range(NK - 2, -1, -1):
        up[:, :, k] = (up[:, :, k + 1] - source[:, :, k]) * passing[:, :, k] + source[:, :, k]
    net[:] = up - down


@dace.program
def row_entropy(counts: f32[N, M], entropy: f32[N]):
    total = np.sum(counts, axis=1)
    p = counts / total[:, None]
    entropy[:] = -np.sum(p * np.log(p), axis=1)


@dace.program
def unsharp_mask(image: f32[N, M], out: f32[N - 4, M - 4]):
    wide = image[:, :-4] + image[:, 1:-3] + image[:, 2:-2] + image[:, 3:-1] + image[:, 4:]
    blurred = (wide[:-4] + wide[1:-3] + wide[2:-2] + wide[3:-1] + wide[4:]) * np.float32(0.04)
    detail = image[2:-2, 2:-2] - blurred
    out[:] = np.minimum(image[2:-2, 2:-2] + np.float32(1.5) * detail, np.float32(1.0))


@dace.program
def legendre_transform(table: f64[N, M], field: f64[M, NK], spectrum: f64[N, NK]):
    for n, k, m in dace.map[0:N, 0:NK, 0:M]:
        spectrum[n, k] += table[n, m] * field[m, k]


@dace.program
def lorenz_ensemble(x: f64[N], y: f64[N], z: f64[N]):
    for _ in range(STEPS):
        dx = 10.0 * (y - x)
        dy = x * (28.0 - z) - y
        dz = x * y - 2.6 * z
        x += 0.001 * dx
        y += 0.001 * dy
        z += 0.001 * dz


def _inputs(program, **sizes):
    def make(rng):
        return sizes | {
            name: rng.uniform(
                0.1, 1, [int(dace.symbolic.evaluate(n, sizes)) for n in desc.shape]
            ).astype(desc.dtype.type)
            for name, desc in program.f.__annotations__.items()
        }

    return program, make


WORKLOADS = {
    "vorticity_advection": _inputs(vorticity_advection, N=1200, M=1500),
    "two_stream": _inputs(two_stream, NI=120, NJ=150, NK=70),
    "row_entropy": _inputs(row_entropy, N=5000, M=500),
    "unsharp_mask": _inputs(unsharp_mask, N=1200, M=2000),
    "legendre_transform": _inputs(legendre_transform, N=200, M=320, NK=90),
    "lorenz_ensemble": _inputs(lorenz_ensemble, N=20_000, STEPS=300),
}
