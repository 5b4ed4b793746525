"""A tracer-transport model: ten motifs, repeated for each tracer in each time step."""

import dace
import numpy as np

f64 = dace.float64
NI, NJ, NK, STEPS = (dace.symbol(name, dace.int64) for name in ("NI", "NJ", "NK", "STEPS"))
Field = f64[NI, NJ, NK]


@dace.program
def advect_x(q: Field, u: Field):
    flux = u[1:] * (0.5 * (q[1:] + q[:-1]) - 0.5 * u[1:] * (q[1:] - q[:-1]))
    q[1:-1] -= 0.1 * (flux[1:] - flux[:-1])


@dace.program
def advect_y(q: Field, v: Field):
    flux = np.maximum(v[:, 1:], 0.0) * q[:, :-1] + np.minimum(v[:, 1:], 0.0) * q[:, 1:]
    q[:, 1:-1] -= 0.1 * (flux[:, 1:] - flux[:, :-1])


@dace.program
def diffuse(q: Field):
    curvature = q[2:, 1:-1] + q[:-2, 1:-1] + q[1:-1, 2:] + q[1:-1, :-2] - 4.0 * q[1:-1, 1:-1]
    q[1:-1, 1:-1] += 0.02 * curvature


@dace.program
def settle(q: Field, density: Field):
    fall = 0.01 * q / np.sqrt(density)
    q[:, :, 1:] += fall[:, :, :-1] - fall[:, :, 1:]


@dace.program
def mix(q: Field, exchange: Field):
    for k in range(1, NK):
        q[:, :, k] = (q[:, :, k] + exchange[:, :, k] * q[:, :, k - 1]) / (1.0 + exchange[:, :, k])


@dace.program
def react(q: Field, temperature: Field):
    q *= 1.0 - 0.5 * np.exp(-900.0 / temperature)


@dace.program
def emit(q: Field, source: f64[NI, NJ], density: Field):
    q[:, :, NK - 1] += 0.01 * source / density[:, :, NK - 1]


@dace.program
def limit(q: Field):
    q[:] = np.minimum(np.maximum(q, 0.0), 10.0)


@dace.program
def relax(q: Field):
    mean = np.sum(q, axis=0) / NI
    q += 0.01 * (mean - q)


@dace.program
def integrate(q: Field, density: Field, burden: f64[NI, NJ]):
    burden[:] = np.sum(q * density, axis=2)


def model(tracers):
    """The SDFG, with 49 maps for each tracer."""

    @dace.program
    def transport(
        q: f64[tracers, NI, NJ, NK],
        u: Field,
        v: Field,
        density: Field,
        exchange: Field,
        temperature: Field,
        source: f64[NI, NJ],
        burden: f64[tracers, NI, NJ],
    ):
        for _ in range(STEPS):
            for t in dace.unroll(range(tracers)):
                advect_x(q[t], u)
                advect_y(q[t], v)
                diffuse(q[t])
                settle(q[t], density)
                mix(q[t], exchange)
                react(q[t], temperature)
                emit(q[t], source, density)
                limit(q[t])
                relax(q[t])
                integrate(q[t], density, burden[t])

    return transport.to_sdfg()


def inputs(tracers, grid=(48, 48, 40), steps=2):
    rng = np.random.default_rng(0)
    ranges = {
        "u": (-1, 1),
        "v": (-1, 1),
        "density": (0.5, 1.5),
        "exchange": (0, 0.2),
        "temperature": (220, 300),
    }
    return {name: rng.uniform(*bounds, grid) for name, bounds in ranges.items()} | {
        "q": rng.uniform(0.5, 1.5, (tracers, *grid)),
        "source": rng.random(grid[:2]),
        "burden": np.zeros((tracers, *grid[:2])),
        **dict(zip(("NI", "NJ", "NK"), grid, strict=True)),
        "STEPS": steps,
    }
