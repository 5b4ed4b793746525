"""Six programs of the suite's kinds that the search was not developed on."""

import dace
import numpy as np
from harness import with_random_inputs

f32, f64 = dace.float32, dace.float64
NI, NJ, NK, N, M, STEPS = (
    dace.symbol(name, dace.int64) for name in ("NI", "NJ", "NK", "N", "M", "STEPS")
)


@dace.program
def reaction_diffusion(u: f32[N, M], v: f32[N, M]):
    for _ in range(STEPS):
        spread_u = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        spread_v = v[2:, 1:-1] + v[:-2, 1:-1] + v[1:-1, 2:] + v[1:-1, :-2] - 4 * v[1:-1, 1:-1]
        reaction = np.float32(0.1) * u[1:-1, 1:-1] * v[1:-1, 1:-1] * v[1:-1, 1:-1]
        u[1:-1, 1:-1] += np.float32(0.16) * spread_u - reaction
        v[1:-1, 1:-1] += np.float32(0.08) * spread_v + reaction


@dace.program
def smagorinsky(u: f64[NI, NJ, NK], v: f64[NI, NJ, NK], tendency: f64[NI, NJ, NK]):
    tension = u[1:, 1:] - u[:-1, 1:] - v[1:, 1:] + v[1:, :-1]
    shear = u[1:, 1:] - u[1:, :-1] + v[1:, 1:] - v[:-1, 1:]
    viscosity = 0.03 * np.sqrt(tension * tension + shear * shear)
    normal, sideways = viscosity * tension, viscosity * shear
    tendency[1:-1, 1:-1] = (
        normal[1:, :-1] - normal[:-1, :-1] + sideways[:-1, 1:] - sideways[:-1, :-1]
    )


@dace.program
def hydrostatic(mass: f64[NI, NJ, NK], temperature: f64[NI, NJ, NK], height: f64[NI, NJ, NK]):
    pressure = np.empty_like(mass)
    pressure[:, :, 0] = 1.0 + mass[:, :, 0]
    for k in range(1, NK):
        pressure[:, :, k] = pressure[:, :, k - 1] + mass[:, :, k]
    height[:, :, NK - 1] = 0.0
    for k in range(NK - 2, -1, -1):
        thickness = np.log(pressure[:, :, k + 1] / pressure[:, :, k])
        height[:, :, k] = height[:, :, k + 1] + 29.3 * temperature[:, :, k] * thickness


@dace.program
def ensemble_spread(members: f32[M, N], anomaly: f32[M, N], spread: f32[N]):
    mean = np.sum(members, axis=0) / np.float32(M)
    departure = members - mean
    spread[:] = np.sqrt(np.sum(departure * departure, axis=0) / np.float32(M))
    anomaly[:] = departure / spread


@dace.program
def kernel_density(points: f64[N], samples: f64[M], density: f64[N]):
    distance = points[:, None] - samples[None, :]
    density[:] = np.sum(np.exp(-50.0 * distance * distance), axis=1)


@dace.program
def wind_chill(u: f32[N, M], v: f32[N, M], temperature: f32[N, M], felt: f32[N, M]):
    wind = np.sqrt(u * u + v * v)
    factor = np.exp(np.float32(0.16) * np.log(wind))
    chill = np.float32(13.12) + temperature * (np.float32(0.62) + np.float32(0.4) * factor)
    felt[:] = np.where(wind > np.float32(0.5), chill - np.float32(11.37) * factor, temperature)


WORKLOADS = {
    "reaction_diffusion": with_random_inputs(reaction_diffusion, N=1000, M=1100, STEPS=12),
    "smagorinsky": with_random_inputs(smagorinsky, NI=150, NJ=130, NK=64),
    "hydrostatic": with_random_inputs(hydrostatic, NI=140, NJ=150, NK=72),
    "ensemble_spread": with_random_inputs(ensemble_spread, M=50, N=60_000),
    "kernel_density": with_random_inputs(kernel_density, N=3000, M=900),
    "wind_chill": with_random_inputs(wind_chill, N=1100, M=1400),
}
